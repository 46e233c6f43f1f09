"""The Python package: models, arrays, threads and pickles."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import BUILD, Affine, make_model, require_device, save_counter, save_identity
from numpy.testing import assert_array_equal
from onnx import helper

import sprat


class Foreign:
    """A tensor of another library, which has DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def negation(shape):
    x = np.zeros(shape, np.float32)
    return make_model([helper.make_node("Neg", ["x"], ["y"])], {"x": x}, {"y": x})


def test_compile_save_load(affine, tmp_path, device):
    compiled = sprat.compile(affine.model, device=device)
    compiled.save(tmp_path / "m.sprat")
    for model in (compiled, sprat.load(tmp_path / "m.sprat"), sprat.load((tmp_path / "m.sprat").read_bytes())):
        gc.collect()
        assert model.device.startswith(device) and model.metadata == {"checkpoint": "spring"}
        assert list(model.inputs) == ["x", "b"] and model.outputs["y"] == ("y", "float32", (2, 3), False)
        assert_array_equal(model(x=affine.x, b=affine.b)["y"], affine.y, strict=True)
        assert_array_equal(model({"x": affine.x}, b=affine.b)["y"], affine.y)


@pytest.mark.parametrize("size", [0, 3, 100_000])
def test_results_belong_to_the_caller(size, device):
    model = sprat.compile(negation(size), device)
    results = [model(x=np.full(size, n, np.float32))["y"] for n in range(4)]
    del model
    for n, y in enumerate(results):
        assert_array_equal(y, np.full(size, -n, np.float32), strict=True)
        assert y.flags.owndata and y.flags.writeable


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "float64": lambda x: x.astype(np.float64),
    "misaligned": misaligned,
    "list": lambda x: x.tolist(),
    "memoryview": memoryview,
    "dlpack": Foreign,
    "dlpack-old": OldForeign,
    "dlpack-fortran": lambda x: Foreign(np.asfortranarray(x)),
    "dlpack-backwards": lambda x: Foreign(x[::-1].copy()[::-1]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_result(affine, layout):
    assert_array_equal(sprat.compile(affine.model, "cpu")(x=LAYOUTS[layout](affine.x), b=affine.b)["y"], affine.y)


@pytest.mark.parametrize(
    "dtype", [bool, np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4]
)
@pytest.mark.parametrize("values", [[-2, 0, 1], -1])
def test_types(tmp_path, dtype, values):
    x = np.array(values).astype(dtype)
    y = sprat.compile(save_identity(tmp_path / "m.onnx", x), "cpu")(x=x)["y"]
    assert (y.dtype, y.shape, y.tolist()) == (x.dtype, x.shape, x.tolist())


@pytest.mark.parametrize("wrap", [lambda x: x, Foreign])
def test_bound_buffers(wrap, device):
    model, x, y = sprat.compile(negation(5), device), np.ones(5, np.float32), np.zeros(5, np.float32)
    model.bind(x=wrap(x), y=(buffer := wrap(y)))
    for n in (2, 3):
        x[:] = n
        assert model()["y"] is buffer and y.tolist() == [-n] * 5
    model.bind(y=None)
    assert model(x=x + 1)["y"].tolist() == [-4] * 5 and y.tolist() == [-3] * 5


def test_an_output_buffer_may_come_back_as_an_input():
    x = np.arange(4096, dtype=np.float32).reshape(64, 64)
    model = sprat.compile(make_model([helper.make_node("Transpose", ["x"], ["y"])], {"x": x}, {"y": x}), "cpu")
    model.bind(y=(y := x.copy()))
    assert_array_equal(model(x=y)["y"], x.T)


def test_unfit_output_buffers_are_refused():
    model, frozen = sprat.compile(negation(4), "cpu"), np.zeros(4, np.float32)
    frozen.flags.writeable = False
    strided = np.zeros(8, np.float32)[::2]
    for buffer in (frozen, Foreign(frozen), strided, Foreign(strided), np.zeros(3, np.float32), np.zeros(4), [0.0] * 4):
        model.bind(y=buffer)
        with pytest.raises((ValueError, BufferError)):
            model(x=np.ones(4, np.float32))
    model.bind(y=None)
    assert model(x=np.ones(4, np.float32))["y"].tolist() == [-1] * 4 and not frozen.any()


def test_input_buffers_outlive_the_model(affine, device):
    model = sprat.compile(affine.model, device)
    buffers = model.input_buffers()
    buffers["x"][...], buffers["b"][...] = affine.x, affine.b
    assert_array_equal(model()["y"], affine.y)
    assert_array_equal(model(x=affine.x * 2)["y"], affine.expected(affine.x * 2))
    model(x=affine.x.astype(np.float64) * 2)
    assert_array_equal(model()["y"], affine.y)
    del model
    gc.collect()
    assert_array_equal(buffers["x"], affine.x)


def test_open_sizes_compile_for_each_shape(tmp_path):
    case = Affine(tmp_path, batch="batch")
    model = sprat.compile(case.model, "cpu")
    assert model.inputs["x"].shape == ("batch", 4) and model.plans == []
    for rows in (1, 5000, 1, 0):
        x = np.ones((rows, 4), np.float32)
        assert_array_equal(model(x=x, b=case.b)["y"], case.expected(x), strict=True)
    assert len(model.plans) == 3
    assert len(sprat.compile(case.model, "cpu", shapes=[{"x": (1, 4)}, {"x": (2, 4)}]).plans) == 2
    pinned = sprat.compile(
        case.model, "cpu", dims={"batch": 2}, constants={"b": case.b}, outputs=["product"], threads=1
    )
    assert_array_equal(pinned(x=case.x)["product"], case.x @ case.w)
    assert list(pinned.inputs) == ["x"]


def test_sizes_that_depend_on_data():
    x = np.zeros(5000, np.float32)
    result = [helper.make_tensor_value_info("y", onnx.TensorProto.INT64, [1, "found"])]
    model = sprat.compile(make_model([helper.make_node("NonZero", ["x"], ["y"])], {"x": x}, result), "cpu")
    x[[3, 7]] = 1
    assert model(x=x)["y"].tolist() == [[3, 7]]
    model.bind(y=(room := np.zeros((1, 5000), np.int64)))
    assert model(x=x)["y"].tolist() == [[3, 7]] and room[0, 1] == 7


def test_an_output_of_undeclared_type():
    inputs = {"x": np.float32([1, 2]), "repeats": np.int64([5000])}
    tile = make_model(
        [helper.make_node("Tile", list(inputs), ["y"])], inputs, [helper.make_empty_tensor_value_info("y")]
    )
    assert_array_equal(sprat.compile(tile, "cpu")(inputs)["y"], np.tile(inputs["x"], 5000), strict=True)


def test_state(tmp_path, device):
    model = sprat.compile(save_counter(tmp_path / "m.onnx"), device, state={"next": "total"})
    assert [model(x=[1, 2])["y"].tolist() for _ in range(2)] == [[-1, -2], [-2, -4]]
    twins = [copy.copy(model), pickle.loads(pickle.dumps(model))]
    model.reset()
    assert model.state["total"].tolist() == [0, 0]
    assert [twin(x=[1, 2])["y"].tolist() for twin in twins] == [[-3, -6]] * 2
    model.state = {"total": [5, 5]}
    assert {name: y.tolist() for name, y in model(x=[1, 2]).items()} == {"y": [-6, -7]}


def test_errors_carry_the_message(affine, tmp_path):
    model = sprat.compile(affine.model, "cpu")
    for inputs, message in [
        ({"x": affine.x}, "'b' is missing"),
        ({"x": affine.x, "b": affine.b, "c": 1}, "no input is named 'c'.*'x', 'b'"),
        ({"x": affine.x.T, "b": affine.b}, r"'x'.*\[2, 4\].*\[4, 2\]"),
        ({"x": "text", "b": affine.b}, "array of numbers"),
        ({"x": [[1], [2, 3]], "b": affine.b}, "array of numbers"),
        ({"x": np.ones((1,) * 13), "b": affine.b}, "axes"),
    ]:
        with pytest.raises(sprat.InvalidError, match=message):
            model(inputs)
    assert_array_equal(model(x=affine.x, b=affine.b)["y"], affine.y)
    with pytest.raises(TypeError, match="by name"):
        model(affine.x)
    with pytest.raises(sprat.FileError, match="absent"):
        sprat.load(tmp_path / "absent")
    with pytest.raises(sprat.InvalidError, match="colour"):
        sprat.compile(affine.model, colour="red")
    affine.proto.graph.node[2].op_type = "Levitate"
    with pytest.raises(sprat.UnsupportedError, match="Levitate"):
        sprat.compile(affine.proto)


def test_steps_keep_no_references(affine):
    model, inputs = sprat.compile(affine.model, "cpu"), [affine.x, np.asfortranarray(affine.x), Foreign(affine.x)]

    def steps():
        for x in inputs * 300:
            model(x=x, b=affine.b)
        gc.collect()
        return sys.getrefcount(affine.x), sys.getrefcount(affine.b), sys.getallocatedblocks()

    before, after = steps(), steps()
    assert before[:2] == after[:2] and after[2] - before[2] < 100


def test_threads_may_share_a_model_or_copy_it():
    shared = sprat.compile(negation(10_000), "cpu", threads=1)

    def work(n):
        model, x = copy.copy(shared) if n % 2 else shared, np.full(10_000, n, np.float32)
        return all((model(x=x)["y"] == -n).all() for _ in range(200))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_other_threads_run_during_a_step(demo):
    model, image = sprat.compile(demo, "ref"), np.ones((1, 3, 64, 64), np.float32)
    phase, seen = ["before"], set()

    def step():
        phase[0] = "during"
        model(image=image)
        phase[0] = "after"

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # a thread now loses the GIL only by giving it up
    try:
        (thread := threading.Thread(target=step)).start()
        while thread.is_alive():
            seen.add(phase[0])
            time.sleep(0.001)
    finally:
        sys.setswitchinterval(interval)
    assert "during" in seen


@pytest.mark.parametrize("batch", [2, "batch"])
def test_a_pickle_stands_alone(tmp_path, batch):
    case = Affine(tmp_path, batch=batch)
    pickled = pickle.dumps((sprat.compile(case.model, "cpu"), {"x": case.x, "b": case.b}))
    case.model.unlink()
    script = "import pickle, sys; model, inputs = pickle.load(sys.stdin.buffer); print(model(inputs)['y'].tolist())"
    env = {"PYTHONPATH": str(BUILD / "python"), "PATH": "" if batch == 2 else os.environ["PATH"]}
    output = subprocess.check_output([sys.executable, "-c", script], input=pickled, env=os.environ | env)
    assert output.decode().strip() == str(case.y.tolist())


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_torch_tensors(affine, kind):
    require_device(kind)
    torch = pytest.importorskip("torch")
    model = sprat.compile(affine.model, kind)
    x, b = torch.tensor(affine.x, device=kind, requires_grad=True), torch.tensor(affine.b, device=kind)
    shifted = torch.cat([b[:1], b])[1:]
    assert_array_equal(torch.from_dlpack(model(x=x.T.contiguous().T, b=shifted)["y"]), affine.y)
    model.bind(y=(y := torch.zeros(2, 3, device=kind)))
    for scale in (1, 2, 4):
        assert model(x=x * scale, b=b)["y"] is y
        assert_array_equal(y.cpu(), affine.expected(affine.x * scale))
