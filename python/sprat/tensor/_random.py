"""Random numbers, which are a function of a seed and of an element's position.

A call that is given no seed takes the next of a counter. Under `sprat.jit` that is state, so each step draws anew.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import sprat
from sprat._graph import Shape, leaf, tracer
from sprat._size import range_of
from sprat._value import Value, type_name
from sprat.errors import InvalidError
from sprat.tensor._making import Making, placed
from sprat.tensor._operands import apply, integer, promoted, shape_from, varies
from sprat.tensor._writing import Writing

if TYPE_CHECKING:
    from sprat.tensor import Tensor

_counter = Value(np.int64(0))


def manual_seed(seed: int | None = 0) -> None:
    """Makes what is drawn from now on repeatable, the first weights of layers too."""
    first = np.random.default_rng(None if seed is None else seed % 2**64).integers(2**62)
    _counter._replace(leaf(np.array(first)))


manual_seed(None)


def next_seed() -> Tensor:
    seed = sprat.Tensor(_counter)
    if tracer.get():
        _counter._write((seed + 1)._read())
    else:
        _counter._replace(leaf(np.array(seed.item() + 1)))
    return seed


def host_generator() -> np.random.Generator:
    """For numbers that are wanted at once, with nothing compiled."""
    outside = tracer.set(None)
    try:
        return np.random.default_rng(next_seed().item())
    finally:
        tracer.reset(outside)


def _draw(function: str, shape: Shape, seed: Any) -> Tensor:
    """A shape that varies takes the first of the most elements that there can be."""
    (seed,) = promoted(next_seed() if seed is None else seed)
    if not varies(*shape):
        return apply(function, seed, shape)
    count = math.prod(shape)
    return apply(function, seed, [range_of(count)[1]])[:count].reshape(shape)


def _finished(drawn: Tensor, dtype: Any = None, **placing: Any) -> Tensor:
    return placed(drawn if dtype is None else drawn.to(dtype), **placing)


def _inputs(shape: tuple[Any, ...]) -> int:
    """How many a weight [out, in, taps...] joins to each output."""
    return math.prod(shape_from(shape)[1:])


class Random(Making, Writing):
    """`options` are `dtype` and what `placed` takes."""

    manual_seed = staticmethod(manual_seed)

    @staticmethod
    def rand(*shape: Any, seed: Any = None, dtype: Any = None, **placing: Any) -> Tensor:
        """In [0, 1)."""
        drawn = _draw("random_uniform", shape_from(shape), seed)
        if steps := {"float16": 2**11, "bfloat16": 2**8}.get("float32" if dtype is None else type_name(dtype)):
            drawn = (drawn * steps).floor() / steps  # or rounding could reach 1
        return _finished(drawn, dtype, **placing)

    @staticmethod
    def randn(*shape: Any, seed: Any = None, **options: Any) -> Tensor:
        return _finished(_draw("random_normal", shape_from(shape), seed), **options)

    @staticmethod
    def uniform(*shape: Any, low: float = 0, high: float = 1, seed: Any = None, **options: Any) -> Tensor:
        return _finished(Random.rand(*shape, seed=seed) * (high - low) + low, **options)

    @staticmethod
    def normal(*shape: Any, mean: Any = 0, std: Any = 1, seed: Any = None, **options: Any) -> Tensor:
        return _finished(Random.randn(*shape, seed=seed) * std + mean, **options)

    @staticmethod
    def randint(
        *shape: Any, low: Any = 0, high: Any = 10, seed: Any = None, dtype: Any = "int64", **placing: Any
    ) -> Tensor:
        """In [low, high): `randint(2, 3, high=9)`, or PyTorch's `randint(9, (2, 3))` and `randint(1, 9, (2, 3))`."""
        if len(shape) > 1 and isinstance(shape[-1], Sequence):
            (low, high), shape = (0, *shape[:-1])[-2:], shape[-1:]
        if not varies(span := integer(high - low)) and span < 1:
            raise InvalidError(f"randint: there is no integer from {low} to below {high}")
        parts = (Random.rand(3, *shape_from(shape), seed=seed) * 2**21).long()
        return _finished((parts[0] << 42 | parts[1] << 21 | parts[2]) % span + low, dtype, **placing)

    @staticmethod
    def randperm(n: Any, *, seed: Any = None, **options: Any) -> Tensor:
        return _finished(Random.randint(n, high=2**62, seed=seed).argsort(), **options)

    def rand_like(self, dtype: Any = None, **options: Any) -> Tensor:
        return self.rand(self.shape, dtype=self._own_unless(dtype), **options)

    def randn_like(self, dtype: Any = None, **options: Any) -> Tensor:
        return self.randn(self.shape, dtype=self._own_unless(dtype), **options)

    def uniform_(self, low: float = 0, high: float = 1) -> Tensor:
        return self.assign(self.uniform(self.shape, low=low, high=high))

    def normal_(self, mean: float = 0, std: float = 1) -> Tensor:
        return self.assign(self.normal(self.shape, mean=mean, std=std))

    def bernoulli(self, *, seed: Any = None) -> Tensor:
        """1 with each element's probability, or else 0."""
        return (self.rand(self.shape, seed=seed) < self).to(self._peek().dtype)

    def multinomial(self, num_samples: int = 1, replacement: bool = False, *, seed: Any = None) -> Tensor:
        """Positions on the last axis, in proportion to its weights, of which enough must be above 0."""
        weights = self._widened()
        if replacement:
            totals = weights.cumsum(-1)
            darts = self.rand(*self.shape[:-1], num_samples, seed=seed) * totals[..., -1:]
            return totals.searchsorted(darts, right=True)
        waits = -self.rand(self.shape, seed=seed).log()  # each runs a race at the speed of its weight
        return (weights > 0).where(weights / waits, -1).topk(num_samples).indices

    # ---- First values for a weight [out, in, taps...], as tinygrad has them ----

    @staticmethod
    def scaled_uniform(*shape: Any, **options: Any) -> Tensor:
        bound = math.prod(shape_from(shape)) ** -0.5
        return Random.uniform(*shape, low=-bound, high=bound, **options)

    @staticmethod
    def glorot_uniform(*shape: Any, **options: Any) -> Tensor:
        bound = math.sqrt(6 / (shape_from(shape)[0] + _inputs(shape)))
        return Random.uniform(*shape, low=-bound, high=bound, **options)

    @staticmethod
    def kaiming_uniform(*shape: Any, a: float = 0.01, **options: Any) -> Tensor:
        """`a` is the slope of the leaky ReLU that follows."""
        bound = math.sqrt(6 / (1 + a**2) / _inputs(shape))
        return Random.uniform(*shape, low=-bound, high=bound, **options)

    @staticmethod
    def kaiming_normal(*shape: Any, a: float = 0.01, **options: Any) -> Tensor:
        return Random.normal(*shape, std=math.sqrt(2 / (1 + a**2) / _inputs(shape)), **options)
