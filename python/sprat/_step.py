"""A Python function of tensors, compiled for one form of arguments."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sprat._arrays import Held, as_array, name_of, readable_on
from sprat._autograd import Cleared, Opaque
from sprat._graph import Graph, Node, in_order, leaf, untraced_error, varying_shape
from sprat._locks import Locked
from sprat._ranges import Layout
from sprat._size import Size
from sprat._trace import Capture, Trace, walk
from sprat._value import Value
from sprat.errors import InvalidError, UnpinnedError
from sprat.model import Model, Options
from sprat.tensor import Tensor

Named = dict[str, Value]


@dataclasses.dataclass(frozen=True)
class Setup:
    function: Callable[..., Any]
    options: Options
    room: int | None
    names: Mapping[str, Tensor]


def is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or hasattr(value, "__dlpack__")


def wants_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and bool(value._requires_grad)


def gradient_of(tensor: Tensor) -> Tensor | None:
    holder = tensor._gradient
    return None if holder is None or holder._is_cleared else holder


def describe(value: Any) -> tuple[str, tuple[int, ...]]:
    if isinstance(value, Tensor):
        return value._peek().dtype, value._peek().shape
    if not hasattr(value, "shape"):  # DLPack asks for no attributes
        value = as_array(value)
    dtype = value.dtype
    return name_of(dtype) if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch."), tuple(value.shape)


class _States:
    """Keeps a model's states and their tensors in step. There may be hundreds, so most calls visit none of them."""

    def __init__(self, model: Model, changed: Named, kept: Named) -> None:
        self._model, self._changed, self._kept = model, changed, kept
        self._versions = [-1] * len(kept)
        self._is_disturbed = True  # a tensor that steps change has been read or written since the last

    def read(self, name: str) -> NDArray[Any]:
        self.disturb()
        return self._model._read_state(name)

    def disturb(self) -> None:
        self._is_disturbed = True

    def upload(self) -> None:
        if self._is_disturbed:
            self._model.state = {name: x._array() for name, x in self._changed.items() if x._holder != (self, name)}
        if (versions := [x._version for x in self._kept.values()]) != self._versions:
            triples = zip(self._kept.items(), versions, self._versions)
            self._model.state = {name: x._array() for (name, x), now, then in triples if now != then}
            self._versions = versions

    def note_step(self) -> None:
        for name, tensor in self._changed.items() if self._is_disturbed else ():
            tensor._node, tensor._holder = None, (self, name)
            tensor._version += 1
        self._is_disturbed = False


