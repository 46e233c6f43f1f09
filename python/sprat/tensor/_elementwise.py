"""Casts, operators and the other primitives on each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import sprat
from sprat._size import Size
from sprat._value import Value, is_number, kind_of, type_name
from sprat.errors import InvalidError
from sprat.tensor._operands import (
    apply,
    operand,
    promoted,
)

if TYPE_CHECKING:
    from sprat.tensor import Tensor

_SMALLEST_HALF, _LARGEST_HALF = 2**-14, 65504  # of its normal numbers


def unary(function: str, is_float: bool = True) -> Callable[[Value], Tensor]:
    return lambda x: apply(function, *promoted(x, is_float=is_float))


def _float16_would_lose(number: Any) -> bool:
    if isinstance(number, Size):
        return True
    return is_number(number) and (0 < abs(number) < _SMALLEST_HALF or _LARGEST_HALF < abs(number) < math.inf)


def binary(function: str, swapped: bool = False, is_float: bool = False) -> Callable[[Value, Any], Tensor]:
    def operation(a: Value, b: Any) -> Tensor:
        b = operand(b)
        if function in ("mul", "div") and a._peek().dtype == "float16" and _float16_would_lose(b):
            return operation(sprat.Tensor(a, "float32"), b).half()
        return apply(function, *promoted(*((b, a) if swapped else (a, b)), is_float=is_float))

    return operation


class Elementwise(Value):
    def to(self, dtype: Any) -> Tensor:
        return sprat.Tensor(self, type_name(dtype))

    cast = astype = to

    def bitcast(self, dtype: Any) -> Tensor:
        return apply("bitcast", self, type_name(dtype))

    __neg__ = neg = unary("neg", is_float=False)
    __abs__ = abs = unary("abs", is_float=False)
    __invert__ = unary("not", is_float=False)
    sign, relu = unary("sign", is_float=False), unary("relu", is_float=False)
    floor, ceil, round = (unary(name, is_float=False) for name in ("floor", "ceil", "round"))
    sqrt, exp, log, sin, cos, tanh, erf = map(unary, ("sqrt", "exp", "log", "sin", "cos", "tanh", "erf"))
    sigmoid, silu, softplus = map(unary, ("sigmoid", "silu", "softplus"))

    __add__, __radd__ = binary("add"), binary("add", swapped=True)
    __sub__, __rsub__ = binary("sub"), binary("sub", swapped=True)
    __mul__, __rmul__ = binary("mul"), binary("mul", swapped=True)
    __truediv__, __rtruediv__ = binary("div", is_float=True), binary("div", swapped=True, is_float=True)
    __mod__, __rmod__ = binary("mod"), binary("mod", swapped=True)
    __pow__, __rpow__ = binary("pow"), binary("pow", swapped=True)
    __and__, __rand__ = binary("and"), binary("and", swapped=True)
    __or__, __ror__ = binary("or"), binary("or", swapped=True)
    __xor__, __rxor__ = binary("xor"), binary("xor", swapped=True)
    __lshift__, __rshift__ = binary("shift_left"), binary("shift_right")
    __lt__, __gt__ = binary("less"), binary("less", swapped=True)
    __le__, __ge__ = binary("less_equal"), binary("less_equal", swapped=True)
    __matmul__, __rmatmul__ = binary("matmul"), binary("matmul", swapped=True)
    minimum, maximum, pow, matmul = binary("minimum"), binary("maximum"), __pow__, __matmul__

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None else apply("equal", *promoted(self, other))

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None else ~(self == other)

    def __hash__(self) -> int:
        return id(self)

    def __floordiv__(self, other: Any) -> Tensor:
        a, b = promoted(self, other)
        rest = a % b
        if kind_of(a._peek().dtype) == 2:
            whole = (rest.abs() == math.inf).where(-1, ((a - rest) / b).round())  # -1 // inf leaves inf
            return (b == 0).where(a / b, whole)
        truncated = apply("div", a, b)
        return truncated - (truncated * b + rest != a)

    def __rfloordiv__(self, other: Any) -> Tensor:
        return promoted(other, self)[0] // self

    def rsqrt(self) -> Tensor:
        return 1 / self.sqrt()

    def square(self) -> Tensor:
        return sprat.Tensor(self) * self

    def gelu(self, approximate: str = "none") -> Tensor:
        if approximate not in ("none", "tanh"):
            raise InvalidError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}")
        return unary("gelu_tanh" if approximate == "tanh" else "gelu")(self)

    def leaky_relu(self, negative_slope: float = 0.01) -> Tensor:
        return (self < 0).where(self * negative_slope, self)

    def clamp(self, min: Any = None, max: Any = None) -> Tensor:
        """An element that equals a bound keeps all of its gradient, where `maximum` would give it half."""
        y = sprat.Tensor(self)
        if min is not None:
            y = apply("with_gradient_of", y.maximum(min), (y < min).where(min, y))
        return y if max is None else apply("with_gradient_of", y.minimum(max), (y > max).where(max, y))

    clip = clamp

    def where(self, if_true: Any, if_false: Any) -> Tensor:
        """This tensor is the condition: `Tensor.where(condition, a, b)`."""
        return apply("where", self, *promoted(if_true, if_false))

    def masked_fill(self, mask: Any, value: Any) -> Tensor:
        return sprat.Tensor(mask).where(value, self)

    # These come last, since they hide Python's own names from the annotations above.

    def half(self) -> Tensor:
        return self.to("float16")

    def float(self) -> Tensor:
        return self.to("float32")
