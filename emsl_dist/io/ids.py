"""Samples' ids: keep them compactly, check that they are unique, and find their rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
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
BATCH_IDS = 2**18
_IMAGE_EXTENSIONS = (
    "png|jpe?g|jpe|jfif|tiff?|bmp|gif|webp|avif|hei[cf]|p[gpbn]m|jp2|j2k|dcm|dicom|ima"
)
IMAGE_SUFFIX = rf"(?i)\.({_IMAGE_EXTENSIONS})$"


def to_numpy(text: pd.Series) -> np.ndarray:
    """Return a column of text as a compact array of ids."""
    ids = np.empty(len(text), TEXT)
    for start in range(0, len(text), BATCH_IDS):
        ids[start : start + BATCH_IDS] = text.iloc[start : start + BATCH_IDS].to_numpy(dtype=object)
    return ids


def joined(parts: list[np.ndarray], dtype: Any = TEXT) -> np.ndarray:
    """Return the parts as one array, emptying the list as it goes, so that none is held twice."""
    stop = sum(map(len, parts))
    whole = np.empty(stop, dtype)
    while parts:
        part = parts.pop()
        whole[stop - len(part) : stop] = part
        stop -= len(part)
    return whole


def to_arrow(ids: Any) -> pa.ChunkedArray:
    """Return any sliceable sequence of ids, a zarr array among them, as Arrow text."""
    return pa.chunked_array([batch for _, batch in _batches(ids)], pa.string())


def _batches(ids: Any) -> Iterator[tuple[int, pa.Array]]:
    """Yield each batch's first row and its ids, so that stored ids are never all in memory."""
    for start in range(0, ids.shape[0] if hasattr(ids, "shape") else len(ids), BATCH_IDS):
        batch = np.asarray(ids[start : start + BATCH_IDS], TEXT)
        yield start, pa.array(batch.astype(object), pa.string())


def are_integers(names: Any) -> bool:
    """Return whether all names survive being stored as integers, which 007 does not."""
    matches = (pc.match_substring_regex(b, "^(0|-?[1-9][0-9]{0,17})$") for _, b in _batches(names))
    return all(pc.all(match).as_py() for match in matches)


def check_ids(ids: np.ndarray, path: PathLike) -> None:
    """Raise `InputError` if an id is empty or repeated."""
    empty = np.flatnonzero(ids == "")
    if empty.size:
        raise InputError(f"{path}: sample {empty[0] + 1} (from 1) has no id. Fill it in.")
    check_distinct(ids, _hashes(ids), _hashes, path)


def check_distinct(
    ids: Any, hashes: np.ndarray, hashes_of: Callable[[Any], np.ndarray], path: PathLike
) -> None:
    """Raise `InputError` if an id is repeated. `hashes` is `hashes_of(ids)`, and gets sorted."""
    hashes.sort()
    # A few repeats are enough to name one, even in a table that holds every row twice.
    repeated = hashes[1:][hashes[1:] == hashes[:-1]][:100]
    if not len(repeated):
        return
    rows = np.flatnonzero(np.isin(hashes_of(ids), repeated))[:1000]
    seen: dict[str, int] = {}
    for row, name in zip(rows.tolist(), ids[rows].tolist(), strict=True):
        if seen.setdefault(name, row) != row:
            raise InputError(
                f"{path}: samples {seen[name] + 1} and {row + 1} (from 1) share the id {name!r}. "
                "Give each sample an id of its own."
            )


def _hashes(ids: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(ids), np.int64)
    for start in range(0, len(ids), BATCH_IDS):
        hashes[start : start + BATCH_IDS] = list(map(hash, ids[start : start + BATCH_IDS].tolist()))
    return hashes


def take_ids(ids: Any, rows: np.ndarray) -> np.ndarray:
    """Return the ids of some rows, from any sliceable sequence."""
    taken = np.empty(len(rows), object)
    for start in np.unique(rows - rows % BATCH_IDS).tolist():
        is_here = (start <= rows) & (rows < start + BATCH_IDS)
        taken[is_here] = np.asarray(ids[start : start + BATCH_IDS], TEXT)[rows[is_here] - start]
    return taken


def find_rows(wanted: Iterable[str], ids: Any, n_samples: int) -> np.ndarray:
    """Return the row of each wanted id, or -1. With `ids=None`, an id is a row number.

    An image's name also matches with another extension, or with or without its folders, unless
    that would merge two ids that either the table or the samples keep distinct.
    """
    codes, names = pd.factorize(pd.Series(wanted, dtype="string[pyarrow]"))
    if ids is None:
        digits = pd.Series(names).str.extract(r"^0*([0-9]{1,12})(?:[.,]0+)?$")[0]
        rows = digits.fillna(str(NOT_FOUND)).astype(np.int64).to_numpy()
        return np.where(rows < n_samples, rows, NOT_FOUND)[codes]
    rows = find_exact_rows(names, ids)
    missed = np.flatnonzero(rows < 0)
    if missed.size:
        rows[missed] = _match_stems(pa.array(names.array[missed]).cast(pa.string()), ids)
        _check_one_spelling(names, rows)
    return rows[codes]


