"""Compare queries with the points of the cells that they probe, and keep each one's nearest few.

Products in SIMD registers give a lower bound of each squared distance. Only a point that may enter
a list is then measured, by differences, so the result is exact and the same in any order.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.cpython.unsafe.numbers import trailing_zeros

from emsl_dist.kernels.compiling import compiled
from emsl_dist.kernels.nearest import squared_distance
from emsl_dist.kernels.simd import intrinsic, lanes_at_most, load, store

PIECE = 8  # a list's length is a multiple of this
_BATCH = 8  # queries at a time
MOST_PACKED = 512  # points at a time
_INT = ir.IntType(32)


def lane_count() -> int:
    """Points at a time, such that a batch's sums fit the processor's registers."""
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    return 32 if "+avx512f" in features else 8


@intrinsic
def _fetch(_: Any, table: Any, row: Any) -> Any:
    """Start to bring the first 256 bytes of a row into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array = context.make_array(table)(context, builder, args[0])
        number = context.cast(builder, args[1], row, types.intp)
        offset = builder.mul(number, builder.extract_value(array.strides, 0))
        start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(4):
            builder.call(fetch, [builder.gep(start, [_INT(64 * line)]), _INT(0), _INT(2), _INT(1)])

    return types.none(table, row), generate


@intrinsic
def _insert(_: Any, distances: Any, keys: Any, row: Any, distance: Any, key: Any) -> Any:
    """Put an entry into a row's sorted list, with no branch. A tie goes to the lower key."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def vector(value: Any) -> Any:
            empty = ir.Constant(ir.VectorType(value.type, PIECE), ir.Undefined)
            first = builder.insert_element(empty, value, _INT(0))
            return builder.shuffle_vector(first, empty, ir.Constant(order.type, None))

        def shifted(name: int, piece: Any) -> Any:
            """The piece moved up one place, behind the last entry of the piece before."""
            moved = builder.shuffle_vector(builder.load(carried[name]), piece, order)
            builder.store(piece, carried[name])
            return moved

        order = ir.Constant(ir.VectorType(_INT, PIECE), list(range(PIECE - 1, 2 * PIECE - 1)))
        tables = [context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1)]
        new = [vector(args[3]), vector(args[4])]
        always = vector(cgutils.true_bit)
        carried = [cgutils.alloca_once_value(builder, value) for value in (*new, always)]
        width = builder.extract_value(tables[0].shape, 1)
        with cgutils.for_range(builder, builder.udiv(width, width.type(PIECE))) as loop:
            at = builder.add(
                builder.mul(args[2], width), builder.mul(loop.index, width.type(PIECE))
            )
            places = [
                builder.bitcast(builder.gep(table.data, [at]), value.type.as_pointer())
                for table, value in zip(tables, new, strict=True)
            ]
            old = [builder.load(place, align=4) for place in places]
            wins_tie = builder.and_(
                builder.fcmp_ordered("==", old[0], new[0]), builder.icmp_signed("<", old[1], new[1])
            )
            stays = builder.or_(builder.fcmp_ordered("<", old[0], new[0]), wins_tie)
            follows_one_that_stays = shifted(2, stays)
            for name in (0, 1):
                arriving = builder.select(
                    follows_one_that_stays, new[name], shifted(name, old[name])
                )
                builder.store(builder.select(stays, old[name], arriving), places[name], align=4)

    return types.none(distances, keys, types.intp, types.float32, types.int64), generate


@compiled(fastmath={"reassoc"}, forceinline=True, _nrt=False)
def _centre(row: np.ndarray, origin: np.ndarray, centred: np.ndarray) -> np.float32:
    """Returns the squared length, less more than what rounding could add to a distance."""
    total = np.float32(0)
    for axis in range(len(centred)):
        centred[axis] = row[axis] - origin[axis]
        total += centred[axis] * centred[axis]
    return total * (np.float32(1) - np.float32(2e-6) * np.sqrt(np.float32(len(centred) + 16)))


@compiled(_nrt=False)
def _pack(points: np.ndarray, members: np.ndarray, panels: np.ndarray, spare: np.ndarray) -> None:
    """A point to a lane: a row for each axis of −2 p, then one of ‖p‖². The first point is 0."""
    width, n_axes = panels.shape[1], len(spare)
    for first in range(0, len(members), width):
        panel = panels[first // width * (n_axes + 1) :]
        panel[n_axes] = np.nan  # which passes no limit
        for lane in range(min(width, len(members) - first)):
            panel[n_axes, lane] = _centre(points[members[first + lane]], points[members[0]], spare)
            for axis in range(n_axes):
                panel[axis, lane] = np.float32(-2) * spare[axis]


@compiled(_nrt=False)
def _multiply(
    lanes: np.ndarray, panels: np.ndarray, n_panels: int, batch: np.ndarray, tile: np.ndarray
) -> None:
    """Row 8 j + i of the tile becomes ‖p‖² − 2 q·p, for query i and the points of panel j."""
    n_axes = batch.shape[1]
    for panel in range(n_panels):
        first = panel * (n_axes + 1)
        a = b = c = d = e = f = g = h = load(panels, first + n_axes, lanes)
        for axis in range(n_axes):
            p = load(panels, first + axis, lanes)
            a, b = a + p * batch[0, axis], b + p * batch[1, axis]
            c, d = c + p * batch[2, axis], d + p * batch[3, axis]
            e, f = e + p * batch[4, axis], f + p * batch[5, axis]
            g, h = g + p * batch[6, axis], h + p * batch[7, axis]
        store(tile, _BATCH * panel, a)
        store(tile, _BATCH * panel + 1, b)
        store(tile, _BATCH * panel + 2, c)
        store(tile, _BATCH * panel + 3, d)
        store(tile, _BATCH * panel + 4, e)
        store(tile, _BATCH * panel + 5, f)
        store(tile, _BATCH * panel + 6, g)
        store(tile, _BATCH * panel + 7, h)


@compiled(_nrt=False)
def search_cells(
    lanes: np.ndarray,
    spans: np.ndarray,
    offered: tuple[np.ndarray, np.ndarray, np.ndarray],
    asking: tuple[np.ndarray, np.ndarray, np.ndarray],
    lists: tuple[np.ndarray, np.ndarray, np.ndarray],
    k: int,
    room: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Offer each cell's points to the lists of its askers. No pair may be offered twice.

    `offered` and `asking` each hold vectors, their keys, and positions in them by cell. A row of
    `spans` bounds one cell's positions in each. A point with a query's own key is skipped, and
    columns that the queries lack are ignored. `lists` holds distances, keys and k-th distances.
    """
    (points, keys, members), (queries, own_keys, askers) = offered, asking
    (distances, found, limits), (panels, tile, batch, lengths) = lists, room
    width = panels.shape[1]
    for cell in range(len(spans)):
        start, stop = spans[cell, 2], spans[cell, 3]
        for first in range(spans[cell, 0], spans[cell, 1] if stop > start else 0, MOST_PACKED):
            some = members[first : min(first + MOST_PACKED, spans[cell, 1])]
            n_panels = (len(some) + width - 1) // width
            _pack(points, some, panels, batch[0])
            for at in range(start, stop, _BATCH):
                count = min(_BATCH, stop - at)
                for i in range(count):
                    lengths[i] = _centre(queries[askers[at + i]], points[some[0]], batch[i])
                    _fetch(queries, askers[min(at + i + _BATCH, stop - 1)])
                _multiply(lanes, panels, n_panels, batch, tile)
                for i in range(count):
                    query = askers[at + i]
                    limit = limits[query]
                    for panel in range(n_panels):
                        row = _BATCH * panel + i
                        hits = lanes_at_most(load(tile, row, lanes), limit - lengths[i])
                        while hits:
                            lane = np.int64(trailing_zeros(hits))  # type: ignore[call-arg]
                            hits &= hits - np.uint64(1)
                            point = some[panel * width + lane]
                            if keys[point] != own_keys[query]:
                                distance = squared_distance(queries[query], points[point])
                                _insert(distances, found, query, distance, keys[point])
                                limit = distances[query, k - 1]
                    limits[query] = limit


def room_for(n_axes: int, width: int) -> tuple[tuple[int, ...], ...]:
    """The shapes of `search_cells`'s float32 buffers."""
    n_panels = MOST_PACKED // width
    return (n_panels * (n_axes + 1), width), (n_panels * _BATCH, width), (_BATCH, n_axes), (_BATCH,)
