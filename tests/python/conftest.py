"""Fixtures for every Python test. $SPRAT_BUILD names the build folder, and $SPRAT_SHARED the optional model folder."""

import os
import re
import subprocess
import sys

import pytest
from helpers import BUILD, ROOT, SHARED, Affine, require_device

sys.path.insert(0, str(BUILD / "python"))

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime

OPENCL_SAMPLE_STEP = 8


def pytest_collection_modifyitems(config, items):
    """OpenCL drivers take seconds to build a program, so of the tests written for every device they get a sample from
    each file, unless $SPRAT_ALL_OPENCL_TESTS or $SPRAT_ALL_NODE_TESTS is set."""
    if os.environ.get("SPRAT_ALL_OPENCL_TESTS") or os.environ.get("SPRAT_ALL_NODE_TESTS"):
        return
    by_file = {}
    for item in items:
        if item.path.name not in ("test_opencl.py", "test_examples.py") and "opencl" in re.split(r"[-\[\]]", item.name):
            by_file.setdefault(item.path, []).append(item)
    left_out = {item for tests in by_file.values() for i, item in enumerate(tests) if i % OPENCL_SAMPLE_STEP}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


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


@pytest.fixture(params=["cpu", "cuda", "opencl"])
def device(request):
    """Run the test on each kind of device. `-k cuda` picks one."""
    require_device(request.param)
    return request.param


@pytest.fixture(params=["ref", "cpu", "cuda", "opencl"])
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
