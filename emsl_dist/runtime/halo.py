"""The rows that a member's blocks read from one another, and from the blocks of other members."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from emsl_dist.kernels.packing import pack
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.memory import Allocator
from emsl_dist.runtime.post import Post

_SPARSEST_INDEX = 32  # rows of the graph for each slot, up to which all rows are indexed


class Halo:
    """The slots of a member's tables: its own rows, block by block, then those of each peer.

    Kernels read neighbours straight from such a table. So blocks in one process copy nothing to
    one another, and a row crosses the network once, however many blocks need it.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        wanted: Mapping[int, np.ndarray],
        post: Post,
        allocator: Allocator,
    ) -> None:
        """`wanted` has, for every peer, the user's rows that are needed from it."""
        self._post, self._allocator = post, allocator
        rows = np.concatenate([*(block.rows for block in blocks), *wanted.values()])
        self.n_slots, self.n_own = len(rows), blocks[-1].slots.stop
        self._slots_of: Callable[[np.ndarray], np.ndarray] | None = _index(
            rows, blocks[0].store.n_rows
        )
        asked = post.trade(wanted)
        self.peers = [peer for peer, some in wanted.items() if len(some) or len(asked[peer])]
        exported = [asked[peer] for peer in self.peers]
        self._exported = self._slots_of(np.concatenate([rows[:0], *exported]))
        self._exports = _runs([len(some) for some in exported], 0)
        self._imports = _runs([len(wanted[peer]) for peer in self.peers], self.n_own)

    def take_index(self) -> Callable[[np.ndarray], np.ndarray]:
        """The map from the user's rows to slots. It is large, so it is handed over and not kept."""
        index, self._slots_of = self._slots_of, None
        assert index is not None
        return index

    def table(self, row_shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return self._allocator.pinned((self.n_slots, *row_shape), dtype)

    def send(
        self, tables: np.ndarray | Sequence[np.ndarray], n_columns: int | None = None
    ) -> Callable[[], None]:
        """Start to exchange rows, or their first columns. Call the result to finish.

        Several tables of one shape and type share one message to each peer.
        """
        if not self.peers:
            return lambda: None
        tables = [tables] if isinstance(tables, np.ndarray) else tables
        tables = [table.reshape(len(table), -1) for table in tables]
        n_bytes = (n_columns or tables[0].shape[1]) * tables[0].itemsize
        word = np.dtype(f"u{min(tables[0].itemsize, 4)}")
        n_words, row_bytes = n_bytes // word.itemsize, n_bytes * len(tables)
        with self._post.timed("exchange"):
            envelope = self._post.envelope(len(self._exported) * row_bytes)
            packed = envelope.view(word).reshape(len(self._exported), n_words * len(tables))
            for at, table in enumerate(tables):
                pack(table.view(word), self._exported, packed, at * n_words, (at + 1) * n_words)
            content = envelope.data
            sent = {
                peer: content[run.start * row_bytes : run.stop * row_bytes]
                for peer, run in zip(self.peers, self._exports, strict=True)
            }
        replies = self._post.swap(sent)
        row = np.dtype(f"V{n_bytes}")  # quick to copy
        targets = [table[:, :n_columns].view(row)[:, 0] for table in tables]

        def receive() -> None:
            arrived = replies()
            with self._post.timed("exchange"):
                for peer, slots in zip(self.peers, self._imports, strict=True):
                    rows = np.frombuffer(arrived[peer], row)
                    for at, target in enumerate(targets):
                        target[slots] = rows[at :: len(targets)]

        return receive


def _runs(lengths: Sequence[int], first: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=first))]


def _index(rows: np.ndarray, n_rows: int) -> Callable[[np.ndarray], np.ndarray]:
    if n_rows > _SPARSEST_INDEX * len(rows):
        order = np.argsort(rows).astype(np.uint32)
        ascending = rows[order]
        return lambda some: order[np.searchsorted(ascending, some)]
    slots = np.empty(n_rows, np.uint32)
    slots[rows] = np.arange(len(rows), dtype=np.uint32)
    return slots.__getitem__
