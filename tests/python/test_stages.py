"""One model on several devices. ONNX Runtime or NumPy gives each answer."""

import copy
import ctypes
import json
import os
import pickle
import platform

import numpy as np
import pytest
from helpers import BUILD, device_names, run_sprat
from numpy.testing import assert_allclose, assert_array_equal
from onnx_cases import Builder, assert_right, floats, ints
from random_layers import random_graph

import sprat
from sprat import Tensor

PAIRS = "cpu+cpu opencl:0+opencl:1 vulkan+cpu cuda:0+cuda:0 cuda:0+cuda:1 cuda+vulkan"


def require_devices(devices):
    for name in devices.split("+"):
        if not any(here == name or here.startswith(f"{name}:") for here in device_names()):
            pytest.skip(f"no {name} device")
    return devices


@pytest.fixture(params=os.environ.get("SPRAT_TEST_STAGES", PAIRS).split())
def pair(request):
    return require_devices(request.param)


@pytest.fixture
def m(tmp_path):
    return Builder(tmp_path)


class Decoder:
    """Two layers of attention, each with a cache. `total` is read by the first layer, and written after the second."""

    def __init__(self, m):
        self.m, self.state = m, {}
        x = m.input(m.normal(1, 16), "x", ["tokens", 16])
        self.cut = self.layer(m.Add(x, m.input(np.zeros(16, np.float32), "total")), "past.0")
        y = self.layer(self.cut, "past.1")
        self.state[m.ReduceMean(y, ints(0), keepdims=0)] = "total"
        self.y, self.model = y, m.model(y, *self.state)
        self.path = m.save(self.model)
        self.reset()

    def layer(self, x, past):
        m = self.m
        keys = m.Concat(m.input(m.normal(0, 16), past, ["past", 16]), m.MatMul(x, m.normal(16, 16) / 4), axis=0)
        self.state[keys] = past
        return m.Tanh(m.Add(x, m.MatMul(m.Softmax(m.MatMul(x, m.Transpose(keys))), keys)))

    def reset(self):
        self.m.feeds |= {
            "total": np.zeros(16, np.float32),
            "past.0": self.m.normal(0, 16),
            "past.1": self.m.normal(0, 16),
        }

    def check(self, model, *lengths):
        m = self.m
        for tokens in lengths:
            m.feeds["x"] = m.normal(tokens, 16)
            y, *states = m.by_onnxruntime(self.model)
            m.feeds |= dict(zip(self.state.values(), states, strict=True))
            assert_right(model(x=m.feeds["x"])[self.y], y, 1e-5)
        for name, value in model.state.items():
            assert_right(value, m.feeds[name], 1e-5, name)


def test_a_state_and_a_varying_size_cross_the_cut(m, pair):
    decoder = Decoder(m)
    ranges = {"tokens": (1, 8), "past": (0, 24)}
    model = sprat.compile(decoder.path, pair, dims=ranges, state=decoder.state, cut=decoder.cut)
    assert [name.split(":")[0] for name in model.device.split("+")] == [name.split(":")[0] for name in pair.split("+")]
    decoder.check(model, 5, 1, 1, 8, 1)
    with pytest.raises(sprat.InvalidError, match=r"1\.\.8"):
        model(x=m.normal(9, 16))
    decoder.check(copy.copy(model), 2)

    model.save(artifact := m.folder / "model.sprat")
    model.reset()
    for fresh in (model, sprat.load(artifact), pickle.loads(pickle.dumps(model))):
        decoder.reset()
        assert fresh.device == model.device
        decoder.check(fresh, 3, 1)


def test_an_open_model_compiles_its_stages_as_it_is_called(m):
    decoder = Decoder(m)
    decoder.check(sprat.compile(decoder.path, "cpu+cpu", state=decoder.state, cut=decoder.cut), 3, 1, 1, 6)


def test_a_size_that_data_decides_crosses_and_so_does_a_branch(m, pair):
    x = m.input(m.normal(12), "x")
    kept = m.Compress(x, m.Greater(x, floats(0)))
    arms = {
        "then_branch": m.subgraph(lambda inner: [inner.Exp(kept)]),
        "else_branch": m.subgraph(lambda inner: [inner.Concat(kept, x, axis=0)]),
    }
    either = m.If(m.Greater(m.ReduceSum(x), floats(0)), **arms)
    outputs = [m.Mul(either, m.ReduceSum(kept)), m.Shape(kept), kept]
    proto = m.model(*outputs)
    model = sprat.compile(m.save(proto), pair, cut=either)
    for value in (m.normal(12) + 1, m.normal(12) - 1, -np.ones(12, np.float32)):
        m.feeds["x"] = value
        m.compare(proto, list(model(m.feeds).values()), m.by_onnxruntime(proto), 1e-5)


