"""The user's data: what kind it is, where it is now, and whether it has changed."""

import hashlib
import io
import json
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp

from emsl_dist.embedding.embedder import Embedder
from emsl_dist.embedding.vision.fingerprint import Fingerprint, fingerprint_images
from emsl_dist.embedding.vision.images import holds_images, image_table
from emsl_dist.errors import InputError
from emsl_dist.io.features.choice import MOST_NUMBERS_BESIDE_TEXT
from emsl_dist.io.features.dates import date_format
from emsl_dist.io.features.encoder import text_of
from emsl_dist.io.files import file_name, filesystem, is_folder, open_input
from emsl_dist.io.parquet_folders import files_below
from emsl_dist.io.rows import describe_table, is_table, read_rows
from emsl_dist.project.manifest import (
    FEATURES,
    IMAGES,
    TEXTS,
    Origin,
    Setup,
    given_format,
    is_project,
)
from emsl_dist.store.location import Location

STAMPS = "stamps.json"
_PROSE_WORDS = 4  # in the mean cell
_EXAMINED_ROWS, _ROWS_PER_CATEGORY = 1000, 10
_FEW_COLUMNS = 3  # an id, a text and a label


def as_paths(data: Any) -> list[str] | None:
    """Return the paths that `data` names, or None if it is the data itself."""
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    is_list = isinstance(data, list | tuple) and len(data) > 0
    if is_list and all(isinstance(item, str | os.PathLike) for item in data):
        return list(map(os.fspath, data))
    return None


def check_exists(paths: Sequence[str]) -> None:
    """Refuse a path or a URL at which there is nothing."""
    for path in paths:
        if not Location.of(path).exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")


def kind_of(paths: list[str], setup: Setup) -> str:
    """Return whether the data is texts, images or features, or refuse if that is in doubt."""
    if setup.get("text_columns"):
        kind = TEXTS
    elif setup.feature_options() and not _has_images_beside(paths, setup):
        kind = FEATURES
    elif holds_images(paths, setup.get("key")):
        # Other commands take such an array for its pixels, and a model makes it one of images.
        is_array = file_name(paths[0]).endswith((".npy", ".zarr"))
        kind = FEATURES if is_array and not setup.embedder_options() else IMAGES
    else:
        kind = _kind_of_table(paths[0], setup) if is_table(paths[0]) else FEATURES
    if kind != IMAGES and len(paths) > 1:
        raise InputError("Give one table or array. Add the others afterwards, with `emsl add`.")
    if kind == FEATURES and setup.embedder_options():
        option = next(iter(setup.embedder_options()))
        raise InputError(
            f"--{option} is for images and texts, and {paths[0]} is read as features. If it has "
            "texts, name their column with --text-column."
        )
    return kind


def _has_images_beside(paths: list[str], setup: Setup) -> bool:
    """Return whether it is a table of images, so that --feature-columns names side columns."""
    if not image_table(paths, setup.get("key")):
        return False
    vectors = describe_table(paths[0], setup.get("id_column")).vector_columns
    return bool(setup.embedder_options()) or not vectors


def _kind_of_table(path: str, setup: Setup) -> str:
    columns = describe_table(path, setup.get("id_column"))
    if columns.vector_columns:
        return FEATURES
    others = [name for name in columns.names if name not in columns.number_columns]
    heads = read_rows(path, setup.get("id_column"), others[:1]) if others else ()
    head = next(iter(heads), pa.table({})).slice(0, _EXAMINED_ROWS)
    words = {name: _words_in(head[name]) for name in head.column_names if name in others}
    if columns.text_columns and len(columns.number_columns) <= MOST_NUMBERS_BESIDE_TEXT:
        # A car's `body` and a form's `document` are categories.
        name, is_alone = columns.text_columns[0], len(columns.names) <= _FEW_COLUMNS
        if is_alone or not _are_categories(head[name]) or words[name] >= _PROSE_WORDS:
            return TEXTS
    no_texts = {columns.id_column, setup.get("label_column"), setup.get("group_column")}
    for name in words:
        is_prose = words[name] >= _PROSE_WORDS and not _are_categories(head[name])
        if name not in no_texts and name.casefold() != "label" and is_prose:
            raise InputError(
                f"{path}: the column {name!r} holds texts. To label by them, pass --text-column "
                f"{shlex.quote(name)}. To label by other columns, name those with "
                "--feature-columns."
            )
    return FEATURES


def _words_in(cells: pa.ChunkedArray) -> float:
    """Return the mean number of words in a cell, or 0 for dates."""
    texts = [str(cell) for cell in cells.drop_null().to_pylist()]
    if not texts or date_format(text_of(pa.array(texts))):
        return 0.0
    return float(np.mean([len(text.split()) for text in texts]))


