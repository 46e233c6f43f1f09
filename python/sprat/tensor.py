"""Lazy tensors, which read as tinygrad's or PyTorch's do."""

import itertools
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sprat._graph import Node, Shape, compute, leaf, make_node, rehearse
from sprat._sources import fetch
from sprat._value import Value, common_type, is_number, kind_of, tracer, type_name
from sprat.errors import InvalidError, UnsupportedError

Axes = int | Sequence[int] | None
Sizes = int | Sequence[int]
_END = 2**63 - 1
_SMALLEST_HALF, _LARGEST_HALF = 2**-14, 65504  # of its normal numbers


def _operand(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, Tensor) or is_number(value) else Tensor(value)


def _as_type(operand: Any, dtype: str) -> "Tensor":
    return operand.to(dtype) if isinstance(operand, Tensor) else Tensor.full((), operand, dtype)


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


def _sizes(sizes: Sizes) -> Shape:
    return tuple(map(operator.index, sizes)) if isinstance(sizes, Sequence) else (operator.index(sizes),)


def _shape(sizes: tuple[Any, ...]) -> Shape:
    return _sizes(sizes[0] if len(sizes) == 1 else sizes)


def _unary(function: str, is_float: bool = True) -> Callable[["Tensor"], "Tensor"]:
    return lambda x: _apply(function, *_promoted(x, is_float=is_float))


def _float16_would_lose(number: Any) -> bool:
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
        result = _binary(function, is_float=is_float)(a, b)
        if kind_of(result._peek().dtype) > kind_of(a._peek().dtype):
            raise InvalidError(f"{function}: a tensor of {a._peek().dtype} cannot hold {result._peek().dtype}")
        return a.assign(result)

    return update


