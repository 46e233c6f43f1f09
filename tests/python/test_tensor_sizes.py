"""Ranges, growing states, branches and loops in the tensor API, beside NumPy."""

import json
import math

import numpy as np
import onnx
import pytest
from helpers import make_model, run_sprat
from onnx import helper
from test_tensor import assert_same, normal, operator, softmax, standardise

import sprat
from sprat import Tensor, _graph, nn

ROWS = {"shapes": {"x": ("n", None)}}


def check_range(device, cases, least=1, sizes=(1, 2, 5, 9)):
    """A case is one function for both libraries, or a pair. One model serves them all, at every size."""
    pairs = {name: case if isinstance(case, tuple) else (case, case) for name, case in cases.items()}
    step = sprat.jit(
        lambda x: {name: ours(x) for name, (ours, _) in pairs.items()}, device=device, dims={"n": (least, 9)}, **ROWS
    )
    model = step.compile(normal(3, 4))
    for size in sizes:
        results = model(x=(x := normal(size, 4)))
        for name, (_, theirs) in pairs.items():
            assert_same(results[name], theirs(x), f"{name} at {size}")


def test_movement_over_a_range(any_device):
    cases = {f"key{n}": lambda x, key=key: x[key] for n, key in enumerate(np.s_[1:, :-1, -3:, ::-2, 2:7:3, None])}
    cases |= {
        "reshape": lambda x: x.reshape(-1, 2).T.flatten(),
        "by_size": lambda x: x.reshape(2, x.shape[0] * 2)[:, x.shape[0] // 2 :],
        "arithmetic": lambda x: x * x.shape[0] + (-x.shape[0] // 2) % 3 - (x.shape[0] + 1) ** -0.5,
        "arange": (lambda x: Tensor.arange(x.shape[0], 1, -2), lambda x: np.arange(len(x), 1, -2)),
        "zeros": (lambda x: Tensor.zeros(x.shape).cat(x), lambda x: np.concatenate([0 * x, x])),
        "pad": (lambda x: x.pad((0, 0, 1, 2)), lambda x: np.pad(x, [(1, 2), (0, 0)])),
        "pad_by": (lambda x: x.pad((0, 0, 0, 6 - x.shape[0])), lambda x: np.pad(x, [(0, 6), (0, 0)])[:6]),
        "stack": (lambda x: Tensor.stack(x.chunk(2, 1)), lambda x: np.stack(np.split(x, 2, 1))),
        "halves": (lambda x: x.cat(-x).chunk(2)[1], lambda x: -x),
        "sum": lambda x: x.sum(0),
    }
    check_range(any_device, cases, least=0, sizes=(0, 1, 2, 5, 9))


def test_operations_over_a_range(any_device):
    w, row = normal(3, 1, 3, 3), normal(4)

    def attention(x):
        return softmax(np.where(np.tri(len(x)), x @ x.T / 2, -np.inf)) @ x

    cases = {
        "last": lambda x: x[-1] + x[x.shape[0] - 1] + x[[0, -1]],
        "mean": lambda x: x.mean(0) + x.mean() + x.max(0),
        "var": (lambda x: x.var(0, correction=0), lambda x: x.var(0)),
        "argmax": lambda x: x.argmax(0) + x.argmin(),
        "sorted": (lambda x: x.gather(0, x.argsort(0)), lambda x: np.sort(x, 0)),
        "cumsum": lambda x: x.cumsum(0),
        "softmax": (lambda x: x.softmax(0), lambda x: softmax(x, 0)),
        "norm": (lambda x: nn.LayerNorm(4)(x) + x.T.layer_norm().T, lambda x: standardise(x, 1) + standardise(x, 0)),
        "products": lambda x: x @ x.T @ x @ row,
        "einsum": (lambda x: Tensor.einsum("ni,nj->ij", x, x), lambda x: x.T @ x),
        "conv": (
            lambda x: x[None, None].conv2d(w, padding=1, stride=2),
            lambda x: operator("Conv", x[None, None], w, pads=[1] * 4, strides=[2, 2]),
        ),
        "attention": (
            lambda x: (y := x[None, None]).scaled_dot_product_attention(y, y, is_causal=True)[0, 0],
            attention,
        ),
        "random": (
            lambda x: Tensor.rand(x.shape, seed=1),
            lambda x: sprat.jit(lambda: Tensor.rand(x.shape, seed=1), device="ref")(),
        ),
    }
    check_range(any_device, cases)


def test_one_artifact_serves_a_range(device, tmp_path):
    traced = []

    @sprat.jit(device=device, shapes={"x": ("n", 4), "y": ["n"]}, dims={"n": (1, 64)})
    def step(x, y):
        traced.append(x.shape[0] == y.shape[0])
        return x.sum(1) * y, x.shape[0] + 1

    step.compile(normal(2, 4), normal(2)).save(tmp_path / "step.sprat")
    model = sprat.load(tmp_path / "step.sprat", device)
    for size in (1, 64, 7):
        x, y = normal(size, 4), normal(size)
        assert_same(model(x=x, y=y)["output.0"], x.sum(1) * y)
        assert step(x, y)[1] == size + 1
    assert traced == [True]
    with pytest.raises(sprat.InvalidError, match=r"1\.\.64"):
        step(normal(65, 4), normal(65))
    with pytest.raises(sprat.InvalidError, match="'y' has size 3"):
        step(normal(2, 4), normal(3))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (ROWS, "'n' has no range"),
        ({"dims": {"n": (1, 4)}}, "no axis is named 'n'"),
        ({"shapes": {"x": ((4, 1), 4)}}, "range"),
        ({"shapes": {"y": ((1, 4), 4)}}, "names 'y'"),
        ({"shapes": {"x": ((1, 4),)}}, "1 axes"),
        ({"shapes": {"x": ((1, 4), 4)}}, "needs its number"),
    ],
)
def test_a_range_that_cannot_be_used(options, words):
    with pytest.raises(sprat.InvalidError, match=words):
        sprat.jit(lambda x: sum(x), device="ref", **options)(normal(2, 4))


