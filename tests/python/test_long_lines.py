"""Selection, scans and scatters on lines long enough for vectors, batches and a GPU's threads, against ONNX Runtime.

The target opencl:gpu runs the kernels that threads share on any OpenCL device.
"""

import os
import platform

import numpy as np
import onnxruntime
import pytest
from helpers import make_model, require_device
from onnx import helper

import sprat

RANDOM = np.random.default_rng(0)
TARGETS = ["cpu", "cpu:x86-64-v3", "cpu:x86-64", "cuda", "vulkan", "opencl:gpu", "opencl"]
CASES = {}


def whole(low, high, *shape, dtype=np.float32):
    """Few values, so that there are many ties."""
    return RANDOM.integers(low, high, shape).astype(dtype)


def boxes(batch, count):
    corners = whole(0, 200, batch, count, 2)
    return np.concatenate([corners, corners + whole(-25, 25, batch, count, 2)], 2)


def case(label, operator, make, constants=(), outputs=1, most=5000, **attributes):
    """`make` gives the inputs for a size, which varies up to `most`. The constants follow them."""
    CASES[f"{operator}-{label}"] = (operator, make, [np.asarray(x) for x in constants], outputs, most, attributes)


def suppression(limit, *thresholds):
    return [[limit], *(np.float32([x]) for x in thresholds)]


