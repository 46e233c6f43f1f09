"""Gradients beside finite differences in float64, and each device beside the evaluator. None of this needs PyTorch;
test_training.py and the table of methods compare with it."""

import math
import os
import random

import numpy as np
import onnx
import pytest
from helpers import make_model
from onnx import helper

import sprat
from sprat import Tensor

RANDOM_COMPOSITIONS = int(os.environ.get("SPRAT_RANDOM_GRADIENTS", "60"))
PLACES = np.array([[0, 2, 2], [3, 0, 2]])


def arrays(shapes, seed=0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def weighted_sum(y):
    """Each element counts differently, so that one in the wrong place shows."""
    y = y.flatten()
    return (y * (Tensor.arange(y.shape[0]).to(y.dtype) * 1.7 + 0.3).sin()).sum()


def loss_and_gradients(function, *xs):
    xs = [Tensor(x, requires_grad=True) for x in xs]
    loss = weighted_sum(function(*xs))
    return loss, loss.gradient(*xs)


def check_differences(function, xs, name="", **options):
    step = sprat.jit(lambda xs: loss_and_gradients(function, *xs), device="ref", **options)
    for i, gradient in enumerate(step(xs)[1]):
        assert gradient.shape == xs[i].shape, name
        for (direction,) in (arrays([xs[i].shape], seed) for seed in (1, 2)):
            ahead, behind = (step([*xs[:i], xs[i] + h * direction, *xs[i + 1 :]])[0].item() for h in (1e-6, -1e-6))
            slope = (gradient.numpy() * direction).sum()
            assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-6), f"{name}, operand {i}"


def check_device(device, cases, **options):
    given = {name: arrays(shapes, dtype=np.float32) for name, (_, *shapes) in cases.items()}

    def all_gradients(given):
        return {name: loss_and_gradients(cases[name][0], *xs)[1] for name, xs in given.items()}

    got, want = (sprat.jit(all_gradients, device=each, **options)(given) for each in (device, "ref"))
    for name in cases:
        for ours, theirs in zip(got[name], want[name]):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-3, atol=1e-4, err_msg=name)


def written(x, key, part):
    x = x * 1
    x[key] = part
    return x


def attend(q, k, v, mask=None, **options):
    return q.scaled_dot_product_attention(k, v, mask, **options)


def causal(*operands):
    return attend(*operands, is_causal=True)


def recurrence(x, w):
    def trip(t, value):
        hidden, total = value
        hidden = (hidden @ w + x[t]).tanh()
        return hidden, total + hidden.square().sum()

    hidden, total = sprat.loop(trip, (x[0] * 0.5, Tensor(0.0, x.dtype)), trips=x.shape[0])
    return hidden + total


def halving(x):
    return sprat.loop(lambda _, y: (y * 0.5).sin(), x, trips=20, until=lambda y: y.abs().max() < 0.1)


