"""Compile neural networks to one file of fused kernels, and run them.

model = sprat.compile("policy.onnx")
outputs = model(desire=desire, features=features)
"""

import importlib
from types import ModuleType

from sprat._core import version as __version__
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
from sprat.inference_session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from sprat.model import Device, Model, Plan, Port, compile, devices, load

__all__ = [
    "DamagedError",
    "Device",
    "DeviceError",
    "Error",
    "ExecutionMode",
    "FileError",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidError",
    "LimitError",
    "MismatchError",
    "Model",
    "ModelMetadata",
    "NoMemoryError",
    "NodeArg",
    "Plan",
    "Port",
    "RunOptions",
    "SessionOptions",
    "UnavailableError",
    "UnpinnedError",
    "UnsupportedError",
    "__version__",
    "compile",
    "devices",
    "fetch",
    "get_available_providers",
    "get_device",
    "load",
    "set_default_logger_severity",
]


def __getattr__(name: str) -> ModuleType:
    """`sprat.backend` imports onnx, so it is loaded on first use."""
    if name == "backend":
        return importlib.import_module("sprat.backend")
    raise AttributeError(f"module 'sprat' has no attribute {name!r}")
