"""Whole shards of numbers, laid out as zarr's sharding codec specifies.

A block is always read and written whole. zarr goes chunk by chunk through an event loop, which took
most of the time of an append.
"""

from typing import NamedTuple, Self

import numpy as np
from numcodecs import CRC32C

from emsl_dist.store.location import Location

_CHECKSUM_BYTES = 4
_NO_CHUNK = 2**64 - 1


class Shard(NamedTuple):
    """Chunks of little-endian values and then their index, each followed by its CRC-32C."""

    file: Location
    dtype: np.dtype
    chunk_shape: tuple[int, ...]
    n_chunks: int

    @classmethod
    def of(cls, array: Location, part: int) -> Self | None:
        """None for an array of text, which is compressed."""
        metadata = (array / "zarr.json").read_json()
        if metadata["data_type"] == "string":
            return None
        chunk = metadata["codecs"][0]["configuration"]["chunk_shape"][1:]
        dtype = np.dtype(metadata["data_type"]).newbyteorder("<")
        file = array / f"c/{part}{'/0' * len(chunk)}"
        return cls(file, dtype, tuple(chunk), metadata["shape"][1] // chunk[0])

    def write(self, values: np.ndarray) -> None:
        length, *row_shape = self.chunk_shape
        if list(values.shape[1:]) != row_shape or len(values) > length * self.n_chunks:
            raise ValueError(f"Values of shape {values.shape} do not fit {self.file}.")
        size = int(np.prod(self.chunk_shape)) * self.dtype.itemsize
        index, pieces = np.full((self.n_chunks, 2), _NO_CHUNK, "<u8"), list[bytes]()
        for number, start in enumerate(range(0, len(values), length)):
            chunk = values[start : start + length].tobytes().ljust(size, b"\0")
            pieces += chunk, _checksum(chunk)
            index[number] = number * (size + _CHECKSUM_BYTES), size + _CHECKSUM_BYTES
        content = b"".join([*pieces, index.tobytes(), _checksum(index.tobytes())])
        self.file.write(content, clear_drafts=False)  # a task may be running twice

    def read(self, n_rows: int) -> np.ndarray:
        """Raises ValueError if the file is damaged."""
        length, *row_shape = self.chunk_shape
        values = np.empty((n_rows, *row_shape), self.dtype)
        if n_rows == 0:
            return values
        content = self.file.read()
        index = np.frombuffer(_checked(content, -16 * self.n_chunks - _CHECKSUM_BYTES, None), "<u8")
        places = index.reshape(self.n_chunks, 2).tolist()
        for start, (offset, size) in zip(range(0, n_rows, length), places, strict=False):
            chunk = np.frombuffer(_checked(content, offset, offset + size), self.dtype)
            values[start : start + length] = chunk.reshape(self.chunk_shape)[: n_rows - start]
        return values


def _checksum(content: bytes) -> bytes:
    return CRC32C.checksum(content).to_bytes(_CHECKSUM_BYTES, "little")


def _checked(content: bytes, start: int, stop: int | None) -> memoryview:
    piece = memoryview(content)[start:stop]
    if _checksum(bytes(piece[:-_CHECKSUM_BYTES])) != piece[-_CHECKSUM_BYTES:]:
        raise ValueError("its checksum differs")
    return piece[:-_CHECKSUM_BYTES]
