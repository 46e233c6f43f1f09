"""sprat.Tensor, sprat.nn and sprat.jit beside NumPy and ONNX's reference operators. They cover the C tensor API too."""

import gc
import math
import pickle

import numpy as np
import onnx
import pytest
from helpers import make_model
from onnx import helper
from onnx.reference import ReferenceEvaluator
from safetensors_files import write_safetensors

import sprat
from sprat import Tensor, nn

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def operator(name, *inputs, **attributes):
    names = [f"x{i}" for i in range(len(inputs))]
    model = make_model([helper.make_node(name, names, ["y"], **attributes)], dict(zip(names, inputs)), {"y": inputs[0]})
    return ReferenceEvaluator(model).run(None, dict(zip(names, inputs)))[0]


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardise(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def assert_same(got, want, name=""):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype.kind) == (want.shape, want.dtype.kind), name
    np.testing.assert_allclose(got, want, rtol=1e-4 * (want.dtype.kind == "f"), atol=1e-5, err_msg=name)


def check_all(device, cases, *arrays):
    """A case is one function for both libraries, or a pair. All are compiled as one step."""
    pairs = {name: case if isinstance(case, tuple) else (case, case) for name, case in cases.items()}
    results = sprat.jit(lambda *x: {name: ours(*x) for name, (ours, _) in pairs.items()}, device=device)(*arrays)
    for name, (_, theirs) in pairs.items():
        assert_same(results[name], theirs(*arrays), name)


def test_elementwise(device):
    erf = np.vectorize(math.erf)
    cases = {
        name: (lambda a, b, name=name: getattr(a, name)(), lambda a, b, name=name: getattr(np, name)(a))
        for name in ("abs", "sign", "floor", "ceil", "round", "exp", "sin", "cos", "tanh", "square")
    }
    cases |= {
        "arithmetic": lambda a, b: (2 - a) * b / 3 + 1 / (b * b + 1) - (-a) ** 2,
        "mod": lambda a, b: a % b,
        "floordiv": lambda a, b: a // b,
        "compare": lambda a, b: ((a < b) & (a >= -1)) | (~(b > 0) ^ (a != a)) | (a == b) | (b <= -2),
        "clip": lambda a, b: a.clip(-0.5, 0.25),
        "roots": (lambda a, b: a.abs().sqrt() + a.abs().log(), lambda a, b: np.sqrt(abs(a)) + np.log(abs(a))),
        "where": (lambda a, b: Tensor.where(a > 0, b, 7), lambda a, b: np.where(a > 0, b, np.float32(7))),
        "extremes": (lambda a, b: a.maximum(b) - a.minimum(b), lambda a, b: abs(a - b)),
        "relu": (lambda a, b: a.relu() + b.leaky_relu(0.5), lambda a, b: a * (a > 0) + np.maximum(b, b / 2)),
        "sigmoid": (lambda a, b: a.sigmoid() + b.silu(), lambda a, b: 1 / (1 + np.exp(-a)) + b / (1 + np.exp(-b))),
        "softplus": (lambda a, b: a.softplus(), lambda a, b: np.log1p(np.exp(a))),
        "gelu": (lambda a, b: a.gelu() + b.erf(), lambda a, b: a * (1 + erf(a / math.sqrt(2))) / 2 + erf(b)),
        "gelu_tanh": (lambda a, b: a.gelu("tanh"), lambda a, b: operator("Gelu", a, approximate="tanh")),
        "cast": lambda a, b: (a * 9).astype(np.int8),
        "bitcast": (lambda a, b: a.bitcast("int32"), lambda a, b: a.view(np.int32)),
    }
    check_all(device, cases, normal(3, 1, 7), normal(5, 7))


