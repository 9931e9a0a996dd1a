"""Vectors of 16 floats for numba, as explicit LLVM operations.

LLVM maps them to whatever registers the CPU has, so speed does not hang on its loop vectoriser.
Positions count elements from the start of an array, whatever its shape, and are not checked.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 16

# numba's annotations count the typing context, the first argument below, as one that callers pass.
intrinsic: Any = extending.intrinsic

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)


def aligned(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.__array_interface__["data"][0] % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


class _Vector(types.Type):
    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"{element}x{LANES}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    position = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(array.data, [position])


def _repeat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, LANES), None))


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    function_type = ir.FunctionType(kind, [kind] * len(vectors))
    full_name = f"llvm.{name}.v{LANES}{kind.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, full_name), vectors)


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), _I64)


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """The 16 elements from a position on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        pointer = builder.bitcast(_pointer(context, builder, signature, arguments), kind.as_pointer())
        return builder.load(pointer, align=1)

    return _Vector(array.dtype)(array, position), generate


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(pointer, arguments[2].type.as_pointer()), align=1)

    return types.none(array, position, _Vector(array.dtype)), generate


@intrinsic
def spread(_: Any, array: Any, position: Any) -> Any:
    """One element of an array in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, builder.load(_pointer(context, builder, signature, arguments)))

    return _Vector(array.dtype)(array, position), generate


@intrinsic
def full(_: Any, value: Any) -> Any:
    """A number in every lane."""
    return _Vector(value)(value), lambda context, builder, signature, args: _repeat(builder, args[0])


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """float32 lanes as float64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(arguments[0], context.get_value_type(signature.return_type))

    return _Vector(types.float64)(vector), generate


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start fetching an element into the cache. Any position is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_pointer(context, builder, signature, arguments), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.none(array, position), generate


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


@intrinsic
def transpose(_: Any, source: Any, target: Any) -> Any:
    """Write one 16 x 16 block of float32 to another, transposed."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # Four 8 x 8 blocks, each by the three rounds of shuffles that AVX has single instructions for.
        half = ir.VectorType(ir.FloatType(), 8).as_pointer()
        reading = builder.bitcast(context.make_array(source)(context, builder, arguments[0]).data, half)
        writing = builder.bitcast(context.make_array(target)(context, builder, arguments[1]).data, half)
        rounds = [
            (1, [0, 8, 1, 9, 4, 12, 5, 13], 2),
            (2, [0, 1, 8, 9, 4, 5, 12, 13], 2),
            (4, [0, 1, 2, 3, 8, 9, 10, 11], 4),
        ]
        for down, across in [(0, 0), (0, 1), (1, 0), (1, 1)]:
            rows = [
                builder.load(builder.gep(reading, [_I32(16 * down + 2 * i + across)]), align=1)
                for i in range(8)
            ]
            for step, lanes, shift in rounds:
                for i in (i for i in range(8) if not i & step):
                    pair = rows[i], rows[i + step]
                    rows[i] = _shuffle(builder, *pair, lanes)
                    rows[i + step] = _shuffle(builder, *pair, [lane + shift for lane in lanes])
            for i, row in zip([0, 2, 1, 3, 4, 6, 5, 7], rows, strict=True):
                builder.store(row, builder.gep(writing, [_I32(16 * across + 2 * i + down)]), align=1)

    return types.none(source, target), generate


@intrinsic
def extremes(_: Any, lows: Any, highs: Any) -> Any:
    """The least lane of one vector and the greatest of another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        results = []
        for vector, comparison in zip(arguments, "<>", strict=True):
            for half in (8, 4, 2, 1):
                a, b = (_shuffle(builder, vector, vector, list(range(i, i + half))) for i in (0, half))
                vector = builder.select(builder.fcmp_ordered(comparison, a, b), a, b)
            results.append(builder.extract_element(vector, _I32(0)))
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(lows.element, 2)(lows, lows), generate


def _binary(operation: Callable[..., Any]) -> Any:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda context, builder, signature, args: operation(builder, *args)

    return apply


add = _binary(ir.IRBuilder.fadd)
subtract = _binary(ir.IRBuilder.fsub)
multiply = _binary(ir.IRBuilder.fmul)
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
gap = _binary(lambda builder, a, b: _call(builder, "fabs", builder.fsub(a, b)))


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the CPU can."""
    return a(a, a, a), lambda context, builder, signature, args: _call(builder, "fmuladd", *args)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a < b, `otherwise` in the rest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return then(a, a, then, then), generate


@intrinsic
def if_equal(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where the integers a and b are equal, `otherwise` in the rest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.icmp_unsigned("==", *arguments[:2]), *arguments[2:])

    return then(a, a, then, then), generate


@intrinsic
def lanes_at_most(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i says that a <= b in lane i."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _bits(builder, builder.fcmp_ordered("<=", *arguments))

    return types.int64(a, a), generate


@intrinsic
def lanes_sharing_bits(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i says that a & b is not zero in lane i."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shared = builder.and_(*arguments)
        return _bits(builder, builder.icmp_unsigned("!=", shared, ir.Constant(shared.type, None)))

    return types.int64(a, a), generate


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word that is not zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@intrinsic
def item(_: Any, array: Any, position: Any) -> Any:
    """One element, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments))

    return array.dtype(array, position), generate


@intrinsic
def do_not_unroll(_: Any) -> Any:
    """Keeps LLVM from unrolling the enclosing loop into more values than there are registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        nothing = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(ir.VoidType(), []), "llvm.sideeffect"
        )
        builder.call(nothing, [], attrs=["convergent"])

    return types.none(), generate
