"""Handles to the arrays that a program keeps on its blocks.

`array[block]` is a block's part. The memory is freed when the last reference to the handle goes, so
a step's arguments say what it needs, its result what it makes, and all else ends with its scope.
"""

import threading
from typing import Any

import numpy as np

from emsl_dist.kernels.simd import aligned_zeros, padded_width
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.halo import Halo


class BlockArray:
    """Any array for each block, usually with a row for each node. Assigning a part copies it."""

    def __init__(self) -> None:
        self._parts: dict[int, np.ndarray] = {}

    def __getitem__(self, block: Block) -> np.ndarray:
        return self._parts[block.index]

    def __setitem__(self, block: Block, values: np.ndarray) -> None:
        if values is not self._parts.get(block.index):  # as after `array[block] *= 2`
            self._parts[block.index] = block.hold(values)

    def zeros(self, block: Block, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
        self._parts[block.index] = block.zeros(shape, dtype)
        return self._parts[block.index]


class Field(BlockArray):
    """float32 columns at the nodes, 0 until they are written. The kernels see padded rows."""

    def __init__(self, n_columns: int) -> None:
        super().__init__()
        self.n_columns, self.width = n_columns, padded_width(n_columns)

    def __getitem__(self, block: Block) -> np.ndarray:
        return self.padded(block)[:, : self.n_columns]

    def __setitem__(self, block: Block, values: np.ndarray) -> None:
        self[block][...] = values

    def padded(self, block: Block) -> np.ndarray:
        if block.index not in self._parts:
            self._allocate(block)
        return self._parts[block.index]

    def _allocate(self, block: Block) -> None:
        self.zeros(block, (block.n_rows, self.width))


class EdgeField(Field):
    """int16 columns at the edges."""

    def _allocate(self, block: Block) -> None:
        self.zeros(block, (len(block.edges.heads), self.width), np.int16)


class ScatterField(Field):
    """A field that kernels add to along edges. A spare row takes what leaves the block."""

    def __init__(self, n_columns: int) -> None:
        super().__init__(n_columns)
        self._lent: dict[int, np.ndarray] = {}

    def borrow(self, block: Block) -> np.ndarray:
        """Zeros and a spare row, for a pass that leaves them 0.

        All of a thread's blocks get the same ones, which stay in the cache and never spill.
        """
        thread = threading.get_ident()
        if len(self._lent.get(thread, ())) <= block.n_rows:
            self._lent[thread] = aligned_zeros((block.n_rows + 1, self.width))
        return self._lent[thread][-block.n_rows - 1 :]

    def padded(self, block: Block) -> np.ndarray:
        return self.with_spare(block)[:-1]

    def with_spare(self, block: Block) -> np.ndarray:
        return super().padded(block)

    def _allocate(self, block: Block) -> None:
        self.zeros(block, (block.n_rows + 1, self.width))


class SharedField(Field):
    """A field that neighbours read. A member's blocks keep it in one table, so nothing is copied.

    The table ends with rows of other members, which `Team.exchange` brings. Within one call of
    `Team.each`, blocks either write their own rows or read those of others, and never both.
    """

    def __init__(self, n_columns: int, halo: Halo) -> None:
        super().__init__(n_columns)
        self.halo = halo
        self.table = halo.table((self.width,), np.float32)

    def padded(self, block: Block) -> np.ndarray:
        return self.table[block.slots]
