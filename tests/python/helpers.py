"""What the Python tests share: where things are, running the program, and writing small models and cases."""

import functools
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
BUILD = (ROOT / os.environ.get("SPRAT_BUILD", "build")).resolve()
SHARED = (ROOT / os.environ.get("SPRAT_SHARED", "../shared")).resolve()
PROGRAM = BUILD / "sprat"


def run_sprat(*arguments, status=0, env=None, **options):
    """Run the program and assert its exit status, unless that is None. `env` adds to the environment."""
    command = [str(PROGRAM), *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=os.environ | (env or {}), **options
    )
    if status is not None:
        assert result.returncode == status, f"{' '.join(command)}\n{result.stdout}{result.stderr}"
    return result


@functools.cache
def device_names():
    return [device["name"] for device in json.loads(run_sprat("devices", "--json").stdout) if device["available"]]


def require_device(kind):
    """Skip the test unless a device of this kind ("cuda", "opencl") is here."""
    if not any(name.split(":")[0] == kind.split(":")[0] for name in device_names()):
        pytest.skip(f"no {kind} device")


def value_info(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def make_model(nodes, inputs, outputs, constants=None, opset=20):
    """Inputs and outputs map names to arrays, which give types and shapes, or are lists of ValueInfoProto."""

    def declare(ports):
        return [value_info(name, np.asarray(x)) for name, x in ports.items()] if isinstance(ports, dict) else ports

    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", declare(inputs), declare(outputs), weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def write_case(folder, model, inputs, outputs):
    """Write a folder for `sprat check`, and return it. Inputs and outputs map names to arrays, in the graph's order."""
    data = Path(folder) / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(model, data.parent / "model.onnx")
    for kind, arrays in (("input", inputs), ("output", outputs)):
        for i, (name, x) in enumerate(arrays.items()):
            onnx.save_tensor(numpy_helper.from_array(np.asarray(x), name), data / f"{kind}_{i}.pb")
    return data.parent


def read_pb(path):
    return numpy_helper.to_array(onnx.load_tensor(path))
