"""Sixteen fp32 values as one number, for Numba, whose own vectoriser needs long rows.

A matrix holds fp32, or bf16's bits as uint16. Lanes past the end of a row read as zero and are not
written. Arithmetic takes vectors and numbers alike, and keeps NaN and infinity, so that a run that
diverges shows it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

LANES = 16
AHEAD = 2**13  # values; a prefetch past the end of a matrix does no harm

# Callers leave out the first argument of each, Numba's typing context.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS, _HALVES = (ir.VectorType(ir.IntType(bits), LANES) for bits in (32, 16))
_INT = ir.IntType(32)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR = Vector()
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, _WORDS(None))


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [
        value
        if kind == _VECTOR
        else _spread(builder, context.cast(builder, value, kind, types.float32))
        for value, kind in zip(values, signature.args, strict=True)
    ]


def _call(builder: Any, name: str, returns: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, name), values, **options
    )


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            return _VECTOR(*kinds) if _VECTOR in kinds else None

    @lower_builtin(operation, Vector, Vector)
    @lower_builtin(operation, Vector, types.Number)
    @lower_builtin(operation, types.Number, Vector)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _vectors(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=["contract"])


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)


def _place(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, bool]:
    """The address of a matrix's element, the values left in its row, and whether it is bf16."""
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, values[0])
    row, column = (context.cast(builder, values[n], signature.args[n], types.intp) for n in (1, 2))
    width = builder.extract_value(matrix.shape, 1)
    address = builder.gep(matrix.data, [builder.add(builder.mul(row, width), column)])
    return address, builder.trunc(builder.sub(width, column), _INT), kind.dtype == types.uint16


def _mask(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _WORDS(list(range(LANES))), _spread(builder, count))


def _has(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, left, bf16 = _place(context, builder, signature, values)
    lanes = _mask(builder, left)
    name, kind = ("v16i16", _HALVES) if bf16 else ("v16f32", _FLOATS)
    found = _call(builder, f"llvm.masked.load.{name}.p0", kind, address, _INT(2), lanes, kind(None))
    if not bf16:
        return found
    return builder.bitcast(builder.shl(builder.zext(found, _WORDS), _WORDS(16)), _FLOATS)


def _prefetch(builder: Any, address: Any) -> None:
    ahead = builder.bitcast(builder.gep(address, [_INT(AHEAD)]), cgutils.voidptr_t)
    read, second_level, data = _INT(0), _INT(2), _INT(1)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), ahead, read, second_level, data)


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    return _VECTOR(matrix, row, column), _load


@intrinsic
def stream(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`load`, for a first pass over a matrix: it also asks the cache for what lies ahead."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _prefetch(builder, _place(context, builder, signature, values)[0])
        return _load(context, builder, signature, values)

    return _VECTOR(matrix, row, column), emit


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, left, bf16 = _place(context, builder, signature, values)
        _prefetch(builder, address)
        value = _round(context, builder, values[3]) if bf16 else values[3]
        # AMD's cores without AVX-512 take dozens of cycles for a masked store.
        _write(builder, value, address, left, () if _has(context, "avx512f") else (LANES, 8, 4))

    return types.void(matrix, row, column, _VECTOR), emit


def _write(builder: Any, value: Any, address: Any, left: Any, unmasked: tuple[int, ...]) -> None:
    """Stores the lanes that fit: by a plain store if their count is one of `unmasked`."""
    if not unmasked:
        name = f"llvm.masked.store.v16{'f32' if value.type == _FLOATS else 'i16'}.p0"
        _call(builder, name, ir.VoidType(), value, address, _INT(2), _mask(builder, left))
        return
    count = unmasked[0]
    fits = builder.icmp_signed(">=" if count == LANES else "==", left, _INT(count))
    with builder.if_else(fits, likely=True) as (then, otherwise):
        with then:
            part = builder.shuffle_vector(value, value, ir.VectorType(_INT, count)([*range(count)]))
            builder.store(part, builder.bitcast(address, part.type.as_pointer()), align=2)
        with otherwise:
            _write(builder, value, address, left, unmasked[1:])


def _round(context: Any, builder: Any, value: Any) -> Any:
    """To the nearest bf16, and from halfway to the even one."""
    if _has(context, "avx512bf16"):
        return _call(builder, "llvm.x86.avx512bf16.cvtneps2bf16.512", _HALVES, value)
    bits = builder.bitcast(value, _WORDS)
    odd = builder.and_(builder.lshr(bits, _WORDS(16)), _WORDS(1))
    rounded = builder.lshr(builder.add(builder.add(bits, _WORDS(0x7FFF)), odd), _WORDS(16))
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.trunc(builder.select(is_nan, _WORDS(0x7FC0), rounded), _HALVES)


@intrinsic
def filled(_: Any, number: Any) -> Any:
    return _VECTOR(number), lambda *arguments: _vectors(*arguments)[0]


@intrinsic
def inside(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """One in the lanes that `load` reads, and zero in the rest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left = _place(context, builder, signature, values)[1]
        return builder.uitofp(_mask(builder, left), _FLOATS)

    return _VECTOR(matrix, row, column), emit


@intrinsic
def if_above(_: Any, test: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane. NaN counts as above, as in torch's ReLU."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        test, limit, then, otherwise = _vectors(context, builder, signature, values)
        return builder.select(builder.fcmp_unordered(">", test, limit), then, otherwise)

    return _VECTOR(test, limit, then, otherwise), emit


@intrinsic
def root(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "llvm.sqrt.v16f32", _FLOATS, values[0])

    return _VECTOR(_VECTOR), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = ir.FloatType()(-0.0)
        name = "llvm.vector.reduce.fadd.v16f32"
        return _call(builder, name, zero.type, zero, values[0], fastmath=["reassoc"])

    return types.float32(_VECTOR), emit
