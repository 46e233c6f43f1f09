"""ONNX Runtime's interface, so that `import sprat as ort` runs ordinary scripts."""

import contextlib
import enum
import functools
import itertools
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sprat import _core
from sprat._ort_values import IOBinding, OrtValue, as_input, tensor_type
from sprat._outline import Declared, read_outline
from sprat._output_shapes import Size, infer_outputs
from sprat._providers import PROVIDERS, Provider, choose_device
from sprat._providers import get_available_providers as get_available_providers
from sprat._providers import get_device as get_device
from sprat._sources import Origin, Source, is_url, locate
from sprat.errors import InvalidError, UnsupportedError
from sprat.model import Model, Port, _port, encode, make_options


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class SessionOptions:
    """The thread count, the spinning entry, the sizes and the initializers have an effect. The rest are ignored."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = -1
    _entries: dict[str, str] = field(default_factory=dict)
    _dims: dict[str, int] = field(default_factory=dict)
    _initializers: tuple[tuple[str, Any], ...] = ()

    enable_cpu_mem_arena = enable_mem_pattern = enable_mem_reuse = use_per_session_threads = True
    enable_profiling = use_deterministic_compute = False
    execution_order = ExecutionOrder.DEFAULT
    log_verbosity_level = 0
    logid = optimized_model_filepath = profile_file_prefix = ""

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Such sizes stay open, which gives the same results."""

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._initializers += ((name, value.numpy()),)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def register_custom_ops_library(self, path: str) -> None:
        raise UnsupportedError(f"sprat cannot run the operators of {path}, which are written for ONNX Runtime")


