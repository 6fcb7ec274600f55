"""A numba type that holds one node's or edge's value for every class in SIMD registers.

numba does not vectorise a short loop over classes, so the kernels spell the vectors out. LLVM
maps them to whatever the processor has. numba's cache does not notice edits to this file: delete
`__pycache__` after changing it.
"""

import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, typeof, types
from numba.core import cgutils
from numba.core.cgutils import pack_array, unpack_tuple
from numba.extending import models, overload, register_model

from emsl_dist.kernels.compiling import compiled

CACHE_LINE = 64
# A uint16 table holds bfloat16 values: the upper half of a float32, with its range and 8 bits.
BFLOAT16 = np.uint16
_PIECE_LANES = 16
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)

# numba's own annotations describe these as Python functions, which compiled code is not.
kernel: Any = compiled(error_model="numpy")
intrinsic: Any = extending.intrinsic


def padded_width(n_columns: int) -> int:
    """The row length that fills whole registers: 1, 2, 4, 8, or a multiple of 16."""
    return 1 << (n_columns - 1).bit_length() if n_columns <= 16 else -(-n_columns // 16) * 16


class _Token(np.ndarray):
    """numba works out a string array's type in Python on every call, unless it is told."""

    _numba_type_: types.Type


@cache
def count_token(count: int) -> np.ndarray:
    """Return a value whose type carries the count, so that numba compiles once for each."""
    plain = np.empty(0, dtype=f"S{count}")
    token = plain.view(_Token)
    token._numba_type_ = typeof(plain)
    return token


def lanes_of(field: np.ndarray) -> np.ndarray:
    """The token of a table's row length."""
    return count_token(field.shape[1])


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Zeros that start on a cache line, so that no row of 16 values straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


class Vector(types.Type):
    """Held as pieces of up to 16 lanes. LLVM would break one odd-sized vector into scalars."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.piece = ir.VectorType(_FLOAT, min(width, _PIECE_LANES))
        self.held_as = ir.ArrayType(self.piece, width // self.piece.count)
        super().__init__(f"Vector({width})")

    def pieces(self, context: Any, builder: Any, value: Any, kind: Any) -> list[Any]:
        """The pieces of a vector, or of a scalar in every lane."""
        if isinstance(kind, Vector):
            return unpack_tuple(builder, value)
        scalar = context.cast(builder, value, kind, types.float32)
        return [broadcast(builder, scalar, self.piece.count)] * self.held_as.count

    def piece_of(self, element: Any) -> Any:
        return ir.VectorType(element, self.piece.count)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.held_as)


def _row_pointers(context: Any, builder: Any, signature: Any, args: Any, row: Vector) -> list[Any]:
    """The address of each piece of a table's row."""
    array, index = signature.args[:2]
    data = context.make_array(array)(context, builder, args[0]).data
    number = context.cast(builder, args[1], index, types.intp)
    start = builder.gep(data, [builder.mul(number, number.type(row.width))])
    pointer = row.piece_of(context.get_data_type(array.dtype)).as_pointer()
    offsets = range(0, row.width, row.piece.count)
    return [builder.bitcast(builder.gep(start, [_INT(offset)]), pointer) for offset in offsets]


def _is_table(array: Any) -> bool:
    return array.layout == "C" and array.dtype in (types.float32, types.int16, types.uint16)


def _filled(kind: Any, number: int) -> Any:
    return ir.Constant(kind, [number] * kind.count)


def _call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    name = f"llvm.{name}.v{args[-1].type.count}f32"
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **options)


def broadcast(builder: Any, scalar: Any, n_lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, n_lanes)(None), scalar, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, n_lanes)(None))


