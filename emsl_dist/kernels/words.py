"""LLVM instructions for dot products whose terms are packed into words of 32 bits.

A word holds four bytes (with AVX-512 VNNI), two shorts (with AVX2) or one float. One instruction
multiplies a register of words, so smaller terms make it quicker.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from emsl_dist.kernels.simd import broadcast

FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def sum_products(
    builder: Any, bits: int, rows: list[Any], panel: Any, n_words: Any, starts: list[Any]
) -> list[list[Any]]:
    """For each row of words, its products with a panel's columns, added to `starts`.

    A row of the panel is as wide as those registers together. Bytes of `rows` count as unsigned.
    """
    vector = starts[0].type
    sums = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in rows]
    with cgutils.for_range(builder, n_words) as loop:
        body, index, width = builder.block, n_words.type, len(starts) * vector.count
        columns = builder.gep(panel, [builder.mul(loop.index, index(width))])
        pieces = [
            builder.load(vector_at(builder, columns, index(offset), vector), align=4)
            for offset in range(0, width, vector.count)
        ]
        for row, row_sums in zip(rows, sums, strict=True):
            word = in_every_lane(builder, builder.gep(row, [loop.index]), vector)
            for piece, total in zip(pieces, row_sums, strict=True):
                builder.store(_add_products(builder, bits, builder.load(total), word, piece), total)
    # Unrolled, the sums spill out of the registers. LLVM wants a loop's hints to name themselves.
    no_unrolling = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    hints = builder.module.add_metadata([f"loop {len(builder.module.metadata)}", no_unrolling])
    hints.operands = (hints, no_unrolling)
    body.terminator.set_metadata("llvm.loop", hints)
    return [[builder.load(total) for total in row_sums] for row_sums in sums]


def _add_products(builder: Any, bits: int, total: Any, x: Any, w: Any) -> Any:
    def call(name: str, *args: Any) -> Any:
        kind = ir.FunctionType(total.type, [arg.type for arg in args])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    if bits == 32:
        return builder.fadd(total, builder.fmul(x, w, flags=["contract"]), flags=["contract"])
    if bits == 8:
        return call("llvm.x86.avx512.vpdpbusd.512", total, x, w)
    shorts = [builder.bitcast(words, ir.VectorType(ir.IntType(16), 16)) for words in (x, w)]
    return builder.add(total, call("llvm.x86.avx2.pmadd.wd", *shorts))


def vector_at(builder: Any, data: Any, offset: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def in_every_lane(builder: Any, pointer: Any, vector: Any) -> Any:
    value = builder.load(builder.bitcast(pointer, vector.element.as_pointer()))
    return broadcast(builder, value, vector.count)
