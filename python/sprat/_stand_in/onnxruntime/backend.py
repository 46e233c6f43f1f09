from sprat.backend import is_compatible, prepare, supports_device
from sprat.backend import run_model as run

__all__ = ["is_compatible", "prepare", "run", "supports_device"]
