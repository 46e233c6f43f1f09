"""The names that both `import sprat as ort` and sprat.as_onnxruntime offer."""

from sprat._ort_values import IOBinding, OrtValue
from sprat._providers import get_all_providers, get_available_providers, get_device
from sprat.inference_session import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def disable_telemetry_events() -> None:
    """sprat has none."""


def enable_telemetry_events() -> None:
    """sprat has none."""


def preload_dlls(*_: object, **__: object) -> None:
    """sprat uses neither cuBLAS nor cuDNN."""


def set_default_logger_verbosity(_verbosity: int) -> None:
    """sprat logs only warnings."""
