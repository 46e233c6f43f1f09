"""What a tensor holds, and how its type is decided. sprat.tensor adds the operations."""

import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from sprat._arrays import NUMBERS, Held, Memory, as_array, copy_on_its_gpu, dlpack_device, numpy_dtype, to_dlpack
from sprat._autograd import Cleared, Variable, detached, recording, variable
from sprat._graph import Node, Ranges, Shape, Tracer, elements_of, leaf, make_node, tracer
from sprat._size import Size, shape_of
from sprat.errors import UnsupportedError

Self = TypeVar("Self", bound="Value")


class View(NamedTuple):
    """How a tensor shows a part of another, and what that other becomes when the part is written."""

    parent: Any
    root: Any  # the ancestor that is no view
    edits: int  # the root's, when the view was made
    take: Callable[[Any], Any]
    put: Callable[[Any, Any], Any]
    selection: Any


def type_name(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) and dtype in NUMBERS else np.dtype(dtype).name
    if name not in NUMBERS or NUMBERS[name] > NUMBERS["bfloat16"]:
        raise UnsupportedError(f"a tensor cannot be {name}")
    return name


def _owner(array: Any) -> Any:
    while isinstance(array, np.ndarray):
        array = array.base
    return array


def kind_of(dtype: str) -> int:
    return 0 if dtype == "bool" else 2 if "float" in dtype else 1


def common_type(*operands: Any) -> str:
    """PyTorch's rule: floats beat integers, which beat bools, and a Python number gives only its kind."""
    types = [operand._peek().dtype for operand in operands if isinstance(operand, Value)]
    numbers = [0 if isinstance(x, bool) else 1 if isinstance(x, int) else 2 for x in operands if is_number(x)]
    kind = max([*map(kind_of, types), *numbers])
    best = {name for name in types if kind_of(name) == kind}
    if len(best) < 2:
        return best.pop() if best else ("bool", "int64", "float32")[kind]
    return np.result_type(*(name.replace("bfloat16", "float32") for name in best)).name


def is_number(value: Any) -> bool:
    return type(value) in (bool, int, float, Size)


def settled(node: Node, array: Held) -> Node:
    """What stands for a node once it has been computed."""
    if (node.arguments[0] if node.function == "to" else node).array is not None or isinstance(node, Cleared):
        return node
    result = Node(node.dtype, node.shape, "same", (node,), array) if node.tracks else leaf(array)
    return result if node.device == "auto" else Node(node.dtype, node.shape, "to", (result, node.device))


_live: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def live_tensors() -> list[Any]:
    return [tensor for reference in _live.valuerefs() if (tensor := reference()) is not None]


