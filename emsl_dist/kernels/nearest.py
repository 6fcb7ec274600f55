"""Keep each query's nearest few candidates."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from emsl_dist.kernels.compiling import compiled
from emsl_dist.kernels.simd import intrinsic, kernel, lanes_at_most, load, minimum, store

STRIDE = 64


@kernel
def keep_smallest(
    lanes: np.ndarray, tile: np.ndarray, offset: int, distances: np.ndarray, indices: np.ndarray
) -> None:
    """Merge each row of `tile`, whose columns are numbered from `offset`, into a sorted list.

    The tile's width is a multiple of STRIDE, and `lanes` is the token for that many.
    """
    k, per_row = distances.shape[1], tile.shape[1] // STRIDE
    stretches, least = tile.reshape(-1, STRIDE), np.empty((1, STRIDE), np.float32)
    for i in range(len(tile)):
        first, limit = i * per_row, distances[i, k - 1]
        if limit == np.inf and k <= STRIDE:
            limit = _bound(lanes, stretches[first : first + per_row], least, k)
        for stretch in range(per_row):
            hits = lanes_at_most(load(stretches, first + stretch, lanes), limit)
            while hits:
                column = stretch * STRIDE + np.int64(trailing_zeros(hits))  # type: ignore[call-arg]
                hits &= hits - np.uint64(1)
                distance, slot = tile[i, column], k - 1
                if distance < distances[i, slot]:
                    while slot > 0 and distances[i, slot - 1] > distance:
                        distances[i, slot] = distances[i, slot - 1]
                        indices[i, slot] = indices[i, slot - 1]
                        slot -= 1
                    distances[i, slot], indices[i, slot] = distance, offset + column
            limit = min(limit, distances[i, k - 1])


@compiled(inline="always")
def _bound(lanes: np.ndarray, stretches: np.ndarray, least: np.ndarray, k: int) -> np.float32:
    """The k-th of the lanes' minima, which bounds the k-th of the row. Few values pass it."""
    running, limit = load(stretches, 0, lanes), np.float32(np.inf)
    for stretch in range(1, len(stretches)):
        running = minimum(running, load(stretches, stretch, lanes))
    store(least, 0, running)
    for lane in range(STRIDE):
        enough = _count_bits(lanes_at_most(running, least[0, lane])) >= k
        limit = min(limit, least[0, lane] if enough else np.float32(np.inf))
    return limit


@kernel
def improve_lists(
    lanes: np.ndarray,
    tile: np.ndarray,
    queries: np.ndarray,
    query_keys: np.ndarray,
    owners: np.ndarray,
    points: np.ndarray,
    keys: np.ndarray,
    distances: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Offer the points to the sorted list of each query's owner, except the query itself.

    `tile` holds lower bounds of the squared distances, padded as for `keep_smallest`. Only a point
    that may enter a list, and is not on it yet, is measured.
    """
    k, per_row = distances.shape[1], tile.shape[1] // STRIDE
    stretches, least = tile.reshape(-1, STRIDE), np.empty((1, STRIDE), np.float32)
    for i in range(len(tile)):
        owner, first, done = owners[i], i * per_row, np.float32(-np.inf)
        limit = distances[owner, k - 1]
        if limit == np.inf:  # the likeliest points go first, so that few are put in and pushed out
            limit = _bound(lanes, stretches[first : first + per_row], least, k + 1)
        while done < distances[owner, k - 1]:
            for stretch in range(per_row):
                values = load(stretches, first + stretch, lanes)
                hits = lanes_at_most(values, min(limit, distances[owner, k - 1]))
                hits &= ~lanes_at_most(values, done)
                while hits:
                    j = stretch * STRIDE + np.int64(trailing_zeros(hits))  # type: ignore[call-arg]
                    hits &= hits - np.uint64(1)
                    if j >= len(points):
                        break
                    key, n_same = keys[j], 0
                    for slot in range(k):
                        n_same += indices[owner, slot] == key
                    if n_same or key == query_keys[i]:
                        continue
                    distance, slot = squared_distance(queries[i], points[j]), k
                    while slot > 0 and (
                        distances[owner, slot - 1] > distance
                        or (
                            distances[owner, slot - 1] == distance
                            and indices[owner, slot - 1] > key
                        )
                    ):
                        slot -= 1
                        if slot + 1 < k:
                            distances[owner, slot + 1] = distances[owner, slot]
                            indices[owner, slot + 1] = indices[owner, slot]
                    if slot < k:
                        distances[owner, slot], indices[owner, slot] = distance, key
            done, limit = limit, np.float32(np.inf)


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@compiled(fastmath={"reassoc"})
def squared_distance(a: np.ndarray, b: np.ndarray) -> np.float32:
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
                result[i, slot] = squared_distance(queries[i], points[indices[i, slot]])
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
            distance = new_distances[i, candidate]
            if distance <= best[-1] and distance != np.inf:
                _insert(best, best_indices, distance, new_indices[i, candidate])


@compiled(inline="always")
def _insert(best: np.ndarray, indices: np.ndarray, distance: float, index: int) -> None:
    slot = 0
    known = False
    for other in range(len(best)):
        known |= indices[other] == index
        slot += (best[other] < distance) | ((best[other] == distance) & (indices[other] < index))
    if not known and slot < len(best):
        for other in range(len(best) - 1, slot, -1):
            best[other], indices[other] = best[other - 1], indices[other - 1]
        best[slot], indices[slot] = distance, index


@kernel
def meet_in_cells(
    keys: np.ndarray,
    cells: np.ndarray,
    points: np.ndarray,
    limits: np.ndarray,
    distances: np.ndarray,
    indices: np.ndarray,
    guest_keys: np.ndarray,
    starts: np.ndarray,
    visitors: np.ndarray,
    guests: np.ndarray,
    guest_distances: np.ndarray,
    guest_indices: np.ndarray,
) -> None:
    """Offer each point and each guest that share a cell to the other's list.

    A point takes only guests nearer than its limit. A cell of -1 is none. The guests in cell c are
    `visitors[starts[c] : starts[c + 1]]`.
    """
    last_met = np.full(len(guests), -1)
    for i in range(len(points)):
        for cell in cells[i]:
            if cell < 0 or cell + 1 >= len(starts):
                continue
            for place in range(starts[cell], starts[cell + 1]):
                j = visitors[place]
                if last_met[j] == i or guest_keys[j] == keys[i]:
                    continue
                last_met[j] = i
                distance = squared_distance(points[i], guests[j])
                if distance <= guest_distances[j, -1]:
                    _insert(guest_distances[j], guest_indices[j], distance, keys[i])
                if distance < limits[i] and distance <= distances[i, -1]:
                    _insert(distances[i], indices[i], distance, guest_keys[j])
