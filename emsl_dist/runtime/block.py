"""A block of the graph, held where it is worked on, with the solver's arrays beside it."""

from typing import Any

import numpy as np

from emsl_dist.kernels.edges import Edges, forward_edges
from emsl_dist.kernels.simd import padded_width
from emsl_dist.runtime.memory import Allocator, evict
from emsl_dist.store.graph_store import Adjacency, GraphStore


class Block:
    """Nodes are numbered boundary first, then interior, then halo. Arrays are kept by name.

    Weights are scaled to a mean degree of 1, so that step sizes suit any graph. A node with no
    edges is given degree 1, so that dividing by the degree is always safe.
    """

    def __init__(self, store: GraphStore, index: int, allocator: Allocator) -> None:
        self.store = store
        self.index = index
        self._allocator = allocator
        self._arrays: dict[str, np.ndarray] = {}
        self._spilled: dict[str, Any] = {}
        self._n_columns: dict[str, int] = {}

        stored = store.read_adjacency(index)
        stored = stored._replace(weights=stored.weights / np.float32(store.mean_degree or 1))
        self.n_rows, self.n_halo = len(stored.rows), len(stored.halo_rows)
        self.adjacency = Adjacency(*map(self.put, Adjacency._fields, stored))
        edges = forward_edges(stored.indptr, stored.indices, stored.weights)
        self.edges = Edges(*map(self.put, (f"edges.{name}" for name in Edges._fields), edges))
        tails = np.repeat(np.arange(self.n_rows), np.diff(stored.indptr))
        self.n_boundary = int(tails[stored.indices >= self.n_rows].max(initial=-1)) + 1
        degree = np.bincount(tails, stored.weights, self.n_rows)
        self.degree = self.put("degree", np.where(degree > 1e-30, degree, 1).astype(np.float32))
        self.rows = self.adjacency.rows
        self._row_order = self.put("row_order", np.argsort(self.rows).astype(np.int32))
        self._sorted_rows = self.put("sorted_rows", self.rows[self._row_order])

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def zeros(self, name: str, shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
        self.drop(name)
        self._arrays[name], extent = self._allocator.zeros(shape, dtype)
        if extent:
            self._spilled[name] = extent
        return self._arrays[name]

    def field(self, name: str, n_columns: int, halo: bool = False) -> np.ndarray:
        """Zeros with a row for each node, padded as the kernels need."""
        array = self.zeros(name, (self.n_rows + halo * self.n_halo, padded_width(n_columns)))
        self._n_columns[name] = n_columns
        return array

    def unpadded(self, name: str) -> np.ndarray:
        """A view of an array with one opaque item for each row, which numpy copies quickly."""
        table = self[name].reshape(len(self[name]), -1)[:, : self._n_columns.get(name)]
        return table.view(f"V{table.shape[1] * table.itemsize}")[:, 0]

    def put(self, name: str, values: np.ndarray) -> np.ndarray:
        array = self.zeros(name, values.shape, values.dtype)
        array[...] = values
        return array

    def drop(self, *names: str) -> None:
        for name in names:
            self._arrays.pop(name, None)
            self._n_columns.pop(name, None)
            if name in self._spilled:
                evict(self._spilled.pop(name))

    @property
    def is_spilled(self) -> bool:
        return bool(self._spilled)

    def rest(self) -> None:
        """Let go of the memory that spilled arrays took while the block was worked on."""
        for extent in self._spilled.values():
            evict(extent)

    def features(self) -> np.ndarray:
        """The nodes' reduced features, read from the store."""
        return self.store.read("features", self.index)

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the user's `rows`: the positions of those that lie here, and their local numbers."""
        slots = np.minimum(np.searchsorted(self._sorted_rows, rows), self.n_rows - 1)
        found = np.flatnonzero(self._sorted_rows[slots] == rows)
        return found, self._row_order[slots[found]]

    def between(self, start: int, stop: int) -> np.ndarray:
        """The local numbers of the user's rows from `start` up to `stop`."""
        first, last = np.searchsorted(self._sorted_rows, [start, stop])
        return self._row_order[first:last]
