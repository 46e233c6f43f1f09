"""Fixtures for every Python test. $SPRAT_BUILD names the build folder, and $SPRAT_SHARED the optional model folder."""

import os
import re
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from helpers import BUILD, DEVICES, ROOT, SHARED, Affine, require_device

sys.path.insert(0, str(BUILD / "python"))

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime
os.environ.setdefault("POCL_DEVICES", "pthread pthread")  # two devices, for models in stages

OPENCL_SAMPLE_STEP, VULKAN_SAMPLE_STEP = 12, 40
VALIDATION_LAYER = Path("/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json")


def sampled_on(kind, items):
    """The tests that are written for every device, unless $SPRAT_ALL_<KIND>_TESTS or $SPRAT_ALL_NODE_TESTS is set."""
    if os.environ.get(f"SPRAT_ALL_{kind.upper()}_TESTS") or os.environ.get("SPRAT_ALL_NODE_TESTS"):
        return []
    return [item for item in items if item.path.name != f"test_{kind}.py" and kind in re.split(r"[-\[\]]", item.name)]


def pytest_collection_modifyitems(config, items):
    """OpenCL and Vulkan drivers take seconds to build a program, so they get a sample: OpenCL some of each file and all
    the examples, and Vulkan some that are picked by their names, but no example."""
    by_file = {}
    for item in sampled_on("opencl", items):
        by_file.setdefault(item.path.name, []).append(item)
    by_file.pop("test_examples.py", None)
    left_out = {item for tests in by_file.values() for i, item in enumerate(tests) if i % OPENCL_SAMPLE_STEP}
    for item in sampled_on("vulkan", items):
        if zlib.crc32(item.name.encode()) % VULKAN_SAMPLE_STEP or item.path.name == "test_examples.py":
            left_out.add(item)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def vulkan_layers(request, monkeypatch):
    """Vulkan's tests run under the validation layers, unless $VK_INSTANCE_LAYERS says otherwise. Mesa's software driver
    is told not to optimise, which halves their time."""
    if "vulkan" not in request.node.nodeid:
        return
    monkeypatch.setenv("GALLIVM_PERF", "nopt")
    if VALIDATION_LAYER.exists() and "VK_INSTANCE_LAYERS" not in os.environ:
        monkeypatch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        monkeypatch.setenv("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the user's cache and choice of device out of the tests."""
    os.environ["XDG_CACHE_HOME"] = os.environ.get("SPRAT_TEST_CACHE") or str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("SPRAT_DEVICE", None)


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party models and regression cases."""
    if not (SHARED / "models").is_dir():
        pytest.skip(f"{SHARED} is not there")
    return SHARED


@pytest.fixture(params=DEVICES)
def device(request):
    """Run the test on each kind of device. `-k cuda` picks one."""
    require_device(request.param)
    return request.param


@pytest.fixture(params=["ref", *DEVICES])
def any_device(request):
    """The same, and on the evaluator."""
    if request.param != "ref":
        require_device(request.param)
    return request.param


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The model that `make demo` uses."""
    path = tmp_path_factory.mktemp("demo") / "demo.onnx"
    subprocess.run([sys.executable, ROOT / "examples/make_demo.py", path], check=True)
    return path


@pytest.fixture
def affine(tmp_path):
    """A case of the smallest model with weights and two inputs."""
    return Affine(tmp_path / "affine")
