"""From what a caller passes to what the C functions take."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import sprat
from sprat._graph import Shape, constant, make_node, tracer
from sprat._size import Size
from sprat._value import Value, common_type, is_number, kind_of
from sprat.errors import InvalidError

if TYPE_CHECKING:
    from sprat.tensor import Tensor

Axes = int | Sequence[int] | None
Sizes = int | Sequence[int]


def operand(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, Value) or is_number(value) else sprat.Tensor(value)


def as_type(value: Any, dtype: str) -> Tensor:
    return sprat.Tensor(value, dtype) if isinstance(value, Value | Size) else sprat.Tensor.full((), value, dtype)


def promoted(*values: Any, is_float: bool = False) -> list[Tensor]:
    operands = [operand(value) for value in values]
    dtype = common_type(*operands, 0.0 if is_float else False)
    return [as_type(each, dtype) for each in operands]


def _nodes(argument: Any) -> Any:
    if isinstance(argument, tuple | list):
        return tuple(map(_nodes, argument))
    return argument._read() if isinstance(argument, Value) else argument


def apply(function: str, *arguments: Any) -> Tensor:
    return sprat.Tensor._of(make_node(function, _nodes(arguments)))


def _integer(size: Any) -> Any:
    """An int, or a Size for what only a step knows."""
    if not isinstance(size, Value):
        return size if isinstance(size, Size) else operator.index(size)
    if kind_of(size._peek().dtype) != 1 or any(each != 1 for each in size._peek().shape):
        raise InvalidError(f"a size or position is {size._peek().dtype} {list(size.shape)}, not one integer")
    return Size(sprat.Tensor(size).reshape(()).to("int64")._read()) if tracer.get() else size.item()


def sizes_from(sizes: Sizes) -> Shape:
    return tuple(map(_integer, sizes)) if isinstance(sizes, Sequence) else (_integer(sizes),)


def varies(*sizes: Any) -> bool:
    return any(isinstance(size, Size) for size in sizes)


def is_surely(size: Any, number: int) -> bool:
    """Whether it certainly is that number."""
    return not varies(size) and size == number


def with_shape(function: str, x: Value, shape: Sequence[Any]) -> Tensor:
    if not varies(*shape):
        return apply(function, x, shape)
    sizes = [size._node if varies(size) else constant(size, "int64") for size in shape]
    return apply(f"{function}_by", x, sizes, len(sizes))


def shape_from(sizes: tuple[Any, ...]) -> Shape:
    return sizes_from(sizes[0] if len(sizes) == 1 else sizes)


def optional(*given: Any) -> list[Tensor | None]:
    return [None if each is None else sprat.Tensor(each) for each in given]
