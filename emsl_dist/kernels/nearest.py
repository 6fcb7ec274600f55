"""Keep each query's nearest few candidates."""

import numpy as np
from numba import njit

from emsl_dist.kernels.simd import kernel

_STRIDE = 32


@kernel
def _insert(distances: np.ndarray, indices: np.ndarray, distance: float, index: int) -> None:
    slot = len(distances) - 1
    while slot > 0 and distances[slot - 1] > distance:
        distances[slot], indices[slot] = distances[slot - 1], indices[slot - 1]
        slot -= 1
    distances[slot], indices[slot] = distance, index


@kernel
def keep_smallest(
    tile: np.ndarray, offset: int, distances: np.ndarray, indices: np.ndarray
) -> None:
    """Merge each row of `tile`, whose columns are numbered from `offset`, into a sorted list."""
    for i in range(len(tile)):
        row, best, best_indices = tile[i], distances[i], indices[i]
        worst = best[-1]
        for first in range(0, len(row), _STRIDE):
            last = min(first + _STRIDE, len(row))
            if last - first == _STRIDE:
                # A vectorised count skips the many stretches that hold nothing near.
                hits = np.int32(0)
                for lane in range(np.uint64(_STRIDE)):
                    hits |= np.int32(row[np.uint64(first) + lane] < worst)
                if not hits:
                    continue
            for j in range(np.uint64(first), np.uint64(last)):
                if row[j] < worst:
                    _insert(best, best_indices, row[j], offset + np.int64(j))
                    worst = best[-1]


@njit(nogil=True, cache=True, fastmath={"reassoc"})
def _squared_distance(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for axis in range(len(a)):
        total += (a[axis] - b[axis]) * (a[axis] - b[axis])
    return total


@kernel
def squared_distances(queries: np.ndarray, points: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """‖query − point‖² for the listed pairs, by differences, which do not cancel. -1 gives ∞."""
    result = np.full(indices.shape, np.inf, np.float32)
    for i in range(len(indices)):
        for slot in range(indices.shape[1]):
            if indices[i, slot] >= 0:
                result[i, slot] = _squared_distance(queries[i], points[indices[i, slot]])
    return result


@kernel
def merge_lists(
    owners: np.ndarray,
    new_distances: np.ndarray,
    new_indices: np.ndarray,
    distances: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Merge list i into the sorted list of `owners[i]`, skipping repeats and infinite distances.

    Ties go to the lower index, so that the order of merging does not show in the result.
    """
    for i in range(len(owners)):
        best, best_indices = distances[owners[i]], indices[owners[i]]
        for candidate in range(new_indices.shape[1]):
            distance, index = new_distances[i, candidate], new_indices[i, candidate]
            if distance > best[-1] or distance == np.inf:
                continue
            slot = 0
            known = False
            for other in range(len(best)):
                known |= best_indices[other] == index
                tied = (best[other] == distance) & (best_indices[other] < index)
                slot += (best[other] < distance) | tied
            if not known and slot < len(best):
                for other in range(len(best) - 1, slot, -1):
                    best[other], best_indices[other] = best[other - 1], best_indices[other - 1]
                best[slot], best_indices[slot] = distance, index
