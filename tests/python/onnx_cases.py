"""Building a model, running it through `sprat run`, and judging its outputs with no help from sprat itself."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import DEVICES, read_pb, require_device, run_sprat, value_info
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

RELATIVE_TOLERANCES = {"float64": 1e-3, "float32": 1e-3, "float16": 2e-3, "bfloat16": 1e-2}


def assert_right(got, want, atol=1e-6, name="output"):
    """Shapes, types, integers and narrow floats must match exactly. `want` may be a list of arrays, or None."""
    if want is None or isinstance(want, list):
        assert type(got) is type(want) and len(got or []) == len(want or []), name
        for i, item in enumerate(want or []):
            assert_right(got[i], item, atol, f"{name}.{i}")
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape), name
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, err_msg=name)
        return
    rtol = RELATIVE_TOLERANCES.get(want.dtype.name, 0)
    np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol if rtol else 0, err_msg=name)


def read_value(path, declared):
    """A tensor, sequence or optional, as the graph declares it."""
    kind, convert = {
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }.get(declared.type.WhichOneof("value"), (onnx.TensorProto, numpy_helper.to_array))
    return convert(kind.FromString(path.read_bytes()))


def read_outputs(folder, graph):
    return [read_value(folder / f"output_{i}.pb", declared) for i, declared in enumerate(graph.output)]


def run_folder(model_path, inputs, outputs, device, *flags, status=0):
    """Run a model or artifact on the .pb files in one folder, writing .pb files to another."""
    if device != "ref":
        require_device(device)
    given = ["--input-dir", inputs] if any(inputs.glob("input_*")) else []
    return run_sprat(
        "run", model_path, "--device", device, *given, "--output-dir", outputs, "--format", "pb", *flags, status=status
    )


on_every_device = pytest.mark.parametrize("device", ["ref", *DEVICES])


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def combinations(**choices):
    """Every way to pick one value for each keyword."""
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


class Builder:
    """Makes a graph by calls such as `m.Conv(x, weights, group=2)`. An array becomes a constant, and None an omitted
    input. `outputs=2` asks for several results, and `domain` names the operator's."""

    def __init__(self, folder, device="ref", opset=21, parent=None):
        self.folder, self.device, self.opset, self.ml_opset = folder, device, opset, 3
        self.random = parent.random if parent else np.random.default_rng(1)
        self.numbers = parent.numbers if parent else itertools.count()
        self.nodes, self.constants, self.declared, self.functions, self.feeds = [], [], [], [], {}

    def name(self):
        return f"t{next(self.numbers)}"

    def normal(self, *shape, dtype=np.float32):
        return self.random.standard_normal(shape).astype(dtype)

    def integers(self, low, high, *shape, dtype=np.int64):
        return self.random.integers(low, high, shape).astype(dtype)

    def input(self, array, name=None, shape=None):
        name, array = name or self.name(), np.asarray(array)
        self.feeds[name] = array
        element = value_info(name, array).type.tensor_type.elem_type
        self.declared.append(helper.make_tensor_value_info(name, element, shape or array.shape))
        return name

    def normal_input(self, *shape, dtype=np.float32):
        return self.input(self.normal(*shape, dtype=dtype))

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), self.name()))
        return self.constants[-1].name

    def __getattr__(self, operator):
        def add_node(*inputs, outputs=1, **attributes):
            given = [x if isinstance(x, str) else "" if x is None else self.constant(x) for x in inputs]
            results = [self.name() for _ in range(outputs)]
            self.nodes.append(helper.make_node(operator, given, results, **attributes))
            return results if outputs > 1 else results[0]

        return add_node

    def subgraph(self, body, *examples):
        """The graph that body(builder, *inputs) makes, where the inputs are typed like the examples."""
        inner = Builder(self.folder, parent=self)
        inputs = [inner.input(x, shape=[None] * np.ndim(x)) for x in examples]
        return inner.graph(*[inner.Identity(y) for y in body(inner, *inputs)])

    def graph(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, self.name(), self.declared, results, self.constants)

    def model(self, *outputs):
        domains = {"": self.opset, "com.microsoft": 1, "ai.onnx.ml": self.ml_opset} | {
            function.domain: 1 for function in self.functions
        }
        opsets = [helper.make_opsetid(*pair) for pair in domains.items()]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10, functions=self.functions)

    def save(self, model):
        """Write a model or its bytes, and return the path."""
        path = self.folder / "model.onnx"
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return path

    def run_file(self, path, *flags, status=0):
        """The outputs for `feeds`, or the message if a failure is expected."""
        data = self.folder / self.name()
        data.mkdir()
        for i, (name, array) in enumerate(self.feeds.items()):
            onnx.save_tensor(numpy_helper.from_array(array, name), data / f"input_{i}.pb")
        message = run_folder(path, data, data, self.device, *flags, status=status).stderr
        count = len(list(data.glob("output_*")))
        return message if status else [read_pb(data / f"output_{i}.pb") for i in range(count)]

    def refusal(self, *outputs, flags=()):
        return self.run_file(self.save(self.model(*outputs)), *flags, status=1)

    def by_onnxruntime(self, model):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, self.feeds)

    def by_reference(self, model):
        return [np.asarray(y) for y in ReferenceEvaluator(model).run(None, self.feeds)]

    def compare(self, model, got, want, atol):
        makers = {name: helper.printable_node(node) for node in model.graph.node for name in node.output}
        for declared, ours, theirs in zip(model.graph.output, got, want, strict=True):
            assert_right(ours, np.asarray(theirs), atol, str(makers.get(declared.name)))

    def check(self, *outputs, oracle=None, atol=1e-6):
        """Compare with ONNX Runtime, or another oracle."""
        model = self.model(*outputs)
        self.compare(model, self.run_file(self.save(model)), (oracle or self.by_onnxruntime)(model), atol)

    def expect(self, expected, atol=1e-6):
        """Compare with the arrays that a dictionary has for the outputs."""
        self.check(*expected, oracle=lambda _: expected.values(), atol=atol)

    def check_artifact(self, outputs, other_feeds, *flags, atol=1e-6):
        """Compile once, knowing no values, and compare with ONNX Runtime on several sets of inputs."""
        model, artifact = self.model(*outputs), self.folder / "model.sprat"
        if self.device != "ref":
            require_device(self.device)
        run_sprat("compile", self.save(model), "-o", artifact, "--device", self.device.replace("ref", "cpu"), *flags)
        for feeds in [{}, *other_feeds]:
            self.feeds |= {name: np.asarray(x) for name, x in feeds.items()}
            got = self.run_file(self.save(model) if self.device == "ref" else artifact)
            self.compare(model, got, self.by_onnxruntime(model), atol)