class Value:
    __array_ufunc__ = None  # so that `array + tensor` comes here

    _node: Node | None  # None while only `_holder` has the value
    _holder: tuple[Any, str] | None = None  # the states of a compiled function, and the name of that with the value
    _version = 0
    _is_state = False
    _tracer: Tracer | None
    _view: View | None = None
    _edits = 0  # how often a part of it has been written
    _ranges: Ranges | None = None  # if it may grow
    _least: NDArray[Any]  # its value when it was given those
    _requires_grad: bool | None = None  # None leaves it to an optimiser, or to a module's train()
    _is_buffer = False  # of a module, which never makes it a parameter
    _variable: Variable | None = None
    _gradient: Any = None

    def __init__(self, data: Any, dtype: Any = None, *, requires_grad: bool | None = None, device: Any = None) -> None:
        self._tracer, _live[id(self)] = tracer.get(), self
        self._take(data, dtype, is_copy=requires_grad is not None)
        if requires_grad is not None:
            self.requires_grad_(requires_grad)  # type: ignore[attr-defined]

    def _take(self, data: Any, dtype: Any, is_copy: bool) -> None:
        if isinstance(data, Value | Size):
            node = data._node if isinstance(data, Size) else detached(data._current()) if is_copy else data._read()
            self._node = (
                node if dtype is None or type_name(dtype) == node.dtype else make_node("cast", (node, type_name(dtype)))
            )
            return
        if dtype is None and (on_gpu := copy_on_its_gpu(data)):
            type_name(on_gpu.dtype)
            self._node = leaf(on_gpu)
            return
        array = as_array(data)
        if dtype is None and array.dtype == np.float64 and isinstance(data, list | tuple | float):
            dtype = "float32"
        is_mapped = not array.flags.writeable and isinstance(_owner(array), Memory)
        wanted = numpy_dtype(NUMBERS[type_name(array.dtype if dtype is None else dtype)])
        self._node = leaf(array.astype(wanted, order="C", copy=not is_mapped))

    @classmethod
    def _of(cls: type[Self], node: Node) -> Self:
        tensor = object.__new__(cls)
        tensor._node, tensor._tracer, _live[id(tensor)] = node, tracer.get(), tensor
        return tensor

    def _peek(self) -> Node:
        """The value, unseen by any tracer."""
        if self._node is None:
            assert self._holder
            self._node = leaf(self._holder[0].read(self._holder[1]))
        return self._node

    def _read(self) -> Node:
        """The value as an operand, through which a gradient may come."""
        node = self._current()
        if not recording.get():
            return detached(node)
        if (active := tracer.get()) and self._tracer is None:
            active.trace.note_read(self, "_requires_grad", self._requires_grad)
        if not self._requires_grad:
            return node
        if not self._variable or self._variable.arguments[0] is not node:
            self._variable = variable(node, self)
        return self._variable

    def _current(self) -> Node:
        if self._follows():
            return self._lineage()[-1]._read()
        active = tracer.get()
        if not active or self._tracer is active:
            return self._peek()
        self._leave_lone_parent()
        return active.read(self)

    def _write(self, node: Node) -> None:
        active = tracer.get()
        if self._requires_grad and not (self._node and self._node.tracks):
            node = detached(node)
        if active and self._tracer is not active:
            active.write(self, node)
        else:
            self._replace(node if active else settled(node, elements_of(node)))
            self._is_state = True

    def _replace(self, node: Node) -> None:
        if self._holder:
            self._holder[0].disturb()
        self._node, self._holder, self._view, self._variable = node, None, None, None
        self._version += 1

    @property
    def _is_cleared(self) -> bool:
        return isinstance(self._node, Cleared)

    def _clear(self, shape: Shape, dtype: str) -> None:
        """Of a tensor that holds a gradient."""
        if not self._is_cleared:
            self._replace(Cleared(dtype, shape, "full", (dtype, shape, 0)))
        self._is_state = False

    def _follows(self) -> bool:
        """Whether it is a view of a tensor that has had a part written since."""
        return self._view is not None and self._view.edits != self._view.root._edits

    def _views(self) -> list[View]:
        views, tensor = [], self
        while tensor._view:
            views.append(tensor._view)
            tensor = tensor._view.parent
        return views[::-1]

    def _lineage(self: Self) -> list[Self]:
        """Copies of the root and of each view down to this one, as they are now."""
        views = self._views()
        values = [self._of(views[0].parent._read())]
        for view in views:
            values.append(view.take(values[-1]))
        return values

    def _leave_lone_parent(self) -> None:
        """A view of a tensor that nothing else holds, such as `zeros(6).reshape(2, 3)`, is a tensor of its own."""
        if not self._view or self._view.parent is not self._view.root or self._follows():
            return
        parent, rest = weakref.ref(self._view.parent), self._view[2:]
        self._view = None
        if (held := parent()) is not None:
            self._view = View(held, held, *rest)

    @property
    def shape(self) -> Shape:
        may_vary = tracer.get() and (self._ranges or self._follows())
        return shape_of(self._read() if may_vary else self._peek())

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(NUMBERS[self._peek().dtype])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return math.prod(self.shape)

    def _array(self) -> NDArray[Any]:
        return np.asarray(self._elements())

    def _elements(self) -> Held:
        """On whichever device has them."""
        if active := tracer.get():
            return active.compute(self._current())
        held = elements_of(node := self._current())
        self._node = settled(node, held)
        return held

    def __dlpack__(self, **options: Any) -> object:
        return to_dlpack(self._elements(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack_device(self._elements())

    def numpy(self) -> NDArray[Any]:
        """A copy of the elements, computed on the default device."""
        return self._array().copy()

    def realize(self: Self, *others: "Value") -> Self:
        """Compute now, and keep only the result. Inside a `sprat.jit` function this does nothing."""
        if not tracer.get():
            self._elements()
            for tensor in others:
                tensor._elements()
        return self

    def item(self) -> Any:
        return self._array().item()

    def tolist(self) -> Any:
        return self._array().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array(), dtype)

    def __bool__(self) -> bool:
        return bool(self._array())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        flags = {name: self.__dict__[name] for name in ("_requires_grad", "_is_buffer") if name in self.__dict__}
        return type(self), (self.numpy(),), flags or None

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        return f"<sprat.Tensor {self._peek().dtype} {list(self.shape)}>"
