"""Lazy tensors, which read as tinygrad's or PyTorch's do."""

import itertools
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sprat._graph import Shape, constant, make_node, model_results, tracer
from sprat._indexing import Index
from sprat._size import Size, range_of
from sprat._sources import fetch
from sprat._value import Value, View, common_type, is_number, kind_of, type_name
from sprat.errors import InvalidError

Axes = int | Sequence[int] | None
Sizes = int | Sequence[int]
_SMALLEST_HALF, _LARGEST_HALF = 2**-14, 65504  # of its normal numbers


def _operand(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, Tensor) or is_number(value) else Tensor(value)


def _as_type(operand: Any, dtype: str) -> "Tensor":
    return Tensor(operand, dtype) if isinstance(operand, Tensor | Size) else Tensor.full((), operand, dtype)


def _promoted(*values: Any, is_float: bool = False) -> list["Tensor"]:
    operands = [_operand(value) for value in values]
    dtype = common_type(*operands, 0.0 if is_float else False)
    return [_as_type(operand, dtype) for operand in operands]


def _nodes(argument: Any) -> Any:
    if isinstance(argument, tuple | list):
        return tuple(map(_nodes, argument))
    return argument._read() if isinstance(argument, Tensor) else argument


def _apply(function: str, *arguments: Any) -> "Tensor":
    return Tensor._of(make_node(function, _nodes(arguments)))


def _integer(size: Any) -> Any:
    """An int, or a Size for what only a step knows."""
    if not isinstance(size, Tensor):
        return size if isinstance(size, Size) else operator.index(size)
    if kind_of(size._peek().dtype) != 1 or any(each != 1 for each in size._peek().shape):
        raise InvalidError(f"a size or position is {size._peek().dtype} {list(size.shape)}, not one integer")
    return Size(size.reshape(()).to("int64")._read()) if tracer.get() else size.item()


def _sizes(sizes: Sizes) -> Shape:
    return tuple(map(_integer, sizes)) if isinstance(sizes, Sequence) else (_integer(sizes),)


def _varies(*sizes: Any) -> bool:
    return any(isinstance(size, Size) for size in sizes)


def _is(size: Any, number: int) -> bool:
    """Whether it certainly is that number."""
    return not _varies(size) and size == number


def _with_shape(function: str, x: "Tensor", shape: Sequence[Any]) -> "Tensor":
    if not _varies(*shape):
        return _apply(function, x, shape)
    sizes = [size._node if _varies(size) else constant(size, "int64") for size in shape]
    return _apply(f"{function}_by", x, sizes, len(sizes))


def _random(function: str, shape: Shape, seed: Any) -> "Tensor":
    """An element depends on its position alone, so a shape that varies takes the first of the most there can be."""
    if not _varies(*shape):
        return _apply(function, *_promoted(seed), shape)
    count = math.prod(shape)
    return _apply(function, *_promoted(seed), [range_of(count)[1]])[:count].reshape(shape)


def _shape(sizes: tuple[Any, ...]) -> Shape:
    return _sizes(sizes[0] if len(sizes) == 1 else sizes)


def _unary(function: str, is_float: bool = True) -> Callable[["Tensor"], "Tensor"]:
    return lambda x: _apply(function, *_promoted(x, is_float=is_float))


def _float16_would_lose(number: Any) -> bool:
    if isinstance(number, Size):
        return True
    return is_number(number) and (0 < abs(number) < _SMALLEST_HALF or _LARGEST_HALF < abs(number) < math.inf)


