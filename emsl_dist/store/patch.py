"""What appends have changed in a block, stored beside the shards that were written before them.

A thousand new rows alter a few values in every block of a large graph. Writing only those spares
the append most of a rebuild, and readers apply them as they read.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from emsl_dist.store.packing import pack, unpack

# The arrays that only grow. A patch holds what follows the stored values.
EXTENDED = ("rows", "features", "digests", "cells", "copies", "halo_rows", "halo_blocks")
# A column is a node of the block or, as -1 - h, its halo node h. So new nodes change no number.
EDGE = np.dtype([("node", "i4"), ("column", "i4"), ("weight", "f4")])
RADIUS = np.dtype([("node", "i4"), ("radius", "f4")])
# A row that has entered a node's list, at `place`. The stored candidates fill the other places.
GAIN = np.dtype(
    [("node", "i4"), ("place", "i4"), ("rows", "i4"), ("distances", "f4"), ("blocks", "i4")]
)
_GAPS = {"candidate_rows": -1, "candidate_distances": np.inf, "candidate_blocks": -1, "radii": 0}
Csr = tuple[np.ndarray, np.ndarray, np.ndarray]  # indptr, indices and weights


class Patch(NamedTuple):
    """All changes to one block since its shards were written. New nodes follow the stored ones."""

    first_row: int  # the graph's size before the first of these changes
    added: Mapping[str, np.ndarray]  # for each name in `EXTENDED`
    radii: np.ndarray  # of `RADIUS`
    gains: np.ndarray  # of `GAIN`, with each node's in one run, by place
    stale: np.ndarray  # the columns whose stored edges no longer hold
    edges: np.ndarray  # of `EDGE`: all present edges that have a stale end

    @classmethod
    def none(cls, first_row: int) -> Self:
        """Return the patch of a block that nothing has changed."""
        radii, gains, stale, edges = (np.empty(0, kind) for kind in (RADIUS, GAIN, np.int32, EDGE))
        return cls(first_row, {}, radii, gains, stale, edges)

    @classmethod
    def from_bytes(cls, content: np.ndarray) -> Self:
        arrays = unpack(content)
        added = {name: arrays.pop(name) for name in EXTENDED}
        return cls(int(arrays.pop("first_row")), added, **arrays)

    def to_bytes(self) -> np.ndarray:
        arrays = self._asdict() | {"first_row": np.array(self.first_row)}
        return pack(arrays.pop("added") | arrays)

    def apply(self, name: str, stored: np.ndarray) -> np.ndarray:
        """Return the present values of any array but the three of W."""
        if name in EXTENDED:
            return np.concatenate([stored, self.added[name]])
        gaps = np.full((len(self.added["rows"]), *stored.shape[1:]), _GAPS[name], stored.dtype)
        values = np.concatenate([stored, gaps])
        if name == "radii":
            values[self.radii["node"]] = self.radii["radius"]
            return values
        nodes, length = self.gains["node"], values.shape[1]
        starts = np.flatnonzero(np.diff(nodes, prepend=-1))
        counts = np.diff(starts, append=len(nodes))
        lists = values[nodes[starts]]
        is_gain = np.zeros(lists.shape, bool)
        is_gain[np.arange(len(starts)).repeat(counts), self.gains["place"]] = True
        lists[~is_gain] = lists[np.arange(length) < length - counts[:, None]]
        lists[is_gain] = self.gains[name.removeprefix("candidate_")]
        values[nodes[starts]] = lists
        return values

    def void_entries(self, indptr: np.ndarray, indices: np.ndarray, n_halo: int) -> np.ndarray:
        """Return a flag for each stored entry of W: whether one of its ends is stale.

        `n_halo` counts the halo nodes, stored and added.
        """
        n_stored = len(indptr) - 1
        is_stale = np.zeros(n_stored + n_halo, bool)
        is_stale[_numbered(self.stale[self.stale < n_stored], n_stored)] = True
        return is_stale.take(indices) | is_stale[:n_stored].repeat(np.diff(indptr))

    def apply_to_matrix(self, stored: Csr, n_halo: int) -> Csr:
        """Return the block's present rows of W, with sorted columns."""
        indptr, indices, weights = stored
        n_stored, n_added = len(indptr) - 1, len(self.added["rows"])
        n_rows = n_stored + n_added
        weights = np.where(self.void_entries(indptr, indices, n_halo), np.float32(0), weights)
        indices = indices + (indices >= n_stored) * np.int32(n_added)
        shape = n_rows, n_rows + n_halo
        matrix = sp.csr_array((weights, indices, np.pad(indptr, (0, n_added), "edge")), shape)
        ends = self.edges["node"], _numbered(self.edges["column"], n_rows)
        matrix += sp.csr_array((self.edges["weight"], ends), shape)  # which drops the zeros
        return matrix.indptr, matrix.indices, matrix.data


def _numbered(columns: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the columns as W numbers them, with the halo after `n_rows` nodes."""
    return np.where(columns < 0, n_rows - 1 - columns, columns)
