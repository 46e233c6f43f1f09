"""Tensors that come from nothing. `placing` is what `placed` takes."""

from __future__ import annotations

import gzip
import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

import sprat
from sprat._graph import Shape
from sprat._size import Size, larger
from sprat._sources import fetch
from sprat._value import Value, common_type, kind_of, type_name
from sprat.errors import InvalidError
from sprat.tensor._operands import Sizes, apply, integer, operand, shape_from, sizes_from, varies, with_shape

if TYPE_CHECKING:
    from sprat.tensor import Tensor


def placed(made: Tensor, device: Any = None, requires_grad: bool | None = None) -> Tensor:
    """The device changes nothing: a tensor that depends on no input is kept by whichever devices use it."""
    return made if requires_grad is None else made.requires_grad_(requires_grad)


def _float_unless(dtype: Any) -> str:
    return "float32" if dtype is None else type_name(dtype)


def _full(shape: Shape, value: Any, dtype: str) -> Tensor:
    if isinstance(value, Value | Size) or (kind_of(dtype) == 1 and abs(value) > 2**53):  # more than a double holds
        return sprat.Tensor(value, dtype).expand(shape)
    if varies(*shape):
        return with_shape("expand", apply("full", dtype, (), value), shape)
    return apply("full", dtype, shape, value)


def _count(count: Any) -> Tensor:
    return (apply("arange_by", count._node) if varies(count) else apply("arange", max(count, 0))).long()


def _steps_between(start: Any, stop: Any, step: Any) -> Any:
    if step == 0:
        raise InvalidError("arange: the step is 0")
    if not any(isinstance(each, float) for each in (start, stop, step)):
        return ((stop - start) * (1 if step > 0 else -1) + abs(step) - 1) // abs(step)
    steps = (stop - start) / step
    return integer(sprat.Tensor(steps).ceil().long()) if varies(steps) else math.ceil(steps)


class Making(Value):
    @staticmethod
    def full(shape: Sizes, value: Any, dtype: Any = None, **placing: Any) -> Tensor:
        value = operand(value)
        name = common_type(value) if dtype is None else type_name(dtype)
        return placed(_full(sizes_from(shape), value, name), **placing)

    @staticmethod
    def zeros(*shape: Any, dtype: Any = None, **placing: Any) -> Tensor:
        return Making.full(shape_from(shape), 0, _float_unless(dtype), **placing)

    @staticmethod
    def ones(*shape: Any, dtype: Any = None, **placing: Any) -> Tensor:
        return Making.full(shape_from(shape), 1, _float_unless(dtype), **placing)

    empty = zeros

    @staticmethod
    def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, **placing: Any) -> Tensor:
        given = map(operand, (0, start, step) if stop is None else (start, stop, step))
        start, stop, step = (each if isinstance(each, float) else integer(each) for each in given)
        counted = _count(_steps_between(start, stop, step))
        name = common_type(start, stop, step) if dtype is None else type_name(dtype)
        return placed(((counted.double() if name == "float64" else counted) * step + start).to(name), **placing)

    @staticmethod
    def linspace(start: Any, stop: Any, steps: Any, dtype: Any = None, **placing: Any) -> Tensor:
        name = _float_unless(dtype)
        counted = Making.arange(steps, dtype="float64" if name == "float64" else "float32")
        last, span = larger(counted.shape[0] - 1, 1), stop - start
        from_nearer_end = (counted * 2 < last).where(
            start + counted * span / last, stop - (last - counted) * span / last
        )
        return placed(from_nearer_end.to(name), **placing)

    @staticmethod
    def eye(n: Any, m: Any = None, dtype: Any = None, **placing: Any) -> Tensor:
        diagonal = Making.arange(n)[:, None] == Making.arange(n if m is None else m)
        return placed(diagonal.to(_float_unless(dtype)), **placing)

    @staticmethod
    def from_url(url: str | os.PathLike[str], gunzip: bool = False) -> Tensor:
        """The bytes of a URL or a file."""
        contents = fetch(url).read_bytes()
        return sprat.Tensor(np.frombuffer(gzip.decompress(contents) if gunzip else contents, np.uint8))

    # ---- With this tensor's type, unless another is given ----

    def _own_unless(self, dtype: Any) -> Any:
        return self._peek().dtype if dtype is None else dtype

    def new_full(self, shape: Sizes, fill_value: Any, dtype: Any = None, **placing: Any) -> Tensor:
        return self.full(shape, fill_value, self._own_unless(dtype), **placing)

    def new_zeros(self, *shape: Any, **options: Any) -> Tensor:
        return self.new_full(shape_from(shape), 0, **options)

    def new_ones(self, *shape: Any, **options: Any) -> Tensor:
        return self.new_full(shape_from(shape), 1, **options)

    def new_tensor(self, data: Any, dtype: Any = None, **placing: Any) -> Tensor:
        return placed(sprat.Tensor(data, self._own_unless(dtype)), **placing)

    def full_like(self, fill_value: Any, dtype: Any = None, **placing: Any) -> Tensor:
        return self.new_full(self.shape, fill_value, dtype, **placing)

    def zeros_like(self, **options: Any) -> Tensor:
        return self.full_like(0, **options)

    def ones_like(self, **options: Any) -> Tensor:
        return self.full_like(1, **options)

    new_empty, empty_like, const_like = new_zeros, zeros_like, full_like