def test_floor_division_at_the_extremes(device):
    values = np.float32([-np.inf, -1.5, 0, 2, np.inf, np.nan])
    with np.errstate(all="ignore"):
        check_all(device, {"floordiv": lambda a, b: a // b}, values[:, None], values)


def test_a_factor_that_float16_cannot_hold():
    x = np.float16([1000, -40000])
    got = sprat.jit(lambda x: [x / 100_000, 1e-8 * x, 1e6 / x], device="cpu")(x)
    wide = x.astype(np.float32)
    np.testing.assert_array_equal(got, np.float16([wide / 100_000, 1e-8 * wide, 1e6 / wide]), strict=True)


def test_integers(device):
    cases = {
        "floordiv": lambda a, b: a // b,
        "reflected": lambda a, b: 100 // b + 7 % b,
        "mod": lambda a, b: a % b,
        "bits": lambda a, b: (a << 3) ^ (a >> 1) & b | 1,
        "true_divide": lambda a, b: a / b,
        "with_float": lambda a, b: a * 0.5,
        "power": lambda a, b: a**2,
        "count": lambda a, b: (a > 0).sum(),
        "mean": lambda a, b: a.mean(),
        "large": lambda a, b: a.astype("int64") + (2**60 + 1) - 2**60,
        "arange": (lambda a, b: Tensor.arange(9, -3, -4), lambda a, b: np.arange(9, -3, -4)),
    }
    check_all(device, cases, np.arange(-9, 11, dtype=np.int32)[:, None], np.array([-4, -1, 2, 3], np.int32))


def test_movement_and_indexing(device):
    keys = [1, -1, np.s_[:, ::-1], np.s_[..., 1:99:2], np.s_[None, 0, ..., None], np.s_[:, -2:-9:-1, 3], np.s_[2:1]]
    keys += [[1, 0, -1], np.s_[:, [[0, 2], [1, 1]]], np.s_[1, [2, 0], 1:3], np.s_[..., 4:0:-3]]
    cases = {f"key{n}": lambda x, i, key=key: x[key] for n, key in enumerate(keys)}

    def scattered(x, i, add):
        result = x.copy()
        for place in np.ndindex(i.shape):
            target = (*place[:2], i[place])
            result[target] = result[target] * add + 5
        return result

    cases |= {
        "take": lambda x, i: x[:, :, i],
        "reshape": lambda x, i: x.reshape(4, -1).T.flatten(),
        "permute": (lambda x, i: x.permute(2, 0, -2).transpose(0, -1), lambda x, i: x.transpose(1, 0, 2)),
        "expand": (lambda x, i: x[:, :1].expand(3, -1, 2, -1), lambda x, i: np.broadcast_to(x[:, :1], (3, 2, 2, 6))),
        "squeeze": (lambda x, i: x.unsqueeze(-1).unsqueeze(0).squeeze(0), lambda x, i: x[..., None]),
        "pad": (
            lambda x, i: x.pad((1, 0, 0, 2), 3),
            lambda x, i: np.pad(x, [(0, 0), (0, 2), (1, 0)], constant_values=3),
        ),
        "cat": (lambda x, i: x.cat(x[:, 1:], dim=1), lambda x, i: np.concatenate([x, x[:, 1:]], 1)),
        "stack": (lambda x, i: Tensor.stack(x.chunk(3, -1), -1), lambda x, i: np.stack(np.split(x, 3, -1), -1)),
        "split": (lambda x, i: x.split([1, 3], 1)[1], lambda x, i: x[:, 1:]),
        "split_nothing": (lambda x, i: x[:0].split(2)[0].cat(x[:0].chunk(3)[2]), lambda x, i: x[:0]),
        "gather": (lambda x, i: x.gather(2, i), lambda x, i: np.take_along_axis(x, i, 2)),
        "scatter": (lambda x, i: x.scatter(-1, i, 5), lambda x, i: scattered(x, i, 0)),
        "scatter_add": (lambda x, i: x.scatter_add(2, i, 5), lambda x, i: scattered(x, i, 1)),
    }
    check_all(device, cases, normal(2, 4, 6), rng.integers(-6, 6, (2, 4, 3)))


def test_reductions(device):
    cases = {
        "sum": lambda x: x.sum((0, -1)),
        "all": lambda x: x.max() - x.min() + x.mean(),
        "prod": lambda x: x.prod(axis=0),
        "kept": (lambda x: x.mean(1, keepdim=True), lambda x: x.mean(1, keepdims=True)),
        "var": (lambda x: x.var(2), lambda x: x.var(2, ddof=1)),
        "argmax": lambda x: x.argmax(1),
        "argmin": lambda x: x.argmin(),
        "argmax_kept": (lambda x: x.argmax(keepdim=True), lambda x: x.argmax(keepdims=True)),
        "no_freedom": (lambda x: x.var(0, correction=4), lambda x: np.full((5, 9), np.inf)),
        "argsort": (lambda x: x.argsort(1, descending=True), lambda x: np.argsort(-x, 1)),
        "cumsum": lambda x: x.cumsum(1),
        "softmax": (lambda x: x.softmax(1), lambda x: softmax(x, 1)),
        "log_softmax": (Tensor.log_softmax, lambda x: np.log(softmax(x))),
    }
    check_all(device, cases, normal(3, 5, 9))


def test_network_operations(device):
    w, b, gain, shift, dense = normal(6, 2, 3, 2), normal(6), normal(4), normal(4), normal(5, 8)
    back, row, bias = normal(4, 3, 2, 2), normal(8), normal(7, 7)
    channel = np.s_[:, None, None]

    def attention(x, mask):
        keys = np.repeat(x[:, :2], 2, 1)
        return softmax(x @ keys.swapaxes(2, 3) / math.sqrt(8) + mask) @ keys

    cases = {
        "matmul": lambda x: x @ dense.T,
        "vector": lambda x: row @ x[0].reshape(4, 8, 7),
        "linear": (lambda x: x.linear(dense, b[:5]), lambda x: x @ dense.T + b[:5]),
        "einsum": (lambda x: Tensor.einsum("bchw,ow->bo", x, dense), lambda x: np.einsum("bchw,ow->bo", x, dense)),
        "conv": (
            lambda x: x.conv2d(w, b, (2, 1), (1, 2), (1, 2), 2),
            lambda x: operator("Conv", x, w, b, strides=[2, 1], pads=[1, 2, 1, 2], dilations=[1, 2], group=2),
        ),
        "transposed": (
            lambda x: x.conv_transpose2d(back, None, 2, 1),
            lambda x: operator("ConvTranspose", x, back, strides=[2, 2], pads=[1] * 4),
        ),
        "max_pool": (
            lambda x: x.max_pool2d(3, 2, 1),
            lambda x: operator("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        ),
        "avg_pool": (Tensor.avg_pool2d, lambda x: x[:, :, :6].reshape(2, 4, 3, 2, 4, 2).mean((3, 5))),
        "one_image": (
            lambda x: x[0].max_pool2d(2) + x[0].avg_pool2d(2),
            lambda x: sum(pool(x[0, :, :6].reshape(4, 3, 2, 4, 2), (2, 4)) for pool in (np.max, np.mean)),
        ),
        "layer_norm": (lambda x: x.layer_norm(row, row), lambda x: standardise(x, -1) * row + row),
        "rms_norm": (lambda x: x.rms_norm(row), lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * row),
        "group_norm": (
            lambda x: x.group_norm(2, gain),
            lambda x: standardise(x.reshape(2, 2, -1), -1).reshape(x.shape) * gain[channel],
        ),
        "batch_norm": (
            lambda x: x.batch_norm(shift, gain**2, gain, shift),
            lambda x: ((x - shift[channel]) / np.sqrt(gain**2 + 1e-5)[channel]) * gain[channel] + shift[channel],
        ),
        "attention": (
            lambda x: x.scaled_dot_product_attention(x[:, :2], x[:, :2], bias, is_causal=True),
            lambda x: attention(x, np.where(np.tri(7), bias, -np.inf)),
        ),
    }
    check_all(device, cases, normal(2, 4, 7, 8))


def test_random_numbers_follow_the_seed_alone(device):
    def draw(seed):
        return Tensor.rand(200, 200, seed=seed), Tensor.randn(40000, seed=seed)

    on_device = sprat.jit(draw, device=device)
    uniform, bell = map(np.asarray, on_device(np.array(5)))
    folded = sprat.jit(draw, device="ref")(5)
    assert np.array_equal(uniform, folded[0]) and np.allclose(bell, folded[1], atol=1e-4)
    assert uniform.min() >= 0 and uniform.max() < 1
    assert np.abs(np.histogram(uniform, 20, (0, 1))[0] - 2000).max() < 200
    assert abs(bell.mean()) < 0.02 and abs(bell.std() - 1) < 0.02
    others = [np.roll(uniform, 1), on_device(np.array(6))[0].numpy(), on_device(np.array(5 + 2**32))[0].numpy()]
    assert all(abs(np.corrcoef(uniform.ravel(), other.ravel())[0, 1]) < 0.02 for other in others)


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda x: x + Tensor.ones(4), ["add", "[2, 3]", "[4]"]),
        (lambda x: x % Tensor.ones(4), ["mod", "[2, 3]", "[4]"]),
        (lambda x: x @ x, ["matmul", "[2, 3] and [2, 3]"]),
        (lambda x: x @ Tensor.ones(2), ["matmul", "[2, 3] and [2]"]),
        (lambda x: x.reshape(4, -1), ["reshape", "[2, 3]", "[4, -1]"]),
        (lambda x: x.cat(x.T), ["concat", "[2, 3]", "[3, 2]"]),
        (lambda x: x.linear(x.T), ["linear", "[2, 3]", "[3, 2]"]),
        (lambda x: x[None, None].conv2d(Tensor.ones(4, 2, 1, 1)), ["conv", "[1, 1, 2, 3]", "[4, 2, 1, 1]"]),
        (lambda x: x.layer_norm(Tensor.ones(2)), ["layer_norm", "[2, 3]", "[2]"]),
        (lambda x: x.assign(x.T), ["[2, 3]", "[3, 2]"]),
        (lambda x: x.flatten(1, 0), ["flatten", "[2, 3]"]),
        (lambda x: x.split(0), ["split", "0"]),
        (lambda x: Tensor.cat([]), ["no tensors"]),
        (lambda x: x.sum(2), ["sum", "[2, 3]", "axis 2"]),
        (lambda x: x.softmax(2**32), ["softmax", "no axis"]),
        (lambda x: x.to("uint8") + 300, ["uint8", "300"]),
    ],
)
def test_errors_come_at_once_and_name_the_shapes(action, words):
    with pytest.raises(sprat.InvalidError) as caught:
        action(Tensor.zeros(2, 3))
    assert [word for word in words if word not in str(caught.value)] == []


def test_bad_indices():
    x = Tensor.zeros(2, 3, 4)
    for key in (2, (0, [3]), (0, 0, 0, 0)):
        with pytest.raises(IndexError):
            x[key]
    with pytest.raises(sprat.UnsupportedError):
        x[True]


def test_tensors_are_values():
    array = normal(4, 3)
    before = array.copy()
    x = Tensor(array)
    y = (x * 2).relu()
    array[:] = 0
    x.numpy()[:] = 0
    x.assign(x + 1)
    assert_same(y.numpy(), np.maximum(2 * before, 0))
    assert_same(pickle.loads(pickle.dumps(x)), before + 1)
    assert_same((Tensor(-before) * 2).relu(), np.maximum(-2 * before, 0))
    assert (Tensor([1.5]).dtype, Tensor([1]).dtype, (x.half() * 2.0).dtype) == (np.float32, np.int64, np.float16)


def test_a_long_chain_does_not_recurse():
    def chain(x):
        for _ in range(1200):
            x = -x
        return x

    assert sprat.jit(chain, device="ref")(np.ones(2, np.float32)).tolist() == [1, 1]


def test_jit_traces_once_for_each_form():
    traced = []

    @sprat.jit(device="ref")
    def scale(parts, factor=2):
        traced.append(factor)
        return [parts["a"] * factor, {"b": parts["b"][0] + 1}, "text"]

    for size, factor in ((2, 2), (2, 2), (3, 2), (2, 3), (2, 2)):
        a = normal(size)
        first, second, third = scale({"a": Tensor(a), "b": [a]}, factor)
        assert_same(first, a * factor)
        assert_same(second["b"], a + 1)
        assert third == "text"
    assert traced == [2, 2, 3]


def test_jit_keeps_state_on_the_device(device, tmp_path):
    total, previous = Tensor([10.0, 20.0]), Tensor.zeros(2)

    @sprat.jit(device=device)
    def step(x):
        before = total * 1
        total.assign(total + x)
        difference = x - previous
        previous.assign(x)
        return before, total, difference

    read = sprat.jit(lambda: total * 2, device=device)
    assert read().tolist() == [20, 40]
    x = np.array([1, 2], np.float32)
    assert [each.tolist() for each in step(x)] == [[10, 20], [11, 22], [1, 2]]
    lazy = total + 0
    assert [each.tolist() for each in step(3 * x)] == [[11, 22], [14, 28], [2, 4]]
    assert (lazy.tolist(), total.tolist(), read().tolist()) == ([11, 22], [14, 28], [28, 56])
    total.assign(Tensor([0.0, 1.0]))
    assert step(x)[1].tolist() == [1, 3]

    step.compile(x).save(tmp_path / "step.sprat")
    model = sprat.load(tmp_path / "step.sprat", device)
    assert [model(x=x)["output.1"].tolist() for _ in range(2)] == [[11, 22], [12, 24]]
    assert total.tolist() == [1, 3]


def test_augmented_assignment_is_in_place():
    counts = {"steps": Tensor(0)}

    @sprat.jit(device="ref")
    def step(x):
        counts["steps"] += 1
        y = x * 2
        y -= counts["steps"]
        return y

    assert [step(Tensor(5.0)).item() for _ in range(3)] == [9, 8, 7]
    with pytest.raises(sprat.InvalidError, match="int64 cannot hold float32"):
        counts["steps"] /= 2


def test_jit_writes_back_to_an_argument():
    double = sprat.jit(lambda x: x.assign(x * 2).sum(), device="ref")
    x = Tensor([1.0, 2.0])
    assert (double(x).item(), double(x).item(), x.tolist()) == (6, 12, [4, 8])
    with pytest.raises(sprat.InvalidError, match="assigns to 'x'"):
        double(np.ones(2, np.float32))


def test_jit_refuses_to_branch_on_a_value():
    state = Tensor([1.0])
    for function in (lambda x: x if x.sum() > 0 else -x, lambda x: state.assign(x * state.item())):
        with pytest.raises(sprat.InvalidError, match="no value"):
            sprat.jit(function, device="ref")(normal(1))


def test_an_onnx_model_inside_a_function(device, tmp_path):
    w, x = normal(4, 3), normal(5, 4)
    ports = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["n", size]) for n, size in (("x", 4), ("y", 3))]
    onnx.save(
        make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], ports[:1], ports[1:], {"w": w}), tmp_path / "m.onnx"
    )
    step = sprat.jit(lambda x: sprat.call_onnx(tmp_path / "m.onnx", x=x)["y"].relu() + 1, device=device)
    assert_same(step(x), np.maximum(x @ w, 0) + 1)
    assert step.compile(x).plans[0].kernels == 1
    assert_same(sprat.call_onnx(tmp_path / "m.onnx", x=x)["y"], x @ w)
    for inputs, words in (
        ({}, "'x' is not given"),
        ({"x": x, "z": x}, "no input 'z'"),
        ({"x": x.T}, r"\[4, 5\].*\[n, 4\]"),
    ):
        with pytest.raises(sprat.InvalidError, match=words):
            sprat.call_onnx(tmp_path / "m.onnx", inputs)


