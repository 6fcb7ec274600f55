"""Features in `.npy` files, sparse `.npz` files and zarr arrays."""

import math
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
import scipy.sparse as sp
from numpy.lib import format as npy

from emsl_dist.errors import InputError, counted
from emsl_dist.io.features.chunks import ChunkedFile, check_array, chunk_rows, spans
from emsl_dist.io.files import PathLike, locate, open_input
from emsl_dist.io.ids import BATCH_IDS, TEXT
from emsl_dist.io.origin import ORIGIN_KEYS
from emsl_dist.io.tables import reading
from emsl_dist.store.location import Location, read_ranges


@dataclass(frozen=True)
class _NpyFile:
    url: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    by_columns: bool

    def read(self, start: int, stop: int) -> np.ndarray:
        """Read into memory: the pages of a memory map would count against a worker's limit."""
        n_rows, n_columns = self.shape[0], math.prod(self.shape[1:])
        if self.by_columns:
            runs = [(c * n_rows + start, c * n_rows + stop) for c in range(n_columns)]
        else:
            runs = [(start * n_columns, stop * n_columns)]
        starts, ends = (self.offset + np.array(runs) * self.dtype.itemsize).T.tolist()
        with reading(self.url):
            values = read_ranges([Location(self.url)] * len(starts), starts, ends).view(self.dtype)
            shape = (stop - start, *self.shape[1:])
            rows = values.reshape(shape, order="F" if self.by_columns else "C")
        return rows.astype(self.dtype.newbyteorder("="), order="C", copy=False).reshape(
            -1, n_columns
        )


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether it is stored by columns, and the type. The values come next."""
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


def open_npy(path: PathLike, may_be_one_row: bool = False) -> ChunkedFile:
    with reading(path), open_input(path) as file:
        shape, by_columns, dtype = read_npy_header(file)
        shape = (1, *shape) if may_be_one_row and len(shape) == 1 else shape
        offset, size = file.tell(), file.seek(0, 2)
    n_rows, n_columns = check_array(path, shape, dtype)
    needed = offset + n_rows * n_columns * dtype.itemsize
    if size < needed:
        raise InputError(
            f"{path}: cut short. The shape {shape} needs {needed:,} bytes, but the file has "
            f"{size:,}. Save or copy it again."
        )
    read = _NpyFile(locate(path), offset, shape, dtype, by_columns).read
    chunks = [(b - a, partial(read, a, b)) for a, b in spans(n_rows, chunk_rows(n_columns, dtype))]
    return ChunkedFile(chunks, n_columns, dtype.newbyteorder("="))


def open_npy_parts(folder: PathLike, files: list[str]) -> ChunkedFile:
    """Open arrays as one, stacked by rows. If each holds one sample, their names are the ids."""
    parts = [open_npy(file, may_be_one_row=True) for file in files]
    for file, part in zip(files, parts, strict=True):
        if part.n_columns != parts[0].n_columns:
            raise InputError(
                f"{file}: {counted(part.n_columns, 'value')} a row, but {files[0]} has "
                f"{parts[0].n_columns:,}. Give one file, or a folder of the features' parts alone."
            )
    dtype = np.result_type(*{part.dtype for part in parts})
    chunks = [(n, partial(_cast, read, dtype)) for part in parts for n, read in part.chunks]
    n_rows, n_columns = check_array(folder, (sum(n for n, _ in chunks), parts[0].n_columns), dtype)
    names = [file[len(os.fspath(folder).rstrip("/")) + 1 : -len(".npy")] for file in files]
    ids = np.array(names, TEXT) if n_rows == len(files) else None
    return ChunkedFile(chunks, n_columns, dtype, ids)


def _cast(read: Callable[[], np.ndarray], dtype: np.dtype) -> np.ndarray:
    return read().astype(dtype, copy=False)


def open_sparse(path: PathLike) -> sp.csr_array:
    """Return a matrix that `scipy.sparse.save_npz` wrote, in memory and still sparse."""
    with reading(path, KeyError, TypeError, NotImplementedError), open_input(path) as file:
        if "format.npy" not in zipfile.ZipFile(file).namelist():
            raise InputError(
                f"{path}: an archive of arrays, and no sparse matrix. Save the features alone, "
                "with numpy.save or scipy.sparse.save_npz."
            )
        file.seek(0)
        matrix = sp.load_npz(file)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)  # SciPy's compiled code trusts the indices
    check_array(path, (matrix.shape[0], 1)[: matrix.ndim], matrix.dtype)
    return sp.csr_array(matrix)


def open_zarr(path: PathLike) -> ChunkedFile:
    """Open a zarr array, or a group with one named `features`. Either may hold an array `ids`."""
    url = root = locate(path).rstrip("/")
    array = _open_array(url)
    if array is None:
        url = f"{root}/features"
        array = _open_array(url)
    if array is None:
        raise InputError(
            f"{path}: no zarr array is there, and no Parquet or .npy parts. Give a file of "
            "features; for a folder of images, run `emsl embed` first."
        )
    if array.attrs.get("complete") is False:
        raise InputError(f"{path}: is unfinished. Run the same `emsl embed` command to finish it.")
    n_rows, n_columns = check_array(path, array.shape, array.dtype)
    step, stored = chunk_rows(n_columns, array.dtype), array.chunks[0]
    # Each stored chunk is then decoded once, unless it is too tall for one task.
    step = step // stored * stored or (stored if stored <= 4 * step else step)
    chunks = [(b - a, partial(_read_zarr, url, a, b)) for a, b in spans(n_rows, step)]
    ids = _read_ids(path, f"{root}/ids", n_rows)
    return ChunkedFile(chunks, n_columns, array.dtype, ids, origin=origin_of(array))


def origin_of(array: Any) -> dict[str, Any]:
    """Return the attributes in which `emsl embed` recorded its model."""
    return {key: array.attrs[key] for key in ORIGIN_KEYS if key in array.attrs}


def _open_array(url: str) -> Any:
    import zarr  # which an exported model does without

    with reading(url, KeyError, TypeError):
        try:
            node = zarr.open(url, mode="r")
        except FileNotFoundError:
            return None
    return node if isinstance(node, zarr.Array) else None


def _read_zarr(url: str, start: int, stop: int) -> np.ndarray:
    import zarr

    with reading(f"{url}, rows {start} to {stop - 1}", RuntimeError):
        return np.reshape(zarr.open_array(url, mode="r")[start:stop], (stop - start, -1))


def _read_ids(path: PathLike, url: str, n_rows: int) -> np.ndarray | None:
    if (stored := _open_array(url)) is None:
        return None
    if stored.shape != (n_rows,):
        raise InputError(
            f"{path}: {counted(n_rows, 'row')}, but ids of shape {stored.shape}. Save it again."
        )
    with reading(url, RuntimeError):
        ids = np.empty(n_rows, TEXT)
        for start, stop in spans(n_rows, stored.chunks[0] * -(-BATCH_IDS // stored.chunks[0])):
            ids[start:stop] = stored[start:stop]
        return ids