def _are_categories(cells: pa.ChunkedArray) -> bool:
    texts = [str(cell) for cell in cells.drop_null().to_pylist()]
    return len(set(texts)) <= len(texts) / _ROWS_PER_CATEGORY


def saved(data: Any, storage: Location) -> tuple[list[str], Origin | None]:
    """Return the paths of the data. If it is in memory, it is saved first, and has an origin."""
    if paths := as_paths(data):
        check_exists(paths)
        return paths, None
    name, content = _as_file(data)
    (storage / name).write(content)
    return [(storage / name).url], Origin([], [], name, name)


def _as_file(data: Any) -> tuple[str, memoryview]:
    """Return the name and the content of a file that holds data which was given in memory."""
    if isinstance(data, pd.Series):
        data = data.to_frame("text" if data.name is None else data.name)
    suffix, file = "parquet", io.BytesIO()
    try:
        if isinstance(data, pd.DataFrame):
            data.rename(columns=str).to_parquet(file)
        elif isinstance(data, pa.Table):
            pq.write_table(data, file)
        elif sp.issparse(data):
            suffix = "npz"
            sp.save_npz(file, sp.csr_array(data))
        elif isinstance(data, np.ndarray):
            suffix = "npy"
            np.save(file, data, allow_pickle=False)
        else:
            raise TypeError(f"it is a {type(data).__name__}")
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise InputError(
            f"The data cannot be saved ({error}). Give a path, a pandas frame or an array."
        ) from error
    content = file.getbuffer()
    return f"data-{hashlib.sha256(content).hexdigest()[:16]}.{suffix}", content


class Checksums:
    """Checksums of content. A file is read again only once its size or its times have changed."""

    def __init__(self, folder: Path, kind: str, setup: Setup) -> None:
        self.folder, self.kind, self.key = folder, kind, setup.get("key")
        self._file = Location(str(folder / STAMPS))

    def origin(self, paths: Sequence[str]) -> Origin:
        """Return the record of where the data is now, and of its content."""
        places = [Location.of(path) for path in paths]
        relative = [os.path.relpath(place.url, self.folder) for place in places if place.is_local]
        # As text, a URL has no password.
        return Origin(list(map(str, places)), relative, self.of(paths), None, given_format())

    def find(self, origin: Origin) -> tuple[list[str], str]:
        """Return where the data is, and whether it is "unchanged", "changed" or "missing"."""
        moved = [os.path.normpath(self.folder / path) for path in origin.relative]
        places = [moved] * (len(moved) == len(origin.paths)) + [origin.paths]
        # A copy of the project belongs with the data beside it, and not with the original's.
        for paths in places:
            if all(map(_is_reachable, paths)):
                return paths, "unchanged" if self.of(paths) == origin.checksum else "changed"
        return origin.paths, "missing"

    def of(self, paths: Sequence[str]) -> str:
        """Return the checksum of the data at these paths."""
        name, known = "\n".join(Location.of(path).url for path in paths), {}
        with suppress(OSError, ValueError):  # it only saves time
            known = dict(json.loads(self._file.read()))
        name = hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
        earlier = Fingerprint(*known[name]) if name in known else None
        if self.kind == IMAGES:
            now = fingerprint_images(list(paths), self.key, earlier)
        else:
            now = _fingerprint(paths[0], earlier)
        if now != earlier and is_project(self.folder):
            with suppress(OSError):
                self._file.write_json(known | {name: now})
        return now.digest


def _is_reachable(path: str) -> bool:
    try:
        return Location.of(path).exists()
    except Exception:  # each remote file system has its own errors for no network or no login
        return False


def _fingerprint(path: str, earlier: Fingerprint | None) -> Fingerprint:
    files = files_below(path) if is_folder(path) else [path]
    stamp = hashlib.sha256(repr([(name, _version(name)) for name in files]).encode()).hexdigest()
    if earlier and earlier.stamp == stamp:
        return earlier
    digest = hashlib.sha256()
    for name in files:
        digest.update(os.fsencode(name.removeprefix(path.rstrip("/"))))
        with open_input(name) as file:
            while block := file.read(2**24):
                digest.update(block)
    return Fingerprint(stamp, digest.hexdigest())


def _version(path: str) -> object:
    fs, inner = filesystem(path)
    if not Location.of(path).is_local:
        info = fs.info(inner)
        return info["size"], info.get("ETag") or info.get("Last-Modified") or fs.ukey(inner)
    status = os.stat(inner)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def with_texts_as_table(data: Any, embedder: Embedder | None) -> Any:
    """Return `data`, or a table of it if it is a list of texts. One path in a list is that file."""
    if not (embedder and embedder.text_columns and isinstance(data, list | tuple | pd.Series)):
        return data
    texts = pd.Series(data)
    if len(texts) == 1 and os.path.exists(str(texts.iloc[0])):
        return texts.iloc[0]
    return texts.to_frame(embedder.text_columns[0])