def _binary(function: str, swapped: bool = False, is_float: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def operation(a: "Tensor", b: Any) -> "Tensor":
        b = _operand(b)
        if function in ("mul", "div") and a._peek().dtype == "float16" and _float16_would_lose(b):
            return operation(a.float(), b).half()
        return _apply(function, *_promoted(*((b, a) if swapped else (a, b)), is_float=is_float))

    return operation


def _in_place(function: str, is_float: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def update(a: "Tensor", b: Any) -> "Tensor":
        now = a._lineage()[-1] if a._is_shared_view() else a
        result = _binary(function, is_float=is_float)(now, b)
        if kind_of(result._peek().dtype) > kind_of(a._peek().dtype):
            raise InvalidError(f"{function}: a tensor of {a._peek().dtype} cannot hold {result._peek().dtype}")
        return a.assign(_with_shape("expand", result, a.shape) if a._ranges else result)

    return update


class Tensor(Value):
    """A value that is computed when `numpy()` asks for it, or as part of a `sprat.jit` function.

    An array is copied, and keeps its type. Python floats become float32, and integers int64.
    """

    def assign(self, value: Any) -> "Tensor":
        """Change this tensor in place. A `sprat.jit` function keeps such a tensor on its device, as state."""
        after = _as_type(_operand(value), self._peek().dtype)
        if not self._is_shared_view():
            self._write(after._expanded(self._shape_to_hold(after))._read())
            return self
        *parents, own = self._lineage()
        after = after._expanded(own.shape)
        views = self._views()
        for view, parent in zip(views[::-1], parents[::-1]):
            after = view.put(parent, after)
        views[0].parent._write(after._read())
        views[0].parent._edits += 1
        return self

    def _is_shared_view(self) -> bool:
        self._leave_lone_parent()
        return self._view is not None

    def _expanded(self, shape: Sequence[Any]) -> "Tensor":
        is_same = not _varies(*shape) and self._peek().shape == tuple(shape)
        return self if is_same else _with_shape("expand", self, shape)

    def _shape_to_hold(self, value: "Tensor") -> Shape:
        if not self._ranges or value.ndim != self.ndim:
            return self.shape
        for axis, (size, (least, most, _)) in enumerate(zip(value.shape, self._ranges)):
            if least < most and (range_of(size)[1] < least or range_of(size)[0] > most):
                raise InvalidError(f"assign: axis {axis} of {list(value.shape)} is outside its range, {least}..{most}")
        return tuple(size if least < most else least for size, (least, most, _) in zip(value.shape, self._ranges))

    def reserve(self, most: int, dim: int = 0) -> "Tensor":
        """A copy that `assign` or `sprat.loop` may make longer along an axis, up to `most`, and never shorter than now.

        As the state of a `sprat.jit` function, `cache.assign(cache.cat(rows))` writes only the new rows.
        """
        axis, result = self._axis(dim), Tensor(self)
        ranges = list(self._ranges or [(*range_of(size), None) for size in self.shape])
        if operator.index(most) < ranges[axis][0]:
            raise InvalidError(f"reserve: axis {dim} of shape {list(self.shape)} is longer than {most}")
        ranges[axis] = (ranges[axis][0], most, None)
        result._ranges = tuple(ranges)
        if not tracer.get():
            result._least, result._is_state = result._array()[tuple(slice(each[0]) for each in ranges) or ...], True
        return result

    def _as_view(
        self, take: Callable[["Tensor"], "Tensor"], put: Callable[["Tensor", "Tensor"], "Tensor"], index: Any = None
    ) -> "Tensor":
        part, root = take(self), self._view.root if self._view else self
        part._view = View(self, root, root._edits, take, put, index)
        return part

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[i] for i in range(len(self)))

    # ---- Making ----

    @staticmethod
    def full(shape: Sizes, value: Any, dtype: Any = None) -> "Tensor":
        name = common_type(value := _operand(value)) if dtype is None else type_name(dtype)
        if _varies(value) or (kind_of(name) == 1 and abs(value) > 2**53):  # more than a double holds
            return Tensor(value, name).expand(_sizes(shape))
        if _varies(*(sizes := _sizes(shape))):
            return _with_shape("expand", _apply("full", name, (), value), sizes)
        return _apply("full", name, sizes, value)

    @staticmethod
    def zeros(*shape: Any, dtype: Any = "float32") -> "Tensor":
        return Tensor.full(_shape(shape), 0, dtype)

    @staticmethod
    def ones(*shape: Any, dtype: Any = "float32") -> "Tensor":
        return Tensor.full(_shape(shape), 1, dtype)

    @staticmethod
    def arange(start: Any, stop: Any = None, step: int = 1, dtype: Any = "int64") -> "Tensor":
        start, stop = _sizes((0, start) if stop is None else (start, stop))
        if _varies(start, stop):
            count = ((stop - start) * (1 if step > 0 else -1) + abs(step) - 1) // abs(step)
        else:
            count = len(range(start, stop, step))
        counted = _apply("arange_by", count._node) if _varies(count) else _apply("arange", max(count, 0))
        return _as_type(counted.to("int64") * step + start, type_name(dtype))

    @staticmethod
    def rand(*shape: Any, seed: "int | Tensor") -> "Tensor":
        """float32 in [0, 1), a function of the seed. For new numbers on each step, count the steps in a tensor."""
        return _random("random_uniform", _shape(shape), seed)

    @staticmethod
    def randn(*shape: Any, seed: "int | Tensor") -> "Tensor":
        return _random("random_normal", _shape(shape), seed)

    # ---- Elementwise ----

    def to(self, dtype: Any) -> "Tensor":
        return Tensor(self, type_name(dtype))

    cast = astype = to

    def bitcast(self, dtype: Any) -> "Tensor":
        return _apply("bitcast", self, type_name(dtype))

    __neg__ = neg = _unary("neg", is_float=False)
    __abs__ = abs = _unary("abs", is_float=False)
    __invert__ = _unary("not", is_float=False)
    sign, relu = _unary("sign", is_float=False), _unary("relu", is_float=False)
    floor, ceil, round = (_unary(name, is_float=False) for name in ("floor", "ceil", "round"))
    sqrt, exp, log, sin, cos, tanh, erf = map(_unary, ("sqrt", "exp", "log", "sin", "cos", "tanh", "erf"))
    sigmoid, silu, softplus = map(_unary, ("sigmoid", "silu", "softplus"))

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div", is_float=True), _binary("div", swapped=True, is_float=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", swapped=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", swapped=True)
    __and__, __rand__ = _binary("and"), _binary("and", swapped=True)
    __or__, __ror__ = _binary("or"), _binary("or", swapped=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swapped=True)
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
    __lt__, __gt__ = _binary("less"), _binary("less", swapped=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swapped=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", swapped=True)
    __iadd__, __isub__, __imul__ = map(_in_place, ("add", "sub", "mul"))
    __itruediv__ = _in_place("div", is_float=True)
    minimum, maximum, pow, matmul = _binary("minimum"), _binary("maximum"), __pow__, __matmul__

    def __eq__(self, other: object) -> "Tensor":  # type: ignore[override]
        return NotImplemented if other is None else _apply("equal", *_promoted(self, other))

    def __ne__(self, other: object) -> "Tensor":  # type: ignore[override]
        return NotImplemented if other is None else ~(self == other)

    def __hash__(self) -> int:
        return id(self)

    def __floordiv__(self, other: Any) -> "Tensor":
        a, b = _promoted(self, other)
        rest = a % b
        if kind_of(a._peek().dtype) == 2:
            whole = (rest.abs() == math.inf).where(-1, ((a - rest) / b).round())  # -1 // inf leaves inf
            return (b == 0).where(a / b, whole)
        truncated = _apply("div", a, b)
        return truncated - (truncated * b + rest != a)

    def __rfloordiv__(self, other: Any) -> "Tensor":
        return _promoted(other, self)[0] // self

    def rsqrt(self) -> "Tensor":
        return 1 / self.sqrt()

    def square(self) -> "Tensor":
        return self * self

    def gelu(self, approximate: str = "none") -> "Tensor":
        if approximate not in ("none", "tanh"):
            raise InvalidError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}")
        return _unary("gelu_tanh" if approximate == "tanh" else "gelu")(self)

    def leaky_relu(self, negative_slope: float = 0.01) -> "Tensor":
        return (self < 0).where(self * negative_slope, self)

    def clamp(self, min: Any = None, max: Any = None) -> "Tensor":
        raised = Tensor(self) if min is None else self.maximum(min)
        return raised if max is None else raised.minimum(max)

    clip = clamp

    def where(self, if_true: Any, if_false: Any) -> "Tensor":
        """This tensor is the condition: `Tensor.where(condition, a, b)`."""
        return _apply("where", self, *_promoted(if_true, if_false))

    def masked_fill(self, mask: Any, value: Any) -> "Tensor":
        return Tensor(mask).where(value, self)

    # ---- Movement and indexing ----

    def _axis(self, dim: int) -> int:
        if not -self.ndim <= dim < self.ndim:
            raise InvalidError(f"shape {list(self.shape)} has no axis {dim}")
        return dim % self.ndim

    def reshape(self, *shape: Any) -> "Tensor":
        sizes = _shape(shape)
        return self._reshaped(lambda x: _with_shape("reshape", x, sizes))

    def _reshaped(self, take: Callable[["Tensor"], "Tensor"]) -> "Tensor":
        return self._as_view(take, lambda whole, part: _with_shape("reshape", part, whole.shape))

    view = reshape

    def contiguous(self) -> "Tensor":
        return self

    def permute(self, *order: Any) -> "Tensor":
        axes = _shape(order)
        back = sorted(range(len(axes)), key=lambda i: axes[i] % len(axes))
        return self._as_view(lambda x: _apply("permute", x, axes), lambda _, part: _apply("permute", part, back))

    def transpose(self, dim0: int = 1, dim1: int = 0) -> "Tensor":
        return self._as_view(
            lambda x: _apply("transpose", x, dim0, dim1), lambda _, part: _apply("transpose", part, dim0, dim1)
        )

    @property
    def T(self) -> "Tensor":
        return self.permute(range(self.ndim)[::-1])

    def expand(self, *shape: Any) -> "Tensor":
        sizes = _shape(shape)
        own = (-1,) * (len(sizes) - self.ndim) + self.shape
        return _with_shape("expand", self, [old if _is(new, -1) else new for old, new in zip(own, sizes)])

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> "Tensor":
        if not self.shape:
            return self.reshape(1)
        first, end = self._axis(start_dim), self._axis(end_dim) + 1
        if first >= end:
            raise InvalidError(f"flatten: axis {start_dim} of shape {list(self.shape)} comes after axis {end_dim}")
        return self.reshape((*self.shape[:first], math.prod(self.shape[first:end]), *self.shape[end:]))

    def unsqueeze(self, dim: int) -> "Tensor":
        return self._reshaped(lambda x: _apply("unsqueeze", x, dim))

    def squeeze(self, dim: int | None = None) -> "Tensor":
        axes = range(self.ndim) if dim is None else [self._axis(dim)]
        sizes = [size for axis, size in enumerate(self.shape) if axis not in axes or not _squeezes(size, dim)]
        return self.reshape(sizes)

    def pad(self, pad: Sequence[int], value: float = 0) -> "Tensor":
        """(before, after) for the last axis, then for the one before it, and so on."""
        result = Tensor(self)
        for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
            amounts = _sizes((before, after))
            if not _varies(*amounts):
                result = _apply("pad", result, -back, *amounts, value)
                continue
            axis, shape = result._axis(-back), list(result.shape)
            start, end = (Tensor(-each).maximum(0) for each in amounts)
            kept = result[(slice(None),) * axis + (slice(start, (shape[axis] - end).maximum(0)),)]
            sides: list[Any] = [[*shape[:axis], Tensor(each).maximum(0), *shape[axis + 1 :]] for each in amounts]
            left, right = (Tensor.full(side, value, result._peek().dtype) for side in sides)
            result = left.cat(kept, right, dim=axis)
        return result

    def cat(self: Any, *others: Any, dim: int = 0) -> "Tensor":
        """`a.cat(b, dim=1)`, or `Tensor.cat([a, b], dim=1)`."""
        parts, dim = _parts(self, others, dim)
        return _apply("concat", parts, len(parts), dim)

    def stack(self: Any, *others: Any, dim: int = 0) -> "Tensor":
        parts, dim = _parts(self, others, dim)
        return Tensor.cat([part.unsqueeze(dim) for part in parts], dim=dim)

    def split(self, sizes: Sizes, dim: int = 0) -> tuple["Tensor", ...]:
        total = self.shape[self._axis(dim)]
        if isinstance(sizes, Sequence) and sum(sizes) != total:
            raise InvalidError(f"split: sizes {list(sizes)} do not add up to axis {dim} of {list(self.shape)}")
        if not isinstance(sizes, Sequence) and sizes < 1:
            raise InvalidError(f"split: the size is {sizes}")
        starts = (
            [0, *itertools.accumulate(sizes)]
            if isinstance(sizes, Sequence)
            else [0, *range(sizes, total, sizes), total]
        )
        return tuple(self[(slice(None),) * self._axis(dim) + (slice(*ends),)] for ends in itertools.pairwise(starts))

    def chunk(self, chunks: int, dim: int = 0) -> tuple["Tensor", ...]:
        total = self.shape[self._axis(dim)]
        if _varies(total) and _is(total // chunks * chunks - total, 0):  # or else the number of chunks could vary
            return self.split([total // chunks] * chunks, dim)
        return self.split(-(-total // chunks) or [0] * chunks, dim)

    def __getitem__(self, key: Any) -> "Tensor":
        """Integers, slices, None and `...`, with at most one array of integers among them."""
        index = Index(self, key)
        return self._as_view(index.take, index.put, index) if index.is_view else index.take(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        index, view = Index(self, key), value._view if isinstance(value, Tensor) else None
        if view and view.parent is self and value._follows() and index.is_same(view.selection):
            return  # it shows this very part, as at the end of `x[key] += y`
        part = _as_type(_operand(value), self._peek().dtype)
        while part.ndim > index.rank and _is(part.shape[0], 1):
            part = part[0]
        self._as_view(index.take, index.put).assign(part)

    def _indices(self, axis: int, given: Any) -> "Tensor":
        """Those that are known now are checked now. Computed ones are clamped."""
        indices, size = Tensor(given), self.shape[self._axis(axis)]
        known = (given if isinstance(given, Tensor) else indices)._peek().array
        if (
            known is not None
            and known.size
            and not _varies(size)
            and not -size <= int(known.min()) <= int(known.max()) < size
        ):
            raise IndexError(f"an index is outside axis {axis} of shape {list(self.shape)}")
        return indices

    def gather(self, dim: int, index: Any) -> "Tensor":
        return _apply("gather", self, dim, self._indices(dim, index))

    def scatter(self, dim: int, index: Any, src: Any) -> "Tensor":
        return _apply("scatter", self, dim, self._indices(dim, index), _as_type(_operand(src), self._peek().dtype))

    def scatter_add(self, dim: int, index: Any, src: Any) -> "Tensor":
        return _apply("scatter_add", self, dim, self._indices(dim, index), _as_type(_operand(src), self._peek().dtype))

    # ---- Reductions. `axis` is another name for `dim`. ----

    def _reduce(self, function: str, dim: Axes, keepdim: bool, axis: Axes) -> "Tensor":
        axes = axis if dim is None else dim
        return _apply(function, self, () if axes is None else _sizes(axes), keepdim)

    def _summable(self) -> "Tensor":
        return self if kind_of(self._peek().dtype) == 2 else self.to("int64")

    def sum(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> "Tensor":
        return self._summable()._reduce("sum", dim, keepdim, axis)

    def prod(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> "Tensor":
        return self._summable()._reduce("product", dim, keepdim, axis)

    def mean(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> "Tensor":
        return _promoted(self, is_float=True)[0]._reduce("mean", dim, keepdim, axis)

    def min(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> "Tensor":
        return self._reduce("min", dim, keepdim, axis)

    def max(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None) -> "Tensor":
        return self._reduce("max", dim, keepdim, axis)

    def var(self, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None, correction: int = 1) -> "Tensor":
        wide = self.to(common_type(self, Tensor(0.0)))
        mean = wide.mean(dim, True, axis=axis)
        total = (wide - mean).square().sum(dim, keepdim, axis=axis)
        axes = axis if dim is None else dim
        count = math.prod([self.shape[i] for i in _sizes(() if axes is None else axes)] or self.shape) - correction
        freedom = Tensor(count).maximum(0) if _varies(count) else max(count, 0)
        return (total / freedom).to(common_type(self, 0.0))

    def _position(self, function: str, dim: int | None, keepdim: bool) -> "Tensor":
        if dim is None:
            return self.flatten()._position(function, 0, False).reshape((1,) * self.ndim if keepdim else ())
        return _apply(function, self, dim, keepdim).to("int64")

    def argmin(self, dim: int | None = None, keepdim: bool = False, *, axis: int | None = None) -> "Tensor":
        return self._position("argmin", axis if dim is None else dim, keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False, *, axis: int | None = None) -> "Tensor":
        return self._position("argmax", axis if dim is None else dim, keepdim)

    def argsort(self, dim: int = -1, descending: bool = False) -> "Tensor":
        return _apply("argsort", self, dim, descending).to("int64")

    def cumsum(self, dim: int = 0) -> "Tensor":
        return _apply("cumsum", self._summable(), dim)

    def softmax(self, dim: int = -1, *, axis: int | None = None) -> "Tensor":
        return _apply("softmax", self, dim if axis is None else axis)

    def log_softmax(self, dim: int = -1, *, axis: int | None = None) -> "Tensor":
        return _apply("log_softmax", self, dim if axis is None else axis)

    # ---- Networks, as in torch.nn.functional. Parameters take this tensor's type. ----

    def _parameters(self, *given: Any) -> list["Tensor | None"]:
        dtype = self._peek().dtype
        tensors = [None if each is None else Tensor(each) for each in given]
        if any(each is not None and kind_of(each._peek().dtype) > kind_of(dtype) for each in tensors):
            raise InvalidError(f"the input is {dtype}, and cannot take float parameters; convert it with .to()")
        return [None if each is None else each.to(dtype) for each in tensors]

    @staticmethod
    def einsum(equation: str, *operands: Any) -> "Tensor":
        return _apply("einsum", equation, _promoted(*operands), len(operands))

    def linear(self, weight: Any, bias: Any = None) -> "Tensor":
        """`weight` is [out, in]."""
        return _apply("linear", self, *self._parameters(weight, bias))

    def conv2d(
        self, weight: Any, bias: Any = None, stride: Sizes = 1, padding: Sizes = 0, dilation: Sizes = 1, groups: int = 1
    ) -> "Tensor":
        return _apply("conv", self, *self._parameters(weight, bias), _window((), stride, padding, dilation), groups)

    conv1d = conv3d = conv2d

    def conv_transpose2d(
        self,
        weight: Any,
        bias: Any = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        *,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> "Tensor":
        window = _window((), stride, padding, dilation)
        return _apply("conv_transpose", self, *self._parameters(weight, bias), window, groups)

    def _pool2d(self, function: str, *settings: Any) -> "Tensor":
        """Three axes are [channels, height, width]. The C function would take them as a batch of lines."""
        return _apply(function, self[None], *settings)[0] if self.ndim == 3 else _apply(function, self, *settings)

    def max_pool2d(
        self, kernel_size: Sizes = 2, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1
    ) -> "Tensor":
        return self._pool2d("max_pool", _window(kernel_size, stride or kernel_size, padding, dilation))

    def avg_pool2d(
        self, kernel_size: Sizes = 2, stride: Sizes | None = None, padding: Sizes = 0, *, count_include_pad: bool = True
    ) -> "Tensor":
        return self._pool2d("average_pool", _window(kernel_size, stride or kernel_size, padding, 1), count_include_pad)

    def layer_norm(self, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> "Tensor":
        """Over the last axis."""
        return _apply("layer_norm", self, *_optional(weight, bias), eps)

    def rms_norm(self, weight: Any = None, eps: float = 1e-6) -> "Tensor":
        return _apply("rms_norm", self, *_optional(weight), eps)

    def group_norm(self, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> "Tensor":
        return _apply("group_norm", self, *_optional(weight, bias), num_groups, eps)

    def batch_norm(
        self, running_mean: Any, running_var: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5
    ) -> "Tensor":
        return _apply("batch_norm", self, *_optional(weight, bias, running_mean, running_var), eps)

    def scaled_dot_product_attention(
        self, key: Any, value: Any, attn_mask: Any = None, *, is_causal: bool = False, scale: float | None = None
    ) -> "Tensor":
        """Over [batch, heads, positions, features]. With `is_causal`, query i sees keys 0 to i."""
        query, key, value = _promoted(self, key, value)
        (mask,) = _optional(attn_mask)
        if is_causal:
            earlier = Tensor.arange(key.shape[-2]) <= Tensor.arange(query.shape[-2]).unsqueeze(1)
            mask = earlier if mask is None else earlier.where(mask, -math.inf if kind_of(mask._peek().dtype) else False)
        return _apply("attention", query * 0 if scale == 0 else query, key, value, mask, False, scale or 0)

    # These come last, since they hide Python's own names from the annotations above.

    def half(self) -> "Tensor":
        return self.to("float16")

    def float(self) -> "Tensor":
        return self.to("float32")


def _optional(*given: Any) -> list[Tensor | None]:
    return [None if each is None else Tensor(each) for each in given]


def _window(*lists: Sizes) -> tuple[Shape, ...]:
    return tuple(map(_sizes, lists))


def _parts(first: Any, others: tuple[Any, ...], dim: int) -> tuple[list[Tensor], int]:
    if isinstance(first, Tensor):
        return _promoted(first, *others), dim
    if not first:
        raise InvalidError("there are no tensors to join")
    return _promoted(*first), others[0] if others else dim


def _squeezes(size: Any, dim: int | None) -> bool:
    """An axis that is named, and has one element or none as `c[p : p + 1]` does, must turn out to have one."""
    return (dim is not None and _varies(size) and range_of(size)[1] == 1) or bool(size == 1)


def call_onnx(
    source: str | os.PathLike[str], by_name: Mapping[str, Any] | None = None, /, **inputs: Any
) -> dict[str, Tensor]:
    """An ONNX model's outputs as lazy tensors. Inside a `sprat.jit` function, the code around it fuses with it."""
    pairs = tuple((name, Tensor(value)._read()) for name, value in {**(by_name or {}), **inputs}.items())
    arguments = (os.fspath(fetch(source).absolute()), pairs, len(pairs))
    return {name: Tensor._of(node) for name, node in model_results(arguments).items()}
