"""Operators that compute with their inputs' sizes: compiled once for a range, and run at several sizes in it.

The CPU takes every fifth case, unless $SPRAT_ALL_NODE_TESTS is set.
"""

import itertools
import os

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import make_model, run_sprat
from onnx import helper

import sprat

RANDOM = np.random.default_rng(0)
CASES = {}


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def f32(*values):
    return np.array(values, np.float32)


class Fed:
    """An input whose shape may name sizes. `make` takes the shape and the sizes."""

    def __init__(self, *shape, make=lambda shape, _: floats(*shape)):
        self.shape, self.make = shape, make

    def at(self, sizes):
        return self.make([sizes.get(size, size) for size in self.shape], sizes)


def case(label, operator, inputs, ranges, outputs=1, opset=20, **attributes):
    """An input is Fed, a constant or None."""
    domain, _, kind = operator.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    node = helper.make_node(kind, names, [f"y{i}" for i in range(outputs)], domain=domain, **attributes)
    CASES[f"{kind}-{label}"] = (node, dict(zip(names, inputs)), ranges, opset)


def build(name):
    node, inputs, ranges, opset = CASES[name]
    fed = {key: x for key, x in inputs.items() if isinstance(x, Fed)}
    largest = {key: high for key, (_, high) in ranges.items()}
    ports = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.at(largest).dtype), x.shape)
        for key, x in fed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(output) for output in node.output]
    constants = {key: x for key, x in inputs.items() if isinstance(x, np.ndarray)}
    model = make_model([node], ports, outputs, constants, opset)
    if node.domain not in [known.domain for known in model.opset_import]:
        model.opset_import.append(helper.make_opsetid(node.domain, 1))
    return model.SerializeToString(), fed, ranges


def sizes_to_try(ranges):
    """The largest comes first, so that it leaves values behind in the room that the others do not use."""
    choices = [[high, low, low + 1, high - 1, (low + high) // 2, low + 2] for low, high in ranges.values()]
    for turn, shift in itertools.product(range(6), range(min(len(ranges), 2))):
        yield {key: choices[i][(turn + shift * i) % 6] for i, key in enumerate(ranges)}


# ---- Reductions and products ----

ROWS = {"n": (0, 5), "t": (1, 19)}
IMAGE = {"n": (1, 3), "h": (1, 13), "w": (1, 18)}
LARGER = {"n": (1, 3), "h": (5, 14), "w": (5, 19)}
PICTURE = Fed("n", 4, "h", "w")
case("time", "ReduceMean", [Fed("n", "t", 3), np.array([1])], ROWS)
case("first", "ArgMax", [Fed("n", "t")], ROWS, axis=1)
case("last", "ArgMin", [Fed("n", "t")], ROWS, axis=1, select_last_index=1)
case("empty", "Hardmax", [Fed("n", "t")], {"n": (1, 3), "t": (0, 9)})
case("time", "LogSoftmax", [Fed("n", "t")], ROWS)
case("back", "CumSum", [Fed("n", "t"), np.array(1)], ROWS, reverse=1, exclusive=1)
case("rows", "LayerNormalization", [Fed("n", "t", 8), floats(8), floats(8)], ROWS)
case("image", "InstanceNormalization", [PICTURE, floats(4), floats(4)], LARGER)
case("image", "GroupNormalization", [PICTURE, floats(4), floats(4)], LARGER, opset=21, num_groups=2)
case("image", "LRN", [PICTURE], IMAGE, size=3, alpha=0.5)
case("image", "GlobalAveragePool", [PICTURE], IMAGE)
case("depth", "MatMul", [Fed("n", 3, "t"), Fed("n", "t", "t")], ROWS)
case("rows", "Gemm", [Fed("t", "n"), Fed("t", 5), floats(5)], ROWS, transA=1, alpha=0.5)
case(
    "scores",
    "Einsum",
    [Fed("n", "t", 2, 4), Fed("n", "t", 2, 4)],
    ROWS | {"n": (1, 3)},
    equation="bqhd,bkhd->bhqk",
)
case("diagonal", "Einsum", [Fed("h", "h", "w"), Fed("w")], IMAGE, equation="iij,j->i")
case("batch", "Det", [Fed("t", 3, 3)], ROWS)

# ---- Windows ----

for padding, stride in itertools.product(["SAME_UPPER", "SAME_LOWER"], [1, 2, 3]):
    same = {"auto_pad": padding, "strides": [stride] * 2}
    case(f"{padding}-{stride}", "Conv", [PICTURE, floats(6, 2, 3, 4), floats(6)], IMAGE, group=2, **same)
    case(f"{padding}-{stride}", "MaxPool", [PICTURE], IMAGE, kernel_shape=[3, 4], **same)
    case(f"{padding}-{stride}", "AveragePool", [PICTURE], IMAGE, kernel_shape=[3, 4], **same)
    case(f"{padding}-{stride}", "ConvTranspose", [PICTURE, floats(4, 2, 3, 4)], IMAGE, **same)
case("padded", "Conv", [PICTURE, floats(8, 4, 3, 3)], IMAGE, pads=[1] * 4, strides=[2, 2])
case("line", "Conv", [Fed("n", 4, "t"), floats(5, 4, 3), floats(5)], ROWS, pads=[3, 3], dilations=[3])
case("volume", "Conv", [Fed("n", 2, "h", "w", "h"), floats(3, 2, 3, 2, 3)], IMAGE, pads=[1] * 6, strides=[2, 1, 2])
case("line", "ConvTranspose", [Fed("n", 4, "w"), floats(4, 3, 16), floats(3)], IMAGE, pads=[4, 4], strides=[8])
case("doubling", "ConvTranspose", [PICTURE, floats(4, 3, 2, 2)], IMAGE, strides=[2, 2])
case(
    "uneven",
    "ConvTranspose",
    [PICTURE, floats(4, 1, 3, 3)],
    IMAGE,
    strides=[2, 3],
    pads=[1, 0, 0, 1],
    output_padding=[1, 2],
    group=2,
)
for ceil in 0, 1:
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 1, 1], "ceil_mode": ceil}
    case(f"ceil{ceil}", "MaxPool", [PICTURE], IMAGE, outputs=2, **window)
    for counts in 0, 1:
        case(f"ceil{ceil}-{counts}", "AveragePool", [PICTURE], IMAGE, count_include_pad=counts, **window)
