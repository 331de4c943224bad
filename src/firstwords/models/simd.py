"""A vector of floats that compiled kernels can keep in registers.

numba vectorizes a plain loop, but stores its result to memory at each turn of the loop around it.
These vectors have a length that is fixed at compile time, and LLVM maps them to the SIMD registers
of whatever CPU it compiles for. All the functions here can be called only from kernels.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FLOAT, _INT16, _INT32 = ir.FloatType(), ir.IntType(16), ir.IntType(32)
# A tile's sums take half of AVX2's sixteen registers.
TILE_ROWS, TILE_COLUMNS = 4, 16
# Sums may be reordered and fused with products, but NaN and infinity must still spread.
FAST_MATH = ("reassoc", "contract", "nsz", "arcp")


class Vector(types.Type):
    """The numba type of `length` float32 values."""

    def __init__(self, length: int) -> None:
        self.length = length
        super().__init__(name=f"Vector({length})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.length))


def length_marker(length: int) -> tuple[bool, ...]:
    """Return a kernel's argument whose type tells `length`, so that it compiles once per length."""
    return (False,) * length


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any, marker: Any) -> Any:
    """Return `matrix[row, column : column + len(marker)]`, without checking the bounds."""
    vector = Vector(len(marker))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats = ir.VectorType(_FLOAT, vector.length)
        return builder.load(_pointer(context, builder, matrix, arguments, floats), align=4)

    return vector(matrix, types.intp, types.intp, marker), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector into a matrix's row, from `column` on, without checking the bounds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, matrix, arguments, arguments[3].type)
        builder.store(arguments[3], pointer, align=4)

    return types.void(matrix, types.intp, types.intp, vector), generate


@intrinsic
def full(_: Any, value: Any, marker: Any) -> Any:
    """Return a vector of `len(marker)` equal values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(builder, arguments[0], len(marker))

    return Vector(len(marker))(types.float32, marker), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Return the sum of a vector's values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{vector.length}f32"
        reduce = _function(builder, name, _FLOAT, _FLOAT, arguments[0].type)
        return builder.call(reduce, [_FLOAT(0), arguments[0]], fastmath=FAST_MATH)

    return types.float32(vector), generate


@intrinsic
def store_rounded(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Round a vector to the nearest integers, and write them into a row of an int16 matrix."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.trunc(
            _rounded(builder, arguments[3]), ir.VectorType(_INT16, vector.length)
        )
        builder.store(values, _pointer(context, builder, matrix, arguments, values.type), align=2)

    return types.void(matrix, types.intp, types.intp, vector), generate


@intrinsic
def store_pairs(_: Any, matrix: Any, row: Any, column: Any, low: Any, high: Any) -> Any:
    """Round two vectors to int16, and write them as the halves of an int32 matrix's entries."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = (_rounded(builder, each) for each in arguments[3:])
        mask, shift = (first.type([value] * low.length) for value in (0xFFFF, 16))
        pairs = builder.or_(builder.and_(first, mask), builder.shl(second, shift))
        builder.store(pairs, _pointer(context, builder, matrix, arguments, pairs.type), align=4)

    return types.void(matrix, types.intp, types.intp, low, high), generate


@intrinsic
def multiply_tile(
    _: Any, left: Any, start: Any, row_step: Any, pair_step: Any, right: Any, first: Any, count: Any
) -> Any:
    """Return `TILE_ROWS` rows of a product of int16 matrices, as vectors. This needs AVX2.

    Both matrices are int32 arrays that hold pairs of int16. The tile's row r is the sum, over p
    below `count`, of `left.flat[start + r * row_step + p * pair_step]` times `right[first + p]`.
    """
    lanes, halves = ir.VectorType(_INT32, 8), ir.VectorType(_INT16, 16)
    result = types.UniTuple(Vector(TILE_COLUMNS), TILE_ROWS)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, start, row_step, pair_step, _, first, count = arguments
        lefts = context.make_array(left)(context, builder, arguments[0]).data
        rights = context.make_array(right)(context, builder, arguments[4]).data
        rights, index = builder.bitcast(rights, halves.as_pointer()), count.type
        multiply = _function(builder, "llvm.x86.avx2.pmadd.wd", lanes, halves, halves)
        sums = [
            [cgutils.alloca_once_value(builder, lanes(None)) for _ in "lr"]
            for _ in range(TILE_ROWS)
        ]
        with cgutils.for_range(builder, count) as loop:
            row = builder.mul(builder.add(first, loop.index), index(2))
            columns = [
                builder.load(builder.gep(rights, [builder.add(row, index(side))]), align=4)
                for side in range(2)
            ]
            at = builder.add(start, builder.mul(loop.index, pair_step))
            for r, row_sums in enumerate(sums):
                pair = builder.load(
                    builder.gep(lefts, [builder.add(at, builder.mul(row_step, index(r)))])
                )
                pairs = builder.bitcast(_broadcast(builder, pair, 8), halves)
                for so_far, column in zip(row_sums, columns, strict=True):
                    product = builder.call(multiply, [pairs, column])
                    builder.store(builder.add(builder.load(so_far), product), so_far)
        in_order = ir.VectorType(_INT32, TILE_COLUMNS)(list(range(TILE_COLUMNS)))
        joined = (builder.shuffle_vector(*map(builder.load, each), in_order) for each in sums)
        vectors = [builder.sitofp(each, ir.VectorType(_FLOAT, TILE_COLUMNS)) for each in joined]
        return context.make_tuple(builder, result, vectors)

    number = types.intp
    return result(left, number, number, number, right, number, number), generate


def _define(operation: Any, instruction: str) -> None:
    """Define an elementwise operator for two vectors, and for a vector and a number."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right
        operands = [each if isinstance(each, Vector) else types.float32 for each in (left, right)]

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vectors = [
                _broadcast(builder, value, vector.length) if value.type == _FLOAT else value
                for value in arguments
            ]
            return getattr(builder, instruction)(*vectors, flags=FAST_MATH)

        return vector(*operands), generate

    @overload(operation, strict=False)
    def for_vectors(left: Any, right: Any) -> Any:
        has_vector = isinstance(left, Vector) or isinstance(right, Vector)
        return (lambda left, right: apply(left, right)) if has_vector else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _pointer(context: Any, builder: Any, matrix: Any, arguments: Any, pointee: Any) -> Any:
    """Return a pointer to the matrix's entry that the first three arguments name."""
    array = context.make_array(matrix)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, matrix, array, list(arguments[1:3]))
    return builder.bitcast(first, pointee.as_pointer())


def _function(builder: Any, name: str, result: Any, *parameters: Any) -> Any:
    return cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, parameters), name)


def _rounded(builder: Any, floats: Any) -> Any:
    length = floats.type.count
    nearest = builder.call(
        _function(builder, f"llvm.rint.v{length}f32", *[floats.type] * 2), [floats]
    )
    return builder.fptosi(nearest, ir.VectorType(_INT32, length))


def _broadcast(builder: Any, value: Any, length: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, length)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, length)(None))