def test_sizes_that_move_get_a_range(any_device):
    traced = []

    @sprat.jit(device=any_device)
    def step(x):
        traced.append(None)
        rows, columns = x.shape
        return x.reshape(rows, 2, columns // 2).sum(1) * rows, isinstance(rows, int), rows

    for size in (*range(2, 600, 23), 1, 2):
        total, is_int, rows = step(x := normal(size, 4))
        assert_same(total, x.reshape(size, 2, 2).sum(1) * size)
        assert (is_int, rows, type(rows)) == (True, size, int)
    assert len(traced) == 4  # 2 and 1 exactly, and two ranges
    assert step.compile(normal(7, 4)).inputs["x"].shape == (7, 4)


def test_a_function_that_needs_numbers_gets_them():
    kept = {}

    def forgiving(x):
        try:
            return x * int(x.shape[0])
        except RuntimeError:
            return x

    def keeping(x):
        kept["rows"] = x.shape[0]
        return x

    functions = [forgiving, sum, lambda x: x / math.sqrt(x.shape[0]), lambda x: x * len(f"{x.shape}")]
    functions += [lambda x: x if x.shape[0] > 3 else -x, lambda x: x[2:] + x[:1] + x[3:].sum(), lambda x: x[3:].T + 1]
    for function in (*functions, lambda x: x[2:] * x[:2].sum() if len(x) else x, keeping):
        step = sprat.jit(function, device="ref")
        for size in (2, 3, 12):
            assert_same(step(x := normal(size, 4)), function(x) if function is not keeping else x)
    assert type(kept["rows"]) is int and kept["rows"] == 12


def test_a_guessed_size_that_turns_out_one_broadcasts(any_device):
    step = sprat.jit(lambda x, y: x[2:] + y, device=any_device)
    for rows, others in ((4, 2), (5, 3), (3, 7)):
        x, y = normal(rows), normal(others)
        assert_same(step(x, y), x[2:] + y)


def test_room(any_device):
    def count(n):
        return Tensor.arange(n).cumsum(), Tensor.ones(n, 2).sum(0), Tensor.arange(12).reshape(n, -1)

    with pytest.raises(sprat.UnpinnedError, match="room"):
        sprat.jit(count, device=any_device)(np.array(3))
    step = sprat.jit(count, device=any_device, room=8)
    for n in (1, 6):
        assert [each.tolist() for each in step(np.array(n))] == [
            np.arange(n).cumsum().tolist(), [n, n], np.arange(12).reshape(n, -1).tolist()
        ]  # fmt: skip
    with pytest.raises(sprat.LimitError, match="room for 12"):
        step(np.array(12))
    with pytest.raises(sprat.InvalidError, match="reshape"):
        step(np.array(5))


def test_a_size_that_a_model_decides_goes_on(any_device, tmp_path):
    ports = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n"])]
    ports += [helper.make_tensor_value_info("at", onnx.TensorProto.INT64, [1, None])]
    onnx.save(
        make_model([helper.make_node("NonZero", ["x"], ["at"])], ports[:1], ports[1:]), path := tmp_path / "m.onnx"
    )

    def positive(x):
        kept = x[sprat.call_onnx(path, x=x.relu())["at"][0]]
        return kept.softmax(0) * kept.shape[0]

    step = sprat.jit(positive, device=any_device, shapes={"x": [(1, 9)]})
    for x in (np.float32([1, -1, 2, 3]), np.float32([-1]), abs(normal(9))):
        assert_same(step(x), softmax(x[x > 0]) * int((x > 0).sum()))
    assert sprat.call_onnx(path, x=np.float32([0, 1, 0, 1]))["at"].shape == (1, 2)

    graph = _graph.Graph()
    x = graph.call("input", graph.pointer, "x", "float32", (4,))
    found = graph.call("get", graph.call("call_onnx", graph.pointer, str(path), (("x", x),), 1), "at")
    assert graph.call("shape_of", found) == (1, 4), "C programs size their buffers by this"
    assert graph.describe(found) == ("int64", (1, None))


# ---- Caches ----

WIDTH, HEADS, LENGTH = 8, 2, 12


class Decoder(nn.Module):
    """GPT-2's shape. `remember(cache, rows, position)` stores the rows and gives all so far."""

    def __init__(self, make_cache, remember):
        self.wte, self.wpe = nn.Embedding(11, WIDTH), nn.Embedding(LENGTH, WIDTH)
        sizes = {"qkv": (WIDTH, 3 * WIDTH), "proj": (WIDTH, WIDTH), "up": (WIDTH, 16), "down": (16, WIDTH)}
        self.layers = [{name: nn.Linear(*size) for name, size in sizes.items()} for _ in range(2)]
        self.caches, self.remember = [(make_cache(), make_cache()) for _ in self.layers], remember

    def forward(self, ids, p):
        n = ids.shape[0]
        x = self.wte(ids) + self.wpe.weight[p : p + n]
        for layer, (keys, values) in zip(self.layers, self.caches):
            q, k, v = (
                part.reshape(1, n, HEADS, -1).transpose(1, 2) for part in layer["qkv"](x.layer_norm()).chunk(3, 1)
            )
            k, v = self.remember(keys, k, p), self.remember(values, v, p)
            mask = Tensor.arange(k.shape[2]) <= (Tensor.arange(n) + p)[:, None]
            x = x + layer["proj"](q.scaled_dot_product_attention(k, v, mask).transpose(1, 2).reshape(n, WIDTH))
            x = x + layer["down"](layer["up"](x.layer_norm()).relu())
        return x.layer_norm() @ self.wte.weight.T

    def reference(self, ids):
        def linear(layer, x):
            return x @ layer.weight.numpy().T + layer.bias.numpy()

        x = self.wte.weight.numpy()[ids] + self.wpe.weight.numpy()[: len(ids)]
        for layer in self.layers:
            q, k, v = linear(layer["qkv"], standardise(x, -1)).reshape(len(ids), 3, HEADS, -1).transpose(1, 2, 0, 3)
            mixed = softmax(np.where(np.tri(len(ids)), q @ k.swapaxes(1, 2) / 2, -np.inf)) @ v
            x = x + linear(layer["proj"], mixed.swapaxes(0, 1).reshape(-1, WIDTH))
            x = x + linear(layer["down"], np.maximum(linear(layer["up"], standardise(x, -1)), 0))
        return standardise(x, -1) @ self.wte.weight.numpy().T


def write_rows(cache, rows, p):
    cache[:, :, p : p + rows.shape[2]] = rows
    return cache[:, :, : p + rows.shape[2]]


CACHES = {
    "written": (lambda length, width: Tensor.zeros(1, HEADS, length, width), write_rows),
    "growing": (
        lambda length, width: Tensor.zeros(1, HEADS, 0, width).reserve(length, dim=2),
        lambda cache, rows, p: cache.assign(cache.cat(rows, dim=2)),
    ),
}


@pytest.mark.parametrize("way", CACHES)
@pytest.mark.parametrize("lengths", [[1] * LENGTH, [5, 1, 1, 4, 1]])
def test_a_decoder_with_a_cache(any_device, way, lengths):
    make_cache, remember = CACHES[way]
    decoder = Decoder(lambda: make_cache(LENGTH, WIDTH // HEADS), remember)
    step = sprat.jit(decoder, device=any_device, shapes={"ids": [(1, max(lengths))]})
    ids = np.random.default_rng(0).integers(0, 11, LENGTH)
    starts = np.cumsum([0, *lengths])
    got = [step(ids[p : p + n], np.array(p)).numpy() for p, n in zip(starts, lengths)]
    assert_same(np.concatenate(got), decoder.reference(ids))


@pytest.mark.parametrize("way", CACHES)
def test_appending_does_not_rewrite_the_cache(way, tmp_path):
    make_cache, remember = CACHES[way]

    def kernel_bytes(length):
        cache, x, p = make_cache(length, 16), normal(1, HEADS, 1, 16), np.array(0)
        step = sprat.jit(lambda x, p: remember(cache, x, p).shape[2], device="cpu")
        assert [step(x, p + i) for i in range(2)] == [1, 2]
        assert_same(cache.numpy()[:, :, 1:2], x)
        step.compile(x, p).save(tmp_path / "step.sprat")
        profile = json.loads(run_sprat("profile", tmp_path / "step.sprat", "--json").stdout)
        return sum(kernel["bytes"] for kernel in profile["kernels"])

    assert 0 < kernel_bytes(256) == kernel_bytes(16384) < 256 * 16 * 4


def test_a_state_grows_within_its_range(device, tmp_path):
    log = Tensor([[9.0]]).reserve(4)
    step = sprat.jit(lambda x: log.assign(log.cat(x)).sum(), device=device)
    x = np.float32([[1]])
    assert [step(x).item() for _ in range(3)] == [10, 11, 12]
    with pytest.raises(sprat.InvalidError, match="grow to 5"):
        step(x)
    assert log.tolist() == [[9], [1], [1], [1]]
    log.assign(log[:2] * 2)
    assert step(x).item() == 21
    with pytest.raises(sprat.InvalidError, match=r"1\.\.4"):
        log.assign(Tensor.zeros(5, 1))
    step.compile(x).save(tmp_path / "step.sprat")
    model = sprat.load(tmp_path / "step.sprat", device)
    assert [model(x=x)["output"].item() for _ in range(2)] == [10, 11]


def test_a_state_that_is_rewritten_stays_in_its_range(any_device):
    latest = Tensor.zeros(0).reserve(2)
    step = sprat.jit(lambda x: latest.assign(x.cat(latest)), device=any_device)
    assert [step(np.float32([n])).tolist() for n in (1, 2)] == [[1], [2, 1]]
    with pytest.raises(sprat.InvalidError, match="grow to 3"):
        step(np.float32([3]))
    assert latest.tolist() == [2, 1]


def test_a_sliding_window(any_device):
    window = Tensor.zeros(0).reserve(3)
    step = sprat.jit(lambda x: window.assign(window.cat(x)[-3:]), device=any_device)
    assert [step(np.float32([n])).tolist() for n in range(5)] == [[0], [0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4]]


# ---- Branches and loops ----


def test_a_branch(any_device):
    taken = Tensor(0)

    def choose(x):
        def shorten():
            taken.assign(taken + 1)
            return {"rows": x[:2] * 2, "flag": 1}

        return sprat.cond(x.sum() > 0, shorten, lambda: {"rows": -x, "flag": 0})

    step, x = sprat.jit(choose, device=any_device), abs(normal(5, 3))
    for function in (step, lambda x: choose(Tensor(x))):
        assert_same(function(x)["rows"], x[:2] * 2)
        assert_same(function(-x)["rows"], x)
    assert taken.item() == 2


def collatz(n):
    def follow(trip, value):
        n, path = value
        n = sprat.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)
        return n, path.cat(n[None])

    return sprat.loop(follow, (n, n[None].reserve(20)), until=lambda value: value[0] == 1)[1]


def test_a_loop_that_the_data_ends(any_device):
    step = sprat.jit(collatz, device=any_device)
    assert [step(np.array(n)).tolist() for n in (1, 6)] == [[1], [6, 3, 10, 5, 16, 8, 4, 2, 1]]
    with pytest.raises(sprat.LimitError, match="21"):
        step(np.array(27))


def test_a_loop_outside_jit():
    assert collatz(Tensor(4)).tolist() == [4, 2, 1]


def test_nested_loops_that_assign(any_device):
    calls = Tensor(0)

    @sprat.jit(device=any_device, shapes={"x": ((0, 9), 4)})
    def step(x):
        sums = Tensor.zeros(x.shape)

        def add_row(j, total):
            calls.assign(calls + 1)
            return total + x[j]

        def fill(i, _):
            sums[i] = sprat.loop(add_row, Tensor.zeros(4), trips=i + 1)

        sprat.loop(fill, trips=x.shape[0])
        return sums

    for size in (0, 1, 9):
        assert_same(step(x := normal(size, 4)), x.cumsum(0))
    assert calls.item() == 1 + 45


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda x: sprat.cond(x > 0, lambda: x, lambda: x), "not one bool"),
        (lambda x: sprat.cond(x[0] > 0, lambda: x, lambda: (x, x)), "the same tuples"),
        (lambda x: sprat.cond(x[0] > 0, lambda: x, lambda: x[None]), "rank"),
        (lambda x: sprat.loop(lambda i, y: y, x), "`trips`"),
        (lambda x: sprat.loop(lambda i, y: y.cat(y), x, trips=2), r"\[4\] and \[2\]"),
        (lambda x, kept=[]: [sprat.loop(lambda i, y: kept.append(y) or y + 1, x, trips=2), kept[0]], "body of a loop"),
    ],
)
def test_control_flow_that_cannot_work(action, words):
    with pytest.raises(sprat.InvalidError, match=words):
        sprat.jit(action, device="ref")(normal(2))
