"""sprat in the place of ONNX Runtime, under programs that know nothing of it."""

import os
import pty
import subprocess
import sys

import pytest
from helpers import BUILD, require_device

PACKAGE = """
import importlib.metadata, importlib.util, multiprocessing, sys
import numpy as np
import onnxruntime
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
import neighbour

def engine(path):
    session = onnxruntime.InferenceSession(path, providers=_pybind_state.get_available_providers()[-1:])
    try:
        session.run(None, {"x": np.ones((2, 5), np.float32), "b": np.ones(3, np.float32)})
    except InvalidArgument:
        return type(session).__module__.split(".")[0]

if __name__ == "__main__":
    assert importlib.util.find_spec("onnxruntime")
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(engine(sys.argv[1]), pool.apply(engine, sys.argv[1:]))
    sys.exit(7)
"""


def python(*arguments, env=None, **options):
    env = os.environ | {"PYTHONPATH": str(BUILD / "python")} | (env or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, *map(str, arguments)], env=env, text=True, timeout=120, **options)


@pytest.mark.parametrize("way", ["script", "module", "import"])
def test_a_program_runs_unedited(affine, tmp_path, way):
    (tmp_path / "neighbour.py").touch()
    (script := tmp_path / "program.py").write_text("import sprat.as_onnxruntime" * (way == "import") + PACKAGE)
    start = {
        "script": ["-m", "sprat.as_onnxruntime", script],
        "module": ["-m", "sprat.as_onnxruntime", "-m", "program"],
    }
    result = python(*start.get(way, [script]), affine.model, cwd=tmp_path if way == "module" else affine.folder)
    assert (result.returncode, result.stdout, result.stderr) == (7, "sprat sprat\n", "")


def test_coming_after_onnx_runtime_is_a_warning():
    script = "import onnxruntime, sprat.as_onnxruntime; import onnxruntime; print(onnxruntime.InferenceSession)"
    result = python("-c", script)
    assert "sprat" in result.stdout and "imported before" in result.stderr


def test_listing_providers_opens_no_driver():
    script = "import sprat; print(sprat.get_available_providers(), open('/proc/self/maps').read())"
    output = python("-c", script).stdout
    assert "CPUExecutionProvider" in output and "libcuda" not in output and "libOpenCL" not in output


def test_cuda_is_usable_in_a_child_forked_after_listing(affine):
    require_device("cuda")
    script = """if True:
        import os, sys, sprat
        providers = sprat.get_available_providers()
        if os.fork() == 0:
            print(sprat.InferenceSession(sys.argv[1], providers=providers).model.device)
        else:
            os.wait()"""
    assert python("-c", script, affine.model).stdout == "cuda:0\n"


def test_cuda_is_not_listed_without_nvrtc():
    require_device("cuda")
    result = python("-c", "import sprat; print(sprat.get_available_providers())", env={"SPRAT_NVRTC": "absent.so"})
    assert "CPU" in result.stdout and "CUDA" not in result.stdout


def test_a_long_compilation_says_so_on_a_terminal(affine, tmp_path):
    (slow := tmp_path / "slow").write_text('#!/bin/sh\nsleep 3\nexec cc "$@"\n')
    slow.chmod(0o755)
    script = "import sys, time, sprat; sprat.compile(sys.argv[1], 'cpu'); time.sleep(2.2); sys.exit('end')"
    for is_cached in 0, 1:
        reader, terminal = pty.openpty()
        python("-c", script, affine.model, env={"SPRAT_CC": str(slow)}, stderr=terminal)
        said = os.read(reader, 4096)
        os.close(reader)
        os.close(terminal)
        assert said.endswith(b"end\r\n") and (b"compiling" in said) != is_cached
