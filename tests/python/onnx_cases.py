"""Running one model through `sprat run`, and judging its outputs with no help from sprat's own comparison."""

import numpy as np
import onnx
from helpers import run_sprat
from onnx import numpy_helper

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
    given = ["--input-dir", inputs] if any(inputs.glob("input_*")) else []
    return run_sprat(
        "run", model_path, "--device", device, *given, "--output-dir", outputs, "--format", "pb", *flags, status=status
    )
