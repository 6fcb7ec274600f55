"""A zarr array cut into parts of unequal length, with one shard and one checksum for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zlib_ng.zlib_ng import crc32  # zlib's own took a sixth of an append

from emsl_dist.errors import StoreError
from emsl_dist.store.location import Location
from emsl_dist.store.shard import Shard

# A part's last chunk is stored whole, so larger ones would waste more. Text is compressed.
_CHUNK_BYTES, _TEXT_CHUNK_ROWS = 2**17, 2**16


class Receipt(NamedTuple):
    """Proof of a part's content. zarr reads a lost chunk as zeros, which this exposes."""

    length: int
    crc32: int


def _receipt(values: np.ndarray) -> Receipt:
    if values.dtype.kind == "T":
        return Receipt(len(values), crc32("\0".join(values.tolist()).encode()))
    return Receipt(len(values), crc32(np.ascontiguousarray(values).reshape(-1).data))


def create_parts(location: Location, shape: tuple[int, ...], dtype: Any) -> None:
    """Create an array of shape (parts, the longest part's length, ...). Gaps take no room."""
    n_parts, longest, *row_shape = shape
    if dtype is str:
        n_chunks = max(1, -(-longest // _TEXT_CHUNK_ROWS))
    else:
        n_bytes = longest * int(np.prod(row_shape)) * np.dtype(dtype).itemsize
        n_chunks = max(1, -(-n_bytes // _CHUNK_BYTES))
    chunk = max(1, -(-longest // n_chunks))
    zarr.create_array(
        location.zarr_store,
        shape=(n_parts, chunk * n_chunks, *row_shape),
        dtype=dtype,
        chunks=(1, chunk, *row_shape),
        shards=(1, chunk * n_chunks, *row_shape),
        compressors=[ZstdCodec(level=1), Crc32cCodec()] if dtype is str else [Crc32cCodec()],
    )


def write_part(location: Location, part: int, values: np.ndarray) -> Receipt:
    """Write one part of an array that `create_parts` made, and return its receipt."""
    if not len(values):
        return _receipt(values)
    if shard := Shard.of(location, part):
        values = np.asarray(values, shard.dtype)
        shard.write(values)
    else:
        array = zarr.open_array(location.zarr_store, mode="r+", zarr_format=3)
        values = np.asarray(values, dtype=array.dtype)
        array[part, : len(values)] = values
    return _receipt(values)


def read_part(
    location: Location, part: int, receipt: Sequence[int], thorough: bool = True
) -> np.ndarray:
    """Return a part's values, or raise StoreError if they do not match the receipt.

    A `thorough` read also checks each chunk as zarr would, with its padding and its own checksum.
    """
    try:
        if shard := Shard.of(location, part):
            values = shard.read(receipt[0], thorough)
        else:
            array = zarr.open_array(location.zarr_store, mode="r", zarr_format=3)
            values = np.asarray(array[part, : receipt[0]])
    except (ConnectionError, MemoryError, PermissionError, TimeoutError):
        raise
    except Exception as error:  # each codec has its own way to fail on damaged bytes
        raise _damaged(location, part, str(error)) from error
    if _receipt(values) != tuple(receipt):
        raise _damaged(location, part, "its checksum differs")
    return values


def _damaged(location: Location, part: int, cause: str) -> StoreError:
    return StoreError(
        f"The shard {location}/c/{part} is missing or damaged ({cause}). "
        "Restore it from a copy, or make it again."
    )


def write_whole(location: Location, values: np.ndarray) -> Receipt:
    """Store a small array as a single part, and return its receipt."""
    create_parts(location, (1, *values.shape), values.dtype)
    return write_part(location, 0, values)
