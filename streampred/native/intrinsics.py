"""Bit operations, searches and software prefetching for kernels.

On a large graph nearly every loop iteration has a cache miss. A loop that prefetches the addresses
of later iterations overlaps those misses.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from streampred.native.jit import compile_inline, define_intrinsic, get_array_fields

# In a kernel, `int()` leaves an unsigned value unsigned, and unsigned + signed yields a float.
to_signed: Callable[[Any], int] = cast(Any, np.int64)
# An unsigned index is not checked for being negative.
to_unsigned: Callable[[Any], int] = cast(Any, np.uint64)


@define_intrinsic
def count_trailing_zeros(_typing: Any, value: Any) -> Any:
    return value(value), lambda _context, builder, _, args: builder.cttz(*args, ir.IntType(1)(0))


@define_intrinsic
def count_leading_zeros(_typing: Any, value: Any) -> Any:
    return value(value), lambda _context, builder, _, args: builder.ctlz(*args, ir.IntType(1)(0))


@define_intrinsic
def count_ones(_typing: Any, value: Any) -> Any:
    return value(value), lambda _context, builder, _, args: builder.ctpop(*args)


def offset_pointer(builder: Any, pointer: Any, offset_bytes: Any, bit_count: int) -> Any:
    """Emit `pointer + offset_bytes` as a pointer to an integer, which may lie in another buffer."""
    address = builder.add(builder.ptrtoint(pointer, offset_bytes.type), offset_bytes)
    return builder.inttoptr(address, ir.IntType(bit_count).as_pointer())


def call_llvm_intrinsic(builder: Any, name: str, args: list[Any]) -> None:
    function_type = ir.FunctionType(ir.VoidType(), [value.type for value in args])
    builder.call(builder.module.declare_intrinsic(name, fnty=function_type), args)


@define_intrinsic
def load_word(_typing: Any, text: Any, offset: Any) -> Any:
    """Return the eight bytes of `text` at `offset`, little-endian, without a bounds check."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = get_array_fields(context, builder, text, args[0]).data
        return builder.load(offset_pointer(builder, data, args[1], 64), align=1)

    return types.int64(text, types.intp), generate_code


@define_intrinsic
def store_word(_typing: Any, text: Any, offset: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> None:
        data = get_array_fields(context, builder, text, args[0]).data
        builder.store(args[2], offset_pointer(builder, data, args[1], 64), align=1)

    return types.none(text, types.intp, types.int64), generate_code


@define_intrinsic
def add_to_row(_typing: Any, array: Any, row: Any, terms: Any, factor: Any, slopes: Any) -> Any:
    """Add `terms + factor * slopes` to a row of float64 `array`, in vector instructions.

    `terms` and `slopes` are tuples with a float for each column, whose number is a power of two.
    """

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> None:
        vector_type = ir.VectorType(ir.DoubleType(), len(terms))

        def pack_lanes(values: Any) -> Any:
            vector = vector_type(None)
            for lane, value in enumerate(values):
                vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
            return vector

        term_vector, slope_vector = (
            pack_lanes(builder.extract_value(values, lane) for lane in range(len(terms)))
            for values in (args[2], args[4])
        )
        data = get_array_fields(context, builder, array, args[0]).data
        pointer = builder.gep(builder.bitcast(data, vector_type.as_pointer()), [args[1]])
        product = builder.fmul(pack_lanes([args[3]] * len(terms)), slope_vector, flags=["contract"])
        increment = builder.fadd(product, term_vector, flags=["contract"])
        builder.store(builder.fadd(builder.load(pointer, align=8), increment), pointer, align=8)

    return types.none(array, types.intp, terms, types.float64, slopes), generate_code


@compile_inline
def find_lower_bound(values: NDArray[Any], start: int, stop: int, target: int) -> int:
    """Return the first index in the sorted `values[start:stop]` whose value is at least `target`.

    Galloping search: O(log d), where d is the distance of the result from `start`.
    """
    step = 1
    while start + step <= stop and values[start + step - 1] < target:
        start += step
        step *= 2
    stop = min(stop, start + step - 1)
    while start < stop:
        middle = (start + stop) >> 1
        if values[middle] < target:
            start = middle + 1
        else:
            stop = middle
    return start


# Distances in iterations, for the first and the second of two dependent reads.
FAR_DISTANCE, NEAR_DISTANCE = 24, 12


@define_intrinsic
def prefetch_item(_typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Prefetch `array[row, column]`. Pass column 0 for a 1-D array. Invalid indices are safe."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> None:
        fields = get_array_fields(context, builder, array, args[0])
        offset = builder.add(
            builder.mul(args[1], builder.extract_value(fields.strides, 0)),
            builder.mul(args[2], builder.extract_value(fields.strides, array.ndim - 1)),
        )
        flags = map(ir.IntType(32), (0, 3, 1))  # read access, highest locality, data cache
        pointer = offset_pointer(builder, fields.data, offset, 8)
        call_llvm_intrinsic(builder, "llvm.prefetch.p0", [pointer, *flags])

    return types.none(array, types.intp, types.intp), generate_code
