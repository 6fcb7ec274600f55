"""The rows that a member's blocks read from one another, and from the blocks of other members."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.memory import Allocator
from emsl_dist.runtime.post import Post

_GATHERED_BYTES = 2**15  # at a time, which malloc serves without asking the system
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
        asked, start = post.trade(wanted), self.n_own
        self._exports: dict[int, np.ndarray] = {}
        self._imports: dict[int, slice] = {}
        for peer, some in wanted.items():
            if len(some) or len(asked[peer]):
                self._exports[peer] = self._slots_of(asked[peer])
                self._imports[peer] = slice(start, start + len(some))
            start += len(some)

    @property
    def peers(self) -> list[int]:
        """The members that rows go to or come from."""
        return list(self._exports)

    def take_index(self) -> Callable[[np.ndarray], np.ndarray]:
        """The map from the user's rows to slots. It is large, so it is handed over and not kept."""
        index, self._slots_of = self._slots_of, None
        assert index is not None
        return index

    def table(self, row_shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return self._allocator.pinned((self.n_slots, *row_shape), dtype)

    def send(self, table: np.ndarray, n_columns: int | None = None) -> Callable[[], None]:
        """Start to exchange a table's rows, or their first columns. Call the result to finish."""
        if not self._exports:
            return lambda: None
        columns = table.reshape(len(table), -1)[:, :n_columns]
        rows = columns.view(f"V{columns.shape[1] * columns.itemsize}")[:, 0]  # quick to copy
        with self._post.timed("exchange"):
            sent = {peer: self._gather(rows, peer) for peer in self._exports}
        replies = self._post.swap(sent)

        def receive() -> None:
            for peer, content in replies().items():
                with self._post.timed("exchange"):
                    rows[self._imports[peer]] = np.frombuffer(content, rows.dtype)

        return receive

    def _gather(self, rows: np.ndarray, peer: int) -> memoryview:
        slots, step = self._exports[peer], _GATHERED_BYTES // rows.itemsize + 1
        message = self._post.envelope(peer, len(slots) * rows.itemsize)
        for start in range(0, len(slots), step):
            message.view(rows.dtype)[start : start + step] = rows[slots[start : start + step]]
        return message.data


def _index(rows: np.ndarray, n_rows: int) -> Callable[[np.ndarray], np.ndarray]:
    if n_rows > _SPARSEST_INDEX * len(rows):
        order = np.argsort(rows).astype(np.uint32)
        ascending = rows[order]
        return lambda some: order[np.searchsorted(ascending, some)]
    slots = np.empty(n_rows, np.uint32)
    slots[rows] = np.arange(len(rows), dtype=np.uint32)
    return slots.__getitem__
