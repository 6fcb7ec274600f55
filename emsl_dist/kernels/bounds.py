"""Bounds on the squared distances between a batch of queries and a cell's points.

Each vector x, less a point amid the cell, is rounded to whole steps, which leaves an error e. That
moves ‖q − p‖² by at most m(q) + m(p), where the margin m(x) is λ ‖x‖² + (1 + 1 / λ) ‖e‖² for any
λ > 0. So products of small integers rule out most points, and never one that is near.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from emsl_dist.kernels.compiling import compiled, inner
from emsl_dist.kernels.rounding import LANES, PIECE, put
from emsl_dist.kernels.simd import (
    Vector,
    aligned_zeros,
    intrinsic,
    larger,
    load,
    maximum,
    rounded,
    store,
    values_from,
    zeros,
)
from emsl_dist.kernels.words import FEATURES, in_every_lane, sum_products, vector_at

MOST_PACKED = 1024  # points at a time
_ROUNDED_AT_ONCE = 8
_AVERAGED = 16  # points, for a cell's origin
_STEP, LOWER, MARGIN, _SCALE, _TOTAL = range(5)  # rows of `Room.batch`
_SQUARES, _MARGINS, _TERMS = range(0, 24, _ROUNDED_AT_ONCE)  # first rows in `Room.partial`
_INT = ir.IntType(32)


class Tiling(NamedTuple):
    """How a processor multiplies. A batch's sums for one panel must fit its registers."""

    term: type
    width: int  # points in a panel
    batch: int  # queries at a time


def tilings() -> list[Tiling]:
    """Those that this processor can run, the quickest first."""
    needs = {
        Tiling(np.int8, 32, 8): "+avx512vnni",
        Tiling(np.float32, 32, 8): "+avx512f",
        Tiling(np.int16, 16, 5): "+avx2",
    }
    return [*(t for t, feature in needs.items() if feature in FEATURES), Tiling(np.float32, 16, 5)]


