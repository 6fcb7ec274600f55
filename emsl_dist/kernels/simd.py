"""A numba type that holds one node's or edge's value for every class in SIMD registers.

numba does not vectorise a short loop over classes, so the kernels spell the vectors out. LLVM
maps them to whatever the processor has. numba's cache does not notice edits to this file: delete
`__pycache__` after changing it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

CACHE_LINE = 64
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)

# numba's own annotations describe these as Python functions, which compiled code is not.
kernel: Any = njit(nogil=True, cache=True, error_model="numpy")
intrinsic: Any = extending.intrinsic


def padded_width(n_columns: int) -> int:
    """The row length that fills whole registers: 1, 2, 4, 8, or a multiple of 16."""
    return 1 << (n_columns - 1).bit_length() if n_columns <= 16 else -(-n_columns // 16) * 16


def lanes_of(field: np.ndarray) -> np.ndarray:
    """A token whose type carries the row length, so that numba compiles once per length."""
    return np.empty(0, dtype=f"S{field.shape[1]}")


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Zeros that start on a cache line, so that no row of 16 values straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector({width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.width))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(ir.VectorType(_FLOAT, width), ir.Undefined)
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(empty, scalar, _INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT, width), None))


def _row_pointer(context: Any, builder: Any, signature: Any, args: Any, width: int) -> Any:
    array, index = signature.args[:2]
    data = context.make_array(array)(context, builder, args[0]).data
    row = context.cast(builder, args[1], index, types.intp)
    start = builder.gep(data, [builder.mul(row, row.type(width))])
    return builder.bitcast(
        start, ir.VectorType(context.get_data_type(array.dtype), width).as_pointer()
    )


def _is_table(array: Any) -> bool:
    return array.layout == "C" and array.dtype in (types.float32, types.int16)


def _call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    name = f"llvm.{name}.v{args[-1].type.count}f32"
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **options)


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Row `index` of a float32 or int16 table. Bounds are not checked."""
    width = lanes.dtype.count

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = builder.load(_row_pointer(context, builder, signature, args, width), align=2)
        if array.dtype == types.int16:
            return builder.sitofp(row, ir.VectorType(_FLOAT, width))
        return row

    return (Vector(width)(array, index, lanes), generate) if _is_table(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Overwrite row `index`. Values bound for an int16 table must be whole and in range."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        row = args[2]
        if array.dtype == types.int16:
            row = builder.fptosi(row, ir.VectorType(_INT, value.width))
            row = builder.trunc(row, ir.VectorType(ir.IntType(16), value.width))
        builder.store(row, _row_pointer(context, builder, signature, args, value.width), align=2)

    return (types.none(array, index, value), generate) if _is_table(array) else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Start to fetch row `index` of a float32 table into the cache, unless rows are tiny."""
    width = lanes.dtype.count

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        row = builder.bitcast(
            _row_pointer(context, builder, signature, args, width), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [row.type, _INT, _INT, _INT])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, 4 * width if width > 4 else 0, CACHE_LINE):
            builder.call(fetch, [builder.gep(row, [_INT(offset)]), _INT(0), _INT(3), _INT(1)])

    return types.none(array, index, lanes), generate


@intrinsic
def zeros(_: Any, lanes: Any) -> Any:
    width = lanes.dtype.count
    return Vector(width)(lanes), lambda *_: ir.Constant(ir.VectorType(_FLOAT, width), None)


@intrinsic
def rounded(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "rint", args[0].type, args[0])

    return value(value), generate


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(
            builder, "vector.reduce.fadd", _FLOAT, _FLOAT(0), args[0], fastmath=("reassoc", "nsz")
        )

    return types.float32(value), generate


@intrinsic
def lanes_at_most(_: Any, value: Any, limit: Any) -> Any:
    """A bit for each of up to 64 lanes, set where the value is at most the limit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limits = _as_vector(context, builder, args[1], limit, value.width)
        bits = builder.bitcast(builder.fcmp_ordered("<=", args[0], limits), ir.IntType(value.width))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(value, limit), generate


@intrinsic
def frexp(_: Any, value: Any) -> Any:
    """(m, e) with value = m 2^e and m in [√½, √2), for values that are positive or 0."""
    result = types.UniTuple(value, 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(_INT, value.width)
        root_half, shift = (ir.Constant(words, [n] * value.width) for n in (0x3F3504F3, 23))
        bits = builder.bitcast(args[0], words)
        exponent = builder.ashr(builder.sub(bits, root_half), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), args[0].type)
        parts = mantissa, builder.sitofp(exponent, args[0].type)
        return context.make_tuple(builder, result, parts)

    return result(value), generate


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation on a vector and either a vector or a scalar."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, args[0], _as_vector(context, builder, args[1], right, left.width))

        return left(left, right), generate

    return apply


def _define_operator(symbols: tuple[Any, ...], instruction: str) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    def implement(left, right):  # type: ignore[no-untyped-def]  # numba compares annotations
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None

    for symbol in symbols:
        overload(symbol)(implement)


minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul,), "fmul")
_define_operator((operator.truediv,), "fdiv")
