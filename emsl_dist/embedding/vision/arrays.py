"""Read images from the rows of one array: .npy, .npz or zarr. An image's id is its row number."""

import itertools
import math
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import zarr
from numpy.lib import format as npy
from PIL import Image

from emsl_dist.embedding.batches import digest
from emsl_dist.embedding.vision.decode import check_size, from_pixels
from emsl_dist.embedding.vision.source import ImageSource, keep_open, open_binary
from emsl_dist.errors import InputError
from emsl_dist.io.features.arrays import read_npy_header
from emsl_dist.io.files import filesystem

MAX_IMAGES = 100_000_000


class _NpyRows:
    """Reads single rows from a .npy stream, which may be remote or a member of a .npz."""

    def __init__(self, stream: Any, n_bytes: int) -> None:
        self.shape, by_columns, self.dtype = read_npy_header(stream)
        self.stream, self.start = stream, stream.tell()
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        _check_images(self.shape, self.dtype)
        if self.start + self.shape[0] * self.row_bytes > n_bytes:
            raise ValueError("the file is cut short; copy or save it again")
        self.whole = None
        if by_columns:  # Each image is then spread over the whole file.
            stream.seek(0)
            self.whole = npy.read_array(stream)

    def __getitem__(self, row: int) -> np.ndarray:
        if self.whole is not None:
            return self.whole[row]
        self.stream.seek(self.start + row * self.row_bytes)
        return np.frombuffer(self.stream.read(self.row_bytes), self.dtype).reshape(self.shape[1:])


class _ZarrRows:
    """Reads a chunk at a time, and refuses rows that zarr would invent from the fill value."""

    def __init__(self, url: str) -> None:
        self.array = zarr.open_array(url, mode="r")
        self.fs, self.path = filesystem(url)
        self.shape = self.array.shape
        _check_images(self.shape, self.array.dtype)
        self.first, self.loaded = -1, np.empty(0)

    def __getitem__(self, row: int) -> np.ndarray:
        first = row - row % self.array.chunks[0]
        if first != self.first:
            stored = self.array.shards or self.array.chunks
            across = (range(-(-n // c)) for n, c in zip(self.shape[1:], stored[1:], strict=True))
            for index in itertools.product([row // stored[0]], *across):
                key = self.array.metadata.encode_chunk_key(index)
                if not self.fs.exists(f"{self.path}/{key}"):
                    raise ValueError(
                        f"its chunk {key} is missing (if that part is meant to be blank, "
                        "save the array with write_empty_chunks=True)"
                    )
            self.loaded = np.asarray(self.array[first : first + self.array.chunks[0]])
            self.first = first
        return self.loaded[row - first]


@dataclass(frozen=True)
class StoredArray:
    url: str
    version: str
    is_zarr: bool = False
    key: str | None = None  # which array of a .npz

    def open(self, stack: ExitStack) -> _NpyRows | _ZarrRows:
        if self.is_zarr:
            return _ZarrRows(self.url)
        stream = stack.enter_context(open_binary(self.url))
        if not self.url.lower().endswith(".npz"):
            fs, path = filesystem(self.url)
            return _NpyRows(stream, fs.size(path))
        archive = stack.enter_context(zipfile.ZipFile(stream))
        member = archive.getinfo(f"{self._choose(archive)}.npy")
        return _NpyRows(stack.enter_context(archive.open(member)), member.file_size)

    def _choose(self, archive: zipfile.ZipFile) -> str:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        wanted = self.key or (keys[0] if len(keys) == 1 else "images")
        if wanted not in keys:
            raise ValueError(f"it holds the arrays {', '.join(keys)}; choose one with --key")
        return wanted


class ArrayImages(ImageSource):
    """Images that are the rows of an array."""

    is_numbered = True

    def __init__(self, array: StoredArray, rows: Iterable[int]) -> None:
        self.array, self.ids = array, [str(row) for row in rows]

    @classmethod
    def whole(cls, array: StoredArray, name: str) -> Self:
        try:
            with ExitStack() as stack:
                return cls(array, range(array.open(stack).shape[0]))
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{name} cannot be read as an array of images: {error}.") from error

    def select(self, rows: Iterable[int]) -> Self:
        return type(self)(self.array, (int(self.ids[row]) for row in rows))

    def _checksum(self, row: int) -> bytes:
        pixels = self._pixels(row)
        return digest(f"{pixels.dtype} {pixels.shape}".encode() + pixels.tobytes())

    def _pixels(self, row: int) -> np.ndarray:
        return keep_open(self.array, self.array.open)[int(self.ids[row])]

    def _read_one(self, row: int, least_side: int | None) -> Image.Image:
        return from_pixels(self._pixels(row))


def _check_images(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "buif":
        raise ValueError(f"it holds {dtype}, not numbers")
    if len(shape) == 3:
        check_size(*shape[1:])
    elif len(shape) == 4 and 0 < min(shape[1], shape[3]) <= 4:
        check_size(*(shape[1:3] if shape[3] <= 4 else shape[2:]))
    else:
        raise ValueError(
            f"its shape is {shape}, not (images, height, width) with up to 4 optional channels; "
            "rows that are features already go straight to `emsl run`"
        )
    if shape[0] > MAX_IMAGES:
        raise ValueError(f"{shape[0]:,} images is over the limit of {MAX_IMAGES:,}")
