"""x Wᵀ + b through small integers, which a processor multiplies faster than float32.

With AVX-512 VNNI they have 8 bits, and an instruction does four times as many products. With AVX2
they have 16, and it does twice as many. Either way, they are read in words of 32 bits.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from emsl_dist.kernels import rounding
from emsl_dist.kernels.simd import (
    aligned_zeros,
    intrinsic,
    kernel,
    load,
    maximum,
    minimum,
    store,
    zeros,
)
from emsl_dist.kernels.words import FEATURES, in_every_lane, sum_products, vector_at

BITS = 8 if "+avx512vnni" in FEATURES else 16
# VNNI takes the bytes of x as unsigned, so _ZERO stands for 0 there.
_ROUNDED, _ZERO = (np.int8, 128) if BITS == 8 else (np.int16, 0)
_round = rounding.round_to_8_bits if BITS == 8 else rounding.round_to_16_bits
# A tile's sums fill 26 of 32 registers or 10 of 16, and a block's rounded rows stay in the cache.
_LANES, _TILE_ROWS = (16, 13) if BITS == 8 else (8, 5)
_TILE_COLUMNS, _BLOCK_ROWS = 2 * _LANES, 65
# Rounded rows lie a fixed distance apart, which spares the inner loop their addresses. It is an
# odd number of cache lines, so that they do not compete for one set of the cache.
_PITCH = 8192 + 512 // BITS
# (Φ(x) − ½) / x in falling powers of x² on [−4, 4]: a minimax fit that keeps x Φ(x) within 0.0002.
_NORMAL_CDF = (
    2.27239317e-08,
    -1.59569813e-06,
    4.78986857e-05,
    -0.000813474304,
    0.00876981824,
    -0.0645675957,
    0.397879499,
)
_WORDS, _FLOATS = ir.VectorType(ir.IntType(32), _LANES), ir.VectorType(ir.FloatType(), _LANES)


class Weights(NamedTuple):
    panels: np.ndarray  # (tiles across, words of a row of W, a tile's columns) int32
    excess: np.ndarray  # (outputs,) int32: the sums for a row of zeros
    steps: np.ndarray  # (outputs,): what 1 stands for in each row of W
    bias: np.ndarray


def is_available() -> bool:
    """Whether numba compiles for a processor with AVX2."""
    return "+avx2" in FEATURES


def is_quicker() -> bool:
    """With AVX-512 and no VNNI, float32 is as wide as the AVX2 kernel's int16."""
    return BITS == 8 or (is_available() and "+avx512f" not in FEATURES)


def can_pack(n_outputs: int, n_inputs: int) -> bool:
    return n_outputs % _TILE_COLUMNS == n_inputs % rounding.PIECE == 0 and n_inputs <= _PITCH


def pack(weight: np.ndarray, bias: np.ndarray) -> Weights:
    """Round a float32 (outputs, inputs) matrix, and order it as the tiles read it."""
    if not can_pack(*weight.shape):
        raise ValueError(f"The kernel cannot take a matrix of shape {weight.shape}.")
    rounded, steps = np.empty(weight.shape, _ROUNDED), np.empty(len(weight), np.float32)
    _round(np.ascontiguousarray(weight), rounded, steps, 0)
    words = rounded.view(np.int32).reshape(len(weight) // _TILE_COLUMNS, _TILE_COLUMNS, -1)
    panels = aligned_zeros(words.swapaxes(1, 2).shape, np.int32)
    panels[:] = words.swapaxes(1, 2)
    return Weights(panels, _ZERO * rounded.sum(axis=1, dtype=np.int32), steps, bias)


def padded_rows(n_rows: int) -> int:
    return -(-n_rows // _TILE_ROWS) * _TILE_ROWS


def multiply(x: np.ndarray, weights: Weights, result: np.ndarray, then_gelu: bool = False) -> None:
    """Fill the first rows of `result`. Both are C-ordered float32, and no row affects another.

    GELU costs little here, while the rows are still in the cache.
    """
    wanted = 32 // BITS * weights.panels.shape[1], (padded_rows(len(x)), len(weights.bias))
    if (x.shape[1], result.shape) != wanted:  # The kernel checks no bounds.
        raise ValueError(f"x needs {wanted[0]} columns and the result the shape {wanted[1]}.")
    _multiply(x, tuple(weights), result, then_gelu)


@kernel
def _multiply(x: np.ndarray, weights: Weights, result: np.ndarray, then_gelu: bool) -> None:
    rounded = np.empty((_BLOCK_ROWS, _PITCH), _ROUNDED)  # Rows past the last only fill padding.
    steps = np.zeros(_BLOCK_ROWS, np.float32)
    for first in range(0, len(x), _BLOCK_ROWS):
        block, out = x[first : first + _BLOCK_ROWS], result[first:]
        _round(block, rounded, steps, _ZERO)
        for panel in range(len(weights[0])):
            for row in range(0, len(block), _TILE_ROWS):
                _tile((rounded, steps, out), weights, row, panel)
        if then_gelu:
            _gelu(out[: len(block)].reshape(-1, rounding.PIECE))


@kernel
def _gelu(pieces: np.ndarray) -> None:
    for piece in range(len(pieces)):
        x = load(pieces, piece, rounding.LANES)
        inner = minimum(maximum(x, -4), 4)
        square, series = inner * inner, zeros(rounding.LANES)
        for term in _NORMAL_CDF:
            series = series * square + term
        store(pieces, piece, x * minimum(maximum(inner * series + 0.5, 0), 1))


@intrinsic
def _tile(_: Any, block: Any, weights: Any, row: Any, panel: Any) -> Any:
    """Write one tile of the result: a block's rows from `row` on, against one panel."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        x, x_steps, out, w, *by_output = (
            context.make_array(kind)(context, builder, value)
            for kinds, values in zip((block, weights), args, strict=False)
            for kind, value in zip(kinds, cgutils.unpack_tuple(builder, values), strict=True)
        )
        row, panel = args[2:]
        index = row.type
        n_words, width = builder.extract_value(w.shape, 1), builder.extract_value(out.shape, 1)
        rows = [builder.add(row, index(offset)) for offset in range(_TILE_ROWS)]
        words = builder.bitcast(x.data, _WORDS.element.as_pointer())
        start = builder.mul(panel, index(_TILE_COLUMNS))
        sums = sum_products(
            builder,
            BITS,
            [builder.gep(words, [builder.mul(at, index(_PITCH * BITS // 32))]) for at in rows],
            builder.gep(w.data, [builder.mul(start, n_words)]),
            n_words,
            [_WORDS(None)] * 2,
        )
        for half in range(2):
            column = builder.add(start, index(half * _LANES))
            excess, step, shift = (
                builder.load(vector_at(builder, array.data, column, vector), align=4)
                for array, vector in zip(by_output, (_WORDS, _FLOATS, _FLOATS), strict=True)
            )
            for at, row_sums in zip(rows, sums, strict=True):
                x_step = in_every_lane(builder, builder.gep(x_steps.data, [at]), _FLOATS)
                value = builder.sitofp(builder.sub(row_sums[half], excess), _FLOATS)
                value = builder.fadd(builder.fmul(builder.fmul(value, step), x_step), shift)
                place = builder.add(builder.mul(at, width), column)
                builder.store(value, vector_at(builder, out.data, place, _FLOATS), align=4)

    return types.void(block, weights, row, panel), generate