def fetch_line(builder: Any, pointer: Any) -> None:
    """Into the second-level cache, which can wait for several times as many lines as the first."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(fetch, [builder.bitcast(pointer, cgutils.voidptr_t), _INT(0), _INT(2), _INT(1)])


def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def values_from(_: Any, values: Any, start: Any, stop: Any) -> Any:
    """16 of a contiguous array's float32 values. Any from `stop` on are not read, and give 0."""
    row = Vector(_PIECE_LANES)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(values)(context, builder, args[0]).data
        place = builder.bitcast(builder.gep(data, [args[1]]), row.piece.as_pointer())
        if stop == types.none:
            return pack_array(builder, [builder.load(place, align=4)])
        words = row.piece_of(_INT)
        count = builder.trunc(builder.sub(args[2], args[1]), _INT)
        count = broadcast(builder, count, words.count)
        is_read = builder.icmp_signed("<", words(list(range(words.count))), count)
        operands = place, _INT(4), is_read, row.piece(None)
        return pack_array(builder, [_call(builder, "masked.load", row.piece, *operands)])

    kinds = values, types.intp, stop if stop == types.none else types.intp
    return (row(*kinds), generate) if values.layout == "C" else None


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Row `index` of a float32, int16 or `BFLOAT16` table. Bounds are not checked."""
    row = Vector(lanes.dtype.count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _row_pointers(context, builder, signature, args, row)
        pieces = [builder.load(pointer, align=2) for pointer in pointers]
        if array.dtype == types.int16:
            pieces = [builder.sitofp(piece, row.piece) for piece in pieces]
        elif array.dtype == types.uint16:
            words = row.piece_of(_INT)
            pieces = [builder.shl(builder.zext(p, words), _filled(words, 16)) for p in pieces]
            pieces = [builder.bitcast(piece, row.piece) for piece in pieces]
        return pack_array(builder, pieces)

    return (row(array, index, lanes), generate) if _is_table(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Overwrite row `index`. Values bound for an int16 table must be whole and in range."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _row_pointers(context, builder, signature, args, value)
        for piece, pointer in zip(unpack_tuple(builder, args[2]), pointers, strict=True):
            if array.dtype == types.int16:
                piece = builder.fptosi(piece, value.piece_of(_INT))
                piece = builder.trunc(piece, value.piece_of(ir.IntType(16)))
            elif array.dtype == types.uint16:
                words = value.piece_of(_INT)
                nearest = builder.add(builder.bitcast(piece, words), _filled(words, 0x8000))
                piece = builder.lshr(nearest, _filled(words, 16))
                piece = builder.trunc(piece, value.piece_of(ir.IntType(16)))
            builder.store(piece, pointer, align=2)

    return (types.none(array, index, value), generate) if _is_table(array) else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Start to fetch row `index` of a table into the cache, unless rows are tiny."""
    row = Vector(lanes.dtype.count)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _row_pointers(context, builder, signature, args, row)
        pieces_in_line = 32 // array.dtype.bitwidth
        for pointer in pointers[::pieces_in_line] if row.width > 4 else ():
            fetch_line(builder, pointer)

    return types.none(array, index, lanes), generate


@intrinsic
def zeros(_: Any, lanes: Any) -> Any:
    row = Vector(lanes.dtype.count)
    return row(lanes), lambda *_: ir.Constant(row.held_as, None)


@intrinsic
def rounded(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pieces = unpack_tuple(builder, args[0])
        return pack_array(builder, [_call(builder, "rint", p.type, p) for p in pieces])

    return value(value), generate


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = reduce(builder.fadd, unpack_tuple(builder, args[0]))
        return _call(
            builder, "vector.reduce.fadd", _FLOAT, _FLOAT(0), total, fastmath=("reassoc", "nsz")
        )

    return types.float32(value), generate


@intrinsic
def lane_max(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = reduce(partial(larger, builder), unpack_tuple(builder, args[0]))
        lanes = value.piece.count
        for bit in range(lanes.bit_length() - 1):
            partners = value.piece_of(_INT)([lane ^ 1 << bit for lane in range(lanes)])
            x = larger(builder, x, builder.shuffle_vector(x, x, partners))
        return builder.extract_element(x, _INT(0))

    return types.float32(value), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def lanes_at_most(_: Any, value: Any, limit: Any) -> Any:
    """A bit for each of up to 64 lanes, set where the value is at most the limit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limits = value.pieces(context, builder, args[1], limit)
        word, size = ir.IntType(64), value.piece.count
        bits = word(0)
        for number, pair in enumerate(zip(unpack_tuple(builder, args[0]), limits, strict=True)):
            mask = builder.bitcast(builder.fcmp_ordered("<=", *pair), ir.IntType(size))
            bits = builder.or_(bits, builder.shl(builder.zext(mask, word), word(number * size)))
        return bits

    return types.uint64(value, limit), generate


@intrinsic
def frexp(_: Any, value: Any) -> Any:
    """(m, e) with value = m 2^e and m in [√½, √2), for values that are positive or 0."""
    result = types.UniTuple(value, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = value.piece_of(_INT)
        root_half, shift = _filled(words, 0x3F3504F3), _filled(words, 23)
        mantissas, exponents = [], []
        for piece in unpack_tuple(builder, args[0]):
            bits = builder.bitcast(piece, words)
            exponent = builder.ashr(builder.sub(bits, root_half), shift)
            mantissa = builder.sub(bits, builder.shl(exponent, shift))
            mantissas.append(builder.bitcast(mantissa, value.piece))
            exponents.append(builder.sitofp(exponent, value.piece))
        parts = pack_array(builder, mantissas), pack_array(builder, exponents)
        return context.make_tuple(builder, result, parts)

    return result(value), generate


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation on a vector and either a vector or a scalar."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            others = left.pieces(context, builder, args[1], right)
            pairs = zip(unpack_tuple(builder, args[0]), others, strict=True)
            return pack_array(builder, [emit(builder, a, b) for a, b in pairs])

        return left(left, right), generate

    return apply


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    def implement(left, right):  # type: ignore[no-untyped-def]  # numba compares annotations
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None

    for symbol in symbols:
        overload(symbol)(implement)


def _indicator(relation: str) -> Any:
    """1 in the lanes where the relation holds, and 0 in the others."""
    return _lanewise(
        lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(relation, a, b), a.type)
    )


exceeds, reaches = _indicator(">"), _indicator(">=")
minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _lanewise(larger)
_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul,), "fmul")
_define_operator((operator.truediv,), "fdiv")
