"""ONNX's own node tests, through `sprat run`. Each is right, or is refused and listed in refused_node_tests.txt.

Compiled devices take every 16th case, unless $SPRAT_ALL_NODE_TESTS is set.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import read_pb
from onnx_cases import assert_right, read_outputs, run_folder

SUITE = Path(onnx.__file__).parent / "backend/test/data/node"
if not SUITE.is_dir():
    pytest.skip(f"onnx {onnx.__version__} does not ship its node tests; 1.21 does", allow_module_level=True)
LISTED = Path(__file__).with_name("refused_node_tests.txt").read_text().splitlines()
REFUSALS = dict(line.split(maxsplit=1) for line in LISTED if line and not line.startswith("#"))

# These expect the numbers that NumPy's generator happens to draw.
CASES = sorted(path.name for path in SUITE.iterdir() if not path.name.startswith(("test_bernoulli", "test_training_")))
STEP = 1 if os.environ.get("SPRAT_ALL_NODE_TESTS") else 16
RUNS = [("ref", case) for case in CASES] + [(d, case) for d in ("cpu", "cuda", "opencl") for case in CASES[::STEP]]

# The suite's answers to these wrap round, though the specification says to saturate, as ONNX Runtime also does.
ERRATA = [case for case in CASES if case.startswith("test_qlinearmatmul") and "_int8" in case]


def saturated_product(data):
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (
        read_pb(data / f"input_{i}.pb").astype(float) for i in range(8)
    )
    exact = np.rint((a - a_zero) @ (b - b_zero) * a_scale * b_scale / scale) + zero
    saturated = exact.clip(-128, 127)
    assert (saturated != exact).any()
    return np.where(saturated == exact, read_pb(data / "output_0.pb"), saturated).astype(np.int8)


def test_the_suite_is_whole_and_few_cases_are_refused():
    assert len(CASES) == 1666
    assert set(REFUSALS) <= set(CASES)
    assert len(CASES) - len(REFUSALS) - len(ERRATA) >= 1550


@pytest.mark.parametrize(("kind", "case"), RUNS)
def test_node(kind, case, tmp_path):
    model, data = SUITE / case / "model.onnx", SUITE / case / "test_data_set_0"
    if case in REFUSALS:
        assert REFUSALS[case] in run_folder(model, data, tmp_path, kind, status=1).stderr
        assert not any(tmp_path.iterdir())
        return
    run_folder(model, data, tmp_path, kind)
    graph = onnx.load(model).graph
    expected = [saturated_product(data)] if case in ERRATA else read_outputs(data, graph)
    for got, want in zip(read_outputs(tmp_path, graph), expected, strict=True):
        assert_right(got, want, 1e-6 * (np.abs(want).max() if case.startswith(("test_dft", "test_stft")) else 1))
