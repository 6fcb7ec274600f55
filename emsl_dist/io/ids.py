"""Samples' ids: keep them compactly, check that they are unique, and find their rows."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike

TEXT = np.dtypes.StringDType()
NOT_FOUND = -1
# Python strings take several times the memory of either compact form, so few exist at a time.
_BATCH = 200_000
IMAGE_SUFFIX = r"(?i)\.(png|jpe?g|dcm|dicom|tiff?|bmp|gif|webp)$"


def to_numpy(text: pd.Series) -> np.ndarray:
    ids = np.empty(len(text), TEXT)
    for start in range(0, len(text), _BATCH):
        ids[start : start + _BATCH] = text.iloc[start : start + _BATCH].to_numpy(dtype=object)
    return ids


def to_arrow(ids: Any) -> pa.ChunkedArray:
    """Any sliceable sequence of ids, a zarr array among them, as Arrow text."""
    count = ids.shape[0] if hasattr(ids, "shape") else len(ids)
    batches = (np.asarray(ids[start : start + _BATCH], TEXT) for start in range(0, count, _BATCH))
    return pa.chunked_array([pa.array(b.astype(object), pa.string()) for b in batches], pa.string())


def are_integers(names: Any) -> bool:
    """Whether all are whole numbers that read the same once they are stored as such: not 007."""
    return pc.all(pc.match_substring_regex(to_arrow(names), "^(0|-?[1-9][0-9]{0,17})$")).as_py()


def check_ids(ids: np.ndarray, path: PathLike) -> None:
    """Every sample needs an id of its own."""
    if (empty := np.flatnonzero(ids == "")).size:
        raise InputError(f"{path}: sample {empty[0] + 1} (from 1) has no id. Fill it in.")
    hashes = np.empty(len(ids), np.int64)
    for start in range(0, len(ids), _BATCH):
        hashes[start : start + _BATCH] = list(map(hash, ids[start : start + _BATCH].tolist()))
    ordered = np.sort(hashes)
    seen: dict[str, int] = {}
    for row in np.flatnonzero(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])).tolist():
        if seen.setdefault(ids[row], row) != row:
            raise InputError(
                f"{path}: samples {seen[ids[row]] + 1} and {row + 1} (from 1) share the id "
                f"{ids[row]!r}. Give each sample an id of its own."
            )


def find_rows(wanted: Iterable[str], ids: Any, n_samples: int) -> np.ndarray:
    """The row of each wanted id, or -1. With `ids=None`, an id is a row number.

    An image's name also matches with another extension, or with or without its folders.
    """
    codes, names = pd.factorize(pd.Series(wanted, dtype="string[pyarrow]"))
    if ids is None:
        digits = pd.Series(names).str.extract(r"^0*([0-9]{1,12})(?:\.0+)?$")[0]
        rows = digits.fillna(str(NOT_FOUND)).astype(np.int64).to_numpy()
        return np.where(rows < n_samples, rows, NOT_FOUND)[codes]
    known, names = to_arrow(ids), pa.array(names.array).cast(pa.string())
    position = pc.index_in(known, value_set=names).fill_null(NOT_FOUND).to_numpy()
    rows = np.full(len(names), NOT_FOUND, np.int64)
    rows[position[position >= 0]] = np.flatnonzero(position >= 0)
    if (missed := np.flatnonzero(rows < 0)).size:
        rows[missed] = _match_stems(names.take(missed), known)
    return rows[codes]


def _match_stems(wanted: pa.Array, known: pa.ChunkedArray) -> list[int]:
    wanted_paths, known_paths = _without_suffix(wanted), _without_suffix(known)
    wanted_stems, known_stems = _last_part(wanted_paths), _last_part(known_paths)
    near = np.flatnonzero(pc.is_in(known_stems, value_set=wanted_stems).to_numpy())
    whole, endings = defaultdict(list), defaultdict(list)
    for row, path in zip(near.tolist(), known_paths.take(near).to_pylist(), strict=True):
        whole[path].append(row)
        for ending in _endings(path):
            endings[ending].append(row)
    rows = []
    for position, path in enumerate(wanted_paths.to_pylist()):
        shorter = (whole[ending] for ending in _endings(path) if ending in whole)
        matches = whole.get(path) or endings.get(path) or next(shorter, [NOT_FOUND])
        if len(matches) > 1:
            first, second = known.take(matches[:2]).to_pylist()
            raise InputError(
                f"the id {wanted[position].as_py()!r} could mean {first!r} or {second!r}. "
                "Write it in full."
            )
        rows.append(matches[0])
    return rows


def _without_suffix(names: Any) -> Any:
    # macOS and Windows spell accents and folder separators differently.
    names = pc.utf8_normalize(pc.utf8_trim_whitespace(names), "NFKD")
    return pc.replace_substring_regex(pc.replace_substring(names, "\\", "/"), IMAGE_SUFFIX, "")


def _last_part(paths: Any) -> Any:
    return pc.replace_substring_regex(paths, "^.*/", "")


def _endings(path: str) -> list[str]:
    """a/b/c, b/c, c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