CASES = {
    "arithmetic": (lambda a, b: (a - b) * a / (b * b + 1) + (-a).exp() * b.cos() + a % (b.abs() + 1), (3, 4), (4,)),
    "functions": (lambda a, b: (a.abs() + 1).log() * (b * b + 1).sqrt() + a.erf() * b.tanh(), (3, 1), (1, 4)),
    "powers": (lambda a, b: (a.abs() + 1) ** b + a**3 + (a * a + 1) ** 0.5 + (b * b + 1) ** -1.5, (5,), (5,)),
    "activations": (lambda a: a.gelu() + a.gelu("tanh") * a.sigmoid() + a.silu() * a.softplus() + a.relu(), (9,)),
    "choices": (lambda a, b: (a > b).where(a * b, b.floor() + a.sign()) + a.maximum(b) * a.minimum(0), (2, 4), (2, 4)),
    "views": (lambda a: a.permute(2, 0, 1).reshape(4, 6)[1:, ::-2].T.unsqueeze(0).expand(2, 3, 3), (2, 3, 4)),
    "strided slices": (lambda a: a[::2, 1::3] * a.flatten()[3:9].reshape(3, 2) + a[-1, :2], (5, 7)),
    "parts": (lambda a: a[:, :2] * a[:, 5:7] + a[:, 1:3].sin() + a[:, 7:], (3, 9)),
    "joining": (lambda a, b: a.cat(b, a, dim=1).pad((1, -1, 0, 2), 3.0), (2, 3), (2, 2)),
    "writing": (lambda a, b: written(written(a, (slice(1, 3), 2), b), (0, slice(None, None, 2)), b), (4, 4), (2,)),
    "reductions": (lambda a: a.max(0) * a.min((0, 2))[:, None] + a.prod((0, 1)) + a.var(0) * a.mean(), (2, 3, 4)),
    "scans and sorts": (lambda a: a.cumsum(1) * a.gather(1, a.argsort(1)), (2, 5)),
    "gathers": (lambda a: a[PLACES].sum(1) * a.gather(0, PLACES) * a[:2].gather(1, [[1], [2]]), (4, 3)),
    "scatters": (lambda a, b: a.scatter(0, PLACES, b) * a.scatter_add(0, PLACES, b), (4, 3), (2, 3)),
    "products": (lambda a, b, c: (a @ b).linear(c, c[:, 0]), (2, 3, 4), (4, 5), (5, 5)),
    "einsum": (lambda a, b: Tensor.einsum("bij,jk->bik", a, b), (2, 3, 4), (4, 5)),
    "batched products": (lambda a, b: a.transpose(2, 3) @ b, (2, 1, 4, 3), (3, 4, 2)),
    "softmaxes": (lambda a: a.softmax(0) * a.log_softmax(1), (3, 4)),
    "norms": (lambda a, w: a.layer_norm(w, w) * a.rms_norm(w) + a.group_norm(2, w, w), (2, 4, 4), (4,)),
    "frozen batch norm": (lambda a, w, b: a.batch_norm(b, w * w + 1, w, b), (2, 3, 4), (3,), (3,)),
    "convolution": (lambda x, w, b: x.conv2d(w, b, padding=1), (2, 3, 5, 6), (4, 3, 3, 3), (4,)),
    "every option": (lambda x, w: x.conv2d(w, None, (2, 3), (2, 1), (2, 1), 2), (2, 4, 8, 9), (6, 2, 3, 2)),
    "depthwise": (lambda x, w: x.conv2d(w, None, 2, 1, groups=3), (2, 3, 6, 5), (3, 1, 3, 3)),
    "padded past the window": (lambda x, w: x.conv2d(w, None, 2, 3), (1, 2, 4, 4), (2, 2, 1, 2)),
    "conv1d": (lambda x, w: x.conv1d(w, None, 2, 1), (2, 2, 7), (3, 2, 4)),
    "conv3d": (lambda x, w: x.conv3d(w, None, (2, 1, 1), 1), (1, 2, 4, 3, 3), (2, 2, 3, 2, 2)),
    "transposed convolution": (lambda x, w: x.conv_transpose2d(w, None, 2, 1, groups=2), (2, 4, 3, 4), (4, 3, 3, 4)),
    "pools": (lambda x: x.max_pool2d(2)[..., :3] + x.avg_pool2d(3, 2), (2, 2, 7, 8)),
    "a padded pool": (lambda x: x.max_pool2d(3, 2, 1), (2, 2, 7, 8)),
    "overlapping pools": (lambda x: x.max_pool2d(3, 1, 0, 2) + x.avg_pool2d(5, 1), (1, 2, 7, 8)),
    "attention": (causal, (2, 4, 5, 3), (2, 2, 6, 3), (2, 2, 6, 2), (5, 6)),
    "attention in blocks": (causal, (1, 2, 300, 3), (1, 1, 300, 3), (1, 1, 300, 2)),
    "a bias in blocks": (attend, (1, 2, 140, 3), (1, 2, 5, 3), (1, 2, 5, 2), (2, 140, 5)),
    "branches": (
        lambda a, b: sprat.cond(a.sum() > 100, lambda: (a - 100).sqrt(), lambda: a * b)
        * sprat.cond(b.sum() < 100, lambda: sprat.cond(a[0] < 9, a.sin, b.cos), lambda: b),
        (3,),
        (3,),
    ),
    "a loop": (recurrence, (5, 3), (3, 3)),
    "a loop that stops": (halving, (4,)),
    "second order": (lambda a, b: (a.softmax() * (a @ b).sigmoid().layer_norm()).sum().gradient(a)[0], (2, 3), (3, 3)),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_against_finite_differences(name):
    function, *shapes = CASES[name]
    check_differences(function, arrays(shapes), name)


def test_each_device_agrees_with_the_evaluator(device):
    is_slow_to_build = device in ("opencl", "vulkan") and not os.environ.get("SPRAT_ALL_METHODS")
    check_device(device, dict(list(CASES.items())[:: 6 if is_slow_to_build else 1]))


def random_step(choose, x, others):
    """One more operation on a tensor of three axes."""
    axis, size = choose.randrange(3), x.shape
    key = (slice(None),) * axis
    start, step = choose.randrange(size[axis]), choose.choice([-2, -1, 1, 2, 3])
    other = choose.choice(others).flatten()[Tensor.arange(x.numel()) % 5].reshape(size)
    window, stride = choose.randint(1, 3), choose.randint(1, 3)
    filters = others[0].flatten()[: window**2].reshape(1, 1, window, window).expand(size[0], -1, -1, -1)
    return choose.choice([
        lambda: x.permute(choose.sample(range(3), 3)),
        lambda: x.reshape(choose.sample(size, 3)),
        lambda: x[(*key, slice(start, None, step))],
        lambda: x.flatten()[start :: abs(step)].reshape(1, -1, 1).expand(2, -1, 1),
        lambda: x.pad((choose.randint(0, 2), choose.randint(0, 2), 1, 0)),
        lambda: x.cat(other, dim=axis),
        lambda: x * other + x.sum(axis, True).sin(),
        lambda: x.softmax(axis) + x.cumsum(axis).tanh(),
        lambda: (x @ other.transpose(1, 2)).tanh(),
        lambda: x.avg_pool2d(window, stride, window // 2),
        lambda: x.pad((window, 0, window, 0))[None].conv2d(filters, stride=stride, groups=size[0])[0],
        lambda: x[(*key, [choose.randrange(size[axis]) for _ in range(3)])],
        lambda: written(x, (*key, start), other[(*key, 0)]),
        lambda: x.gelu() + (x * other).sigmoid(),
    ])()  # fmt: skip


def random_composition(seed):
    def function(*xs):
        choose, x = random.Random(seed), xs[0]
        for _ in range(choose.randint(2, 7)):
            x = random_step(choose, x, xs)
        return x

    return function, (3, 4, 5), (7,)


def test_random_compositions_against_finite_differences():
    for seed in range(RANDOM_COMPOSITIONS):
        function, *shapes = random_composition(seed)
        check_differences(function, arrays(shapes, seed + 10), f"seed {seed}")


def test_random_compositions_on_each_device(device):
    check_device(device, {f"seed {seed}": random_composition(seed) for seed in range(RANDOM_COMPOSITIONS // 10)})


VARYING = {
    "sequence": lambda x, w: (x @ w).layer_norm().softmax(0)[1:].cat(x[::2] * x.max(0)).cumsum(0),
    "image": lambda x, w: x[None, None].conv2d(w[None, None], padding=2).max_pool2d(2).mean((2, 3)),
    "attention": lambda x, w: attend(*[x[None, None] @ w] * 3, is_causal=True),
    "loop": lambda x, w: recurrence(x, w),
}


@pytest.mark.parametrize("name", VARYING)
def test_sizes_that_vary(name):
    def function(x, w):
        return loss_and_gradients(VARYING[name], x, w)[1]

    ranged = sprat.jit(function, shapes={"x": ((1, 200), 4)}, device="cpu")
    for rows in (1, 7, 150):
        given = [each * 0.4 for each in arrays([(rows, 4), (4, 4)], dtype=np.float32)]
        for got, want in zip(ranged(*given), sprat.jit(function, device="ref")(*given)):
            np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-3, atol=2e-4)


# The function, where it is taken, and the gradient of its sum there, which is PyTorch's.
KINKS = {
    "relu": (lambda x: x.relu(), [-1, 0, 1], [0, 0, 1]),
    "abs": (lambda x: x.abs(), [-1, 0, 1], [-1, 0, 1]),
    "sign": (lambda x: x.sign() + x * 0, [-1, 0, 1], [0, 0, 0]),
    "clamp": (lambda x: x.clamp(0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "maximum": (lambda x: x.maximum(x[:1] * 0), [-1, 0, 1], [0, 0.5, 1]),
    "max": (lambda x: x.max(), [2, 0, 2], [0.5, 0, 0.5]),
    "max pool": (lambda x: x.reshape(1, 1, 2, 2).max_pool2d(2), [0, 3, 3, 3], [0, 1, 0, 0]),
    "a product with a zero": (lambda x: x.prod(), [2, 0, 3], [0, 6, 0]),
    "a root": (lambda x: x**0.5, [0, 4], [math.inf, 0.25]),
    "a remainder": (lambda x: x % 2, [-2, 0, 3], [1, 1, 1]),
    "sigmoid": (lambda x: x.sigmoid(), [-200, 0, 200], [0, 0.25, 0]),
    "silu": (lambda x: x.silu(), [-200, 0, 200], [0, 0.5, 1]),
    "softplus": (lambda x: x.softplus(), [-200, 0, 200], [0, 0.5, 1]),
    "gelu": (lambda x: x.gelu() + x.gelu("tanh"), [-200, 0, 200], [0, 1, 2]),
    "a masked softmax": (lambda x: x.log_softmax(0)[0], [0, -math.inf, 0], [0.5, 0, -0.5]),
}


def test_kinks_ties_and_overflows(any_device):
    def gradients(xs):
        xs = {name: Tensor(x, requires_grad=True) for name, x in xs.items()}
        return {name: KINKS[name][0](x).sum().gradient(x)[0] for name, x in xs.items()}

    found = sprat.jit(gradients, device=any_device)({name: np.float32(at) for name, (_, at, _) in KINKS.items()})
    for name, (_, _, want) in KINKS.items():
        np.testing.assert_allclose(found[name].numpy(), want, atol=1e-6, err_msg=name)


def test_attention_keeps_no_scores(tmp_path):
    def scratch_bytes(positions):
        step = sprat.jit(lambda *xs: loss_and_gradients(causal, *xs)[1], device="cpu")
        step.compile(*[np.zeros((1, 2, positions, 16), np.float32)] * 3).save(path := tmp_path / "step.sprat")
        return sprat.load(path).plans[0].scratch_bytes + path.stat().st_size

    assert scratch_bytes(8192) < 2.05 * scratch_bytes(4096)  # scores would take four times as much


# ---- Imported models ----


def onnx_function(tmp_path, nodes, given, outputs=("y",)):
    onnx.save(make_model(nodes, given, dict.fromkeys(outputs, next(iter(given.values())))), path := tmp_path / "m.onnx")
    return lambda *xs: sprat.call_onnx(path, dict(zip(given, xs)))["y"]


OPERATORS = [
    *(
        (name, [(7,)], {})
        for name in [
            "Elu",
            "Selu",
            "Celu",
            "Mish",
            "HardSwish",
            "HardSigmoid",
            "Softsign",
            "LeakyRelu",
            "Atan",
            "Asinh",
            "Cosh",
        ]
    ),
    ("PRelu", [(2, 3), (3,)], {}),
    ("ReduceL2", [(2, 3)], {}),
    ("ReduceLogSumExp", [(2, 3)], {}),
    ("LRN", [(1, 5, 2, 2)], {"size": 3}),
    ("InstanceNormalization", [(2, 3, 4), (3,), (3,)], {}),
    ("GridSample", [(1, 2, 3, 4), (1, 2, 2, 2)], {}),
    ("Det", [(3, 3)], {}),
    ("GRU", [(3, 2, 2), (2, 9, 2), (2, 9, 3)], {"hidden_size": 3, "direction": "bidirectional"}),
    ("LSTM", [(4, 2, 2), (1, 12, 2), (1, 12, 3), (1, 24)], {"hidden_size": 3}),
    ("LSTM", [(130, 1, 2), (1, 8, 2), (1, 8, 2)], {"hidden_size": 2}),  # long enough to be a loop
]


@pytest.mark.parametrize(("operator", "shapes", "attributes"), OPERATORS)
def test_onnx_operators(tmp_path, operator, shapes, attributes):
    given = {f"x{i}": x * 0.7 for i, x in enumerate(arrays(shapes))}
    function = onnx_function(tmp_path, [helper.make_node(operator, list(given), ["y"], **attributes)], given)
    check_differences(function, list(given.values()))


@pytest.mark.parametrize("reduction", ["mul", "min", "max"])
def test_scatters_that_combine(tmp_path, reduction):
    given = dict(zip("ab", arrays([(4, 3), (2, 3)])))
    given["b"][0, 2] = 0
    nodes = [
        helper.make_node("Constant", [], ["places"], value=onnx.numpy_helper.from_array(PLACES)),
        helper.make_node("ScatterElements", ["a", "places", "b"], ["y"], reduction=reduction),
    ]
    check_differences(onnx_function(tmp_path, nodes, given), list(given.values()))


def test_an_operation_with_no_gradient_is_named(tmp_path):
    nodes = [
        helper.make_node("Cast", ["x"], ["whole"], name="to_bytes", to=onnx.TensorProto.INT8),
        helper.make_node("Cast", ["whole"], ["y"], to=onnx.TensorProto.FLOAT),
    ]
    x = Tensor([1.0], requires_grad=True)
    with pytest.raises(sprat.UnsupportedError, match=r"to_bytes.* has no gradient, since it gives int8"):
        onnx_function(tmp_path, nodes, {"x": x.numpy()})(x).sum().backward()
    with pytest.raises(sprat.UnsupportedError, match="'bitcast' has no gradient"):
        x.half().bitcast("bfloat16").float().sum().backward()

    def nested(x):
        return sprat.loop(lambda _, y: sprat.loop(lambda _, z: z.sin(), y, trips=2), x, trips=2).sum().gradient(x)

    with pytest.raises(sprat.UnsupportedError, match="a loop inside a loop has no gradient"):
        sprat.jit(nested)(x)
