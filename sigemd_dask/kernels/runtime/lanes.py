"""Vectors as a numba type, so that one kernel works on several genes, or several permutations, side by side.

A test is a chain of short loops and branches, which no compiler vectorises. Its neighbours run the same chain,
so they go into the lanes of one vector. Arithmetic and comparisons act on each lane, a number stands for
itself in every lane, and `where` takes the place of `if`. LLVM maps a vector to the registers that there are.

A lane's result must never depend on the other lanes, or a table would depend on how its genes were blocked.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

# The genes in a bundle. Their float32 values fill one of the widest registers.
BUNDLE = 16
_CACHE_LINE = 64

Lanes = Any  # in annotations, a vector


class _Vector(types.Type):
    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"lanes({dtype}, {count})")

    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Number | types.Boolean) else None

    def unify(self, context: Any, other: types.Type) -> types.Type | None:
        return self if self.can_convert_from(context, other) else None


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


class _RecordOfVectors(types.Record):
    @property
    def dtype(self) -> np.dtype:
        return np.dtype((np.void, self.size))


register_model(_RecordOfVectors)(models.RecordModel)


def padded(genes: int) -> int:
    """The next whole number of bundles' worth."""
    return -(-genes // BUNDLE) * BUNDLE


def aligned_empty(shape: int | tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Like np.empty, with no vector split between two cache lines."""
    size = math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % _CACHE_LINE)


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    array = aligned_empty(shape, dtype)
    array.base.fill(0)  # type: ignore[union-attr]
    return array


def bundle_record(vectors: str, integers: str = "") -> np.dtype:
    """A record with a float32 for each gene in the fields `vectors`, and one int64 for all in `integers`."""
    fields = [(name, np.float32, BUNDLE) for name in vectors.split()] + [(name, np.int64) for name in integers.split()]
    return np.dtype([*fields, ("padding", np.uint8, -np.dtype(fields).itemsize % _CACHE_LINE)], align=True)


def viewer(count: int) -> Any:
    """A function for kernels that shows a C-ordered array as vectors, without copying it.

    The last axis is cut into vectors of `count`. In an array of records, each field of that length becomes one.
    """

    def field(old: types.Type) -> types.Type:
        return _Vector(old.dtype, count) if isinstance(old, types.NestedArray) and old.shape == (count,) else old

    @intrinsic
    def view(typing: Any, array: types.Array) -> Any:
        assert array.layout == "C"
        if isinstance(record := array.dtype, types.Record):
            fields = [(name, {"type": field(old.type), "offset": old.offset}) for name, old in record.fields.items()]
            item, step = _RecordOfVectors(fields, record.size, aligned=False), 1
        else:
            item, step = _Vector(array.dtype, count), count
        viewed = types.Array(item, array.ndim, "C", readonly=not array.mutable, aligned=False)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            old, new = context.make_array(array)(context, builder, *arguments), context.make_array(viewed)
            new, factor = new(context, builder), context.get_constant(types.intp, step)
            shape, strides = cgutils.unpack_tuple(builder, old.shape), cgutils.unpack_tuple(builder, old.strides)
            context.populate_array(
                new,
                data=builder.bitcast(old.data, new.data.type),
                shape=[*shape[:-1], builder.udiv(shape[-1], factor)],
                strides=[*strides[:-1], builder.mul(strides[-1], factor)],
                itemsize=builder.mul(old.itemsize, factor),
                meminfo=None,
            )
            return new._getvalue()

        return viewed(array), generate

    return view


bundles = viewer(BUNDLE)


def _first_vector(*candidates: types.Type) -> _Vector | None:
    return next((each for each in candidates if isinstance(each, _Vector)), None)


def _like(example: types.Type, dtype: types.Type) -> types.Type:
    return _Vector(dtype, example.count) if isinstance(example, _Vector) else dtype


def _element(kind: types.Type) -> types.Type:
    return kind.dtype if isinstance(kind, _Vector) else types.unliteral(kind)


@lower_cast(types.Number, _Vector)
@lower_cast(types.Boolean, _Vector)
def _broadcast(context: Any, builder: Any, source: types.Type, target: _Vector, value: Any) -> Any:
    empty, zero = ir.Constant(context.get_value_type(target), None), ir.Constant(ir.IntType(32), 0)
    first = builder.insert_element(empty, context.cast(builder, value, source, target.dtype), zero)
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(zero.type, target.count), None))


def _define(function: Any, generate: Callable[..., Any], result: types.Type | None = None) -> None:
    """Give a function of two numbers its meaning for vectors. Two vectors must be of one type."""

    def typer(a: types.Type, b: types.Type) -> Any:
        vector = _first_vector(a, b)
        if vector is None or any(each != vector and not vector.can_convert_from(None, each) for each in (a, b)):
            return None
        return _like(vector, result or vector.dtype)(vector, vector)

    type_callable(function)(lambda context: typer)
    lower_builtin(function, _Vector, _Vector)(
        lambda context, builder, signature, arguments: generate(builder, signature.args[0].dtype, *arguments)
    )


def _instruction(for_floats: str | None, for_integers: str | None) -> Callable[..., Any]:
    def generate(builder: Any, dtype: types.Type, a: Any, b: Any) -> Any:
        return getattr(builder, (for_floats if isinstance(dtype, types.Float) else for_integers) or "")(a, b)

    return generate


def _comparison(symbol: str) -> Callable[..., Any]:
    def generate(builder: Any, dtype: types.Type, a: Any, b: Any) -> Any:
        if isinstance(dtype, types.Float):
            return builder.fcmp_ordered(symbol, a, b)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, a, b)

    return generate


def _choice(symbol: str) -> Callable[..., Any]:
    return lambda builder, dtype, a, b: builder.select(_comparison(symbol)(builder, dtype, a, b), a, b)


for _name, _instructions in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", None),
    "and": (None, "and_"),
    "or": (None, "or_"),
    "lshift": (None, "shl"),
    "rshift": (None, "lshr"),
}.items():
    _define(getattr(operator, f"__{_name}__"), _instruction(*_instructions))
    _define(getattr(operator, f"__i{_name}__"), _instruction(*_instructions))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), _comparison(_symbol), types.boolean)
_define(min, _choice("<"))
_define(max, _choice(">"))


def _define_unary(function: Any, generate: Callable[[Any, Any], Any]) -> None:
    type_callable(function)(lambda context: lambda x: _first_vector(x))
    lower_builtin(function, _Vector)(lambda context, builder, signature, arguments: generate(builder, *arguments))


def _llvm(name: str, builder: Any, *floats: Any) -> Any:
    kind = floats[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
    signature = ir.FunctionType(kind, [kind] * len(floats))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), floats)


_define_unary(operator.neg, lambda builder, x: builder.fneg(x))
_define_unary(operator.invert, lambda builder, x: builder.not_(x))
_define_unary(abs, partial(_llvm, "fabs"))
_define_unary(math.sqrt, partial(_llvm, "sqrt"))
_define_unary(np.floor, partial(_llvm, "floor"))


@intrinsic
def in_every_lane(typing: Any, value: types.Type) -> Any:
    vector = _Vector(_element(value), BUNDLE)
    return vector(vector), lambda context, builder, signature, arguments: arguments[0]


@intrinsic
def lane_of(typing: Any, vector: types.Type, lane: types.Integer) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    # A sum that starts at 0 is taken for a number until numba has seen its loop.
    return (vector.dtype(vector, types.intp), generate) if isinstance(vector, _Vector) else None


@intrinsic
def sum_of_lanes(typing: Any, vector: types.Type) -> Any:
    """Added up by halves."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, count = arguments[0], vector.count
        while (count := count // 2) > 0:
            halves = (ir.Constant(ir.VectorType(ir.IntType(32), count), list(range(n, n + count))) for n in (0, count))
            value = builder.fadd(*(builder.shuffle_vector(value, value, half) for half in halves))
        return builder.extract_element(value, ir.Constant(ir.IntType(32), 0))

    return (vector.dtype(vector), generate) if isinstance(vector, _Vector) else None


@intrinsic
def count_true(typing: Any, mask: types.Type) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.ctpop(builder.bitcast(*arguments, ir.IntType(mask.count))), ir.IntType(64))

    return (types.int64(mask), generate) if isinstance(mask, _Vector) else None


# These take plain numbers too, so that a formula serves both.


@intrinsic
def where(typing: Any, mask: types.Type, a: types.Type, b: types.Type) -> Any:
    result = _first_vector(a, b) or _like(mask, typing.unify_types(_element(a), _element(b)))
    return result(mask, result, result), lambda context, builder, _, arguments: builder.select(*arguments)


@intrinsic
def fused(typing: Any, a: types.Type, b: types.Type, c: types.Type) -> Any:
    """a b + c, in one instruction where the processor has it."""
    result = _first_vector(a, b, c) or types.float64
    return result(result, result, result), lambda context, builder, _, arguments: _llvm("fmuladd", builder, *arguments)


@intrinsic
def convert(typing: Any, x: types.Type, dtype: types.NumberClass) -> Any:
    """From floats to integers, toward zero, or back; to a wider integer; or between the two widths of floats."""
    source, target = _element(x), dtype.instance_type
    if isinstance(source, types.Float) and isinstance(target, types.Float):
        cast = "fpext" if source.bitwidth < target.bitwidth else "fptrunc"
    elif isinstance(source, types.Float):
        cast = "fptosi"
    elif isinstance(target, types.Float):
        cast = "sitofp" if source.signed else "uitofp"
    else:
        cast = "sext"

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, cast)(*arguments[:1], context.get_value_type(signature.return_type))

    return _like(x, target)(x, dtype), generate


@intrinsic
def reinterpret(typing: Any, x: types.Type, dtype: types.NumberClass) -> Any:
    result = _like(x, dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(x, dtype), generate
