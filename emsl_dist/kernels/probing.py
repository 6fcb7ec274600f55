"""Compare queries with the points of the cells that they probe, and keep each one's nearest few.

Only a point whose lower bound lets it enter a list is measured, by differences. So the result is
exact, and the same in any order and on any processor. Those points are noted, measured and listed
in three loops with few branches, since nothing foretells which they are.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros

from emsl_dist.kernels.bounds import (
    LOWER,
    MARGIN,
    MOST_PACKED,
    Room,
    Rounded,
    move_origin,
    multiply,
    pack,
    round_rows,
    take_rounded,
)
from emsl_dist.kernels.compiling import compiled, inner
from emsl_dist.kernels.nearest import squared_distance
from emsl_dist.kernels.simd import (
    CACHE_LINE,
    broadcast,
    count_bits,
    fetch_line,
    intrinsic,
    lane_max,
    lanes_at_most,
    load,
    maximum,
    minimum,
    zeros,
)
from emsl_dist.kernels.words import vector_at

PIECE = 8  # a list's length is a multiple of this
_NOTED_AT_ONCE = 96
_MOST_HALVINGS = 12
_NEVER, _BITS_OF_INFINITY = 2**63 - 1, 0x7F800000
_INT = ir.IntType(32)


class Offered(NamedTuple):
    points: np.ndarray  # columns that the queries lack are ignored
    ids: np.ndarray
    members: np.ndarray  # positions in those, by cell
    is_met: np.ndarray  # set for each point that may have entered a list


class Asking(NamedTuple):
    """A list's entries hold the bits of a squared distance, and then an id + 1 or, for a gap, 0.

    As integers they sort by distance, and a tie goes to the lower id.
    """

    queries: np.ndarray
    own_ids: np.ndarray  # which their lists skip
    lists: np.ndarray
    limits: np.ndarray  # the k-th distances


class Hits(NamedTuple):
    """Points that may enter a list, on their way there."""

    noted: np.ndarray  # a query, the start of a panel, and a bit for each of its lanes
    measured: np.ndarray  # a query and an entry

    @classmethod
    def of(cls, room: Room) -> Self:
        n_noted = _NOTED_AT_ONCE + len(room.tile)
        n_measured = n_noted * room.tile.shape[1]
        return cls(np.empty((n_noted, 3), np.uint32), np.empty((n_measured, 2), np.int64))


@intrinsic
def _fetch(_: Any, table: Any, row: Any) -> Any:
    """Start to bring a row into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array = context.make_array(table)(context, builder, args[0])
        number = context.cast(builder, args[1], row, types.intp)
        length = builder.extract_value(array.strides, 0)
        first_byte = builder.bitcast(array.data, cgutils.voidptr_t)
        start = builder.gep(first_byte, [builder.mul(number, length)])
        with cgutils.for_range_slice(
            builder, length.type(0), length, length.type(CACHE_LINE)
        ) as at:
            fetch_line(builder, builder.gep(start, [at[0]]))

    return types.none(table, row), generate


