"""Tensors that come from nothing."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import sprat
from sprat._graph import Shape
from sprat._size import range_of
from sprat._value import Value, common_type, kind_of, type_name
from sprat.tensor._operands import (
    Sizes,
    apply,
    as_type,
    operand,
    promoted,
    shape_from,
    sizes_from,
    varies,
    with_shape,
)

if TYPE_CHECKING:
    from sprat.tensor import Tensor


def _random(function: str, shape: Shape, seed: Any) -> Tensor:
    """An element depends on its position alone, so a shape that varies takes the first of the most there can be."""
    if not varies(*shape):
        return apply(function, *promoted(seed), shape)
    count = math.prod(shape)
    return apply(function, *promoted(seed), [range_of(count)[1]])[:count].reshape(shape)


class Making(Value):
    @staticmethod
    def full(shape: Sizes, value: Any, dtype: Any = None) -> Tensor:
        name = common_type(value := operand(value)) if dtype is None else type_name(dtype)
        if varies(value) or (kind_of(name) == 1 and abs(value) > 2**53):  # more than a double holds
            return sprat.Tensor(value, name).expand(sizes_from(shape))
        if varies(*(sizes := sizes_from(shape))):
            return with_shape("expand", apply("full", name, (), value), sizes)
        return apply("full", name, sizes, value)

    @staticmethod
    def zeros(*shape: Any, dtype: Any = "float32") -> Tensor:
        return sprat.Tensor.full(shape_from(shape), 0, dtype)

    @staticmethod
    def ones(*shape: Any, dtype: Any = "float32") -> Tensor:
        return sprat.Tensor.full(shape_from(shape), 1, dtype)

    @staticmethod
    def arange(start: Any, stop: Any = None, step: int = 1, dtype: Any = "int64") -> Tensor:
        start, stop = sizes_from((0, start) if stop is None else (start, stop))
        if varies(start, stop):
            count = ((stop - start) * (1 if step > 0 else -1) + abs(step) - 1) // abs(step)
        else:
            count = len(range(start, stop, step))
        counted = apply("arange_by", count._node) if varies(count) else apply("arange", max(count, 0))
        return as_type(counted.to("int64") * step + start, type_name(dtype))

    @staticmethod
    def rand(*shape: Any, seed: int | Tensor) -> Tensor:
        """float32 in [0, 1), a function of the seed. For new numbers on each step, count the steps in a tensor."""
        return _random("random_uniform", shape_from(shape), seed)

    @staticmethod
    def randn(*shape: Any, seed: int | Tensor) -> Tensor:
        return _random("random_normal", shape_from(shape), seed)
