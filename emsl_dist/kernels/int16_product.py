"""x Wᵀ + b through 16-bit integers, which AVX2 multiplies twice as fast as float32.

Each row of x and of W is scaled to the same Euclidean length and rounded. No entry can then leave
int16, and by Cauchy-Schwarz no partial sum can leave int32. Rounding moves a row of k values by
about √(k / 12) / 32,000 of its length, whatever its outliers. Libraries offer only int8 here,
which costs DINOv2 a cosine of 0.98.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from emsl_dist.kernels.simd import aligned_zeros, intrinsic, kernel, lane_sum, lanes_of, load, zeros

LENGTH = 32_000
_LANES = 8
# A tile's sums fill 10 of the 16 registers, and a block's rounded rows stay in the cache.
_TILE_ROWS, _TILE_COLUMNS, _BLOCK_ROWS = 5, 2 * _LANES, 65
# Rounded rows lie a fixed distance apart, which spares the inner loop their addresses. It is an
# odd number of cache lines, so that they do not compete for one set of the cache.
_PITCH = 8192 + 32
_SUMS, _SHORTS = ir.VectorType(ir.IntType(32), _LANES), ir.VectorType(ir.IntType(16), 2 * _LANES)
_FLOATS = ir.VectorType(ir.FloatType(), _LANES)
_LANES_TOKEN = lanes_of(np.empty((0, _TILE_COLUMNS)))


class Weights(NamedTuple):
    panels: np.ndarray  # (outputs / 16, inputs / 2, 16) int32, each a pair of int16
    steps: np.ndarray  # (outputs,): what 1 stands for in each row of W
    bias: np.ndarray


def is_available() -> bool:
    """Whether numba compiles for a processor with AVX2."""
    return "+avx2" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def can_pack(n_outputs: int, n_inputs: int) -> bool:
    return n_outputs % _TILE_COLUMNS == n_inputs % _TILE_COLUMNS == 0 and n_inputs <= _PITCH


def pack(weight: np.ndarray, bias: np.ndarray) -> Weights:
    """Round a float32 (outputs, inputs) matrix, and order it as the tiles read it."""
    if not can_pack(*weight.shape):
        raise ValueError(f"The kernel cannot take a matrix of shape {weight.shape}.")
    rounded, steps = np.empty(weight.shape, np.int16), np.empty(len(weight), np.float32)
    _round(np.ascontiguousarray(weight), _LANES_TOKEN, rounded, steps)
    pairs = rounded.view(np.int32).reshape(-1, _TILE_COLUMNS, weight.shape[1] // 2).swapaxes(1, 2)
    panels = aligned_zeros(pairs.shape, np.int32)
    panels[:] = pairs
    return Weights(panels, steps, bias)


def padded_rows(n_rows: int) -> int:
    return -(-n_rows // _TILE_ROWS) * _TILE_ROWS


def multiply(x: np.ndarray, weights: Weights, result: np.ndarray) -> None:
    """Fill the first rows of `result`. Both are C-ordered float32, and no row affects another."""
    wanted = 2 * weights.panels.shape[1], (padded_rows(len(x)), len(weights.bias))
    if (x.shape[1], result.shape) != wanted:  # The kernel checks no bounds.
        raise ValueError(f"x needs {wanted[0]} columns and the result the shape {wanted[1]}.")
    _multiply(x, _LANES_TOKEN, *weights, result)


@kernel
def _round(rows: np.ndarray, lanes: np.ndarray, rounded: np.ndarray, steps: np.ndarray) -> None:
    for row in range(len(rows)):
        values, target, squares = rows[row], rounded[row], zeros(lanes)
        pieces = values.reshape(-1, _TILE_COLUMNS)
        for piece in range(len(pieces)):
            squares += load(pieces, piece, lanes) * load(pieces, piece, lanes)
        # The sum covers rows of zeros, and those whose squares underflow.
        steps[row] = (np.sqrt(lane_sum(squares)) + 1e-15) / LENGTH
        scale = np.float32(1) / steps[row]
        for column in range(len(values)):
            target[column] = np.int32(np.rint(values[column] * scale))


@kernel
def _multiply(
    x: np.ndarray,
    lanes: np.ndarray,
    panels: np.ndarray,
    steps: np.ndarray,
    bias: np.ndarray,
    result: np.ndarray,
) -> None:
    rounded = np.empty((_BLOCK_ROWS, _PITCH), np.int16)  # Rows past the last only fill padding.
    block_steps = np.zeros(_BLOCK_ROWS, np.float32)
    for first in range(0, len(x), _BLOCK_ROWS):
        block = x[first : first + _BLOCK_ROWS]
        _round(block, lanes, rounded, block_steps)
        for panel in range(len(panels)):
            for row in range(0, len(block), _TILE_ROWS):
                _tile(rounded, block_steps, panels, steps, bias, result, first, row, panel)


@intrinsic
def _tile(
    _: Any,
    rounded: Any,
    block_steps: Any,
    panels: Any,
    steps: Any,
    bias: Any,
    result: Any,
    first: Any,
    row: Any,
    panel: Any,
) -> Any:
    """Write one tile of the result: a block's rows from `row` on, against one panel."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        x, x_steps, w, w_steps, bias, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:6], args, strict=False)
        )
        first, row, panel = args[6:]
        index = row.type
        n_pairs, width = builder.extract_value(w.shape, 1), builder.extract_value(out.shape, 1)
        rows = [builder.add(row, index(offset)) for offset in range(_TILE_ROWS)]
        pairs = builder.bitcast(x.data, _SUMS.element.as_pointer())
        start = builder.mul(panel, index(_TILE_COLUMNS))
        sums = _sum_products(
            builder,
            [builder.gep(pairs, [builder.mul(at, index(_PITCH // 2))]) for at in rows],
            builder.gep(w.data, [builder.mul(start, n_pairs)]),
            n_pairs,
        )
        for half in range(2):
            column = builder.add(start, index(half * _LANES))
            step, shift = (
                builder.load(_vector_at(builder, array.data, column, _FLOATS), align=4)
                for array in (w_steps, bias)
            )
            for at, row_sums in zip(rows, sums, strict=True):
                x_step = _in_every_lane(builder, builder.gep(x_steps.data, [at]), _FLOATS)
                value = builder.fmul(builder.sitofp(row_sums[half], _FLOATS), step)
                value = builder.fadd(builder.fmul(value, x_step), shift)
                place = builder.add(builder.mul(builder.add(first, at), width), column)
                builder.store(value, _vector_at(builder, out.data, place, _FLOATS), align=4)

    arguments = (rounded, block_steps, panels, steps, bias, result, first, row, panel)
    return types.void(*arguments), generate


def _sum_products(builder: Any, rows: list[Any], panel: Any, n_pairs: Any) -> list[list[Any]]:
    """The inner loop: for each row, two registers of sums over all its pairs of values."""
    multiply_pairs = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_SUMS, [_SHORTS, _SHORTS]), "llvm.x86.avx2.pmadd.wd"
    )
    sums = [[cgutils.alloca_once_value(builder, _SUMS(None)) for _ in range(2)] for _ in rows]
    with cgutils.for_range(builder, n_pairs) as loop:
        body, index = builder.block, n_pairs.type
        columns = builder.gep(panel, [builder.mul(loop.index, index(_TILE_COLUMNS))])
        halves = [
            builder.load(_vector_at(builder, columns, index(offset), _SHORTS), align=4)
            for offset in (0, _LANES)
        ]
        for row, row_sums in zip(rows, sums, strict=True):
            pair = _in_every_lane(builder, builder.gep(row, [loop.index]), _SUMS)
            for half, total in zip(halves, row_sums, strict=True):
                products = builder.call(multiply_pairs, [builder.bitcast(pair, _SHORTS), half])
                builder.store(builder.add(builder.load(total), products), total)
    # Unrolled, the sums spill out of the registers. LLVM wants a loop's hints to name themselves.
    no_unrolling = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    hints = builder.module.add_metadata(["tile", no_unrolling])
    hints.operands = (hints, no_unrolling)
    body.terminator.set_metadata("llvm.loop", hints)
    return [[builder.load(total) for total in row_sums] for row_sums in sums]


def _vector_at(builder: Any, data: Any, offset: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _in_every_lane(builder: Any, pointer: Any, vector: Any) -> Any:
    empty = vector(ir.Undefined)
    first = builder.insert_element(empty, builder.load(pointer), _SUMS.element(0))
    return builder.shuffle_vector(first, empty, _SUMS(None))
