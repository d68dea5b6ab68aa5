"""Vector instructions that Numba's loops do not compile to. LLVM fits them to any processor.

Positions count the cells of C-ordered arrays, and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

# This many 16-bit weights fill a cache line.
LINE = 32
_INT = ir.IntType(32)
_FLOATS, _INTS, _SHORTS = (ir.VectorType(t, LINE) for t in (ir.FloatType(), _INT, ir.IntType(16)))


def _line(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    """Point at the `LINE` cells from `at` on."""
    cell = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    return builder.bitcast(
        cell, ir.VectorType(context.get_data_type(kind.dtype), LINE).as_pointer()
    )


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def add_line(_: Any, target: Any, at: Any, source: Any, start: Any, factor: Any) -> Any:
    """Add `factor` times a line of int16 to one of float32, or the reverse, which saturates."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        line = _line(context, builder, target, *given[:2])
        old = builder.load(line, align=2)
        terms = builder.load(_line(context, builder, source, *given[2:4]), align=2)
        first = builder.insert_element(_FLOATS(None), given[4], _INT(0))
        factors = builder.shuffle_vector(first, first, _INTS(None))
        if target.dtype == types.int16:
            steps = _call(builder, f"llvm.rint.v{LINE}f32", _FLOATS, builder.fmul(terms, factors))
            steps = builder.trunc(builder.fptosi(steps, _INTS), _SHORTS)
            new = _call(builder, f"llvm.sadd.sat.v{LINE}i16", _SHORTS, old, steps)
        else:
            terms = builder.sitofp(terms, _FLOATS)
            new = _call(builder, f"llvm.fmuladd.v{LINE}f32", _FLOATS, terms, factors, old)
        builder.store(new, line, align=2)

    return types.void(target, types.intp, source, types.intp, types.float32), generate


@intrinsic
def copy_line(_: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """Copy a line of float32, and tell whether it has anything but zeros."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        cells = builder.load(_line(context, builder, source, *given[2:]), align=4)
        builder.store(cells, _line(context, builder, target, *given[:2]), align=4)
        bits = builder.bitcast(builder.fcmp_ordered("!=", cells, _FLOATS(None)), ir.IntType(LINE))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(target, types.intp, source, types.intp), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to load a cell into the cache. It need not exist."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> None:
        byte = builder.bitcast(_line(context, builder, array, *given), ir.IntType(8).as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), byte, _INT(0), _INT(3), _INT(1))

    return types.void(array, types.intp), generate