case("plain", "AveragePool", [PICTURE], LARGER, kernel_shape=[3, 2], strides=[3, 2])

# ---- Sampling ----


def sizes_from_data(shape, sizes):
    return np.array([sizes["n"], 4, sizes["w"] + 2, 2 * sizes["h"] - 1])


def boxes(shape, _):
    corners = RANDOM.uniform(-2, 12, (shape[0], 2))
    return np.hstack([corners, corners + RANDOM.uniform(0, 14, corners.shape)]).astype(np.float32)


for mode, mapping in itertools.product(
    ["nearest", "linear", "cubic"],
    ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"],
):
    how = {"mode": mode, "coordinate_transformation_mode": mapping}
    case(f"{mode}-{mapping}-whole", "Resize", [PICTURE, None, f32(1, 1, 2, 4)], IMAGE, **how)
    case(f"{mode}-{mapping}-parts", "Resize", [PICTURE, None, f32(1, 1, 0.5, 1.73)], LARGER, **how)
    case(f"{mode}-{mapping}-fixed", "Resize", [PICTURE, None, None, np.array([8, 16])], IMAGE, axes=[2, 3], **how)
case("data", "Resize", [PICTURE, None, None, Fed(4, make=sizes_from_data)], IMAGE, mode="linear")
case(
    "scales",
    "Resize",
    [PICTURE, None, Fed(2, make=lambda _, s: f32(s["w"] / 8, 1.25))],
    LARGER,
    mode="linear",
    axes=[2, 3],
)
case("antialias", "Resize", [PICTURE, None, None, np.array([3, 4])], LARGER, mode="linear", antialias=1, axes=[2, 3])
case(
    "aspect",
    "Resize",
    [PICTURE, None, None, np.array([9, 9])],
    LARGER,
    mode="linear",
    axes=[2, 3],
    keep_aspect_ratio_policy="not_larger",
)
case(
    "region",
    "Resize",
    [PICTURE, Fed(4, make=lambda _, s: f32(0.11, s["h"] / 41, 0.83, 1.23)), None, np.array([4, 4])],
    LARGER,
    mode="linear",
    axes=[2, 3],
    coordinate_transformation_mode="tf_crop_and_resize",
)
case("nearest", "Upsample", [PICTURE, f32(1, 1, 2, 1.5)], IMAGE, opset=9)
for border, corners in itertools.product(["zeros", "border", "reflection"], [0, 1]):
    case(
        f"{border}-{corners}",
        "GridSample",
        [PICTURE, Fed("n", "w", "h", 2)],
        LARGER,
        padding_mode=border,
        align_corners=corners,
    )
case("data", "AffineGrid", [Fed("n", 2, 3), Fed(4, make=sizes_from_data)], LARGER)
REGIONS = [Fed(2, 4, "h", "w"), Fed("r", 4, make=boxes), Fed("r", make=lambda shape, _: RANDOM.integers(0, 2, shape))]
for samples in 0, 2:
    case(
        f"{samples}",
        "RoiAlign",
        REGIONS,
        {"r": (0, 7), "h": (1, 13), "w": (1, 18)},
        output_height=3,
        output_width=2,
        sampling_ratio=samples,
    )


# ---- Attention, recurrence and signals ----


def integers(kind, high):
    return lambda shape, _: RANDOM.integers(0, high, shape).astype(kind)


def lengths(shape, sizes):
    return RANDOM.integers(1, sizes["t"] + 1, shape).astype(np.int32)


