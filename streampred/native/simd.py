"""Vectors of float32 lanes, which kernels keep in SIMD registers.

The operators `+`, `-`, `*` and `/` apply to each lane, and either operand may be a scalar. Unlike a
short loop over array elements, a vector is never compiled to scalar instructions.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from streampred.native.intrinsics import call_llvm_intrinsic
from streampred.native.jit import define_intrinsic, get_array_fields, get_item_pointer

LANE_COUNT = 16  # of the vectors of a matrix product

type Vector = Any

_INT32, _FLOAT = ir.IntType(32), ir.FloatType()


class _VectorType(types.Type):
    def __init__(self, lane_count: int) -> None:
        super().__init__(f"Float32x{lane_count}")
        self.lane_count = lane_count


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        llvm_type = ir.VectorType(_FLOAT, numba_type.lane_count)
        super().__init__(manager, numba_type, llvm_type)  # type: ignore[no-untyped-call]


def _broadcast_scalar(builder: Any, value: Any, lane_count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, lane_count)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, lane_count)(None))


def _define_operator(function: Any, instruction: str) -> None:
    """Overload the binary operator `function` for vectors, as an LLVM `instruction`."""

    def find_result_type(left: Any, right: Any) -> Any:
        vector_types = {type_ for type_ in (left, right) if isinstance(type_, _VectorType)}
        return vector_types.pop() if len(vector_types) == 1 else None

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = list(args)
        for i, operand_type in enumerate(signature.args):
            if not isinstance(operand_type, _VectorType):
                scalar = context.cast(builder, args[i], operand_type, types.float32)
                operands[i] = _broadcast_scalar(builder, scalar, signature.return_type.lane_count)
        return getattr(builder, instruction)(*operands, flags=["contract"])  # allows multiply-adds

    type_callable(function)(lambda _: find_result_type)
    for operand_types in ((_VectorType, types.Any), (types.Number, _VectorType)):
        lower_builtin(function, *operand_types)(generate_code)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _define_clipping(comparison: str) -> Any:
    @define_intrinsic
    def clip_lanes(_typing: Any, vector: Any, bound: Any) -> Any:
        def generate_code(_context: Any, builder: Any, _: Any, args: Any) -> Any:
            bounds = _broadcast_scalar(builder, args[1], vector.lane_count)
            return builder.select(
                builder.fcmp_ordered(comparison, bounds, args[0]), bounds, args[0]
            )

        return vector(vector, types.float32), generate_code

    return clip_lanes


clip_below, clip_above = _define_clipping(">"), _define_clipping("<")  # of a vector, at a scalar


def _get_vector_pointer(context: Any, builder: Any, array: Any, args: Any, lane_count: int) -> Any:
    assert (array.ndim, array.layout, array.dtype) == (1, "C", types.float32), array
    pointer = get_item_pointer(context, builder, array, *args[:2])
    return builder.bitcast(pointer, ir.VectorType(_FLOAT, lane_count).as_pointer())


@define_intrinsic
def load_vector(_typing: Any, array: Any, start: Any, lane_count: Any) -> Any:
    """Return `array[start : start + lane_count]`, unchecked. `lane_count` must be a constant."""
    if not isinstance(lane_count, types.IntegerLiteral):
        return None

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, array, args, lane_count.literal_value)
        return builder.load(pointer, align=4)

    return _VectorType(lane_count.literal_value)(array, types.intp, lane_count), generate_code


@define_intrinsic
def store_vector(_typing: Any, array: Any, start: Any, vector: Any) -> Any:
    """Store `vector` from `array[start]` on, without a bounds check."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointer = _get_vector_pointer(context, builder, array, args, vector.lane_count)
        builder.store(args[2], pointer, align=4)

    return types.none(array, types.intp, vector), generate_code


@define_intrinsic
def store_leading_lanes(_typing: Any, array: Any, start: Any, vector: Any) -> Any:
    """Store the lanes of `vector` that fit in `array[start:]`. On AMD processors, this is slow."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> None:
        count = vector.lane_count
        length = builder.extract_value(get_array_fields(context, builder, array, args[0]).shape, 0)
        limit = builder.trunc(builder.sub(length, args[1]), _INT32)
        lanes = ir.VectorType(_INT32, count)(list(range(count)))
        mask = builder.icmp_signed("<", lanes, _broadcast_scalar(builder, limit, count))
        pointer = _get_vector_pointer(context, builder, array, args, count)
        name = f"llvm.masked.store.v{count}f32.p0"
        call_llvm_intrinsic(builder, name, [args[2], pointer, _INT32(4), mask])

    return types.none(array, types.intp, vector), generate_code


@define_intrinsic
def sum_lanes(_typing: Any, vector: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{vector.lane_count}f32"
        function_type = ir.FunctionType(_FLOAT, [_FLOAT, args[0].type])
        function = builder.module.declare_intrinsic(name, fnty=function_type)
        return builder.call(function, [_FLOAT(-0.0), args[0]], fastmath=["reassoc"])

    return types.float32(vector), generate_code