class Block(nn.Module):
    def __init__(self):
        self.conv1, self.bn1 = nn.Conv2d(3, 8, kernel_size=3, stride=2, padding=1, bias=False), nn.BatchNorm2d(8)
        self.conv2 = nn.Conv2d(8, 8, (2, 3), padding="same", groups=2)
        self.head = nn.Sequential(nn.LayerNorm(8), nn.ReLU(), nn.Linear(in_features=8, out_features=5))

    def forward(self, x):
        x = self.bn1(self.conv1(x)).relu()
        return self.head((x + self.conv2(x)).mean((2, 3)))


def block_reference(w, x):
    norm = [w[f"bn1.{name}"] for name in ("weight", "bias", "running_mean", "running_var")]
    x = operator("Conv", x, w["conv1.weight"], strides=[2, 2], pads=[1] * 4)
    x = np.maximum(operator("BatchNormalization", x, *norm), 0)
    x = (x + operator("Conv", x, w["conv2.weight"], w["conv2.bias"], pads=[0, 1, 1, 1], group=2)).mean((2, 3))
    x = np.maximum(standardise(x, -1) * w["head.0.weight"] + w["head.0.bias"], 0)
    return x @ w["head.2.weight"].T + w["head.2.bias"]


def test_layers_follow_the_weights_that_are_loaded(device, tmp_path):
    block, x = Block(), normal(2, 3, 9, 9)
    step = sprat.jit(block, device=device)
    for attempt in range(2):
        weights = {name: normal(*tensor.shape) for name, tensor in block.state_dict().items()}
        weights |= {"bn1.running_var": 1 + abs(normal(8)), "bn1.num_batches_tracked": np.array(7)}
        block.load_state_dict(write_safetensors(tmp_path / "w.safetensors", weights) if attempt else weights)
        gc.collect()
        assert_same(step(x), block_reference(weights, x))


def test_fp16_narrows_the_products_only():
    layer, x = nn.Linear(64, 8), normal(4, 64)
    exact, narrowed = (sprat.jit(layer, device="ref", fp16=flag)(x).numpy() for flag in (False, True))
    assert narrowed.dtype == np.float32 and 1e-5 < np.linalg.norm(narrowed - exact) / np.linalg.norm(exact) < 5e-3


def test_loading_names_the_tensor_that_does_not_fit():
    layer = nn.Linear(3, 2)
    good = {"weight": normal(2, 3), "bias": normal(2)}
    before = layer.weight.numpy()
    for weights, words in (
        ({"weight": good["weight"]}, "weights have no tensor 'bias'"),
        (good | {"extra": normal(1)}, "model has no tensor 'extra'"),
        (good | {"bias": normal(3)}, r"'bias' has shape \[3\], but \[2\]"),
    ):
        with pytest.raises(sprat.InvalidError, match=words):
            nn.load_state_dict(layer, weights)
    assert np.array_equal(layer.weight, before)
    nn.load_state_dict(layer, {"weight": good["weight"]}, strict=False)
    assert np.array_equal(layer.weight, good["weight"])