def find_exact_rows(wanted: Iterable[str], ids: Any) -> np.ndarray:
    """Return the row of the sample that is spelled as each wanted id, or -1."""
    codes, names = pd.factorize(pd.Series(wanted, dtype="string[pyarrow]"))
    rows = np.full(len(names), NOT_FOUND, np.int64)
    for start, batch in _batches(ids) if len(names) else ():
        position = names.get_indexer(pd.array(batch, names.dtype))
        found, first, counts = np.unique(position, return_index=True, return_counts=True)
        is_repeated = (found >= 0) & ((counts > 1) | (rows[found] >= 0))
        if is_repeated.any():
            raise InputError(f"the id {names[found[is_repeated][0]]!r} could mean several samples.")
        rows[found[found >= 0]] = start + first[found >= 0]
    return rows[codes]


def _match_stems(wanted: pa.Array, ids: Any) -> list[int]:
    """Return the row of each name, or -1, ignoring its extension and its leading folders."""
    # pandas writes whole numbers as 7.0 once their column has a gap.
    wanted_paths = pc.replace_substring_regex(_without_suffix(wanted), r"^(\d+)\.0+$", r"\1")
    wanted_stems = _last_part(wanted_paths)
    folders = {folder for path in wanted_paths.to_pylist() for folder in path.split("/")[:-1]}
    folder_set, top_folders = pa.array(folders, pa.string()), set()
    known: dict[int, str] = {}
    whole, endings = defaultdict(list), defaultdict(list)
    for start, batch in _batches(ids):
        bare = _without_suffix(batch)
        if folders:
            tops = pc.replace_substring_regex(bare.filter(pc.match_substring(bare, "/")), "/.*", "")
            top_folders.update(pc.unique(tops.filter(pc.is_in(tops, folder_set))).to_pylist())
        near = np.flatnonzero(pc.is_in(_last_part(bare), value_set=wanted_stems))
        known.update(zip((start + near).tolist(), batch.take(near).to_pylist(), strict=True))
        for row, path in zip((start + near).tolist(), bare.take(near).to_pylist(), strict=True):
            whole[path].append(row)
            for ending in _endings(path):
                endings[ending].append(row)
    rows = []
    for name, path in zip(wanted.to_pylist(), wanted_paths.to_pylist(), strict=True):
        # If the samples have a folder val/, then val/a.png is not the a.png that lies beside it.
        outside = takewhile(lambda folder: folder not in top_folders, path.split("/"))
        shorter = _endings(path)[: len(list(outside)) + 1]
        loose = endings.get(path) or next((whole[end] for end in shorter if end in whole), [])
        matches = whole.get(path) or [r for r in loose if _suffix(name) or _suffix(known[r])]
        if len(matches) > 1:
            first, second = known[matches[0]], known[matches[1]]
            raise InputError(
                f"the id {name!r} could mean {first!r} or {second!r}. Write it in full."
            )
        rows.append(matches[0] if matches else NOT_FOUND)
    return rows


def _check_one_spelling(names: pd.Index, rows: np.ndarray) -> None:
    """Refuse two ids that match one sample but differ in a folder or in their extension."""
    shared = np.flatnonzero((rows >= 0) & pd.Series(rows).duplicated(keep=False).to_numpy())
    spellings = names[shared].tolist()
    paths = _without_suffix(pa.array(spellings, pa.string())).to_pylist()
    longest: dict[int, tuple[str, str]] = {}
    suffixes: dict[int, str] = {}
    entries = zip(rows[shared].tolist(), spellings, paths, strict=True)
    for row, name, path in sorted(entries, key=lambda entry: -len(entry[2])):
        other, other_path = longest.setdefault(row, (name, path))
        is_elsewhere = "/" in path and path not in _endings(other_path)
        if not is_elsewhere and _suffix(name):
            other = suffixes.setdefault(row, name)
        if is_elsewhere or (_suffix(name) and _suffix(name) != _suffix(other)):
            raise InputError(
                f"the ids {other!r} and {name!r} differ, but both fit one sample. Write its id "
                "exactly, and remove the other."
            )


def _suffix(name: str) -> str:
    match = re.search(IMAGE_SUFFIX, name.strip())
    return match[1].lower() if match else ""


def _without_suffix(names: Any) -> Any:
    # macOS and Windows spell accents and folder separators differently.
    names = pc.utf8_normalize(pc.utf8_trim_whitespace(names), "NFKD")
    return pc.replace_substring_regex(pc.replace_substring(names, "\\", "/"), IMAGE_SUFFIX, "")


def _last_part(paths: Any) -> Any:
    return pc.replace_substring_regex(paths, "^.*/", "")


def _endings(path: str) -> list[str]:
    """Return a path with ever fewer leading folders: a/b/c, b/c, c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
