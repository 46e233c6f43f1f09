"""Asking for gradients, and keeping them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import sprat
from sprat._autograd import (
    Cleared,
    Context,
    Variable,
    detached,
    gradients,
    history,
    no_grad,
    read_setting,
    with_variables,
    write_setting,
)
from sprat._graph import Node, compute_all, leaf, tracer
from sprat._value import Value, kind_of, live_tensors, settled
from sprat.errors import InvalidError
from sprat.tensor._operands import apply, as_type, is_surely, operand
from sprat.tensor._writing import Writing

if TYPE_CHECKING:
    from sprat.tensor import Tensor


def assign_all(pairs: Iterable[tuple[Tensor, Tensor]], also: Iterable[Value] = ()) -> None:
    """Assigns to several tensors. Outside a traced function one step computes them all, and those in `also`."""
    writes = [(tensor, detached(as_type(value, tensor._peek().dtype)._read())) for tensor, value in pairs]
    if not tracer.get():
        kept = [tensor for tensor in also if not tensor._follows()]
        arrays = compute_all([*(node for _, node in writes), *(tensor._peek() for tensor in kept)])
        for tensor, array in zip(kept, arrays[len(writes) :]):
            tensor._node = settled(tensor._peek(), array)
        writes = [(tensor, leaf(array)) for (tensor, _), array in zip(writes, arrays)]
    for tensor, node in writes:
        tensor._write(node)


def clear_gradients(tensors: Iterable[Tensor], set_to_none: bool) -> None:
    for each in tensors:
        each.grad = None if set_to_none or each.grad is None else each.zeros_like()


def _sources_of(nodes: list[Node], loss: Value) -> list[tuple[Any, Node]]:
    """Where nothing requires a gradient, every tensor that the loss was made from gets one, as in tinygrad."""
    active, among = tracer.get(), set(nodes)
    captured = [(each.tensor, each.last) for each in active.trace.captures.values()] if active else []
    own = [(tensor, tensor._node) for tensor in live_tensors() if tensor._tracer is active and tensor is not loss]
    found = [(tensor, node) for tensor, node in (*captured, *own) if node in among]
    if any(tensor._requires_grad for tensor, _ in found):
        return []  # they were read under no_grad
    return [(tensor, node) for tensor, node in found if node and tensor._requires_grad is None]


class Gradients(Writing):
    @property
    def requires_grad(self) -> bool:
        return bool(read_setting(self, "_requires_grad")) or self._current().tracks

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Whether `backward` gives this tensor a gradient, from what is made of it from now on."""
        if requires_grad and kind_of(self._peek().dtype) < 2:
            raise InvalidError(f"a tensor of {self._peek().dtype} cannot have a gradient")
        if not self.is_leaf:
            if not requires_grad:
                raise InvalidError("this tensor is made from one that requires a gradient; use detach()")
        else:
            if requires_grad and not tracer.get():
                self.realize()._view = None
            write_setting(self, "_requires_grad", bool(requires_grad))
        return self._tensor

    @property
    def is_leaf(self) -> bool:
        return self._node is None or not self._node.tracks

    @property
    def is_param(self) -> bool:
        return not self._is_buffer

    def is_param_(self, is_param: bool = True) -> Tensor:
        """tinygrad's way to keep a tensor from optimisers, as `register_buffer` does."""
        self._is_buffer = not is_param
        return self._tensor

    def retain_grad(self) -> None:
        """Makes `backward` keep the gradient of a tensor that is made from others. Call it before using the tensor."""
        self._requires_grad = True

    def detach(self) -> Tensor:
        """The same value, through which no gradient passes. Outside `jit` it is computed now, and its history freed."""
        node = self._current()
        return sprat.Tensor._of(leaf(self._elements()) if node.tracks and not tracer.get() else detached(node))

    def _with_gradient_of(self, stand_in: Any) -> Tensor:
        return apply("with_gradient_of", self, as_type(operand(stand_in), self._peek().dtype)._expanded(self.shape))

    @staticmethod
    def train(mode: bool = True) -> Any:
        """`with Tensor.train():` puts every layer, and `dropout`, in training mode."""
        return Context(TRAINING=mode)

    # ---- The gradient is kept in a tensor of its own, which a compiled function can hold as state. ----

    def _zero_gradient(self) -> Cleared:
        zeros = sprat.Tensor.full(self.shape, 0, self._peek().dtype)._peek()
        return Cleared(zeros.dtype, zeros.shape, zeros.function, zeros.arguments)

    def _gradient_holder(self) -> Tensor:
        if self._gradient is None:
            self._gradient = sprat.Tensor._of(self._zero_gradient())
            self._gradient._tracer, self._gradient._requires_grad = self._tracer, False
        return self._gradient  # type: ignore[no-any-return]

    @property
    def grad(self) -> Tensor | None:
        """The sum of what `backward` has given it since this was last None."""
        holder = self._gradient_holder()
        if tracer.get():
            node = holder._current()
            is_cleared = (
                read_setting(holder, "_is_cleared") if node.function == "captured" else isinstance(node, Cleared)
            )
        else:
            is_cleared = holder._is_cleared
        return None if is_cleared else holder._as_view(sprat.Tensor, lambda _, part: part)

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is None and tracer.get():
            self._gradient_holder()._write(self._zero_gradient())
        elif value is None:
            self._gradient_holder()._clear(self.shape, self._peek().dtype)
        elif (value := sprat.Tensor(value))._peek().shape != self._peek().shape:
            raise InvalidError(f"a gradient of shape {list(value.shape)} does not fit {list(self.shape)}")
        else:
            assign_all([(self._gradient_holder(), value)])

    def _weighted(self, gradient: Any) -> Node:
        if kind_of(self._peek().dtype) < 2:
            raise InvalidError(f"backward: a tensor of {self._peek().dtype} has no gradient")
        if gradient is None:
            if not is_surely(self.numel(), 1):
                raise InvalidError(f"backward: shape {list(self.shape)} is not one number, so `gradient` is needed")
            return self._read()
        weights = as_type(operand(gradient), self._peek().dtype)
        if weights._peek().shape != self._peek().shape:
            raise InvalidError(f"backward: a gradient of shape {list(weights.shape)} does not fit {list(self.shape)}")
        return (self * weights.detach())._read()

    def backward(self, gradient: Any = None, retain_graph: bool | None = None) -> Tensor:
        """Adds to `grad` of each tensor that requires one and that this was made from. It may be called again."""
        with sprat.enable_grad():
            loss = self._weighted(gradient)
        nodes = history(loss)
        variables = [node for node in nodes if isinstance(node, Variable)]
        found: list[tuple[Any, Node]] = [(node.owner and node.owner(), node) for node in variables]
        if not variables:
            if not (found := _sources_of(nodes, self)):
                raise InvalidError("backward: this tensor is not made from any that requires a gradient")
            loss, copies = with_variables(loss, {node for _, node in found})
            found = [(tensor, copies[node]) for tensor, node in found]
        found = [(tensor, node) for tensor, node in found if tensor is not None]
        shares: dict[Tensor, list[Tensor]] = {}
        for (tensor, _), node in zip(found, gradients(loss, [node for _, node in found])):
            holder = tensor._gradient_holder()
            earlier = [] if isinstance(holder._current(), Cleared) else [holder]
            shares.setdefault(holder, earlier).append(sprat.Tensor._of(detached(node)))
        with no_grad():
            assign_all([(holder, functools.reduce(Writing.__add__, each)) for holder, each in shares.items()], [self])
        return self._tensor

    def gradient(self, *targets: Tensor, gradient: Any = None) -> list[Tensor]:
        """The gradients of any tensors that this was made from. They are not kept, and have gradients themselves."""
        loss = self._weighted(gradient)
        wanted = [sprat.Tensor(target)._read() for target in targets]
        if others := [node.dtype for node in wanted if kind_of(node.dtype) < 2]:
            raise InvalidError(f"gradient: a tensor of {others[0]} has none")
        among = set(history(loss))
        copies = {node: node for node in wanted}
        if not all(isinstance(node, Variable) for node in wanted):
            loss, copies = with_variables(loss, set(wanted))
        found = iter(gradients(loss, [copies[node] for node in wanted if node in among]))
        return [
            sprat.Tensor._of(next(found)) if node in among else sprat.Tensor.full(target.shape, 0, node.dtype)
            for target, node in zip(targets, wanted)
        ]
