"""The edge list that the kernels walk."""

from typing import NamedTuple

import numpy as np
from numba import njit

from emsl_dist.kernels.simd import prefetch

_EDGES_AHEAD = 16


class Edges(NamedTuple):
    """Each edge once, in CSR form, filed under its end with the lower local number.

    A block numbers its own nodes first and its halo after them, so it lists all its cut edges.
    The indices are unsigned, which spares numba its test for negative ones.
    """

    indptr: np.ndarray
    heads: np.ndarray
    weights: np.ndarray


@njit(inline="always")
def look_ahead(
    lanes: np.ndarray, heads: np.ndarray, edge: int, first: np.ndarray, second: np.ndarray
) -> None:
    """Prefetch two tables' rows for a later edge. The processor cannot foresee these reads."""
    head = heads[np.uint64(min(edge + _EDGES_AHEAD, len(heads) - 1))]
    prefetch(first, head, lanes)
    prefetch(second, head, lanes)


def forward_edges(indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> Edges:
    """Keep the entries of a CSR adjacency that lie above the diagonal."""
    tails = np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))
    forward = indices > tails
    counts = np.bincount(tails[forward], minlength=len(indptr) - 1)
    return Edges(
        np.concatenate([[0], np.cumsum(counts)]).astype(np.uint32),
        indices[forward].astype(np.uint32),
        weights[forward].astype(np.float32),
    )
