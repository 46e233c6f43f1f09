"""Arithmetic, comparisons and logic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import sprat
from sprat._size import Size
from sprat._value import Value, is_number, kind_of
from sprat.tensor._casts import Casts
from sprat.tensor._operands import apply, choose, operand, promoted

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
        left, right = promoted(*((b, a) if swapped else (a, b)), is_float=is_float)
        if function in ("add", "mul", "less", "less_equal") and left._peek().dtype == "bool":
            return apply(function, left.byte(), right.byte()).bool()
        return apply(function, left, right)

    return operation


class Elementwise(Casts):
    __neg__ = neg = unary("neg", is_float=False)
    __abs__ = abs = unary("abs", is_float=False)
    __invert__ = unary("not", is_float=False)
    __pos__ = Casts.clone

    __add__, __radd__ = binary("add"), binary("add", swapped=True)
    __sub__, __rsub__ = binary("sub"), binary("sub", swapped=True)
    __mul__, __rmul__ = binary("mul"), binary("mul", swapped=True)
    __truediv__, __rtruediv__ = binary("div", is_float=True), binary("div", swapped=True, is_float=True)
    __mod__, __rmod__ = binary("mod"), binary("mod", swapped=True)
    __pow__, __rpow__ = binary("pow"), binary("pow", swapped=True)
    __and__, __rand__ = binary("and"), binary("and", swapped=True)
    __or__, __ror__ = binary("or"), binary("or", swapped=True)
    __xor__, __rxor__ = binary("xor"), binary("xor", swapped=True)
    __lshift__, __rlshift__ = binary("shift_left"), binary("shift_left", swapped=True)
    __rshift__, __rrshift__ = binary("shift_right"), binary("shift_right", swapped=True)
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

    # tinygrad's and PyTorch's names for the operators.
    mul = multiply = __mul__
    mod = remainder = __mod__
    eq, ne, lt, le, gt, ge = __eq__, __ne__, __lt__, __le__, __gt__, __ge__
    bitwise_and, bitwise_or, bitwise_xor, bitwise_not = __and__, __or__, __xor__, __invert__
    lshift, rshift, floor_divide, fmod = __lshift__, __rshift__, __floordiv__, binary("fmod")

    def add(self, other: Any, *, alpha: float = 1) -> Tensor:
        return binary("add")(self, other if alpha == 1 else operand(other) * alpha)

    def sub(self, other: Any, *, alpha: float = 1) -> Tensor:
        return binary("sub")(self, other if alpha == 1 else operand(other) * alpha)

    def div(self, other: Any, *, rounding_mode: str | None = None) -> Tensor:
        if rounding_mode is None:
            return binary("div", is_float=True)(self, other)
        if choose("div: rounding_mode", rounding_mode, {"floor": True, "trunc": False}):
            return self.floor_divide(other)
        return binary("div")(self, other).trunc()

    def logical_not(self) -> Tensor:
        return ~self.bool()

    def logical_and(self, other: Any) -> Tensor:
        return self.bool() & sprat.Tensor(other).bool()

    def logical_or(self, other: Any) -> Tensor:
        return self.bool() | sprat.Tensor(other).bool()

    def logical_xor(self, other: Any) -> Tensor:
        return self.bool() ^ sprat.Tensor(other).bool()

    def clamp(self, min: Any = None, max: Any = None) -> Tensor:
        """An element that equals a bound keeps all of its gradient, where `maximum` would give it half."""
        y = sprat.Tensor(self)
        if min is not None:
            y = apply("with_gradient_of", y.maximum(min), (y < min).where(min, y))
        return y if max is None else apply("with_gradient_of", y.minimum(max), (y > max).where(max, y))

    clip = clamp

    def clamp_min(self, min: Any) -> Tensor:
        return self.maximum(min)

    def clamp_max(self, max: Any) -> Tensor:
        return self.minimum(max)

    def where(self, if_true: Any, if_false: Any) -> Tensor:
        """This tensor is the condition: `Tensor.where(condition, a, b)`."""
        return apply("where", self, *promoted(if_true, if_false))

    def masked_fill(self, mask: Any, value: Any) -> Tensor:
        return sprat.Tensor(mask).where(value, self)
