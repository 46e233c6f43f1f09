"""Mathematical functions and activations."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

import sprat
from sprat._value import common_type
from sprat.tensor._elementwise import Elementwise, unary
from sprat.tensor._operands import apply, choose, operand, promoted

if TYPE_CHECKING:
    from sprat.tensor import Tensor

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_LARGEST_BFLOAT16 = 255 * 2.0**120


class Functions(Elementwise):
    sign, floor, ceil, round = (unary(name, is_float=False) for name in ("sign", "floor", "ceil", "round"))
    sqrt, exp, expm1, log, log1p, erf = map(unary, ("sqrt", "exp", "expm1", "log", "log1p", "erf"))
    sin, cos, tan, asin, acos, atan = map(unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
    sinh, cosh, tanh, asinh, acosh, atanh = map(unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))

    def trunc(self) -> Tensor:
        return (self < 0).where(self.ceil(), self.floor())

    def frac(self) -> Tensor:
        return self - self.trunc()

    def square(self) -> Tensor:
        return self * self

    def reciprocal(self) -> Tensor:
        return 1 / self

    def rsqrt(self) -> Tensor:
        return 1 / self.sqrt()

    def exp2(self) -> Tensor:
        return 2.0**self

    def _widened(self) -> Tensor:
        """float32 or float64. `_narrowed` goes back."""
        return self.to("float64" if self._peek().dtype == "float64" else "float32")

    def _narrowed(self, result: Tensor) -> Tensor:
        return result.to(common_type(self, 0.0))

    def log2(self) -> Tensor:
        """The nearest power of two is divided out first, so that the result is exact for one."""
        x = self._widened()
        power = (x.log() / math.log(2)).round().clamp(-126, 126).int()
        inverse = ((127 - power) << 23).bitcast("float32")
        return self._narrowed((x * inverse).log() / math.log(2) + power)

    def log10(self) -> Tensor:
        return self._narrowed(self._widened().log() / math.log(10))

    def logit(self, eps: float | None = None) -> Tensor:
        x = self if eps is None else self.clamp(eps, 1 - eps)
        return (x / (1 - x)).log()

    def logaddexp(self, other: Any) -> Tensor:
        a, b = promoted(self, other, is_float=True)
        return (a == b).where(a / 2 + b / 2 + math.log(2), a.maximum(b) + (-(a - b).abs()).exp().log1p())

    def signbit(self) -> Tensor:
        return self.float().bitcast("int32") < 0

    def copysign(self, other: Any) -> Tensor:
        a, b = promoted(self, other, is_float=True)
        return b.signbit().where(-a.abs(), a.abs())

    def atan2(self, other: Any) -> Tensor:
        """The angle of the point (other, self)."""
        y, x = promoted(self, other, is_float=True)
        is_diagonal = y.isinf() & x.isinf()
        rise, run = (is_diagonal.where(1, each.abs()) for each in (y, x))
        angle = (rise / ((rise == 0) & (run == 0)).where(1, run)).atan()
        return x.signbit().where(math.pi - angle, angle).copysign(y)

    def lerp(self, end: Any, weight: Any) -> Tensor:
        """Exact at both ends."""
        a, b, share = promoted(self, end, weight, is_float=True)
        return (share < 0.5).where(a + (b - a) * share, b - (b - a) * (1 - share))

    def addcmul(self, a: Any, b: Any, *, value: float = 1) -> Tensor:
        return self.add(operand(a) * b, alpha=value)

    def addcdiv(self, a: Any, b: Any, *, value: float = 1) -> Tensor:
        return self.add(operand(a) / b, alpha=value)

    # ---- Infinities and NaN ----

    def isnan(self) -> Tensor:
        return self != self

    def isinf(self, detect_positive: bool = True, detect_negative: bool = True) -> Tensor:
        return ((self == math.inf) & detect_positive) | ((self == -math.inf) & detect_negative)

    def isfinite(self) -> Tensor:
        return self._widened().abs() < math.inf

    def isclose(self, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
        a, b = map(Functions._widened, promoted(self, other))
        gap = (a - b).abs()
        is_near = gap.isfinite() & gap.le(b.abs() * rtol + atol)
        return is_near.logical_or((a == b) | (a.isnan() & b.isnan() & equal_nan))

    def nan_to_num(self, nan: float = 0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
        if not self.is_floating_point():
            return self.clone()
        most = _LARGEST_BFLOAT16 if self._peek().dtype == "bfloat16" else np.finfo(self.dtype).max
        x = self.masked_fill(self == math.inf, most if posinf is None else posinf)
        return x.masked_fill(self == -math.inf, -most if neginf is None else neginf).masked_fill(self.isnan(), nan)

    # ---- Activations ----

    relu = unary("relu", is_float=False)
    sigmoid, silu, mish, softsign, hardswish = map(unary, ("sigmoid", "silu", "mish", "softsign", "hard_swish"))
    swish = silu

    def gelu(self, approximate: str = "none") -> Tensor:
        return unary(choose("gelu: approximate", approximate, {"none": "gelu", "tanh": "gelu_tanh"}))(self)

    def quick_gelu(self) -> Tensor:
        return self * (self * 1.702).sigmoid()

    def softplus(self, beta: float = 1) -> Tensor:
        return unary("softplus")(self) if beta == 1 else (self * beta).softplus() / beta

    def logsigmoid(self) -> Tensor:
        return -(-self).softplus()

    def leaky_relu(self, negative_slope: Any = 0.01) -> Tensor:
        return (self <= 0).where(self * negative_slope, self)

    def prelu(self, weight: Any) -> Tensor:
        """`weight` has one slope, or one for each channel."""
        return self.leaky_relu(sprat.Tensor(weight).reshape([-1, *[1] * (self.ndim - 2)] if self.ndim else []))

    def hardtanh(self, min_val: float = -1, max_val: float = 1) -> Tensor:
        return self.clamp(min_val, max_val)

    def relu6(self) -> Tensor:
        return self.clamp(0, 6)

    def hardsigmoid(self, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
        return apply("hard_sigmoid", *promoted(self, is_float=True), alpha, beta)

    def elu(self, alpha: float = 1) -> Tensor:
        return apply("elu", *promoted(self, is_float=True), alpha)

    def celu(self, alpha: float = 1) -> Tensor:
        return apply("celu", *promoted(self, is_float=True), alpha)

    def selu(self, alpha: float = _SELU_ALPHA, gamma: float = _SELU_SCALE) -> Tensor:
        return self.elu(alpha) * gamma
