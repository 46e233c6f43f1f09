from ._pybind_state import *  # noqa: F403
