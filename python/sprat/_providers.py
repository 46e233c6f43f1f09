"""ONNX Runtime's execution providers, as sprat's devices."""

import functools
import itertools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from sprat import _program

Provider = str | tuple[str, Mapping[str, Any]]

PROVIDERS = {
    "cuda": "CUDAExecutionProvider",
    "vulkan": "VulkanExecutionProvider",
    "opencl": "OpenCLExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
_KINDS = {provider: kind for kind, provider in PROVIDERS.items()} | {"TensorrtExecutionProvider": "cuda"}


@functools.cache
def _list_devices(*_settings: str | None) -> list[dict[str, Any]]:
    """Another process looks, since one that has started CUDA leaves it unusable in the children that it forks."""
    return [device for device in _program.ask("devices") if device["available"]]


def _devices() -> list[dict[str, Any]]:
    settings = ("CUDA_VISIBLE_DEVICES", "VK_DRIVER_FILES", "OCL_ICD_VENDORS", "SPRAT_NVRTC")
    return _list_devices(*map(os.environ.get, settings))


def get_all_providers() -> list[str]:
    return list(PROVIDERS.values())


def get_available_providers() -> list[str]:
    """The GPUs that models can be compiled for, and the CPU."""
    kinds = {d["name"].split(":")[0] for d in _devices() if "gpu" in d["abilities"] and "cannot_compile" not in d}
    return [provider for kind, provider in PROVIDERS.items() if kind in kinds or kind == "cpu"]


def get_device() -> str:
    return "GPU" if len(get_available_providers()) > 1 else "CPU"


def choose_device(
    providers: Sequence[Provider], provider_options: Sequence[Mapping[str, Any]], must_compile: bool
) -> tuple[str, Mapping[str, Any]]:
    """The first provider that works, with its options. As in ONNX Runtime, the CPU is the last resort."""
    for provider, options in itertools.zip_longest(providers, provider_options, fillvalue=None):
        name, options = provider if isinstance(provider, tuple | list) else (str(provider), options or {})
        kind = _KINDS.get(name)
        if kind == "cpu":
            break
        device = f"{kind}:{options.get('device_id', 0)}"
        found = next((here for here in _devices() if here["name"] == device), None) if kind else None
        if found and not (must_compile and "cannot_compile" in found):
            return device, options
        logging.getLogger("sprat").warning(
            "%s is not available%s", name, f": {found['cannot_compile']}" if found else ""
        )
    return "cpu", {}