class Room(NamedTuple):
    """The buffers of one search."""

    origin: np.ndarray  # in pieces, as is `centred`
    centred: np.ndarray
    partial: np.ndarray  # sums, before their lanes are added
    rounding: np.ndarray  # the most steps, the margin's two factors, and what stands for 0
    terms: np.ndarray  # a batch's queries, rounded
    words: np.ndarray  # the same memory
    batch: np.ndarray  # a column for each: its step, ‖q‖² − m(q), m(q), 1 / step, its terms' sum
    panels: np.ndarray  # a point to a lane: a row for each word
    excess: np.ndarray  # the points' products with a query of zeros, negated
    points: np.ndarray  # −2 times their steps, and ‖p‖² − m(p)
    tile: np.ndarray  # each query's lower bounds, less its own part, with a row for each panel

    @classmethod
    def of(cls, n_axes: int, tiling: Tiling) -> Self:
        term, width, batch = tiling
        n_pieces, n_panels = -(-n_axes // PIECE), MOST_PACKED // width
        size = np.dtype(term).itemsize
        # No sum of products may leave int32.
        most = 2**20 if size == 4 else min(2 ** (8 * size - 1), int((2**31 / n_axes) ** 0.5)) - 1
        share = 0.9 / most  # the usual ‖e‖ / ‖x‖, which as λ makes the margin least
        in_float32 = 2e-6 * (n_axes + 16) ** 0.5
        rounding = most, share + in_float32, 1 + 1 / share, 128 * (size == 1)
        terms = aligned_zeros((_ROUNDED_AT_ONCE, n_pieces * PIECE), term)
        return cls(
            aligned_zeros((n_pieces, PIECE)),
            aligned_zeros((_ROUNDED_AT_ONCE * n_pieces, PIECE)),
            aligned_zeros((3 * _ROUNDED_AT_ONCE, PIECE)),
            np.array(rounding, np.float32),
            terms,
            terms.view(np.int32),
            aligned_zeros((5, PIECE)),
            aligned_zeros((n_panels, -(-n_axes * size // 4), width), np.int32),
            aligned_zeros((MOST_PACKED,), np.int32),
            aligned_zeros((2, MOST_PACKED)),
            aligned_zeros((n_panels * batch, width)),
        )


class Rounded(NamedTuple):
    """Queries that were rounded once, about one origin for all cells. With no rows, none were."""

    words: np.ndarray
    values: np.ndarray  # the first three of `Room.batch`

    @classmethod
    def of(cls, n_queries: int, room: Room) -> Self:
        words = aligned_zeros((n_queries, room.words.shape[1]), np.int32)
        return cls(words, np.empty((n_queries, _SCALE), np.float32))


@intrinsic
def _fold(_: Any, table: Any, first: Any, by_maximum: Any) -> Any:
    """Lane i becomes the sum, or the maximum, of row `first` + i, for 8 rows of 16 values.

    Row by row, the processor would wait for each step.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def halve(a: Any, b: Any) -> Any:
            orders = (row.piece_of(_INT)(list(range(odd, 2 * PIECE, 2))) for odd in (0, 1))
            a, b = (builder.shuffle_vector(a, b, order) for order in orders)
            return larger(builder, a, b) if by_maximum.literal_value else builder.fadd(a, b)

        data = context.make_array(table)(context, builder, args[0]).data
        starts = (builder.add(args[1], args[1].type(i)) for i in range(_ROUNDED_AT_ONCE))
        places = (builder.mul(start, start.type(PIECE)) for start in starts)
        rows = [builder.load(vector_at(builder, data, at, row.piece)) for at in places]
        while len(rows) > 1:
            rows = list(map(halve, rows[::2], rows[1::2]))
        return cgutils.pack_array(builder, [halve(rows[0], rows[0])])

    row, is_known = Vector(PIECE), isinstance(by_maximum, types.BooleanLiteral)
    return (row(table, types.intp, by_maximum), generate) if is_known else None


@inner
def round_rows(table: np.ndarray, rows: np.ndarray, n_axes: int, room: Room, zero: float) -> None:
    """Up to 8 rows become the `terms` and the `batch`. `zero` stands for 0 in the terms."""
    n_pieces, centred, partial = len(room.origin), room.centred, room.partial
    for i in range(len(rows)):
        row, largest = table[np.uint32(rows[i])], zeros(LANES)
        for piece in range(n_pieces):
            if piece < n_axes // PIECE:
                x = values_from(row, piece * PIECE, None)
            else:
                x = values_from(row, piece * PIECE, n_axes)
            x -= load(room.origin, piece, LANES)
            store(centred, i * n_pieces + piece, x)
            largest = maximum(largest, maximum(x, zeros(LANES) - x))
        store(partial, i, largest)
    steps = _fold(partial, 0, True) / room.rounding[0] + 1e-36
    store(room.batch, _STEP, steps)
    store(room.batch, _SCALE, (zeros(LANES) + 1) / steps)
    for i in range(len(rows)):
        squares = errors = total = zeros(LANES)
        scale = room.batch[_SCALE, i]
        for piece in range(n_pieces):
            x = load(centred, i * n_pieces + piece, LANES) * scale
            whole = rounded(x)
            put(room.terms, i, piece, whole + zero)
            squares += x * x
            errors += (x - whole) * (x - whole)
            total += whole
        store(partial, _SQUARES + i, squares)
        store(partial, _MARGINS + i, squares * room.rounding[1] + errors * room.rounding[2])
        store(partial, _TERMS + i, total)
    margins = _fold(partial, _MARGINS, False) * steps * steps
    store(room.batch, MARGIN, margins)
    store(room.batch, LOWER, _fold(partial, _SQUARES, False) * steps * steps - margins)


@compiled(_nrt=False)
def round_all(queries: np.ndarray, rows: np.ndarray, room: Room, ready: Rounded) -> None:
    """Round all `rows` of the queries about the room's present origin."""
    for first in range(0, len(rows), _ROUNDED_AT_ONCE):
        some = rows[first : first + _ROUNDED_AT_ONCE]
        round_rows(queries, some, queries.shape[1], room, room.rounding[3])
        for i in range(len(some)):
            for word in range(room.words.shape[1]):
                ready.words[some[i], word] = room.words[i, word]
            for value in range(ready.values.shape[1]):
                ready.values[some[i], value] = room.batch[value, i]


@inner
def take_rounded(ready: Rounded, rows: np.ndarray, room: Room) -> None:
    """Fill the `terms` and the `batch` as `round_rows` would."""
    for i in range(len(rows)):
        source, target = ready.words[np.uint32(rows[i])], room.words[i]
        for word in range(len(source)):
            target[word] = source[word]
        for value in range(_SCALE):
            room.batch[value, i] = ready.values[np.uint32(rows[i]), value]


@inner
def move_origin(points: np.ndarray, members: np.ndarray, n_axes: int, room: Room) -> None:
    """Put the origin amid some points."""
    sample = members[:: len(members) // _AVERAGED + 1]
    for piece in range(len(room.origin)):
        total = zeros(LANES)
        for member in sample:
            total += values_from(points[member], piece * PIECE, n_axes)
        store(room.origin, piece, total / len(sample))


@inner
def pack(points: np.ndarray, members: np.ndarray, n_axes: int, room: Room) -> np.float32:
    """Lay out up to `MOST_PACKED` points. Returns their greatest margin."""
    width, widest, batch = room.panels.shape[2], np.float32(0), room.batch
    for first in range(0, len(members), _ROUNDED_AT_ONCE):
        some = members[first : first + _ROUNDED_AT_ONCE]
        round_rows(points, some, n_axes, room, np.float32(0))
        store(batch, _TOTAL, _fold(room.partial, _TERMS, False))
        panel, lane = room.panels[first // width], first % width
        for i in range(len(some)):
            place, widest = np.uint32(first + i), max(widest, batch[MARGIN, i])
            room.points[0, place] = np.float32(-2) * batch[_STEP, i]
            room.points[1, place] = batch[LOWER, i]
            room.excess[place] = -room.rounding[3] * batch[_TOTAL, i]
        for word in range(len(panel)):
            for i in range(_ROUNDED_AT_ONCE):
                panel[word, np.uint32(lane + i)] = room.words[i, word]
    for at in range(len(members), -(-len(members) // width) * width):
        room.points[1, at] = np.nan  # which passes no limit
    return widest


@intrinsic
def multiply(_: Any, room: Any, panel: Any, batch: Any, lanes: Any) -> Any:
    """Fill one panel's rows of the tile. The types of the last two carry the tiling."""
    bits = room[Room._fields.index("terms")].dtype.bitwidth
    n_queries, width = batch.dtype.count, lanes.dtype.count
    floats = ir.VectorType(ir.FloatType(), width // 2)
    sums_as = floats if bits == 32 else ir.VectorType(_INT, floats.count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        parts = zip(room, cgutils.unpack_tuple(builder, args[0]), strict=True)
        arrays = Room(*(context.make_array(kind)(context, builder, part) for kind, part in parts))
        index, halves = args[1].type, (0, floats.count)
        first = builder.mul(args[1], index(width))

        def of_points(array: Any, row: int, vector: Any) -> list[Any]:
            places = (builder.add(first, index(row * MOST_PACKED + half)) for half in halves)
            return [builder.load(vector_at(builder, array.data, at, vector)) for at in places]

        pitch = builder.extract_value(arrays.words.shape, 1)
        n_words = builder.extract_value(arrays.panels.shape, 1)
        starts = (builder.mul(pitch, index(i)) for i in range(n_queries))
        queries = [builder.gep(arrays.words.data, [start]) for start in starts]
        words = builder.gep(arrays.panels.data, [builder.mul(first, n_words)])
        excess = of_points(arrays.excess, 0, sums_as)
        sums = sum_products(builder, bits, queries, words, n_words, excess)
        steps, lowers = (of_points(arrays.points, row, floats) for row in (0, 1))
        tile = builder.gep(arrays.tile.data, [first])
        for i, own in enumerate(sums):
            query_step = in_every_lane(builder, builder.gep(arrays.batch.data, [index(i)]), floats)
            for half, total, step, lower in zip(halves, own, steps, lowers, strict=True):
                value = builder.fmul(total if bits == 32 else builder.sitofp(total, floats), step)
                value = builder.fmul(value, query_step, flags=["contract"])
                place = vector_at(builder, tile, index(i * MOST_PACKED + half), floats)
                builder.store(builder.fadd(value, lower, flags=["contract"]), place)

    return types.void(room, types.intp, batch, lanes), generate
