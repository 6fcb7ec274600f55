"""Round each row of a float32 matrix to small integers, in steps of its own.

Both ways keep the dot products of rows. A row's length must be a multiple of 16.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_item_pointer, pack_array, unpack_tuple

from emsl_dist.kernels.simd import (
    intrinsic,
    kernel,
    lane_max,
    lane_sum,
    lanes_of,
    load,
    maximum,
    rounded,
    store,
    zeros,
)

PIECE = 16
LANES = lanes_of(np.empty((0, PIECE)))
LENGTH = 32_000
_BITS_OF_A_LANE = (1, 2, 4, 8)
_INT = ir.IntType(32)
_TINY = 1e-15  # covers rows of zeros, and those whose squares underflow


@kernel
def round_to_16_bits(rows: np.ndarray, target: np.ndarray, steps: np.ndarray, zero: int) -> None:
    """Every row gets the same Euclidean length, and `zero` stands for 0.

    No entry can then leave int16, and by Cauchy-Schwarz no partial dot product can leave int32.
    A row of k values moves by about √(k / 12) / 32,000 of its length, whatever its outliers.
    """
    for row in range(len(rows)):
        pieces, squares = rows[row].reshape(-1, PIECE), zeros(LANES)
        for piece in range(len(pieces)):
            squares += load(pieces, piece, LANES) * load(pieces, piece, LANES)
        steps[row] = (np.sqrt(lane_sum(squares)) + _TINY) / LENGTH
        scale = np.float32(1) / steps[row]
        for piece in range(len(pieces)):
            put(target, row, piece, rounded(load(pieces, piece, LANES) * scale) + zero)


@kernel
def round_to_8_bits(rows: np.ndarray, target: np.ndarray, steps: np.ndarray, zero: int) -> None:
    """Every row is rotated, its greatest entry becomes ±127, and `zero` stands for 0.

    A transformer's rows have a few huge entries, which would leave the others hardly any steps.
    The rotation spreads each over 16.
    """
    n_pieces = rows.shape[1] // PIECE
    pieces, turned = rows.reshape(-1, PIECE), np.empty((n_pieces, PIECE), np.float32)
    for row in range(len(rows)):
        squares, nans = zeros(LANES), zeros(LANES)
        for piece in range(n_pieces):
            part = _rotated(load(pieces, row * n_pieces + piece, LANES))
            store(turned, piece, part)
            squares = maximum(squares, part * part)
            nans += part * 0  # so that a NaN reaches the result
        steps[row] = (np.sqrt(lane_max(squares)) + lane_sum(nans) + _TINY) / 127
        scale = np.float32(1) / steps[row]
        for piece in range(n_pieces):
            put(target, row, piece, rounded(load(turned, piece, LANES) * scale) + zero)


@intrinsic
def put(_: Any, table: Any, row: Any, piece: Any, value: Any) -> Any:
    """Write 16 whole numbers into a row of a table. Integers keep their low bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array, (x,) = (
            context.make_array(table)(context, builder, args[0]),
            unpack_tuple(builder, args[3]),
        )
        column = builder.mul(args[2], args[2].type(PIECE))
        place = get_item_pointer(context, builder, table, array, [args[1], column])
        if table.dtype != types.float32:
            whole = builder.fptosi(x, value.piece_of(_INT))
            x = builder.trunc(whole, value.piece_of(context.get_data_type(table.dtype)))
        builder.store(x, builder.bitcast(place, x.type.as_pointer()), align=1)

    return types.void(table, row, piece, value), generate


@intrinsic
def _rotated(_: Any, value: Any) -> Any:
    """The orthonormal Hadamard transform of 16 values, after signs that keep a constant flat."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (x,), lanes = unpack_tuple(builder, args[0]), range(PIECE)
        x = builder.fmul(x, value.piece([(-1) ** (i & i >> 2).bit_count() / 4 for i in lanes]))
        for bit in _BITS_OF_A_LANE:
            signs = value.piece([-1.0 if i & bit else 1.0 for i in lanes])
            own = builder.fmul(x, signs, flags=["contract"])
            x = builder.fadd(own, _partners(builder, x, bit), flags=["contract"])
        return pack_array(builder, [x])

    return value(value), generate


def _partners(builder: Any, x: Any, bit: int) -> Any:
    """Each lane takes the value of the lane whose number differs in this bit."""
    return builder.shuffle_vector(x, x, ir.VectorType(_INT, PIECE)([i ^ bit for i in range(PIECE)]))
