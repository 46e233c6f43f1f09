"""What the C extension calls when it is off a step's fast path."""

import dataclasses
import logging
import math
from typing import Any, NoReturn

from sprat import _core, errors
from sprat._arrays import as_array, describe, numpy_dtype
from sprat._cuda import DeviceArray

__all__ = ["describe", "leading_part", "log", "make_error", "numpy_dtype", "refuse_inputs"]

_ERRORS: dict[int, type[errors.Error]] = {
    1: errors.InvalidError,
    2: errors.DamagedError,
    3: errors.UnsupportedError,
    4: errors.UnavailableError,
    5: errors.NoMemoryError,
    6: errors.FileError,
    7: errors.DeviceError,
    8: errors.LimitError,
    9: errors.MismatchError,
    10: errors.UnpinnedError,
}


def make_error(status: int, message: bytes) -> errors.Error:
    return _ERRORS.get(status, errors.Error)(message.decode(errors="replace"))


def log(message: bytes) -> None:
    logging.getLogger("sprat").warning("%s", message.decode(errors="replace"))


def leading_part(buffer: Any, shape: tuple[int, ...]) -> Any:
    """The result within a caller's buffer that has more room than it needed."""
    if isinstance(buffer, DeviceArray):
        return dataclasses.replace(buffer, shape=shape)
    if not hasattr(buffer, "reshape"):  # DLPack asks for no methods
        buffer = as_array(buffer)
    return buffer.reshape(-1)[: math.prod(shape)].reshape(shape)


def refuse_inputs(model: object, given: dict[str, Any]) -> NoReturn:
    ports = _core.describe(model)["inputs"]
    names = [port[0] for port in ports]
    faults = [f"no input is named {name!r}" for name in given if name not in names]
    faults += [f"input {name!r} is missing" for name, *_, state in ports if state < 0 and name not in given]
    raise errors.InvalidError(f"{'; '.join(faults)}; the model has {', '.join(map(repr, names)) or 'no inputs'}")
