"""Find, by key, the rows of features that earlier runs left in batches and arrays."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

import numpy as np
import zarr

from emsl_dist.embedding.batches import APPROXIMATE, KEY, OUTDATED, Batch
from emsl_dist.embedding.samples import ROW_KEYS
from emsl_dist.store.location import Location

DAMAGE = (FileNotFoundError, ValueError, KeyError, RuntimeError)


class KeptRows:
    """An index of the stored rows. It holds their keys and flags, and reads features on demand."""

    def __init__(self, exact: bool) -> None:
        self.exact = exact
        self.keys, self.flags = [np.empty(0, KEY)], [np.empty(0, np.uint8)]
        self.sources: list[tuple[Callable[[], Batch], range]] = []
        self.n_rows = 0

    def add(self, batch: Batch, read: Callable[[], Batch]) -> None:
        """Index a batch, whose features `read` will fetch again when they are needed."""
        self.keys.append(batch.keys)
        self.flags.append(batch.flags)
        self.sources.append((read, range(self.n_rows, self.n_rows + len(batch.keys))))
        self.n_rows += len(batch.keys)

    def find(self, wanted: np.ndarray) -> np.ndarray:
        """Return the number of a reusable row for each key, or -1 if there is none."""
        unwanted = (OUTDATED | APPROXIMATE) if self.exact else OUTDATED
        usable = np.flatnonzero((np.concatenate(self.flags) & unwanted) == 0)
        if not len(usable):
            return np.full(len(wanted), -1)
        keys, first = np.unique(np.concatenate(self.keys)[usable], return_index=True)
        at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where(keys[at] == wanted, usable[first[at]], -1)

    def copy(self, wanted: np.ndarray, file: IO[bytes]) -> tuple[np.ndarray, int]:
        """Write the wanted features to a file. Returns each key's row there, and the width."""
        needed, places = np.unique(self.find(wanted), return_inverse=True)
        for read, rows in self.sources:
            first, last = np.searchsorted(needed, [rows.start, rows.stop])
            if first < last:
                try:
                    features = read().features[needed[first:last] - rows.start]
                except DAMAGE as error:
                    raise OSError(f"A batch was lost ({error}). Run the command again.") from error
                file.write(features.astype(np.float32, copy=False).tobytes())
        file.flush()
        return places, features.shape[1]


def read_batch(file: Location) -> Batch:
    arrays = file.read_arrays()
    return Batch(*(arrays[name] for name in Batch._fields))


def crc_of(features: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(features, np.float32).data)


def chunk_readers(location: Location) -> Iterator[Callable[[], Batch]]:
    """Yield a reader for each chunk of an array. A reader raises if the checksum is wrong."""
    try:
        saved = (location / ROW_KEYS).read_arrays()
        array, crcs = zarr.open_array(location.url, mode="r"), saved["crcs"]
    except DAMAGE:
        return

    def read(number: int) -> Batch:
        rows = slice(number * array.chunks[0], (number + 1) * array.chunks[0])
        features = np.asarray(array[rows])
        if crc_of(features) != crcs[number]:
            raise ValueError(f"{location} lacks a chunk.")
        return Batch(saved["keys"][rows], features, saved["flags"][rows])

    for number in range(len(crcs)):
        yield partial(read, number)
