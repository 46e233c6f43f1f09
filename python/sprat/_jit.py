"""Capturing a Python function of tensors as one compiled step."""

import contextlib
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
from sprat._autograd import Cleared, Opaque, recording, training
from sprat._graph import Graph, Node, in_order, leaf, tracer, untraced_error, varying_shape
from sprat._locks import Locked
from sprat._ranges import Declared, Layout, Shapes, accepts, guess, guessable
from sprat._size import Size
from sprat._trace import Capture, Settings, Trace, walk
from sprat._value import Value
from sprat.errors import InvalidError, LimitError, NoMemoryError, UnpinnedError
from sprat.model import Model, Options, make_options
from sprat.tensor import Tensor

_GUESSED_MOSTS = (256, 0)  # a generous range, and then a tight one if that is too large
_MOST_MODES = 8


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or hasattr(value, "__dlpack__")


def _wants_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and bool(value._requires_grad)


def _gradient_of(tensor: Tensor) -> Tensor | None:
    holder = tensor._gradient
    return None if holder is None or holder._is_cleared else holder


def _describe(value: Any) -> tuple[str, tuple[int, ...]]:
    if not hasattr(value, "shape"):  # DLPack asks for no attributes
        value = as_array(value)
    dtype = value._peek().dtype if isinstance(value, Tensor) else value.dtype
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch."), tuple(value.shape)


class _Step(Locked):
    """A function compiled for one form of arguments."""

    def __init__(
        self, jit: "Jit", call: "_Call", layout: Layout, is_guess: bool = False, is_export: bool = False
    ) -> None:
        self.graph, self.layout = Graph(jit._room), layout
        self._make_lock()
        self.assigned: list[str] = []
        self.states: list[tuple[Value, str, Callable[[], NDArray[Any]]]] = []
        with Trace(jit._room) as trace:
            self._run_traced(jit._function, call.bound)
        call.mode.settings |= trace.settings
        self.written = list(trace.written.values())
        if is_guess and trace.could_tell_sizes_from_numbers():
            raise UnpinnedError("the function needs its sizes as numbers")
        self._add_captures(trace, is_export)
        self.model = self.graph.compile(jit._options)
        del self.graph

    def _run_traced(self, function: Callable[..., Any], bound: inspect.BoundArguments) -> None:
        stand_ins: dict[str, Tensor] = {}
        holders: dict[str, int] = {}  # the versions of the arguments' gradients
        self.results: dict[str, Node] = {}

        def add_input(name: str, value: Any) -> Any:
            if not _is_tensor(value):
                return value
            ranges = self.layout[name]
            shape = varying_shape(ranges)
            node = Node(_describe(value)[0], shape, ranges=ranges if None in shape else None)
            self.graph.add_input(name, node)
            stand_ins[name] = Tensor._of(node)
            if _wants_gradient(value):
                stand_ins[name]._requires_grad = True
                stand_ins[name].grad = add_input(f"{name}.grad", _gradient_of(value))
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
        self.states.append((tensor, name, functools.partial(self._read_state, name)))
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

    def _add_captures(self, trace: Trace, is_export: bool) -> None:
        graph, states = self.graph, self._sort_captures(trace, is_export)
        if any(state.first in trace.computed for state in states):
            raise untraced_error()
        slots = [self._add_state(f"state.{number}", state) for number, state in enumerate(states)]
        self.edited_states = [state.tensor for state in states if state.tensor._edits != state.edits]
        for name, node in self.results.items():
            graph.add_output(name, node)
        for slot, state in zip(slots, states):
            graph.call("assign", slot, graph.value(state.last))
            state.tensor._is_state = True
        self.results = {}

    def _read_state(self, name: str) -> NDArray[Any]:
        return self.model.state[name]

    def is_stale(self) -> bool:
        return any(tensor._version != version or tensor._follows() for tensor, version in self.constants)

    def upload_states(self) -> None:
        if changed := {name: tensor._array() for tensor, name, reader in self.states if tensor._holder is not reader}:
            self.model.state = changed

    def run(self, tensors: dict[str, Any]) -> Any:
        for name in self.assigned:
            if not isinstance(tensors[name], Tensor) and not (name in self.edited and _is_writable(tensors[name])):
                raise InvalidError(f"the function assigns to {name!r}, which must therefore be a sprat.Tensor")
        with self._lock:
            self.upload_states()
            outputs = self.model({name: x._array() if isinstance(x, Tensor) else x for name, x in tensors.items()})
            for tensor, _, reader in self.states:
                tensor._node, tensor._holder = None, reader
                tensor._version += 1
            for tensor in self.edited_states:
                tensor._edits += 1
            for tensor, shape, dtype in self.cleared:
                tensor._clear(shape, dtype)
        for setting in self.written:
            setattr(*setting)
        for name in self.gradients:
            tensors[name].grad = outputs.get(f"{name}.grad.next")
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

    def among(self, outputs: dict[str, NDArray[Any]], is_opaque: bool) -> Any:
        array = outputs[self.name]
        if self.is_number:
            return array.item()
        return Tensor._of(Opaque(array.dtype.name, array.shape, array=array) if is_opaque else leaf(array))


