"""Capturing a Python function of tensors as one compiled step."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, overload

from sprat._autograd import recording, training
from sprat._graph import tracer
from sprat._ranges import Declared, Layout, Shapes, accepts, guess, guessable
from sprat._step import Setup, Step, describe, gradient_of, is_tensor, wants_gradient
from sprat._trace import Settings, walk
from sprat.errors import InvalidError, LimitError, NoMemoryError
from sprat.model import Model, make_options

_GUESSED_MOSTS = (256, 0)  # a generous range, and then a tight one if that is too large
_MOST_MODES = 8


@dataclasses.dataclass
class _Guess:
    """The shapes that one form of arguments has been compiled for, and a step for a range around them."""

    seen: list[Shapes] = dataclasses.field(default_factory=list)
    step: Step | None = None
    has_failed: bool = False


@dataclasses.dataclass
class _Mode:
    """The steps for one set of settings, such as which layers are in training mode."""

    settings: Settings = dataclasses.field(default_factory=dict)
    steps: dict[Hashable, Step] = dataclasses.field(default_factory=dict)
    guesses: dict[Hashable, _Guess] = dataclasses.field(default_factory=dict)
    columns: Sequence[Sequence[Any]] = ((), (), ())  # the settings' owners, names and values

    def learn(self, settings: Settings) -> None:
        self.settings |= settings
        self.columns = list(zip(*self.settings.values())) or self.columns

    def holds(self) -> bool:
        owners, names, values = self.columns
        return tuple(map(getattr, owners, names)) == values


@dataclasses.dataclass
class _Call:
    mode: _Mode
    bound: inspect.BoundArguments
    tensors: dict[str, Any]
    shapes: Shapes
    form: Hashable  # all but the shapes


class _Shortcut(NamedTuple):
    """Takes a call that is like the one before it straight to the step."""

    form: Hashable
    mode: _Mode
    step: Step
    names: list[str]


def _plain_form(args: tuple[Any, ...]) -> Hashable:
    """None unless they are all tensors, and want no gradient."""
    if not all(is_tensor(each) and not wants_gradient(each) for each in args):
        return None
    return recording.get(), training.get(), *map(describe, args)


class Jit:
    """What `sprat.jit` makes of a function."""

    def __init__(self, setup: Setup, declared: Declared) -> None:
        functools.update_wrapper(self, setup.function, updated=())
        self._setup, self._declared = setup, declared
        self._signature = inspect.signature(getattr(setup.function, "forward", setup.function))
        self._modes: list[_Mode] = []
        self._last: _Shortcut | None = None

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _describe_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        if not (mode := next((mode for mode in self._modes if mode.holds()), None)):
            self._modes = [mode := _Mode(), *self._modes[: _MOST_MODES - 1]]
        call = _Call(mode, self._signature.bind(*args, **kwargs), {}, {}, None)
        form: list[Any] = [recording.get(), training.get()]

        def note(name: str, value: Any) -> None:
            if is_tensor(value):
                call.tensors[name], (dtype, call.shapes[name]) = value, describe(value)
                form.append((name, dtype))
                if wants_gradient(value):
                    note(f"{name}.grad", gradient_of(value))
            else:
                form.append((name, type(value), value))

        call.form = repr(walk(dict(call.bound.arguments), "", note)), tuple(form)
        return call

    def _make_step(self, call: _Call, layout: Layout, **kind: bool) -> Step:
        step = Step(self._setup, call.bound, layout, **kind)
        call.mode.learn(step.settings)
        return step

    def _key(self, call: _Call) -> Hashable:
        return call.form, tuple((self._declared.layout(call.shapes) if self._declared else call.shapes).values())

    def _step_as_declared(self, call: _Call) -> Step:
        """Axes that have no declared range have the sizes of this call."""
        step = call.mode.steps.get(key := self._key(call))
        if not step or step.is_stale():
            step = call.mode.steps[key] = self._make_step(call, self._declared.layout(call.shapes))
        return step

    def _guessed_step(self, call: _Call) -> Step | None:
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
                known.step = self._make_step(call, guess(known.seen, at_least), is_guess=True)
            except (LimitError, NoMemoryError):
                continue
            except Exception:  # if the fault is the function's own, it comes again with exact shapes
                pass
            break
        known.has_failed = not known.step
        return known.step

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if tracer.get():  # it becomes part of the function that calls it
            return self._setup.function(*args, **kwargs)
        form = None if kwargs else _plain_form(args)
        if (last := self._last) and last.form == form and last.mode.holds() and not last.step.is_stale():
            return last.step.run(dict(zip(last.names, args)))
        call = self._describe_call(args, kwargs)
        if not self._declared and self._key(call) not in call.mode.steps and (step := self._guessed_step(call)):
            with contextlib.suppress(InvalidError):  # a size that turned out 1 may have to broadcast
                return step.run(call.tensors)
        step = self._step_as_declared(call)
        self._last = _Shortcut(form, call.mode, step, list(call.tensors)) if form else None
        return step.run(call.tensors)

    def compile(self, *args: Any, **kwargs: Any) -> Model:
        """The model for arguments like these, to save or to call with arrays. It has its own copy of the state.

        Where there are parameters, it starts from their present values, even once it is saved or reset.
        """
        call = self._describe_call(args, kwargs)
        step = call.mode.steps.get(self._key(call))
        if not step or step.is_stale() or step.has_parameters:
            step = self._make_step(call, self._declared.layout(call.shapes), is_export=True)
        if not step.has_parameters:
            call.mode.steps[self._key(call)] = step
        step.states.upload()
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
    `room` is the most for a size that the data decides and nothing bounds. `names`, such as `model.state_dict()`,
    names the states of the compiled model.
    """
    if function is None:
        return functools.partial(jit, **options)
    declared = Declared(options.pop("shapes", None) or {}, options.pop("dims", None) or {})
    room, names = options.pop("room", None), options.pop("names", None) or {}
    return Jit(Setup(function, make_options(**options), room, names), declared)
