"""From what a caller passes to what the C functions take."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import sprat
from sprat._graph import Node, Shape, compute, leaf, make_node, named_results, tracer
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


def apply_deciding(function: str, *arguments: Any) -> Tensor:
    """For a result whose size the data decides. Outside a traced function, that is found at once."""
    node = make_node(function, _nodes(arguments))
    return sprat.Tensor._of(node if tracer.get() else leaf(compute(node)))


def apply_naming(function: str, *arguments: Any) -> dict[str, Tensor]:
    return {name: sprat.Tensor._of(node) for name, node in named_results(function, _nodes(arguments)).items()}


def choose(what: str, given: str, choices: Mapping[str, Any]) -> Any:
    if given not in choices:
        raise InvalidError(f"{what} is one of {', '.join(map(repr, choices))}, not {given!r}")
    return choices[given]


def integer(size: Any) -> Any:
    """An int, or a Size for what only a step knows."""
    if not isinstance(size, Value):
        return size if isinstance(size, Size) else operator.index(size)
    if kind_of(size._peek().dtype) != 1 or any(each != 1 for each in size._peek().shape):
        raise InvalidError(f"a size or position is {size._peek().dtype} {list(size.shape)}, not one integer")
    return Size(sprat.Tensor(size).reshape(()).to("int64")._read()) if tracer.get() else size.item()


def sizes_from(sizes: Any) -> Shape:
    return tuple(map(integer, sizes)) if isinstance(sizes, Sequence) else (integer(sizes),)


def varies(*sizes: Any) -> bool:
    return any(isinstance(size, Size) for size in sizes)


def is_surely(size: Any, number: int) -> bool:
    """Whether it certainly is that number."""
    return not varies(size) and size == number


def size_value(size: Any) -> Node:
    size = integer(size)
    return size._node if varies(size) else make_node("full", ("int64", (), size))


def with_shape(function: str, x: Value, shape: Sequence[Any]) -> Tensor:
    if not varies(*shape):
        return apply(function, x, shape)
    return apply(f"{function}_by", x, list(map(size_value, shape)), len(shape))


def shape_from(sizes: tuple[Any, ...]) -> Shape:
    return sizes_from(sizes[0] if len(sizes) == 1 else sizes)


def optional(*given: Any) -> list[Tensor | None]:
    return [None if each is None else sprat.Tensor(each) for each in given]
