"""Whole shards of numbers, laid out as zarr's sharding codec specifies.

A block is always read and written whole. zarr goes chunk by chunk through an event loop, which
would take most of the time of an append.
"""

from typing import NamedTuple, Self

import numpy as np
from numcodecs import CRC32C

from emsl_dist.store.location import Location

_CHECKSUM_BYTES = 4
_NO_CHUNK = 2**64 - 1


class Shard(NamedTuple):
    """Chunks of little-endian values and then their index, each followed by its CRC-32C."""

    array: Location
    file: Location
    dtype: np.dtype
    chunk_shape: tuple[int, ...]
    n_chunks: int

    @classmethod
    def of(cls, array: Location, part: int) -> Self | None:
        """Return a part's shard, or None for an array of text, which zarr compresses."""
        metadata = (array / "zarr.json").read_json()
        if metadata["data_type"] == "string":
            return None
        chunk = metadata["codecs"][0]["configuration"]["chunk_shape"][1:]
        dtype = np.dtype(metadata["data_type"]).newbyteorder("<")
        file = array / f"c/{part}{'/0' * len(chunk)}"
        return cls(array, file, dtype, tuple(chunk), metadata["shape"][1] // chunk[0])

    def write(self, values: np.ndarray) -> None:
        length, *row_shape = self.chunk_shape
        if list(values.shape[1:]) != row_shape or len(values) > length * self.n_chunks:
            raise ValueError(f"Values of shape {values.shape} do not fit {self.file}.")
        size = int(np.prod(self.chunk_shape)) * self.dtype.itemsize
        n_used, step = -(-len(values) // length), size + _CHECKSUM_BYTES
        index = np.full((self.n_chunks, 2), _NO_CHUNK, "<u8")
        index[:n_used, 0], index[:n_used, 1] = np.arange(n_used) * step, step
        content = np.empty(n_used * step + index.nbytes + _CHECKSUM_BYTES, np.uint8)
        for number in range(n_used):
            _fill(content[number * step :][:step], values[number * length :][:length])
        _fill(content[n_used * step :], index)
        self.file.write_within(self.array / "c", content.data)

    def read(self, n_rows: int, checks_chunks: bool) -> np.ndarray:
        """Return the first `n_rows` rows. Raises ValueError if the file is damaged."""
        shape = n_rows, *self.chunk_shape[1:]
        n_bytes, filled = int(np.prod(shape)) * self.dtype.itemsize, 0
        if n_bytes == 0:
            return np.empty(shape, self.dtype)
        content = self.file.read_buffer()
        index = _checked(content[-16 * self.n_chunks - _CHECKSUM_BYTES :])
        places = np.frombuffer(index.tobytes(), "<u8").reshape(self.n_chunks, 2).tolist()
        places = places[: -(-n_rows // self.chunk_shape[0])]
        # Chunks that lie in order close up in place, which spares a second array.
        values = content if places == sorted(places) else np.empty_like(content)
        for offset, size in places:
            piece = content[offset : offset + size]
            chunk = _checked(piece) if checks_chunks else piece[:-_CHECKSUM_BYTES]
            values.data[filled : filled + len(chunk)] = chunk.data
            filled += len(chunk)
        if filled < n_bytes:
            raise ValueError("it is too short")
        return values[:n_bytes].view(self.dtype).reshape(shape)


def _checksum(content: np.ndarray) -> bytes:
    return CRC32C.checksum(content).to_bytes(_CHECKSUM_BYTES, "little")


def _fill(piece: np.ndarray, values: np.ndarray) -> None:
    """Write the values, then zeros, and last the checksum of both."""
    piece[: values.nbytes].view(values.dtype).reshape(values.shape)[:] = values
    piece[values.nbytes :] = 0
    piece.data[-_CHECKSUM_BYTES:] = _checksum(piece[:-_CHECKSUM_BYTES])


def _checked(piece: np.ndarray) -> np.ndarray:
    if _checksum(piece[:-_CHECKSUM_BYTES]) != piece[-_CHECKSUM_BYTES:].tobytes():
        raise ValueError("its checksum differs")
    return piece[:-_CHECKSUM_BYTES]