class Tensor(Value):
    """A value that is computed when `numpy()` asks for it, or as part of a `sprat.jit` function.

    An array is copied, and keeps its type. Python floats become float32, and integers int64.
    """

    def assign(self, value: Any) -> "Tensor":
        """Change this tensor in place. A `sprat.jit` function keeps such a tensor on its device, as state."""
        before, operand = self._peek(), _operand(value)
        after = _as_type(operand, before.dtype)
        node = (after if after.shape == before.shape else _apply("expand", after, before.shape))._peek()
        active = tracer.get()
        if active and self._tracer is not active:
            active.write(self, node)
        else:
            self._replace(node if active else leaf(compute(node)))
            self._is_state = True
        return self

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[i] for i in range(len(self)))

    # ---- Making ----

    @staticmethod
    def full(shape: Sizes, value: Any, dtype: Any = None) -> "Tensor":
        name = common_type(value := _operand(value)) if dtype is None else type_name(dtype)
        if kind_of(name) == 1 and abs(value) > 2**53:  # more than a double holds
            return Tensor(value, name).expand(_sizes(shape))
        return _apply("full", name, _sizes(shape), value)

    @staticmethod
    def zeros(*shape: Any, dtype: Any = "float32") -> "Tensor":
        return Tensor.full(_shape(shape), 0, dtype)

    @staticmethod
    def ones(*shape: Any, dtype: Any = "float32") -> "Tensor":
        return Tensor.full(_shape(shape), 1, dtype)

    @staticmethod
    def arange(start: int, stop: int | None = None, step: int = 1, dtype: Any = "int64") -> "Tensor":
        numbers = range(start) if stop is None else range(start, stop, step)
        return (_apply("arange", len(numbers)).to("int64") * step + numbers.start).to(dtype)

    @staticmethod
    def rand(*shape: Any, seed: "int | Tensor") -> "Tensor":
        """float32 in [0, 1), a function of the seed. For new numbers on each step, count the steps in a tensor."""
        return _apply("random_uniform", *_promoted(seed), _shape(shape))

    @staticmethod
    def randn(*shape: Any, seed: "int | Tensor") -> "Tensor":
        return _apply("random_normal", *_promoted(seed), _shape(shape))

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
        return _apply("reshape", self, _shape(shape))

    view = reshape

    def contiguous(self) -> "Tensor":
        return self

    def permute(self, *order: Any) -> "Tensor":
        return _apply("permute", self, _shape(order))

    def transpose(self, dim0: int = 1, dim1: int = 0) -> "Tensor":
        return _apply("transpose", self, dim0, dim1)

    @property
    def T(self) -> "Tensor":
        return self.permute(range(self.ndim)[::-1])

    def expand(self, *shape: Any) -> "Tensor":
        sizes = _shape(shape)
        own = (-1,) * (len(sizes) - self.ndim) + self.shape
        return _apply("expand", self, [old if new == -1 else new for old, new in zip(own, sizes)])

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> "Tensor":
        if not self.shape:
            return self.reshape(1)
        first, end = self._axis(start_dim), self._axis(end_dim) + 1
        if first >= end:
            raise InvalidError(f"flatten: axis {start_dim} of shape {list(self.shape)} comes after axis {end_dim}")
        return self.reshape((*self.shape[:first], math.prod(self.shape[first:end]), *self.shape[end:]))

    def unsqueeze(self, dim: int) -> "Tensor":
        return _apply("unsqueeze", self, dim)

    def squeeze(self, dim: int | None = None) -> "Tensor":
        axes = range(self.ndim) if dim is None else [self._axis(dim)]
        return self.reshape([size for axis, size in enumerate(self.shape) if size != 1 or axis not in axes])

    def pad(self, pad: Sequence[int], value: float = 0) -> "Tensor":
        """(before, after) for the last axis, then for the one before it, and so on."""
        result = Tensor(self)
        for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
            result = _apply("pad", result, -back, before, after, value)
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
            np.cumsum([0, *sizes]).tolist() if isinstance(sizes, Sequence) else [0, *range(sizes, total, sizes), total]
        )
        return tuple(_apply("slice", self, dim, start, end, 1) for start, end in itertools.pairwise(starts))

    def chunk(self, chunks: int, dim: int = 0) -> tuple["Tensor", ...]:
        return self.split(-(-self.shape[self._axis(dim)] // chunks) or [0] * chunks, dim)

    def __getitem__(self, key: Any) -> "Tensor":
        """Integers, slices, None and `...`, with at most one array of integers among them."""
        items = list(key) if isinstance(key, tuple) else [key]
        kinds = [_index_kind(item) for item in items]
        spare = self.ndim - sum(kind not in "n." for kind in kinds)
        if spare < 0 or kinds.count(".") > 1:
            raise IndexError(f"too many indices for shape {list(self.shape)}")
        if "a" in kinds and (kinds.count("a") > 1 or set("".join(kinds).strip("sn.")) - {"a", "i"}):
            raise UnsupportedError("an index may have one array, with no slice between it and an integer")
        result, axis = Tensor(self), 0
        for item, kind in zip(items, kinds):
            rank = result.ndim
            result = result if kind == "." else result._index_axis(axis, item, kind)
            axis += spare if kind == "." else result.ndim - rank + (kind != "n")
        return result

    def _index_axis(self, axis: int, item: Any, kind: str) -> "Tensor":
        if kind == "n":
            return self.unsqueeze(axis)
        if kind == "s":
            step = 1 if item.step is None else item.step
            first, last = (0, _END) if step > 0 else (_END, -_END)
            start, end = first if item.start is None else item.start, last if item.stop is None else item.stop
            return _apply("slice", self, axis, start, end, step)
        indices = self._indices(axis, item)
        return _apply("at", self, axis, item) if kind == "i" else _apply("take", self, axis, indices)

    def _indices(self, axis: int, given: Any) -> "Tensor":
        """Those that are known now are checked now. Computed ones are clamped."""
        indices, size = Tensor(given), self.shape[self._axis(axis)]
        known = (given if isinstance(given, Tensor) else indices)._peek().array
        if known is not None and known.size and not -size <= int(known.min()) <= int(known.max()) < size:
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
        freedom = max(self.numel() // (mean.numel() or 1) - correction, 0)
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


def _index_kind(item: Any) -> str:
    if item is None or item is ...:
        return "n" if item is None else "."
    if isinstance(item, bool):
        raise UnsupportedError("an index cannot be a bool")
    return "s" if isinstance(item, slice) else "i" if isinstance(item, int | np.integer) else "a"


def call_onnx(
    source: str | os.PathLike[str], by_name: Mapping[str, Any] | None = None, /, **inputs: Any
) -> dict[str, Tensor]:
    """An ONNX model's outputs as lazy tensors. Inside a `sprat.jit` function, the code around it fuses with it."""
    pairs = tuple((name, Tensor(value)._read()) for name, value in {**(by_name or {}), **inputs}.items())
    arguments = (os.fspath(fetch(source).absolute()), pairs, len(pairs))
    graph, results = rehearse("call_onnx", arguments)
    call = Node("", (), "call_onnx", arguments)
    return {
        name: Tensor._of(Node(*graph.describe(graph.call("get", results, name)), "get", (call, name)))
        for name in graph.names_in(results)
    }
