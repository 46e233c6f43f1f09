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
DEVICES = ["cpu", "cuda", "vulkan", "opencl", *os.environ.get("SPRAT_MORE_DEVICES", "").split()]
VALIDATION_ERROR = "Validation Error"  # Vulkan's layers print this


def run_sprat(*arguments, status=0, env=None, **options):
    """Run the program and assert its exit status, unless that is None. `env` adds to the environment."""
    command = [str(PROGRAM), *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=os.environ | (env or {}), **options
    )
    assert VALIDATION_ERROR not in result.stdout, result.stdout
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


def shapes_of(case):
    """The flags that fix a case's inputs at the shapes of its first data set."""
    graph = onnx.load(case / "model.onnx").graph
    weights = {tensor.name for tensor in graph.initializer}
    names = [port.name for port in graph.input if port.name not in weights]
    shapes = {name: read_pb(case / f"test_data_set_0/input_{i}.pb").shape for i, name in enumerate(names)}
    return [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes.items() if shape]


class Affine:
    """A case folder for y = relu(x @ w + b), with inputs x [batch, 4] and b [3]. `batch` may be a name."""

    def __init__(self, folder, batch=2, dtype=np.float32):
        random = np.random.default_rng(0)
        self.x, self.w, self.b = (random.integers(-8, 9, shape).astype(dtype) / 4 for shape in ((2, 4), (4, 3), 3))
        self.y = self.expected(self.x)
        kind = helper.np_dtype_to_tensor_dtype(self.x.dtype)
        nodes = [
            helper.make_node("MatMul", ["x", "w"], ["product"], name="multiply"),
            helper.make_node("Add", ["product", "b"], ["sum"], name="add"),
            helper.make_node("Relu", ["sum"], ["y"], name="clamp"),
        ]
        inputs = [helper.make_tensor_value_info("x", kind, [batch, 4]), value_info("b", self.b)]
        self.proto = make_model(nodes, inputs, [helper.make_tensor_value_info("y", kind, [batch, 3])], {"w": self.w})
        helper.set_model_props(self.proto, {"checkpoint": "spring"})
        self.folder = write_case(folder, self.proto, {"x": self.x, "b": self.b}, {"y": self.y})
        self.model, self.data = self.folder / "model.onnx", self.folder / "test_data_set_0"

    def expected(self, x):
        return np.maximum(x @ self.w + self.b, 0)


def save_identity(path, like):
    """Write the model y = x for arrays like this one, and return its path."""
    onnx.save(make_model([helper.make_node("Identity", ["x"], ["y"])], {"x": like}, {"y": like}, opset=25), path)
    return path


def save_counter(path):
    """Write the model next = total + x, y = -next, on float32 [2], and return its path."""
    nodes = [helper.make_node("Add", ["total", "x"], ["next"]), helper.make_node("Neg", ["next"], ["y"])]
    pair = np.zeros(2, np.float32)
    onnx.save(make_model(nodes, {"x": pair, "total": pair}, {"y": pair, "next": pair}), path)
    return path
