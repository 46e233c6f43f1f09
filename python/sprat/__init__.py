"""Compile neural networks to one file of fused kernels, and run them.

model = sprat.compile("policy.onnx")
outputs = model(desire=desire, features=features)
"""

import importlib
import importlib.util
import os
from types import ModuleType

from sprat import dtypes, nn
from sprat._autograd import Context, enable_grad, no_grad
from sprat._control import cond, loop
from sprat._core import version as __version__
from sprat._jit import jit
from sprat._ort_interface import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    InferenceSession,
    IOBinding,
    ModelMetadata,
    NodeArg,
    OrtValue,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from sprat._sources import fetch
from sprat.errors import (
    DamagedError,
    DeviceError,
    Error,
    FileError,
    InvalidError,
    LimitError,
    MismatchError,
    NoMemoryError,
    UnavailableError,
    UnpinnedError,
    UnsupportedError,
)
from sprat.model import Device, Model, Plan, Port, compile, devices, load
from sprat.nn import optim
from sprat.tensor import Tensor, call_onnx

__all__ = [
    "Context",
    "DamagedError",
    "Device",
    "DeviceError",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FileError",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidError",
    "LimitError",
    "MismatchError",
    "Model",
    "ModelMetadata",
    "NoMemoryError",
    "NodeArg",
    "OrtValue",
    "Plan",
    "Port",
    "RunOptions",
    "SessionOptions",
    "Tensor",
    "TinyJit",
    "UnavailableError",
    "UnpinnedError",
    "UnsupportedError",
    "__version__",
    "call_onnx",
    "compile",
    "cond",
    "devices",
    "disable_telemetry_events",
    "dtypes",
    "enable_grad",
    "enable_telemetry_events",
    "fetch",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "jit",
    "load",
    "loop",
    "nn",
    "no_grad",
    "optim",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

TinyJit = jit  # tinygrad's name for it

# The compiler that the extra `sprat[compiler]` brings, for a machine that has no other.
if (_zig := importlib.util.find_spec("ziglang")) and _zig.origin:
    os.environ.setdefault("SPRAT_ZIG", os.path.join(os.path.dirname(_zig.origin), "zig"))


def __getattr__(name: str) -> ModuleType:
    """`sprat.backend` imports onnx, so it is loaded on first use."""
    if name == "backend":
        return importlib.import_module("sprat.backend")
    raise AttributeError(f"module 'sprat' has no attribute {name!r}")
