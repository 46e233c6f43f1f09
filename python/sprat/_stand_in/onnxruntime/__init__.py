"""sprat under ONNX Runtime's name."""

import pkgutil

from . import capi
from .capi._pybind_state import *  # noqa: F403

__version__ = capi._pybind_state.get_version_string()

# An installed ONNX Runtime still gives those of its tools that are plain Python.
__path__ = pkgutil.extend_path(__path__, __name__)  # noqa: F405