@intrinsic
def _insert(_: Any, lists: Any, row: Any, entry: Any) -> Any:
    """Put an entry into a row's sorted list, with no branch."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def pick(relation: str, a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_signed(relation, a, b), a, b)

        table, index = context.make_array(lists)(context, builder, args[0]), args[1].type
        piece, places = ir.VectorType(args[2].type, PIECE), ir.VectorType(_INT, PIECE)
        new = broadcast(builder, args[2], PIECE)
        before = cgutils.alloca_once_value(builder, piece(None))
        width = builder.extract_value(table.shape, 1)
        with cgutils.for_range(builder, builder.udiv(width, index(PIECE))) as loop:
            at = builder.add(builder.mul(args[1], width), builder.mul(loop.index, index(PIECE)))
            place = vector_at(builder, table.data, at, piece)
            old = builder.load(place, align=8)
            order = places(list(range(PIECE - 1, 2 * PIECE - 1)))
            moved_up = builder.shuffle_vector(builder.load(before), old, order)
            builder.store(pick(">", moved_up, pick("<", old, new)), place, align=8)
            builder.store(old, before)

    return types.none(lists, types.intp, types.int64), generate


@inner
def _bound_of_nearest(lanes: np.ndarray, tile: np.ndarray, n: int) -> np.float32:
    """A bound that n of the values are within, and not many more. There must be n."""
    lows, highs = zeros(lanes) + np.inf, zeros(lanes) - np.inf
    for row in range(len(tile)):
        lows, highs = minimum(load(tile, row, lanes), lows), maximum(load(tile, row, lanes), highs)
    low, high = -lane_max(zeros(lanes) - lows), lane_max(highs)
    for _ in range(_MOST_HALVINGS if n > 1 else 0):
        middle, count = (low + high) / np.float32(2), 0
        for row in range(len(tile)):
            count += count_bits(lanes_at_most(load(tile, row, lanes), middle))
        if n <= count <= n + n // 8:
            return middle
        low, high = (middle, high) if count < n else (low, middle)
    return high if n > 1 else low


@inner
def _note(
    lanes: np.ndarray, tile: np.ndarray, limit: float, query: int, noted: Any, at: int
) -> tuple[int, int]:
    """Note the lanes within the limit, from `at` on. Returns where that ends, and their number."""
    first, count = 0, 0
    for row in range(len(tile)):
        bits, place = lanes_at_most(load(tile, row, lanes), limit), np.uint64(at)
        noted[place, 0], noted[place, 1], noted[place, 2] = query, first, bits
        at, first, count = at + (bits != 0), first + tile.shape[1], count + count_bits(bits)
    return at, count


@inner
def _settle(hits: Hits, n_noted: int, offered: Offered, asking: Asking, k: int) -> None:
    """Measure the noted points, and list those that are near enough."""
    (noted, measured), at, n_hits = hits, np.uint64(0), np.uint64(0)
    while at < np.uint64(n_noted):
        query, bits = noted[at, 0], noted[at, 2]
        place = noted[at, 1] + trailing_zeros(bits)  # type: ignore[call-arg]
        noted[at, 2] = rest = bits & (bits - np.uint32(1))
        measured[n_hits, 0], measured[n_hits, 1] = query, offered.members[place]
        at, n_hits = at + np.uint64(rest == 0), n_hits + np.uint64(1)
    for hit in range(n_hits):
        query, point = np.uint64(measured[hit, 0]), np.uint64(measured[hit, 1])
        distance = np.float32(squared_distance(asking.queries[query], offered.points[point]))
        entry = np.int64(distance.view(np.int32)) << 32 | offered.ids[point] + 1
        measured[hit, 1] = _NEVER if offered.ids[point] == asking.own_ids[query] else entry
        offered.is_met[point] = True
        _fetch(asking.lists, query)
    for hit in range(n_hits):
        query = np.uint64(measured[hit, 0])
        _insert(asking.lists, query, measured[hit, 1])
        kth = np.int32(asking.lists[query, np.uint64(k - 1)] >> 32)
        asking.limits[query] = kth.view(np.float32)


@compiled(_nrt=False)
def search_cells(
    lanes: np.ndarray,
    batch: np.ndarray,
    spans: np.ndarray,
    offered: Offered,
    askers: np.ndarray,
    asking: Asking,
    k: int,
    room: Room,
    hits: Hits,
    ready: Rounded,
) -> None:
    """Offer each cell's points to the lists of its askers. No pair may be offered twice.

    A row of `spans` bounds one cell's positions in the members and in the askers.
    """
    (points, ids, members, is_met), (queries, own_ids, _, limits) = offered, asking
    tile, width = room.tile, room.tile.shape[1]
    size = len(tile) // len(room.panels)
    for cell in range(len(spans)):
        start, stop = spans[cell, 2], spans[cell, 3]
        for first in range(spans[cell, 0], spans[cell, 1] if stop > start else 0, MOST_PACKED):
            some = members[first : min(first + MOST_PACKED, spans[cell, 1])]
            n_panels, n_noted = (len(some) + width - 1) // width, np.int64(0)
            if not len(ready.words):
                move_origin(points, some, queries.shape[1], room)
            widest = pack(points, some, queries.shape[1], room)
            for at in range(start, stop, size):
                these = askers[at : min(at + size, stop)]
                coming = askers[min(at + size, stop) : min(at + 2 * size, stop)]
                if len(ready.words):
                    take_rounded(ready, these, room)
                    for later in coming:
                        _fetch(ready.words, later)
                        _fetch(ready.values, later)
                else:
                    round_rows(queries, these, queries.shape[1], room, room.rounding[3])
                    for later in coming:
                        _fetch(queries, later)
                for panel in range(n_panels):
                    multiply(room, panel, batch, lanes)
                for i in range(len(these)):
                    query, rows = np.uint32(these[i]), i * len(room.panels)
                    bounds = tile[rows : rows + n_panels]
                    limit = limits[query] - room.batch[LOWER, i]
                    end, n_hits = _note(lanes, bounds, limit, query, hits.noted, n_noted)
                    if n_hits > k + k // 2 + 2:  # as where a list is still empty
                        bound = _bound_of_nearest(lanes, bounds, k + (own_ids[query] >= 0))
                        limit = min(limit, bound + np.float32(2) * (room.batch[MARGIN, i] + widest))
                        end, _ = _note(lanes, bounds, limit, query, hits.noted, n_noted)
                    if end > n_noted and len(ready.words):
                        _fetch(queries, query)
                    n_noted = end
                if n_noted >= _NOTED_AT_ONCE or at + size >= stop:
                    _settle(hits, n_noted, Offered(points, ids, some, is_met), asking, k)
                    n_noted = np.int64(0)


@compiled()
def unpack_lists(lists: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The first k distances and ids of each list. A gap has distance ∞ and id -1."""
    bits, ids = np.empty((len(lists), k), np.int32), np.empty((len(lists), k), np.int32)
    for row in range(len(lists)):
        for place in range(k):
            entry = lists[row, place]
            ids[row, place] = np.int32(entry) - 1
            bits[row, place] = entry >> 32 if np.int32(entry) else _BITS_OF_INFINITY
    return bits.view(np.float32), ids
