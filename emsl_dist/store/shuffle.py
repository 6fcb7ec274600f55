"""Pass records from the tasks of one stage to those of the next, through scratch files.

Files outlive workers, so a lost worker costs only the task that it was running.
"""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from emsl_dist.errors import StoreError
from emsl_dist.store.location import Location


class Inbox(NamedTuple):
    """Where one receiver's records lie."""

    folder: Location
    pieces: np.ndarray  # (senders, 3): each sender's first byte, last byte + 1 and CRC-32

    def read(self, dtype: np.dtype) -> np.ndarray:
        content = bytearray()
        for sender, (start, stop, crc32) in enumerate(self.pieces.tolist()):
            if stop > start:
                file, piece = self.folder / str(sender), b""
                with suppress(FileNotFoundError):
                    piece = file.read(start, stop)
                if zlib.crc32(piece) != crc32:
                    raise StoreError(f"The scratch file {file} is missing or damaged. Run again.")
                content += piece
        return np.frombuffer(content, dtype)

    def count(self, dtype: np.dtype) -> int:
        return int((self.pieces[:, 1] - self.pieces[:, 0]).sum()) // dtype.itemsize


def send(
    folder: Location, sender: int, records: np.ndarray, receivers: np.ndarray, n_receivers: int
) -> np.ndarray:
    """Write one sender's records, grouped by receiver. Returns its row of every inbox."""
    content = records.take(np.argsort(receivers, kind="stable")).tobytes()
    (folder / str(sender)).write(content)
    sizes = np.bincount(receivers, minlength=n_receivers) * records.dtype.itemsize
    stops = np.cumsum(sizes)
    view = memoryview(content)
    return np.array(
        [(a, b, zlib.crc32(view[a:b])) for a, b in zip(stops - sizes, stops, strict=True)]
    )


def inboxes(folder: Location, sent: Sequence[np.ndarray] | np.ndarray) -> list[Inbox]:
    return [Inbox(folder, pieces) for pieces in np.stack(list(sent), axis=1)]
