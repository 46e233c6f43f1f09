"""ONNX Runtime's interface, so that `import sprat as ort` runs ordinary scripts."""

import enum
import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sprat import _core
from sprat._outline import Declared, read_outline
from sprat._sources import Origin, Source, is_url, locate
from sprat.errors import InvalidError, UnsupportedError
from sprat.model import Model, Port, _port, devices, encode, make_options

Provider = str | tuple[str, Mapping[str, Any]]

_PROVIDERS = {"cuda": "CUDAExecutionProvider", "opencl": "OpenCLExecutionProvider", "cpu": "CPUExecutionProvider"}
_KINDS = {provider: kind for kind, provider in _PROVIDERS.items()} | {"TensorrtExecutionProvider": "cuda"}
_TYPE_NAMES = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """The thread count, the spinning entry and the sizes have an effect. Any other setting is accepted and ignored."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = -1
    _entries: dict[str, str] = field(default_factory=dict)
    _dims: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size


class RunOptions:
    """Accepted and ignored."""


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str
    graph_name: str
    graph_description: str
    description: str
    domain: str
    version: int


def get_available_providers() -> list[str]:
    """As with "auto", an OpenCL device that is a CPU is passed over."""
    kinds = {d.name.split(":")[0] for d in devices() if "gpu" in d.abilities or not d.name.startswith("opencl")}
    return [provider for kind, provider in _PROVIDERS.items() if kind in kinds]


def get_device() -> str:
    return "GPU" if len(get_available_providers()) > 1 else "CPU"


def set_default_logger_severity(severity: int) -> None:
    logging.getLogger("sprat").setLevel(logging.DEBUG + 10 * severity)


def _choose_device(providers: Sequence[Provider], provider_options: Sequence[Mapping[str, Any]]) -> str:
    """The first provider that is here. As in ONNX Runtime, the CPU is the last resort, with a warning."""
    for provider, options in itertools.zip_longest(providers, provider_options, fillvalue=None):
        name, options = provider if isinstance(provider, tuple) else (str(provider), options or {})
        kind = _KINDS.get(name)
        if kind == "cpu":
            break
        device = f"{kind}:{options.get('device_id', 0)}"
        if kind and any(here.name == device for here in devices()):
            return device
        logging.getLogger("sprat").warning("%s is not available", name)
    return "cpu"


def _node_arg(port: Port, declared: Declared | None) -> NodeArg:
    dtype = port.dtype or "undefined"
    kind = f"tensor({_TYPE_NAMES.get(dtype, dtype.replace('_', ''))})"
    kind = f"seq({kind})" if declared and declared.is_sequence else kind
    return NodeArg(port.name, f"optional({kind})" if declared and declared.is_optional else kind, [*(port.shape or ())])


class InferenceSession:
    """With no providers, the device is chosen as "auto" does. `model` is the sprat.Model that ran last."""

    model: Model | None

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

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        settings = self._session_options
        self._options = make_options(
            device=_choose_device(providers, provider_options or ()) if providers else None,
            threads=settings.intra_op_num_threads or None,
            spin_us=0 if settings._entries.get("session.intra_op.allow_spinning") == "0" else None,
            dim=[f"{name}={size}" for name, size in settings._dims.items()],
        )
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
        results = self._run_containers(input_feed) if self._has_containers or not self.model else self.model(input_feed)
        try:
            return [results[name] for name in output_names] if output_names else list(results.values())
        except KeyError as error:
            raise InvalidError(f"no output is named {error}; the model has {list(results)}") from None

    def _run_containers(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        arrays: dict[str, Any] = {}
        for name, value in feed.items():
            if value is not None and name in self._declared and self._declared[name].is_sequence:
                arrays |= {f"{name}.{i}": np.asarray(element) for i, element in enumerate(value)}
            elif value is not None:
                arrays[name] = np.asarray(value)
        # The length of a sequence may follow from the values of small inputs.
        key = tuple(
            (name, x.shape, x.tobytes() if x.dtype.kind != "f" and x.size <= 64 else b"") for name, x in arrays.items()
        )
        if key not in self._models:
            pins = [("pin", (encode(name), array)) for name, array in arrays.items()]
            self._models[key] = Model(self._origin.unchanged(), [*self._options, *pins])
        self.model = model = self._models[key]
        flat = model(arrays)

        def gather(port: Declared) -> Any:
            if not port.is_sequence:
                return flat.get(port.name)
            names = itertools.takewhile(flat.__contains__, (f"{port.name}.{i}" for i in itertools.count()))
            return [flat[name] for name in names]

        return {port.name: gather(port) for port in self._outline.outputs}

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port, self._declared.get(port.name)) for port in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port, self._declared.get(port.name)) for port in self._outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: weights are compiled in. `sprat.compile` replaces them with `constants`."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        o = self._outline
        return ModelMetadata(
            dict(self._metadata), o.producer_name, o.graph_name, o.graph_description, o.description, o.domain, o.version
        )

    def get_providers(self) -> list[str]:
        device = self.model.device if self.model else dict(self._options).get("device")
        if device is None:
            return get_available_providers()
        kind = (device.decode() if isinstance(device, bytes) else str(device)).split(":")[0]
        return list(dict.fromkeys([_PROVIDERS.get(kind, _PROVIDERS["cpu"]), _PROVIDERS["cpu"]]))

    def get_session_options(self) -> SessionOptions:
        return self._session_options

    def io_binding(self) -> None:
        raise UnsupportedError("sprat has no IOBinding: use session.model.bind(name=array), then session.model()")
