"""Sixteen numbers that a kernel holds in vector registers, and computes with as with one.

Numba vectorises only long and simple loops, and a search has short ones between its branches. Lanes have `+`, `-`, `*`,
`<`, `<=`, `==`, `&` and `|`, with other lanes of their type or with a scalar. They also have `[lane]` and the functions
below, each of whose bodies says in NumPy what it does, and runs when compiling is off. LLVM splits lanes to fit the
CPU's registers, and rounds each as it would a scalar.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
Lanes = Any  # what Numba types as `_LanesType`


def load(array: np.ndarray, start: tuple[int, ...]) -> Lanes:
    """From `start` along the last axis of a C-contiguous array. No bounds are checked."""
    return array[start[:-1]][start[-1] : start[-1] + LANES].copy()


def store(array: np.ndarray, start: tuple[int, ...], lanes: Lanes) -> None:
    array[start[:-1]][start[-1] : start[-1] + LANES] = lanes


def spread(scalar: Any) -> Lanes:
    return np.full(LANES, scalar)


def where(condition: Any, chosen: Any, other: Any) -> Any:
    """For scalars too, so that a helper can serve both."""
    return np.where(condition, chosen, other)[()]


def in_float32(lanes: Lanes) -> Lanes:
    return lanes.astype(np.float32)


def bits(condition: Lanes) -> int:
    """An integer with bit i set where lane i is true."""
    return sum(1 << lane for lane in range(LANES) if condition[lane])


def lowest_bit(number: int) -> int:
    """The position of the lowest bit that is set. `number &= number - 1` then clears it."""
    return (int(number) & -int(number)).bit_length() - 1


class _LanesType(types.Type):
    def __init__(self, scalar: types.Type) -> None:
        self.scalar = scalar
        super().__init__(f"Lanes({scalar})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.scalar).get_value_type(), LANES))


def _shared_type(*kinds: types.Type) -> _LanesType | None:
    """That of the lanes among the operands, if they have just one."""
    found = {kind for kind in kinds if isinstance(kind, _LanesType)}
    return found.pop() if len(found) == 1 else None


def _converted(context: Any, builder: Any, value: Any, kind: types.Type, wanted: types.Type) -> Any:
    """A scalar takes the type of the lanes that it meets, and fills them all."""
    if isinstance(kind, _LanesType) or not isinstance(wanted, _LanesType):
        return context.cast(builder, value, kind, wanted)
    empty = context.get_value_type(wanted)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, wanted.scalar), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), LANES)(None))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, start_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    start = zip(cgutils.unpack_tuple(builder, arguments[1]), start_type, strict=True)
    indices = [context.cast(builder, index, kind, types.intp) for index, kind in start]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, context.get_value_type(_LanesType(array_type.dtype)).as_pointer())


def _define(function: Callable, result_type: Callable, *operands: Any) -> Callable:
    """Decorates what emits a function's instructions. `result_type` gives None for operands that it does not take."""
    type_callable(function)(lambda _: result_type)
    return lower_builtin(function, *operands)


@_define(load, lambda array, start: _LanesType(array.dtype) if array.layout == "C" else None, types.Array, types.Any)
def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_address(context, builder, signature, arguments), align=1)


@_define(store, lambda array, start, lanes: types.none if array.layout == "C" else None, *3 * [types.Any])
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)
    return context.get_dummy_value()


@_define(spread, lambda scalar: _LanesType(scalar), types.Number)
def _spread(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _converted(context, builder, arguments[0], signature.args[0], signature.return_type)


@_define(where, lambda condition, chosen, other: _shared_type(chosen, other) or chosen, *3 * [types.Any])
def _where(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    choices = [_converted(context, builder, arguments[i], signature.args[i], signature.return_type) for i in (1, 2)]
    return builder.select(arguments[0], *choices)


@_define(in_float32, lambda lanes: _LanesType(types.float32), _LanesType)
def _in_float32(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.fptrunc(arguments[0], context.get_value_type(signature.return_type))


@_define(bits, lambda condition: types.int64, _LanesType)
def _bits(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(64))


@_define(lowest_bit, lambda number: number, types.Integer)
def _lowest_bit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], cgutils.true_bit)


@_define(operator.getitem, lambda lanes, lane: lanes.scalar if _shared_type(lanes) else None, _LanesType, types.Integer)
def _one_lane(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_element(*arguments)


def _define_operator(operation: Callable, instruction: str, compares: bool = False) -> None:
    """Arithmetic is for floats, and `&` and `|` for conditions. Floats and signed integers compare."""

    def result_type(left: types.Type, right: types.Type) -> _LanesType | None:
        shared = _shared_type(left, right)
        return _LanesType(types.boolean) if shared and compares else shared

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shared = _shared_type(*signature.args)
        assert shared
        left, right = (_converted(context, builder, arguments[i], signature.args[i], shared) for i in (0, 1))
        if not compares:
            return getattr(builder, instruction)(left, right)
        compare = builder.fcmp_ordered if isinstance(shared.scalar, types.Float) else builder.icmp_signed
        return compare(instruction, left, right)

    _define(operation, result_type, _LanesType, _LanesType)(emit)
    lower_builtin(operation, _LanesType, types.Number)(emit)
    lower_builtin(operation, types.Number, _LanesType)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.lt, "<", compares=True)
_define_operator(operator.le, "<=", compares=True)
_define_operator(operator.eq, "==", compares=True)
