"""Capturing a Python function of tensors as one compiled step."""

import copy
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Hashable
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from sprat._arrays import as_array
from sprat._graph import Graph, Node, compute, in_order, leaf, untraced_error
from sprat._locks import Locked
from sprat._value import Value, tracer
from sprat.errors import InvalidError
from sprat.model import Model, Options, make_options
from sprat.tensor import Tensor


def _walk(tree: Any, name: str, visit: Callable[[str, Any], Any]) -> Any:
    """The same tuples, lists and dicts, with visit(path, item) for each other item."""
    dot = f"{name}." if name else ""
    if isinstance(tree, dict):
        return {key: _walk(item, f"{dot}{key}", visit) for key, item in tree.items()}
    if type(tree) in (tuple, list) or hasattr(tree, "_make"):
        items = [_walk(item, f"{dot}{i}", visit) for i, item in enumerate(tree)]
        return getattr(tree, "_make", type(tree))(items)
    return visit(name, tree)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or hasattr(value, "__dlpack__")


def _describe(value: Any) -> tuple[str, tuple[int, ...]]:
    if not hasattr(value, "shape"):  # DLPack asks for no attributes
        value = as_array(value)
    dtype = value._peek().dtype if isinstance(value, Tensor) else value.dtype
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch."), tuple(value.shape)


@dataclasses.dataclass
class _Capture:
    """A tensor from before the trace, and its value at the start and at the end of a step."""

    tensor: Value
    version: int
    first: Node
    last: Node

    @property
    def is_state(self) -> bool:
        return self.tensor._is_state or self.last is not self.first


class _Trace:
    def __init__(self) -> None:
        self.captures: dict[int, _Capture] = {}
        self.computed: set[Node] = set()  # whose values Python has seen

    def _capture(self, tensor: Value) -> _Capture:
        if id(tensor) not in self.captures:
            value = tensor._peek()
            own = Node(value.dtype, value.shape, "reshape", (value, value.shape))  # other tensors may share `value`
            self.captures[id(tensor)] = _Capture(tensor, tensor._version, own, own)
        return self.captures[id(tensor)]

    def read(self, tensor: Value) -> Node:
        return self._capture(tensor).last

    def write(self, tensor: Value, node: Node) -> None:
        self._capture(tensor).last = node

    def compute(self, node: Node) -> NDArray[Any]:
        self.computed.update(in_order([node]))
        return compute(node)


class _Step(Locked):
    """A function compiled for one form of arguments."""

    def __init__(self, function: Callable[..., Any], bound: inspect.BoundArguments, options: Options) -> None:
        self.graph = Graph()
        self._make_lock()
        self.assigned: list[str] = []
        self.states: list[tuple[Value, str, Callable[[], NDArray[Any]]]] = []
        trace = _Trace()
        token = tracer.set(trace)
        try:
            self._run_traced(function, bound)
        finally:
            tracer.reset(token)
        self._add_captures(trace)
        self.model = self.graph.compile(options)
        del self.graph

    def _run_traced(self, function: Callable[..., Any], bound: inspect.BoundArguments) -> None:
        stand_ins: dict[str, Tensor] = {}
        self.results: dict[str, Node] = {}

        def add_input(name: str, value: Any) -> Any:
            if not _is_tensor(value):
                return value
            stand_ins[name] = Tensor._of(node := Node(*_describe(value)))
            self.graph.add_input(name, node)
            return stand_ins[name]

        def add_result(name: str, value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            self.results[name] = value._read()
            return _Result(name)

        traced = inspect.BoundArguments(bound.signature, _walk(dict(bound.arguments), "", add_input))
        returned = function(*traced.args, **traced.kwargs)
        self.returned = _walk(returned, "" if isinstance(returned, dict) else "output", add_result)
        self.assigned = [name for name, tensor in stand_ins.items() if tensor._version]
        self.results |= {f"{name}.assigned": stand_ins[name]._peek() for name in self.assigned}

    def _add_captures(self, trace: _Trace) -> None:
        graph = self.graph
        states = [capture for capture in trace.captures.values() if capture.is_state]
        self.constants = [(c.tensor, c.version) for c in trace.captures.values() if not c.is_state]
        slots = []
        for number, state in enumerate(states):
            if state.first in trace.computed:
                raise untraced_error()
            name = f"state.{number}"
            slots.append(graph.call("state", graph.pointer, name, graph.constant(state.tensor._array())))
            graph.values[state.first] = graph.call("reshape", slots[-1], state.first.shape)
            self.states.append((state.tensor, name, functools.partial(self._read_state, name)))
        for name, node in self.results.items():
            graph.add_output(name, node)
        for slot, state in zip(slots, states):
            graph.call("assign", slot, graph.value(state.last))
            state.tensor._is_state = True
        self.results = {}

    def _read_state(self, name: str) -> NDArray[Any]:
        return self.model.state[name]

    def is_stale(self) -> bool:
        return any(tensor._version != version for tensor, version in self.constants)

    def upload_states(self) -> None:
        if changed := {name: tensor._array() for tensor, name, reader in self.states if tensor._holder is not reader}:
            self.model.state = changed

    def run(self, tensors: dict[str, Any]) -> Any:
        for name in self.assigned:
            if not isinstance(tensors[name], Tensor):
                raise InvalidError(f"the function assigns to {name!r}, which must therefore be a sprat.Tensor")
        with self._lock:
            self.upload_states()
            outputs = self.model({name: x._array() if isinstance(x, Tensor) else x for name, x in tensors.items()})
            for tensor, _, reader in self.states:
                tensor._node, tensor._holder = None, reader
                tensor._version += 1
        for name in self.assigned:
            tensors[name].assign(Tensor._of(leaf(outputs[f"{name}.assigned"])))
        return _walk(self.returned, "", lambda _, x: Tensor._of(leaf(outputs[x.name])) if isinstance(x, _Result) else x)


@dataclasses.dataclass(frozen=True)
class _Result:
    name: str


class Jit:
    """What `sprat.jit` makes of a function."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._signature = inspect.signature(getattr(function, "forward", function))
        self._steps: dict[Hashable, _Step] = {}

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Step, dict[str, Any]]:
        bound = self._signature.bind(*args, **kwargs)
        tensors: dict[str, Any] = {}
        form: list[Any] = []

        def note(name: str, value: Any) -> None:
            if _is_tensor(value):
                tensors[name] = value
            form.append((name, _describe(value)) if name in tensors else (name, type(value), value))

        key = repr(_walk(dict(bound.arguments), "", note)), tuple(form)
        step = self._steps.get(key)
        if not step or step.is_stale():
            step = self._steps[key] = _Step(self._function, bound, self._options)
        return step, tensors

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if tracer.get():  # it becomes part of the function that calls it
            return self._function(*args, **kwargs)
        step, tensors = self._prepare(args, kwargs)
        return step.run(tensors)

    def compile(self, *args: Any, **kwargs: Any) -> Model:
        """The model for arguments like these, to save or to call with arrays. It has its own copy of the state."""
        step, _ = self._prepare(args, kwargs)
        step.upload_states()
        return copy.copy(step.model)


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jit: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jit]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function of tensors to one step. `options` are those of `sprat.compile`: `@sprat.jit(device="cuda")`.

    The function itself runs once for each form of arguments: the types and shapes of tensors and arrays, and the
    values of the rest. Other tensors that it uses become constants, or state on the device if they are assigned to.
    """
    return functools.partial(jit, **options) if function is None else Jit(function, make_options(**options))
