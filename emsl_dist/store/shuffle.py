"""Pass records from the tasks of one stage to those of the next, through scratch files.

Files outlive workers, so a lost worker costs only the task that it was running.
"""

from typing import NamedTuple

import numpy as np

from emsl_dist.errors import StoreError
from emsl_dist.store.location import Location, read_ranges
from emsl_dist.store.packing import word_sum


class Inbox(NamedTuple):
    """Where one receiver's records lie."""

    folder: Location
    pieces: np.ndarray  # for each: its sender, first byte, last byte + 1, and the sum of its words

    def read(self, dtype: np.dtype, room: np.ndarray | None = None) -> np.ndarray:
        """Return the records, in the order of their senders. `room` is as in `read_ranges`."""
        senders, starts, stops, sums = self.pieces[self.pieces[:, 2] > self.pieces[:, 1]].T
        is_first = np.ones(len(senders), bool)  # pieces that lie end to end are read as one
        is_first[1:] = (senders[1:] != senders[:-1]) | (starts[1:] != stops[:-1])
        files = {sender: self.folder / str(sender) for sender in np.unique(senders).tolist()}
        try:
            content = read_ranges(
                [files[sender] for sender in senders[is_first].tolist()],
                starts[is_first].tolist(),
                stops[np.roll(is_first, -1)].tolist(),
                room,
            )
            is_whole = len(content) == self.n_bytes and word_sum(content) == int(sums.sum()) % 2**32
        except FileNotFoundError:
            is_whole = False
        if not is_whole:
            raise StoreError(f"A scratch file in {self.folder} is missing or damaged. Run again.")
        return content.view(dtype)

    @property
    def n_bytes(self) -> int:
        return int((self.pieces[:, 2] - self.pieces[:, 1]).sum())

    def count(self, dtype: np.dtype) -> int:
        return self.n_bytes // dtype.itemsize


def send(
    folder: Location, sender: int, records: np.ndarray, receivers: np.ndarray, n_receivers: int
) -> np.ndarray:
    """Write one sender's records, of whole 32-bit words, by receiver. Returns each one's piece."""
    counts = np.bincount(receivers, minlength=n_receivers)
    return send_sorted(folder, sender, records.take(_order(receivers, n_receivers)), counts)


def sorted_slots(receivers: np.ndarray, n_receivers: int) -> np.ndarray:
    """Return where `send` would put each record. Filling them in there spares a copy."""
    slots = np.empty(len(receivers), np.intp)
    slots[_order(receivers, n_receivers)] = np.arange(len(receivers))
    return slots


def send_sorted(
    folder: Location, sender: int, records: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """`send` for records that are in order, with `counts` of them for each receiver."""
    content = records.view(np.uint8)
    (folder / str(sender)).write(content.data)
    sizes = counts.astype(np.int64) * records.dtype.itemsize
    stops = np.cumsum(sizes)
    starts, sums = stops - sizes, np.zeros(len(sizes), np.uint32)
    sums[sizes > 0] = np.add.reduceat(content.view("<u4"), starts[sizes > 0] // 4, dtype=np.uint32)
    return np.column_stack([np.full(len(sizes), sender), starts, stops, sums])


def _order(receivers: np.ndarray, n_receivers: int) -> np.ndarray:
    return np.argsort(receivers.astype(np.min_scalar_type(n_receivers)), kind="stable")


def inboxes(folder: Location, sent: np.ndarray) -> list[Inbox]:
    """Return each receiver's inbox. `sent` stacks what each sender's `send` returned."""
    return [Inbox(folder, pieces) for pieces in sent.swapaxes(0, 1)]