case("few", "TopK", lambda n: [whole(-99, 99, 3, n + 7)], [[7]], 2)
case("of-classes", "TopK", lambda n: [whole(-99, 99, 9, n + 3)], [[3]], 2, most=80)
case("batches", "TopK", lambda n: [whole(-999, 999, n + 100)], [[100]], 2, most=40000, largest=0)
case("rising", "TopK", lambda n: [np.arange(n + 40, dtype=np.float32)], [[40]], 2)
case("all-int64", "TopK", lambda n: [whole(-99, 99, 2, n, dtype=np.int64) << 33, np.array([n])], outputs=2)
case(
    "columns-float64",
    "TopK",
    lambda n: [whole(-9, 9, n, 3, dtype=np.float64), np.array([(n + 2) // 3])],
    outputs=2,
    axis=0,
)
case("short", "TopK", lambda n: [whole(-9, 9, n, 8, dtype=np.int32)], [[2]], 2, most=50)
case("sparse", "NonZero", lambda n: [whole(0, 30, 7, n) // 29])
case("dense", "NonZero", lambda n: [whole(0, 30, n, dtype=bool)])
case("rows", "Compress", lambda n: [whole(0, 99, n, 3), whole(0, 2, n, dtype=bool)], axis=0)
case("unsorted", "Unique", lambda n: [whole(-300, 300, n)], outputs=4, sorted=0)
case("limit", "NonMaxSuppression", lambda n: [boxes(2, n), whole(0, 200, 2, 3, n)], suppression(9, 0.3, 150))
case(
    "all",
    "NonMaxSuppression",
    lambda n: [boxes(1, n), whole(-99, 99, 1, 2, n)],
    suppression(2**63 - 1, 0.25),
    most=2500,
)
case("given-limit", "NonMaxSuppression", lambda n: [boxes(1, n), whole(0, 9, 1, 2, n), np.array([n // 9])], most=300)
case("rows", "CumSum", lambda n: [whole(-9, 9, 2, n)], [1], most=20000)
case("columns", "CumSum", lambda n: [whole(-9, 9, 2, n, 21, dtype=np.int64)], [1], most=600)
case(
    "last-wins",
    "ScatterElements",
    lambda n: [whole(0, 9, 2, 99), whole(-99, 99, 2, n, dtype=np.int64), whole(0, 999, 2, n)],
    axis=1,
)
case(
    "columns",
    "ScatterElements",
    lambda n: [whole(0, 9, 50, 19), whole(0, 50, n, 19, dtype=np.int64), whole(0, 99, n, 19)],
    most=300,
    reduction="max",
)
case(
    "rows",
    "ScatterND",
    lambda n: [whole(0, 9, 70, 37), whole(0, 70, n, 1, dtype=np.int64), whole(0, 99, n, 37)],
    reduction="add",
)


def build(name, varies):
    """The model, and the ranges of its sizes."""
    operator, make, constants, outputs, most, attributes = CASES[name]
    ports, ranges = [], {}
    for i, (least, x) in enumerate(zip(make(1), make(most))):
        shape = [f"n{low}" if varies and low != high else high for low, high in zip(least.shape, x.shape)]
        ranges |= {size: (low, high) for size, low, high in zip(shape, least.shape, x.shape) if size != high}
        ports.append(helper.make_tensor_value_info(f"x{i}", helper.np_dtype_to_tensor_dtype(x.dtype), shape))
    weights = {f"c{i}": x for i, x in enumerate(constants)}
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(operator, [*(port.name for port in ports), *weights], results, **attributes)
    model = make_model([node], ports, [helper.make_empty_tensor_value_info(y) for y in results], weights)
    return model.SerializeToString(), ranges


def compile_for(source, target, **options):
    require_device(target)
    if target.startswith("cpu:x86") and platform.machine() != "x86_64":
        pytest.skip("this is no x86 processor")
    return sprat.compile(source, target, **options)


RUNS = [
    (name, target, varies)
    for i, name in enumerate(CASES)
    for j, target in enumerate(TARGETS)
    for varies in (False, True)
    if target in ("cpu", "cuda") or (i + j + 2 * varies) % 4 == 0 or os.environ.get("SPRAT_ALL_NODE_TESTS")
]


@pytest.mark.parametrize(("name", "target", "varies"), RUNS)
def test_long_lines_agree_with_onnx_runtime(name, target, varies):
    _, make, _, _, most, _ = CASES[name]
    source, ranges = build(name, varies)
    model = compile_for(source, target, dims=ranges)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # its threads scatter in no set order
    peer = onnxruntime.InferenceSession(source, options)
    for size in (most, 1, 17, most // 2 + 1) if varies else (most,):
        feeds = {f"x{i}": x for i, x in enumerate(make(size))}
        for actual, expected in zip(model(feeds).values(), peer.run(None, feeds), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True, err_msg=f"at {size}")


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("target", ["ref", "cpu", "cuda", "vulkan", "opencl:gpu"])
def test_nan_is_largest_and_zeros_tie(target, largest):
    x = RANDOM.choice(np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1]), 3000)
    node = helper.make_node("TopK", ["x", "k"], ["values", "places"], largest=largest)
    source = make_model([node], {"x": x}, [helper.make_empty_tensor_value_info("places")], {"k": [2500]})
    model = sprat.compile(source, target) if target == "ref" else compile_for(source, target)
    ranks = np.nan_to_num(x, nan=3, posinf=2, neginf=-2)
    np.testing.assert_array_equal(model(x=x)["places"], np.argsort(-ranks if largest else ranks, kind="stable")[:2500])


@pytest.mark.parametrize(("lowest", "kept"), [(None, [3, 0, 2]), (-np.inf, [3, 0]), (np.nan, [])])
def test_no_nan_score_passes(any_device, lowest, kept):
    apart = np.arange(4, dtype=np.float32)[None, :, None] * 2 + np.float32([0, 0, 1, 1])
    inputs = {"boxes": apart, "scores": np.float32([[[0, np.nan, -np.inf, np.inf]]])}
    constants = {"limit": [4], "overlap": np.float32([0.5])} | (
        {} if lowest is None else {"lowest": np.float32([lowest])}
    )
    node = helper.make_node("NonMaxSuppression", [*inputs, *constants], ["y"])
    source = make_model([node], inputs, [helper.make_empty_tensor_value_info("y")], constants)
    assert sprat.compile(source, any_device)(inputs)["y"][:, 2].tolist() == kept
