"""The passes of preconditioned conjugate gradients for (diag(a) − αW) x = b."""

import numpy as np

from emsl_dist.kernels.edges import Edges, local, look_ahead
from emsl_dist.kernels.simd import kernel, load, store, zeros


@kernel
def apply_operator(
    lanes: np.ndarray,
    edges: Edges,
    diagonal: np.ndarray,
    alpha: float,
    x: np.ndarray,
    product: np.ndarray,
    dot: np.ndarray,
) -> None:
    """product = (diag(a) − αW) x, dot = ⟨x, product⟩. x has all slots, and product a spare row."""
    indptr, heads, weights, first = edges
    for i in range(len(product)):
        store(product, i, zeros(lanes))
    total = zeros(lanes)
    for i in range(len(diagonal)):
        here = load(x, first + i, lanes)
        neighbours = load(product, i, lanes)
        for e in range(indptr[i], indptr[i + 1]):
            look_ahead(lanes, edges, e, x, product)
            j = local(heads[e], first, len(diagonal))
            neighbours += load(x, heads[e], lanes) * weights[e]
            store(product, j, load(product, j, lanes) + here * weights[e])
        result = here * diagonal[i] - neighbours * alpha
        store(product, i, result)
        total += here * result
    store(dot, 0, total)


@kernel
def descend(
    lanes: np.ndarray,
    length: np.ndarray,
    direction: np.ndarray,
    product: np.ndarray,
    diagonal: np.ndarray,
    x: np.ndarray,
    residual: np.ndarray,
    dot: np.ndarray,
) -> None:
    """Move x along the direction, update the residual r, and set dot = ⟨r, r / a⟩."""
    step = load(length, 0, lanes)
    total = zeros(lanes)
    for i in range(len(diagonal)):
        store(x, i, load(x, i, lanes) + load(direction, i, lanes) * step)
        r = load(residual, i, lanes) - load(product, i, lanes) * step
        store(residual, i, r)
        total += r * r * (np.float32(1) / diagonal[i])
    store(dot, 0, total)


@kernel
def turn(
    lanes: np.ndarray,
    memory: np.ndarray,
    residual: np.ndarray,
    diagonal: np.ndarray,
    direction: np.ndarray,
) -> None:
    """direction = r / a + memory · direction."""
    kept = load(memory, 0, lanes)
    for i in range(len(diagonal)):
        steepest = load(residual, i, lanes) * (np.float32(1) / diagonal[i])
        store(direction, i, steepest + load(direction, i, lanes) * kept)


@kernel
def sum_by_region(lanes: np.ndarray, regions: np.ndarray, x: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(regions)):
        store(sums, regions[i], load(sums, regions[i], lanes) + load(x, i, lanes))


@kernel
def add_by_region(lanes: np.ndarray, regions: np.ndarray, moves: np.ndarray, x: np.ndarray) -> None:
    for i in range(len(regions)):
        store(x, i, load(x, i, lanes) + load(moves, regions[i], lanes))


@kernel
def weights_between(edges: Edges, regions: np.ndarray, n_regions: int) -> np.ndarray:
    """The weight of the edges from region to region. `regions` has all slots.

    A cut edge counts half, as both its blocks list it.
    """
    indptr, heads, weights, first = edges
    n_rows, table = len(indptr) - 1, np.zeros((n_regions, n_regions))
    for i in range(n_rows):
        for e in range(indptr[i], indptr[i + 1]):
            share = 1.0 if local(heads[e], first, n_rows) < n_rows else 0.5
            table[regions[first + i], regions[heads[e]]] += share * weights[e]
    return table
