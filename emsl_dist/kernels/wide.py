"""Passes over directed lists of neighbours, whose values lie in one table."""

from typing import NamedTuple

import numpy as np

from emsl_dist.kernels.simd import kernel, lane_sum, load, prefetch, store

_ENTRIES_AHEAD = 128


class Lists(NamedTuple):
    """In CSR form: each node's neighbours, as rows of the table, and their weights."""

    indptr: np.ndarray
    slots: np.ndarray
    weights: np.ndarray


@kernel
def hop(
    lanes: np.ndarray,
    lists: Lists,
    alpha: float,
    table: np.ndarray,
    seeds: np.ndarray,
    result: np.ndarray,
) -> None:
    """result = seeds + α P table, where P holds the weights."""
    indptr, slots, weights = lists
    for i in range(len(seeds)):
        total = load(seeds, i, lanes)
        for e in range(indptr[i], indptr[i + 1]):
            prefetch(table, slots[np.uint64(min(e + _ENTRIES_AHEAD, len(slots) - 1))], lanes)
            total += load(table, slots[e], lanes) * (np.float32(alpha) * weights[e])
        store(result, i, total)


@kernel
def add_squared_distances(lanes: np.ndarray, lists: Lists, table: np.ndarray, first: int) -> None:
    """Add to each weight the squared distance between its ends. Node i is row `first` + i."""
    indptr, slots, totals = lists
    for i in range(len(indptr) - 1):
        here = load(table, first + i, lanes)
        for e in range(indptr[i], indptr[i + 1]):
            prefetch(table, slots[np.uint64(min(e + _ENTRIES_AHEAD, len(slots) - 1))], lanes)
            step = load(table, slots[e], lanes) - here
            totals[e] += lane_sum(step * step)