def test_a_late_stage_that_lacks_room_leaves_the_states_to_be_run_again(m):
    n, total = m.input(ints(2), "n"), m.input(ints(0), "total")
    following = m.Add(total, n)
    count = m.Neg(m.Neg(following))
    y = m.Range(np.int64(0), m.Squeeze(count), np.int64(1))
    path, options = m.save(m.model(y, following)), {"state": {following: "total"}, "cut": count, "room": 4}
    model = sprat.compile(path, "cpu+cpu", **options)
    model.save(artifact := m.folder / "model.sprat")
    assert [len(model(n=ints(n))[y]) for n in (3, 30, 1)] == [3, 33, 34]

    fixed = sprat.load(artifact)
    assert len(fixed(n=ints(3))[y]) == 3
    with pytest.raises(sprat.LimitError, match="room for 33"):
        fixed(n=ints(30))
    assert_array_equal(fixed(n=ints(1))[y], np.arange(4))


def four_layers(m):
    """Each has 16K of weights."""
    x, names = m.input(m.normal(4, 64), "x"), []
    for _ in range(4):
        names.append(x := m.Relu(m.MatMul(x, m.normal(64, 64) / 8)))
    return m.model(x), names


def matmuls_by_stage(folder):
    return [path.read_text().count("matmul 4x") for path in sorted(folder.glob("stage-*/cpu-kernels.ir"))]


@pytest.mark.parametrize(("memory", "layers"), [(["16K", "40K"], [1, 2, 1]), ([0, "50K"], [3, 1]), ([], [4])])
def test_devices_are_filled_in_turn(m, memory, layers):
    proto, _ = four_layers(m)
    model = sprat.compile(m.save(proto), "cpu+cpu+cpu", memory=memory, dump=m.folder / "dump")
    m.compare(proto, list(model(m.feeds).values()), m.by_onnxruntime(proto), 1e-5)
    assert matmuls_by_stage(m.folder / "dump") == layers


def test_a_cut_holds_where_its_tensor_is_merged_away(m):
    turned = m.Transpose(m.MatMul(m.input(m.normal(4, 64), "x"), m.normal(64, 64)))
    proto = m.model(m.MatMul(m.Transpose(turned), m.normal(64, 64)))
    sprat.compile(m.save(proto), "cpu+cpu", cut=turned, dump=m.folder / "dump")
    assert matmuls_by_stage(m.folder / "dump") == [1, 1]


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("SPRAT_SEEDS", "0:4").split(":"))))
def test_a_random_graph_is_cut_anywhere(m, seed):
    g, exposed = random_graph(seed)
    proto = g.model(g.nodes, exposed)
    feeds = {x.name: g.values[x.name].array for x in proto.graph.input}
    names = [name for node in proto.graph.node for name in node.output if name]
    for cut in m.random.permutation(names):
        try:
            model = sprat.compile(m.save(proto), "cpu+cpu", cut=cut)
        except sprat.InvalidError as error:
            assert "is a constant" in str(error)
            continue
        assert [name for name, y in model(feeds).items() if g.values[name].difference(y, g.values[name].array)] == []
        return
    pytest.skip("the graph has only constants")


def test_what_cannot_be_cut_is_refused(m):
    proto, names = four_layers(m)
    path = m.save(proto)
    for device, options, message in [
        ("cpu+cpu", {"memory": ["16K", "32K"]}, "49152 bytes .* may hold 32768"),
        ("cpu+cpu", {"memory": [1, 2, 3]}, "more often than there are devices"),
        ("cpu+cpu", {"memory": "6GB"}, "such as 4096, 500M or 6G"),
        ("cpu+cpu", {"cut": names[:2]}, "takes 1 cut, not 2"),
        ("cpu+cpu+cpu", {"cut": [names[2], names[0]]}, "does not come after"),
        ("cpu+cpu", {"cut": "nowhere"}, "nowhere"),
        ("cpu+cpu", {"cut": proto.graph.initializer[0].name}, "is a constant"),
        ("cpu+", {}, "not valid"),
        ("cpu+ref", {}, "not valid"),
        ("cpu+opencl:99", {"cut": names[0]}, "opencl|OpenCL"),
    ]:
        with pytest.raises(sprat.Error, match=message):
            sprat.compile(path, device, **options)


