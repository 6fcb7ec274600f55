"""Distances, and lists of each query's nearest few candidates."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from emsl_dist.kernels.compiling import compiled
from emsl_dist.kernels.simd import broadcast, intrinsic, kernel

_LANES = 16
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(ir.IntType(32), _LANES)


@intrinsic
def _wide_squared_distance(_: Any, a: Any, b: Any) -> Any:
    """For 16 or more contiguous values. The last piece overlaps the others, which are masked."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def gap(at: Any) -> Any:
            places = (
                builder.bitcast(builder.gep(x.data, [at]), _FLOATS.as_pointer()) for x in both
            )
            return builder.fsub(*(builder.load(place, align=4) for place in places))

        both = [context.make_array(a)(context, builder, array) for array in args]
        length = both[0].nitems
        lanes = length.type(_LANES)
        n_whole = builder.udiv(builder.sub(length, length.type(1)), lanes)
        last = builder.sub(length, lanes)
        n_repeated = builder.trunc(builder.sub(builder.mul(n_whole, lanes), last), _INTS.element)
        bound = broadcast(builder, n_repeated, _LANES)
        is_new = builder.icmp_signed(">=", ir.Constant(_INTS, list(range(_LANES))), bound)
        tail = builder.select(is_new, gap(last), ir.Constant(_FLOATS, None))
        total = cgutils.alloca_once_value(builder, builder.fmul(tail, tail))
        with cgutils.for_range(builder, n_whole) as loop:
            piece = gap(builder.mul(loop.index, lanes))
            builder.store(builder.fadd(builder.load(total), builder.fmul(piece, piece)), total)
        sums = builder.load(total)
        for half in (8, 4, 2, 1):
            upper = ir.Constant(_INTS, [(lane + half) % _LANES for lane in range(_LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, upper))
        return builder.extract_element(sums, _INTS.element(0))

    is_plain = a == b and a.layout == "C" and a.dtype == types.float32
    return (types.float32(a, b), generate) if is_plain else None


@compiled(forceinline=True, _nrt=False)
def squared_distance(a: np.ndarray, b: np.ndarray) -> np.float32:
    """Over the length of `a`. It has the same bits either way round, and on any processor."""
    if len(a) >= _LANES:
        return _wide_squared_distance(a, b)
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
def group_rows(codes: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that hold each code, in order, and where each code's rows start. -1 is no code."""
    counts = np.zeros(n_groups + 1, np.int64)
    for code in codes.ravel():
        if code >= 0:
            counts[code + 1] += 1
    starts = np.cumsum(counts)
    rows, free = np.empty(starts[-1], np.int32), starts.copy()
    for row in range(len(codes)):
        for code in codes[row]:
            if code >= 0:
                rows[free[code]] = row
                free[code] += 1
    return rows, starts


@kernel
def copy_rows(source: np.ndarray, rows: np.ndarray, target: np.ndarray, slots: np.ndarray) -> None:
    """`target[slots] = source[rows]`, with no copy in between."""
    for i in range(len(rows)):
        values, place = source[rows[i]], target[slots[i]]
        for column in range(len(values)):
            place[column] = values[column]


@kernel
def marked_entries(lists: np.ndarray, k: int, is_marked: np.ndarray) -> np.ndarray:
    """Return the flat positions of the marked rows among each list's first k.

    A gap reads the last mark.
    """
    found, n_found = np.empty(len(lists) * k + 1, np.intp), 0
    for i in range(len(lists)):
        for place in range(k):
            found[n_found] = i * lists.shape[1] + place
            n_found += is_marked[lists[i, place]]
    return found[:n_found]


def sorted_distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique`, which takes many times as long."""
    values, is_first = np.sort(values), np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first]


def positions_in(rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted value stands last among `rows`, or -1. All are 32-bit row numbers."""
    return _look_up(*(np.require(values, np.int32, ["C", "W"]) for values in (rows, wanted)))


@kernel
def _look_up(rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """By a hash table, which is ten times as fast as a binary search for values in no order."""
    bits = int(np.log2(4 * len(rows) + 4))
    table, result = np.full((2**bits, 2), -1, np.int32), np.empty(len(wanted), np.int32)
    for i in range(len(rows) + len(wanted)):
        row = rows[i] if i < len(rows) else wanted[i - len(rows)]
        slot = (row * 2654435761 & 0xFFFFFFFF) >> max(32 - bits, 0)
        while table[slot, 1] >= 0 and table[slot, 0] != row:
            slot = (slot + 1) & (len(table) - 1)
        if i < len(rows):
            table[slot, 0], table[slot, 1] = row, i
        else:
            result[i - len(rows)] = table[slot, 1]
    return result