@dataclasses.dataclass
class _Guess:
    """The shapes that one form of arguments has been compiled for, and a step for a range around them."""

    seen: list[Shapes] = dataclasses.field(default_factory=list)
    step: _Step | None = None
    has_failed: bool = False


@dataclasses.dataclass
class _Mode:
    """The steps for one set of settings, such as which layers are in training mode."""

    settings: Settings = dataclasses.field(default_factory=dict)
    steps: dict[Hashable, _Step] = dataclasses.field(default_factory=dict)
    guesses: dict[Hashable, _Guess] = dataclasses.field(default_factory=dict)

    def holds(self) -> bool:
        return all(getattr(owner, name) == value for owner, name, value in self.settings.values())


@dataclasses.dataclass
class _Call:
    mode: _Mode
    bound: inspect.BoundArguments
    tensors: dict[str, Any]
    shapes: Shapes
    form: Hashable  # all but the shapes


class Jit:
    """What `sprat.jit` makes of a function."""

    def __init__(self, function: Callable[..., Any], options: Options, declared: Declared, room: int | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options, self._declared, self._room = function, options, declared, room
        self._signature = inspect.signature(getattr(function, "forward", function))
        self._modes: list[_Mode] = []

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _describe_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        if not (mode := next((mode for mode in self._modes if mode.holds()), None)):
            self._modes = [mode := _Mode(), *self._modes[: _MOST_MODES - 1]]
        call = _Call(mode, self._signature.bind(*args, **kwargs), {}, {}, None)
        form: list[Any] = [recording.get(), training.get()]

        def note(name: str, value: Any) -> None:
            if _is_tensor(value):
                call.tensors[name], (dtype, call.shapes[name]) = value, _describe(value)
                form.append((name, dtype))
                if _wants_gradient(value):
                    note(f"{name}.grad", _gradient_of(value))
            else:
                form.append((name, type(value), value))

        call.form = repr(walk(dict(call.bound.arguments), "", note)), tuple(form)
        return call

    def _key(self, call: _Call) -> Hashable:
        return call.form, tuple((self._declared.layout(call.shapes) if self._declared else call.shapes).values())

    def _step_as_declared(self, call: _Call) -> _Step:
        """Axes that have no declared range have the sizes of this call."""
        step = call.mode.steps.get(key := self._key(call))
        if not step or step.is_stale():
            step = call.mode.steps[key] = _Step(self, call, self._declared.layout(call.shapes))
        return step

    def _guessed_step(self, call: _Call) -> _Step | None:
        """None for the first shapes, and for a function that does not work on a range."""
        known = call.mode.guesses.setdefault((call.form, guessable(call.shapes)), _Guess([call.shapes]))
        if known.has_failed or call.shapes == known.seen[0]:
            return None
        if known.step and accepts(known.step.layout, call.shapes) and not known.step.is_stale():
            return known.step
        known.seen.append(call.shapes)
        known.step = None
        for at_least in _GUESSED_MOSTS:
            try:
                known.step = _Step(self, call, guess(known.seen, at_least), is_guess=True)
            except (LimitError, NoMemoryError):
                continue
            except Exception:  # if the fault is the function's own, it comes again with exact shapes
                pass
            break
        known.has_failed = not known.step
        return known.step

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if tracer.get():  # it becomes part of the function that calls it
            return self._function(*args, **kwargs)
        call = self._describe_call(args, kwargs)
        if not self._declared and self._key(call) not in call.mode.steps and (step := self._guessed_step(call)):
            with contextlib.suppress(InvalidError):  # a size that turned out 1 may have to broadcast
                return step.run(call.tensors)
        return self._step_as_declared(call).run(call.tensors)

    def compile(self, *args: Any, **kwargs: Any) -> Model:
        """The model for arguments like these, to save or to call with arrays. It has its own copy of the state.

        Where there are parameters, it starts from their present values, even once it is saved or reset.
        """
        call = self._describe_call(args, kwargs)
        step = call.mode.steps.get(self._key(call))
        if not step or step.is_stale() or step.has_parameters:
            step = _Step(self, call, self._declared.layout(call.shapes), is_export=True)
        if not step.has_parameters:
            call.mode.steps[self._key(call)] = step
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

    With `shapes={"x": (None, "sequence")}` and `dims={"sequence": (1, 512)}`, one step serves every size in the range.
    `room` is the most for a size that the data decides and nothing bounds.
    """
    if function is None:
        return functools.partial(jit, **options)
    declared, room = (
        Declared(options.pop("shapes", None) or {}, options.pop("dims", None) or {}),
        options.pop("room", None),
    )
    return Jit(function, make_options(**options), declared, room)