def test_the_command_line(m, pair):
    decoder, artifact = Decoder(m), m.folder / "model.sprat"
    flags = ["--dim", "tokens=1..8", "--dim", "past=0..24", "--cut", decoder.cut]
    flags += [f"--state={output}={name}" for output, name in decoder.state.items()]
    assert "verified on" in run_sprat("compile", decoder.path, "-o", artifact, "--device", pair, *flags).stdout
    info = json.loads(run_sprat("info", artifact, "--json").stdout)
    assert "+" in info["device"] and "+" in info["target"]
    profile = json.loads(run_sprat("profile", artifact, "--json", "--steps", 2).stdout)
    assert len(profile["kernels"]) == info["targets"][-1]["kernels"] > 2
    assert "the artifact needs" in run_sprat("run", artifact, "--device", "cpu", status=1).stderr


def test_a_target_may_have_a_plus_of_its_own(m):
    if platform.machine() != "x86_64":
        pytest.skip("the target is for x86-64")
    proto, names = four_layers(m)
    device, artifact = "cpu:x86-64-v4+amx+opencl:gpu", m.folder / "model.sprat"
    run_sprat("compile", m.save(proto), "-o", artifact, "--device", device, "--cut", names[1], "--no-verify")
    assert json.loads(run_sprat("info", artifact, "--json").stdout)["targets"][0]["target"] == device


def test_the_copy_rate_between_two_devices():
    measure, rate = ctypes.CDLL(str(BUILD / "libsprat.so")).sprat_devices_copy_rate, ctypes.c_double()
    assert measure(b"cpu", b"cpu", ctypes.byref(rate), None) != 0
    assert measure(b"cpu", require_devices("opencl").encode(), ctypes.byref(rate), None) == 0 and rate.value > 0


# ---- Tensor.to ----


def test_a_jit_function_goes_where_its_tensors_are_moved(pair):
    first, second = pair.split("+")
    random = np.random.default_rng(0)
    w = random.standard_normal((8, 8), np.float32)
    weights, total = Tensor(w), Tensor.zeros(8)

    @sprat.jit(device=first, shapes={"x": ("rows", 8)}, dims={"rows": (1, 6)})
    def step(x):
        near = (x @ weights + total).tanh()
        far = near.to(second) @ weights
        total.assign(far.mean(0).to(first) * 0.5)
        return far.to(first) + near

    want_total = np.zeros(8, np.float32)
    for rows in (3, 6, 1):
        x = random.standard_normal((rows, 8), np.float32)
        near = np.tanh(x @ w + want_total)
        want_total = (near @ w).mean(0) * 0.5
        assert_allclose(step(x).numpy(), near @ w + near, atol=1e-4)
    assert_allclose(total.numpy(), want_total, atol=1e-4)
    assert step.compile(x).device.count("+") == (first != second)


def test_a_training_step_spans_two_devices():
    other = require_devices("opencl")
    random = np.random.default_rng(0)
    x, a, b = (random.standard_normal(shape, np.float32) for shape in ((3, 4), (4, 4), (4, 2)))
    near, far = Tensor(a, requires_grad=True), Tensor(b, requires_grad=True)
    optimiser = sprat.nn.optim.SGD([near, far], lr=0.01)

    @sprat.jit(device="cpu")
    def step(x):
        optimiser.zero_grad()
        (((x @ near).to(other) @ far) ** 2).sum().backward()
        optimiser.step()

    for _ in range(3):
        step(x)
        slope = 2 * x @ a @ b
        a, b = a - 0.01 * x.T @ slope @ b.T, b - 0.01 * (x @ a).T @ slope
    assert_allclose(near.numpy(), a, atol=1e-4)
    assert_allclose(far.numpy(), b, atol=1e-4)


def test_gradients_come_back_across_a_move():
    other = require_devices("opencl")
    x, w = np.float32([[1, 2], [3, 4]]), Tensor(np.float32([[1, 0], [2, -1]]), requires_grad=True)
    ((Tensor(x) @ w).to(other) ** 2).sum().backward()
    assert_allclose(w.grad.numpy(), 2 * x.T @ (x @ w.numpy()))


def test_a_tensor_keeps_its_device():
    other = require_devices("opencl")
    x = (Tensor([1.0, 2]).to("CL") * 2).realize()
    assert (x.device, (x + 1).device, x.cpu().device, Tensor([1]).device) == (other, other, "cpu", "auto")
    assert x.to("cpu", "int32").tolist() == [2, 4]
    assert sprat.jit(lambda x: (x.to(other) * 2).cpu(), device="cpu").compile(x).device.startswith("opencl:")
    with pytest.raises(sprat.UnavailableError, match="opencl:99"):
        (x.to("opencl:99") + 1).numpy()