class Step(Locked):
    def __init__(
        self,
        setup: Setup,
        bound: inspect.BoundArguments,
        layout: Layout,
        is_guess: bool = False,
        is_export: bool = False,
    ) -> None:
        self.graph, self.layout = Graph(setup.room), layout
        self._make_lock()
        with Trace(setup.room) as trace:
            self._run_traced(setup.function, bound)
        self.settings, self.written = trace.settings, list(trace.written.values())
        if is_guess and trace.could_tell_sizes_from_numbers():
            raise UnpinnedError("the function needs its sizes as numbers")
        changed, kept = self._add_captures(trace, setup.names, is_export)
        self.model = self.graph.compile(setup.options)
        self.states = _States(self.model, changed, kept)
        del self.graph

    def _run_traced(self, function: Callable[..., Any], bound: inspect.BoundArguments) -> None:
        stand_ins: dict[str, Tensor] = {}
        holders: dict[str, int] = {}  # the versions of the arguments' gradients
        self.results: dict[str, Node] = {}

        def add_input(name: str, value: Any) -> Any:
            if not is_tensor(value):
                return value
            ranges = self.layout[name]
            shape = varying_shape(ranges)
            node = Node(describe(value)[0], shape, ranges=ranges if None in shape else None)
            self.graph.add_input(name, node)
            stand_ins[name] = Tensor._of(node)
            if wants_gradient(value):
                stand_ins[name]._requires_grad = True
                stand_ins[name].grad = add_input(f"{name}.grad", gradient_of(value))
                holders[name] = stand_ins[name]._gradient._version
            return stand_ins[name]

        def add_result(name: str, value: Any) -> Any:
            if not isinstance(value, Tensor | Size):
                return value
            self.results[name] = Tensor(value)._read()
            return _Result(name, isinstance(value, Size))

        traced = inspect.BoundArguments(bound.signature, walk(dict(bound.arguments), "", add_input))
        returned = function(*traced.args, **traced.kwargs)
        self.returned = walk(returned, "" if isinstance(returned, dict) else "output", add_result)
        self.assigned = [name for name, tensor in stand_ins.items() if tensor._version]
        self.edited = {name for name in self.assigned if stand_ins[name]._edits}
        self.results |= {f"{name}.assigned": stand_ins[name]._peek() for name in self.assigned}
        grads = {
            name: stand_ins[name] for name, version in holders.items() if stand_ins[name]._gradient._version > version
        }
        self.gradients = list(grads)
        self.results |= {f"{name}.grad.next": x._gradient._peek() for name, x in grads.items() if x.grad is not None}

    def _add_state(self, name: str, state: Capture) -> object:
        graph, tensor = self.graph, state.tensor
        if tensor._ranges:
            slot = graph.call("state_ranged", graph.pointer, name, graph.constant(tensor._least), tensor._ranges)
        else:
            slot = graph.call("state", graph.pointer, name, graph.constant(tensor._array()))
        graph.values[state.first] = graph.call("cast", slot, state.first.dtype)  # which assigning leaves as it is
        return slot

    def _sort_captures(self, trace: Trace, is_export: bool) -> list[Capture]:
        """Gives the states. A gradient that ends as None is cleared by the host, and an export does not change the
        parameters that it only reads."""
        captures = list(trace.captures.values())
        self.cleared = [(c.tensor, c.first.shape, c.first.dtype) for c in captures if isinstance(c.last, Cleared)]
        for capture in captures:
            capture.last = capture.first if isinstance(capture.last, Cleared) else capture.last
        needed = set(in_order([*self.results.values(), *(c.last for c in captures if c.last is not c.first)]))
        has_gradients = any(node.function == "gradient" for node in needed)
        self.opaque = set() if has_gradients else {name for name, node in self.results.items() if node.tracks}
        self.has_parameters = any(c.tensor._requires_grad for c in captures)
        idle = {id(tensor) for tensor, *_ in self.cleared} - {id(c.tensor) for c in captures if c.first in needed}
        captures = [c for c in captures if id(c.tensor) not in idle]
        is_frozen = is_export and self.has_parameters and all(c.last is c.first for c in captures)
        self.constants = [(c.tensor, c.version) for c in captures if is_frozen or not c.is_state]
        return [] if is_frozen else [capture for capture in captures if capture.is_state]

    def _add_captures(self, trace: Trace, names: Mapping[str, Tensor], is_export: bool) -> tuple[Named, Named]:
        """Gives the states that a step changes, and those that it only reads."""
        graph, states = self.graph, self._sort_captures(trace, is_export)
        if any(state.first in trace.computed for state in states):
            raise untraced_error()
        given = {id(tensor): name for name, tensor in reversed(list(names.items()))}
        named = {given.get(id(state.tensor), f"state.{number}"): state for number, state in enumerate(states)}
        slots = [self._add_state(name, state) for name, state in named.items()]
        self.edited_states = [state.tensor for state in states if state.tensor._edits != state.edits]
        for name, node in self.results.items():
            graph.add_output(name, node)
        for slot, state in zip(slots, states):
            graph.call("assign", slot, graph.value(state.last))
            state.tensor._is_state = True
        self.results = {}
        changed = {name: state.tensor for name, state in named.items() if state.last is not state.first}
        return changed, {name: state.tensor for name, state in named.items() if name not in changed}

    def is_stale(self) -> bool:
        return any(tensor._version != version or tensor._follows() for tensor, version in self.constants)

    def run(self, tensors: dict[str, Any]) -> Any:
        for name in self.assigned:
            if not isinstance(tensors[name], Tensor) and not (name in self.edited and _is_writable(tensors[name])):
                raise InvalidError(f"the function assigns to {name!r}, which must therefore be a sprat.Tensor")
        device = self.model.device
        with self._lock:
            self.states.upload()
            outputs = self.model._run_keeping_results(
                {
                    name: readable_on(device, x._elements()) if isinstance(x, Tensor) else x
                    for name, x in tensors.items()
                }
            )
            self.states.note_step()
            for tensor in self.edited_states:
                tensor._edits += 1
            for tensor, shape, dtype in self.cleared:
                tensor._clear(shape, dtype)
        for setting in self.written:
            setattr(*setting)
        for name in self.gradients:
            tensors[name].grad = None if (held := outputs.get(f"{name}.grad.next")) is None else Tensor._of(leaf(held))
        for name in self.assigned:
            result = Tensor._of(leaf(outputs[f"{name}.assigned"]))
            if name in self.edited:
                tensors[name][...] = result
            else:
                tensors[name].assign(result)
        return walk(
            self.returned, "", lambda _, x: x.among(outputs, x.name in self.opaque) if isinstance(x, _Result) else x
        )


def _is_writable(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.flags.writeable


@dataclasses.dataclass(frozen=True)
class _Result:
    name: str
    is_number: bool

    def among(self, outputs: dict[str, Held], is_opaque: bool) -> Any:
        array = outputs[self.name]
        if self.is_number:
            return np.asarray(array).item()
        return Tensor._of(Opaque(array.dtype.name, array.shape, array=array) if is_opaque else leaf(array))