class RunOptions:
    """Accepted and ignored."""

    log_severity_level, log_verbosity_level, logid = -1, 0, ""
    terminate = only_execute_path_to_fetches = False
    _entries: Mapping[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries = {**self._entries, key: value}

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[Size]


class _OpenOutput(NodeArg):
    """Its shape is inferred only if it is read: most callers want just the name."""

    def __init__(self, name: str, kind: str, infer: Callable[[], Port]) -> None:
        self.name, self.type, self._infer = name, kind, infer

    def __getattr__(self, attribute: str) -> list[Size]:
        if attribute != "shape":
            raise AttributeError(attribute)
        self.shape = [*(self._infer().shape or ())]
        return self.shape

    def __eq__(self, other: object) -> bool:
        return NodeArg(self.name, self.type, self.shape) == other

    def __reduce__(self) -> tuple[Any, ...]:
        return NodeArg, (self.name, self.type, self.shape)


@dataclass
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str
    graph_name: str
    graph_description: str
    description: str
    domain: str
    version: int


def set_default_logger_severity(severity: int) -> None:
    logging.getLogger("sprat").setLevel(logging.DEBUG + 10 * severity)


def _allows_spinning(settings: SessionOptions) -> bool:
    """`settings` may be ONNX Runtime's own object, which raises RuntimeError for an entry that is not set."""
    try:
        return settings.get_session_config_entry("session.intra_op.allow_spinning") != "0"
    except (KeyError, RuntimeError):
        return True


def _node_arg(port: Port, declared: Declared | None) -> NodeArg:
    kind = tensor_type(port.dtype or "undefined")
    kind = f"seq({kind})" if declared and declared.is_sequence else kind
    return NodeArg(port.name, f"optional({kind})" if declared and declared.is_optional else kind, [*(port.shape or ())])


class InferenceSession:
    """With no providers, the device is chosen as "auto" does. `model` is the sprat.Model that ran last."""

    model: Model | None
    _inferred: list[Port] | None = None

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: Any,
    ) -> None:
        self._source = locate(path_or_bytes)
        self._origin = Origin(self._source)
        self._url = str(path_or_bytes) if is_url(path_or_bytes) else None
        self._outline = read_outline(self._source)
        self._declared = {port.name: port for port in self._outline.inputs + self._outline.outputs}
        self._has_containers = any(port.is_sequence or port.is_optional for port in self._declared.values())
        self._session_options = sess_options or SessionOptions()
        self.set_providers(providers, provider_options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._origin = Origin(self._source)  # version 0.1 stored none, and another machine's file has another date

    @property
    def _sess_options(self) -> SessionOptions:
        return self._session_options

    @property
    def _model_path(self) -> str | None:
        return str(self._source) if isinstance(self._source, Path) else None

    @property
    def _model_bytes(self) -> bytes | None:
        return self._source if isinstance(self._source, bytes) else None

    def _fixed_sizes(self) -> dict[str, int]:
        """As in ONNX Runtime, an override for a size that the model lacks is passed over."""
        named = {size for port in self._outline.input_ports for size in port.shape or ()}
        return {name: size for name, size in getattr(self._session_options, "_dims", {}).items() if name in named}

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        settings, is_onnx = self._session_options, bool(self._outline.outputs)
        device, choices = choose_device(providers, provider_options or (), is_onnx) if providers else (None, {})
        self._options = make_options(
            device=device,
            stream=int(choices.get("user_compute_stream", 0)) or None,
            threads=max(settings.intra_op_num_threads, 0) or None,
            spin_us=None if _allows_spinning(settings) else 0,
            dim=[f"{name}={size}" for name, size in self._fixed_sizes().items()],
        )
        self._options += [("constant", (encode(name), value)) for name, value in getattr(settings, "_initializers", ())]
        self._models: dict[object, Model] = {}
        if self._has_containers:  # its ports depend on the inputs, so it is compiled by run
            self.model = None
            handle = _core.open(bytes(self._source), not isinstance(self._source, bytes), make_options(device="none"))
        else:
            self.model = Model(self._url or self._source, self._options)
            handle = self.model._handle
        description = _core.describe(handle)
        self._inputs = [_port(*port) for port in description["inputs"]]
        self._outputs = [_port(*port) for port in description["outputs"]]
        self._metadata = dict(description["metadata"])

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        if self.model and self._takes_as_it_is(input_feed):
            has_values = OrtValue in map(type, input_feed.values())
            results = self.model(
                {k: as_input(v, self.model) for k, v in input_feed.items()} if has_values else input_feed
            )
        else:
            results = self._run_pinned(input_feed)
        try:
            return [results[name] for name in output_names] if output_names else list(results.values())
        except KeyError as error:
            raise InvalidError(f"no output is named {error}; the model has {list(results)}") from None

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:  # fmt: skip
        return [OrtValue(result) for result in self.run(output_names, input_dict_ort_values)]

    def run_async(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object], user_data: Any, run_options: RunOptions | None = None,
    ) -> None:  # fmt: skip
        """Calls `callback(results, user_data, error)` on another thread. The error is "" if there was none."""

        def work(feed: Mapping[str, Any]) -> None:
            try:
                results, message = self.run(output_names, feed), ""
            except Exception as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        names, feed = [port.name for port in self._outputs], iobinding._inputs
        if not iobinding._places or iobinding._places.keys() - names:
            raise InvalidError(f"the bound outputs are {list(iobinding._places)}; the model has {names}")
        if self.model and self._takes_as_it_is(feed):
            inputs = {name: as_input(value, self.model) for name, value in feed.items()}
            iobinding._take(self.model._run_into(inputs, iobinding._buffers(self.model)))
        else:
            iobinding._take(self._run_pinned(feed))

    def _takes_as_it_is(self, feed: Mapping[str, Any]) -> bool:
        defaulted = self._outline.defaulted_inputs
        return not self._has_containers and not (defaulted and any(port.name in feed for port in defaulted))

    def _run_pinned(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Sequences, optionals and initializers that are fed decide which ports there are, so each set has a model."""
        arrays: dict[str, Any] = {}
        for name, value in feed.items():
            if value is not None and name in self._declared and self._declared[name].is_sequence:
                arrays |= {f"{name}.{i}": np.asarray(element) for i, element in enumerate(value)}
            elif value is not None:
                arrays[name] = np.asarray(value)
        # The length of a sequence may follow from the values of small inputs.
        key = tuple(
            (name, x.shape, x.tobytes() if x.dtype.kind != "f" and x.size <= 64 and self._has_containers else b"")
            for name, x in arrays.items()
        )
        flat = None
        if model := self._models.get(key):
            with contextlib.suppress(
                InvalidError
            ):  # it may have been compiled for another value of one that sets a shape
                flat = model(arrays)
        if flat is None:
            pins = [("pin", (encode(name), array)) for name, array in arrays.items()]
            model = self._models[key] = Model(self._origin.unchanged(), [*self._options, *pins])
            flat = model(arrays)
        if self._has_containers:
            self.model = model

        def gather(port: Declared) -> Any:
            if not port.is_sequence:
                return flat.get(port.name)
            names = itertools.takewhile(flat.__contains__, (f"{port.name}.{i}" for i in itertools.count()))
            return [flat[name] for name in names]

        return {port.name: gather(port) for port in self._outline.outputs}

    def get_inputs(self) -> list[NodeArg]:
        fixed = self._fixed_sizes()
        inputs = [_node_arg(port, self._declared.get(port.name)) for port in self._inputs]
        for port in inputs:
            port.shape = [fixed.get(size, size) if isinstance(size, str) else size for size in port.shape]
        return inputs

    def get_outputs(self) -> list[NodeArg]:
        outputs: list[NodeArg] = []
        for index, port in enumerate(self._outputs):
            is_open = port.shape is None or not all(isinstance(size, int) for size in port.shape)
            if is_open and self._outline.input_ports and not self._has_containers:
                infer = functools.partial(self._inferred_output, index)
                outputs.append(_OpenOutput(port.name, tensor_type(port.dtype or infer().dtype or "undefined"), infer))
            else:
                outputs.append(_node_arg(port, self._declared.get(port.name)))
        return outputs

    def _inferred_output(self, index: int) -> Port:
        if self._inferred is None:
            constants = [option for option in self._options if option[0] == "constant"]
            try:
                source = self._origin.unchanged()
            except InvalidError:  # the file has been saved again, or was a temporary one
                return self._outputs[index]
            self._inferred = infer_outputs(source, self._inputs, self._outputs, self._fixed_sizes(), constants)
        return self._inferred[index]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(port, None) for port in self._outline.defaulted_inputs]

    def get_modelmeta(self) -> ModelMetadata:
        o = self._outline
        return ModelMetadata(
            dict(self._metadata), o.producer_name, o.graph_name, o.graph_description, o.description, o.domain, o.version
        )

    def _device(self) -> str:
        device = self.model.device if self.model else dict(self._options).get("device")
        if device is None:
            return next(kind for kind, provider in PROVIDERS.items() if provider in get_available_providers())
        return device.decode() if isinstance(device, bytes) else str(device)

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        kind, _, index = self._device().partition(":")
        return {PROVIDERS.get(kind, PROVIDERS["cpu"]): {"device_id": index or "0"}, PROVIDERS["cpu"]: {}}

    def get_session_options(self) -> SessionOptions:
        return self._session_options

    def disable_fallback(self) -> None:
        """A session never changes its device by itself."""

    def enable_fallback(self) -> None:
        """A session never changes its device by itself."""

    def end_profiling(self) -> str:
        """No file is written: `sprat profile` does that."""
        return ""
