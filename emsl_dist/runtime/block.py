"""A block of the graph, held where it is worked on."""

import weakref
from collections import deque
from functools import cached_property
from typing import Any

import numpy as np

from emsl_dist.kernels.edges import Edges, forward_edges
from emsl_dist.runtime.memory import Allocator, Extent, evict
from emsl_dist.store.graph_store import Adjacency, GraphStore

_REMEMBERED_SEARCHES, _ROWS_WORTH_REMEMBERING = 4, 4096


class Block:
    """Nodes are numbered boundary first, then interior. They fill `slots` of the member's tables.

    Weights are scaled to a mean degree of 1, so that step sizes suit any graph. A node with no
    edges is given degree 1, so that dividing by the degree is always safe.
    """

    def __init__(self, store: GraphStore, index: int, first: int, allocator: Allocator) -> None:
        self.store = store
        self.index = index
        self._allocator = allocator
        self._spilled: dict[int, Extent] = {}
        self._searches: deque[tuple[np.ndarray, Any]] = deque(maxlen=_REMEMBERED_SEARCHES)

        stored = self._read_adjacency()
        self.n_rows = len(stored.rows)
        self.slots = slice(first, first + self.n_rows)
        self.rows = self.hold(stored.rows)
        self.halo_rows = self.hold(stored.halo_rows, cold=True)
        self.halo_blocks = self.hold(stored.halo_blocks, cold=True)
        *edges, self.n_boundary, degree = forward_edges(
            stored.indptr, stored.indices, stored.weights
        )
        indptr, heads, weights = map(self.hold, edges)
        self.edges = Edges(indptr, heads, weights, first)
        self.degree = self.hold(np.where(degree > 1e-30, degree, 1).astype(np.float32))
        self._row_order = self.hold(np.argsort(self.rows).astype(np.int32))
        self._sorted_rows = self.hold(self.rows[self._row_order])

    def join(self, halo_slots: np.ndarray) -> None:
        """Point the edges at slots, once it is known where the rows of other blocks lie."""
        own = np.arange(self.slots.start, self.slots.stop, dtype=np.uint32)
        self.slots_with_halo = self.hold(np.concatenate([own, halo_slots]), cold=True)
        self.edges.heads[:] = self.slots_with_halo[self.edges.heads]

    @cached_property
    def adjacency(self) -> Adjacency:
        """Both directions of every edge. Rows of other blocks are numbered on from its own."""
        return Adjacency(*(self.hold(part, cold=True) for part in self._read_adjacency()))

    def zeros(
        self, shape: tuple[int, ...], dtype: Any = np.float32, cold: bool = False
    ) -> np.ndarray:
        """An array that the memory plan counts. `cold` ones are seldom read, and spill first."""
        array, extent = self._allocator.zeros(shape, dtype, cold)
        if extent:
            self._spilled[id(extent)] = extent
            weakref.finalize(array.base, _forget, self._spilled, id(extent))
        return array

    def hold(self, values: np.ndarray, cold: bool = False) -> np.ndarray:
        array = self.zeros(values.shape, values.dtype, cold)
        array[...] = values
        return array

    @property
    def is_spilled(self) -> bool:
        return bool(self._spilled)

    def rest(self) -> None:
        """Let go of the memory that spilled arrays took while the block was worked on."""
        for extent in self._spilled.copy().values():
            evict(extent)

    def features(self) -> np.ndarray:
        """The nodes' reduced features, read from the store."""
        return self.store.read("features", self.index)

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the user's `rows`: the positions of those that lie here, and their local numbers."""
        for searched, result in self._searches:
            if searched is rows:
                return result
        slots = np.minimum(np.searchsorted(self._sorted_rows, rows), self.n_rows - 1)
        found = np.flatnonzero(self._sorted_rows[slots] == rows)
        result = found, self._row_order[slots[found]]
        if len(rows) >= _ROWS_WORTH_REMEMBERING:  # a solver asks for its labels again and again
            self._searches.append((rows, result))
        return result

    def between(self, start: int, stop: int) -> np.ndarray:
        """The local numbers of the user's rows from `start` up to `stop`."""
        first, last = np.searchsorted(self._sorted_rows, [start, stop])
        return self._row_order[first:last]

    def _read_adjacency(self) -> Adjacency:
        stored = self.store.read_adjacency(self.index)
        return stored._replace(weights=stored.weights / np.float32(self.store.mean_degree or 1))


def _forget(spilled: dict[int, Extent], key: int) -> None:
    if extent := spilled.pop(key, None):
        evict(extent)
