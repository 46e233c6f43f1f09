"""Everything that ONNX Runtime's modules offer, under its names."""

from sprat import errors
from sprat._ort_interface import *  # noqa: F403

Fail = RuntimeException = EngineError = errors.Error
InvalidArgument = InvalidGraph = errors.InvalidError
InvalidProtobuf = errors.DamagedError
NoSuchFile = NoModel = errors.FileError
NotImplemented = errors.UnsupportedError
EPFail = errors.DeviceError


def get_version_string() -> str:
    """Of the ONNX Runtime whose interface this is. Packages compare it."""
    return "1.23.0"
