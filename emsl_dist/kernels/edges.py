"""The edge list that the kernels walk."""

from typing import NamedTuple

import numpy as np
from numba import njit

from emsl_dist.kernels.simd import kernel, prefetch

_EDGES_AHEAD = 64


class Edges(NamedTuple):
    """In CSR form: each edge within a block once, under its lower end, and all that leave it.

    Heads are slots in a table of many blocks, where this one's nodes begin at `first`.
    The indices are unsigned, which spares numba its test for negative ones.
    """

    indptr: np.ndarray
    heads: np.ndarray
    weights: np.ndarray
    first: int


@njit(inline="always")
def local(head: int, first: int, n_rows: int) -> np.uint32:
    """A head's number in the block. All others get `n_rows`, a spare row, which saves a branch."""
    return min(np.uint32(np.uint32(head) - np.uint32(first)), np.uint32(n_rows))


@njit(inline="always")
def look_ahead(
    lanes: np.ndarray, edges: Edges, edge: int, shared: np.ndarray, own: np.ndarray
) -> None:
    """Prefetch two tables' rows for a later edge. The processor cannot foresee these reads."""
    head = edges.heads[np.uint64(min(edge + _EDGES_AHEAD, len(edges.heads) - 1))]
    prefetch(shared, head, lanes)
    prefetch(own, local(head, edges.first, len(own) - 1), lanes)


@kernel
def forward_edges(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, np.ndarray]:
    """The entries of a block's CSR adjacency above the diagonal, the number of nodes up to the
    last that has a neighbour outside, and the degrees."""
    n_rows, size, n_boundary = len(indptr) - 1, 0, 0
    starts, degree = np.zeros(n_rows + 1, np.uint32), np.zeros(n_rows)
    heads, kept = np.empty(len(indices) + 1, np.uint32), np.empty(len(indices) + 1, np.float32)
    for i in range(n_rows):
        for e in range(indptr[i], indptr[i + 1]):
            heads[size], kept[size] = indices[e], weights[e]
            size += indices[e] > i
            degree[i] += weights[e]
            n_boundary = i + 1 if indices[e] >= n_rows else n_boundary
        starts[i + 1] = size
    return starts, heads[:size], kept[:size], n_boundary, degree


@kernel
def unite(edges: Edges, parents: np.ndarray) -> None:
    """Join the trees of each edge's ends, in a forest over the slots whose parents are lower."""
    indptr, heads, _, first = edges
    for i in range(len(indptr) - 1):
        for e in range(indptr[i], indptr[i + 1]):
            a, b = np.uint32(first + i), heads[e]
            while parents[a] != parents[b]:  # Rem's algorithm, with splicing
                if parents[a] < parents[b]:
                    a, b = b, a
                above, parents[a] = parents[a], parents[b]
                if above == a:
                    break
                a = above


@kernel
def point_at_roots(parents: np.ndarray) -> None:
    for slot in range(len(parents)):
        parents[slot] = parents[parents[slot]]
