"""Features in `.npy` files and zarr arrays."""

import math
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import zarr
from numpy.lib import format as npy

from emsl_dist.errors import InputError
from emsl_dist.io.features.chunks import ChunkedFile, check_array, chunk_rows, spans
from emsl_dist.io.files import PathLike, filesystem, locate, open_input
from emsl_dist.io.ids import TEXT
from emsl_dist.io.tables import reading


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
        fs, inner = filesystem(self.url)
        with reading(self.url):
            parts = fs.cat_ranges([inner] * len(runs), starts, ends, on_error="raise")
            values = np.frombuffer(b"".join(parts), self.dtype)
            shape = (stop - start, *self.shape[1:])
            rows = values.reshape(shape, order="F" if self.by_columns else "C")
        return rows.astype(self.dtype.newbyteorder("="), order="C").reshape(-1, n_columns)


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether it is stored by columns, and the type. Leaves the file at the values."""
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


def open_npy(path: PathLike) -> ChunkedFile:
    with reading(path), open_input(path) as file:
        shape, by_columns, dtype = read_npy_header(file)
        offset, size = file.tell(), file.seek(0, 2)
    n_rows, n_columns = check_array(path, shape, dtype)
    if size < (needed := offset + n_rows * n_columns * dtype.itemsize):
        raise InputError(
            f"{path}: cut short. The shape {shape} needs {needed:,} bytes, but the file has "
            f"{size:,}. Save or copy it again."
        )
    read = _NpyFile(locate(path), offset, shape, dtype, by_columns).read
    chunks = [(b - a, partial(read, a, b)) for a, b in spans(n_rows, chunk_rows(n_columns, dtype))]
    return ChunkedFile(chunks, n_columns, dtype.newbyteorder("="))


def open_zarr(path: PathLike) -> ChunkedFile:
    """A zarr array, or a group with one named `features`. Either may hold an array `ids`."""
    root = locate(path).rstrip("/")
    if (array := _open_array(url := root)) is None:
        array = _open_array(url := f"{root}/features")
    if array is None:
        raise InputError(
            f"{path}: no zarr array is there. Give a file of features; for a folder of images, "
            "run `emsl embed` first."
        )
    if array.attrs.get("complete") is False:
        raise InputError(f"{path}: is unfinished. Run the same `emsl embed` command to finish it.")
    n_rows, n_columns = check_array(path, array.shape, array.dtype)
    step, stored = chunk_rows(n_columns, array.dtype), array.chunks[0]
    # Each stored chunk is then decoded once, unless it is too tall for one task.
    step = step // stored * stored or (stored if stored <= 4 * step else step)
    chunks = [(b - a, partial(_read_zarr, url, a, b)) for a, b in spans(n_rows, step)]
    return ChunkedFile(chunks, n_columns, array.dtype, _read_ids(path, f"{root}/ids", n_rows))


def _open_array(url: str) -> zarr.Array | None:
    with reading(url, KeyError, TypeError):
        try:
            node = zarr.open(url, mode="r")
        except FileNotFoundError:
            return None
    return node if isinstance(node, zarr.Array) else None


def _read_zarr(url: str, start: int, stop: int) -> np.ndarray:
    with reading(f"{url}, rows {start} to {stop - 1}", RuntimeError):
        return np.reshape(zarr.open_array(url, mode="r")[start:stop], (stop - start, -1))


def _read_ids(path: PathLike, url: str, n_rows: int) -> np.ndarray | None:
    if (stored := _open_array(url)) is None:
        return None
    if stored.shape != (n_rows,):
        raise InputError(
            f"{path}: {n_rows:,} rows, but ids of shape {stored.shape}. Save it again."
        )
    with reading(url, RuntimeError):
        return np.asarray(stored[:]).astype(TEXT, copy=False)
