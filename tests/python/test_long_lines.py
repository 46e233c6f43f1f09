"""Sorts, scans and suppression on lines long enough for a GPU's threads to share, against the evaluator."""

import numpy as np
import pytest
from helpers import make_model, require_device, run_sprat
from onnx import TensorProto, helper, save
from onnx.helper import make_node

RANDOM = np.random.default_rng(0)
CORNERS = RANDOM.integers(0, 60, (2, 700, 2))
SCORES = RANDOM.integers(0, 200, (2, 3, 700)).astype(np.float32)  # with many ties
CASES = {
    "sort": (make_node("TopK", ["x", "k"], ["values", "y"]), {"x": SCORES}, {"k": [650]}),
    "scan": (make_node("CumSum", ["x", "axis"], ["y"]), {"x": RANDOM.integers(-9, 9, (3, 1031, 2))}, {"axis": 1}),
} | {
    f"suppress_{most}": (
        make_node("NonMaxSuppression", ["boxes", "x", "most", "overlap", "least"], ["y"]),
        {"boxes": np.concatenate([CORNERS, CORNERS + 12], 2).astype(np.float32), "x": SCORES},
        {"most": [most], "overlap": np.float32([0.31]), "least": np.float32([20])},
    )
    for most in (9, 700)
}


@pytest.mark.parametrize("target", ["cpu", "cuda", "opencl:gpu"])
@pytest.mark.parametrize("name", CASES)
def test_long_lines_match_the_evaluator(tmp_path, name, target):
    require_device(target)
    node, inputs, constants = CASES[name]
    result = helper.make_tensor_value_info("y", TensorProto.INT64, None)
    save(make_model([node], inputs, [result], constants), tmp_path / "model.onnx")
    for i, x in enumerate(inputs.values()):
        np.save(tmp_path / f"input_{i}.npy", x)

    def answer(device):
        folder = tmp_path / device.partition(":")[0]
        run_sprat("run", tmp_path / "model.onnx", "--device", device, "--input-dir", tmp_path, "--output-dir", folder)
        return np.load(folder / "output_0.npy")

    want = answer("ref")
    assert want.size > 100
    np.testing.assert_array_equal(answer(target), want)