TEXT = {"n": (1, 3), "t": (1, 9), "p": (0, 11)}
WORDS, PAST = Fed("n", "t", 16), Fed("n", 2, "p", 8)
ANGLES = [np.cos(floats(24, 4)), np.sin(floats(24, 4))]
case(
    "past",
    "Attention",
    [Fed("n", 4, "t", 8), *[Fed("n", 2, "t", 8)] * 2, None, PAST, PAST],
    TEXT,
    outputs=3,
    opset=23,
    is_causal=1,
)
case("mask", "Attention", [WORDS, WORDS, WORDS, Fed("t", "t")], TEXT, opset=24, q_num_heads=2, kv_num_heads=2)
case(
    "ids", "RotaryEmbedding", [WORDS, *ANGLES, Fed("n", "t", make=integers(np.int64, 24))], TEXT, opset=23, num_heads=2
)
case(
    "lengths",
    "com.microsoft.Attention",
    [WORDS, floats(16, 48) / 4, floats(48), Fed("n", make=lengths)],
    TEXT,
    num_heads=2,
)
case(
    "past",
    "com.microsoft.MultiHeadAttention",
    [WORDS, WORDS, WORDS, None, None, None, PAST, PAST],
    TEXT | {"p": (1, 11)},
    outputs=3,
    num_heads=2,
    unidirectional=1,
)
TOTALS = [
    Fed("n", make=lambda shape, s: np.full(shape, s["p"], np.int32)),
    Fed(make=lambda _, s: np.array(s["p"] + 1, np.int32)),
]
case(
    "token",
    "com.microsoft.GroupQueryAttention",
    [Fed("n", 1, 32), *[Fed("n", 1, 16)] * 2, PAST, PAST, *TOTALS],
    TEXT,
    outputs=3,
    num_heads=4,
    kv_num_heads=2,
)
case(
    "words",
    "com.microsoft.EmbedLayerNormalization",
    [Fed("n", "t", make=integers(np.int32, 7)), None, floats(7, 8), floats(9, 8), None, floats(8), floats(8)],
    TEXT,
    outputs=2,
)
for kind, gates, states in ("LSTM", 4, 2), ("GRU", 3, 1):
    layer = [Fed("t", "n", 3), floats(2, gates * 4, 3), floats(2, gates * 4, 4), floats(2, gates * 8)]
    both = {"outputs": 1 + states, "direction": "bidirectional", "hidden_size": 4}
    case("plain", kind, layer, TEXT, **both)
    case("lengths", kind, [*layer, Fed("n", make=lengths), Fed(2, "n", 4)], TEXT, **both)
case("signal", "STFT", [Fed("n", "s", 1), np.array(3), floats(8)], {"n": (1, 3), "s": (8, 41)})
case("padded", "DFT", [Fed("n", "t", 2), np.array(8), np.array(1)], TEXT)
case("data", "HannWindow", [Fed(make=lambda _, s: np.array(s["h"]))], LARGER)

# ---- Quantised and classical ----

case("rows", "DynamicQuantizeLinear", [Fed("n", "t")], TEXT, outputs=3)
case(
    "depth",
    "MatMulInteger",
    [Fed("n", "t", make=integers(np.uint8, 256)), Fed("t", 5, make=integers(np.uint8, 256)), np.array(3, np.uint8)],
    TEXT,
)
case(
    "image",
    "ConvInteger",
    [
        Fed("n", 2, "h", "w", make=integers(np.uint8, 256)),
        np.arange(54, dtype=np.uint8).reshape(3, 2, 3, 3),
        np.array(9, np.uint8),
    ],
    IMAGE,
    pads=[1] * 4,
)
case(
    "rows",
    "ai.onnx.ml.LinearClassifier",
    [Fed("t", 4)],
    TEXT,
    outputs=2,
    coefficients=floats(12).tolist(),
    intercepts=[0.0, 0.5, 1.0],
    classlabels_ints=[4, 5, 6],
)


def test_a_size_that_must_be_a_number_is_refused_by_name(tmp_path):
    x, y = helper.make_tensor_value_info("x", 1, [1, "t", 1]), helper.make_empty_tensor_value_info("y")
    onnx.save(make_model([helper.make_node("DFT", ["x"], ["y"], name="spectrum")], [x], [y]), tmp_path / "m.onnx")
    result = run_sprat("compile", tmp_path / "m.onnx", "--dim", "t=1..9", "-o", tmp_path / "m.sprat", status=None)
    assert result.returncode and "'spectrum'" in result.stderr and "the length of a transform varies" in result.stderr


STEP = 1 if os.environ.get("SPRAT_ALL_NODE_TESTS") else 5
RUNS = [(name, "ref") for name in CASES] + [(name, "cpu") for name in list(CASES)[::STEP]]


@pytest.mark.parametrize(("name", "device"), RUNS)
def test_one_compilation_agrees_with_onnx_runtime_at_each_size(name, device):
    source, fed, ranges = build(name)
    named = {size for x in fed.values() for size in x.shape}
    model = sprat.compile(source, device, dims={key: ranges[key] for key in ranges if key in named}, room=40)
    assert len(model.plans) == 1
    peer = onnxruntime.InferenceSession(source)
    for sizes in sizes_to_try(ranges):
        feeds = {key: x.at(sizes) for key, x in fed.items()}
        for actual, expected in zip(model(feeds).values(), peer.run(None, feeds), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True, err_msg=str(sizes))
    assert len(model.plans) == 1
