"""Passes for a state with one class, of many, in each lane of each row."""

import numpy as np

from emsl_dist.kernels.compiling import compiled
from emsl_dist.kernels.edges import Edges, local, look_ahead
from emsl_dist.kernels.simd import kernel, load, minimum, store


@kernel
def relax(
    lanes: np.ndarray, edges: Edges, lengths: np.ndarray, x: np.ndarray, least: np.ndarray
) -> None:
    """least_i = min(least_i, x_j + length_ij) over all edges. `least` has a spare row."""
    indptr, heads, _, first = edges
    for i in range(len(least) - 1):
        here, best = load(x, first + i, lanes), load(least, i, lanes)
        for e in range(indptr[i], indptr[i + 1]):
            look_ahead(lanes, edges, e, x, least)
            j = local(heads[e], first, len(least) - 1)
            best = minimum(best, load(x, heads[e], lanes) + lengths[e])
            store(least, j, minimum(load(least, j, lanes), here + lengths[e]))
        store(least, i, best)


@compiled(fastmath={"reassoc", "contract"})
def picked_products(rows: np.ndarray, vectors: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """The product of each row with each of the vectors that it picks."""
    products = np.empty(picks.shape, np.float32)
    for i in range(len(rows)):
        for lane in range(picks.shape[1]):
            vector, total = vectors[picks[i, lane]], np.float32(0)
            for column in range(rows.shape[1]):
                total += rows[i, column] * vector[column]
            products[i, lane] = total
    return products
