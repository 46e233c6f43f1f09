"""Model files as exporters write them, as downloads break them, and as strangers craft them."""

import gzip
import json
import os
import pickle
import resource
import signal
import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers import PROGRAM, run_sprat
from onnx import TensorProto, helper, numpy_helper
from onnx_cases import Builder, assert_right, floats, ints


@pytest.fixture
def m(tmp_path):
    return Builder(tmp_path)


@pytest.fixture
def small(m):
    """A model with one weight, and its result."""
    v, w = m.normal(2, 300), m.normal(300)
    return m.model(m.Add(m.input(v), w)), v + w


@pytest.mark.parametrize("number", [*range(1, 8), *range(9, 14), *range(16, 24), 25, 26])
def test_typed_and_raw_data_of_every_type(m, number):
    array = np.array([[1, 0, 1], [1, 1, 0], [0, -2, 1]]).astype(helper.tensor_dtype_to_np_dtype(number))
    m.constants.append(helper.make_tensor("typed", number, array.shape, array))
    m.expect({m.Transpose("typed"): array.T, m.Transpose(array): array.T})


def test_sparse_tensors(m):
    values = numpy_helper.from_array(floats(5, 6), "sparse")
    flat, paired = (
        helper.make_sparse_tensor(values, numpy_helper.from_array(at), [2, 2])
        for at in (ints(1, 2), ints([0, 1], [1, 0]))
    )
    model = m.model(m.Add(m.Constant(sparse_value=flat), "sparse"))
    model.graph.sparse_initializer.append(paired)
    assert_right(m.run_file(m.save(model)), [floats([0, 10], [12, 0])])


def test_what_sloppy_exporters_write(m):
    v, w = m.normal(3), m.normal(3)
    x = m.input(v)
    m.declared[0].type.tensor_type.ClearField("shape")
    model = m.model(m.Clip(m.Neg(m.Add(x, w)), None, floats(0)))
    model.graph.input.append(helper.make_tensor_value_info(m.constants[0].name, TensorProto.FLOAT, [3]))
    model.graph.initializer.append(helper.make_tensor("unused", TensorProto.STRING, [1], [b"label"]))
    model.graph.node.reverse()
    model.graph.node[0].domain = "ai.onnx"
    model.opset_import.append(helper.make_opsetid("never.used", 7))
    assert_right(m.run_file(m.save(model)), [np.minimum(-(v + w), 0)])


def test_any_bytes_in_names(tmp_path):
    m = Builder(tmp_path, "cpu")
    v = m.normal(3)
    names = ["a\0b", "a\0c", '*/ #error "x"\n', "%s%n\\", "é??/", "RAW!"]
    for source, name in zip([m.input(v), *names], names, strict=False):
        m.nodes.append(helper.make_node("Neg", [source], [name], name=name))
    model = m.model(m.Add(names[0], names[-2])).SerializeToString().replace(b"RAW!", b"\xff\xfe\x80\x01")
    assert_right(m.run_file(m.save(model)), [-2 * v])


def with_external_data(m, model, **changes):
    path = m.folder / "inner" / "model.onnx"
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    entries = model.graph.initializer[0].external_data
    for entry in entries:
        entry.value = changes.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path, path.with_name("weights.bin")


def test_external_data_past_two_gigabytes(m, small):
    path, weights = with_external_data(m, small[0], offset=str(2**31 + 1))
    data = weights.read_bytes()
    with weights.open("wb") as sparse:
        sparse.seek(2**31 + 1)
        sparse.write(data)
    assert_right(m.run_file(path), [small[1]])
    weights.unlink()


def test_a_model_and_its_data_may_both_be_links_into_a_store(m, small):
    for target in with_external_data(m, small[0]):
        (m.folder / target.name).symlink_to(target)
    assert_right(m.run_file(m.folder / "model.onnx"), [small[1]])


def test_a_link_to_a_model_finds_the_data_beside_that(m, small):
    path, _ = with_external_data(m, small[0])
    (m.folder / "latest.onnx").symlink_to(path.relative_to(m.folder))
    assert_right(m.run_file(m.folder / "latest.onnx"), [small[1]])


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.mark.parametrize("shared", [("model.onnx", "weights.bin"), ("weights.bin",), ("model.onnx",)])
def test_the_hub_cache_with_its_shared_store(m, small, shared):
    repository = m.folder / "hub/models--maker--name"
    for i, file in enumerate(with_external_data(m, small[0])):
        blob = repository / f"blobs/etag{i}"
        stored = m.folder / f"hub/blobs/{i}f/{i}f00" if file.name in shared else blob
        stored.parent.mkdir(parents=True, exist_ok=True)
        file.rename(stored)
        if stored != blob:
            link(blob, stored)
        link(repository / "snapshots/main/onnx" / file.name, blob)
    link(m.folder / "mine/latest.onnx", repository / "snapshots/main/onnx/model.onnx")
    for path in (repository / "snapshots/main/onnx/model.onnx", m.folder / "mine/latest.onnx"):
        assert_right(m.run_file(path), [small[1]])


def test_the_store_of_another_cache_is_outside(m, small):
    path, weights = with_external_data(m, small[0])
    (m.folder / "other/blobs/0f").mkdir(parents=True)
    link(weights, weights.rename(m.folder / "other/blobs/0f/0f00"))
    assert "outside the model's folder" in m.run_file(path, status=1)


@pytest.mark.parametrize("name", ["weights.bin", "weights.bin.gz"])
def test_gzipped_external_data_is_named(m, small, name):
    path, weights = with_external_data(m, small[0])
    packed = gzip.compress(bytes(weights.stat().st_size))
    weights.unlink()
    weights.with_name(name).write_bytes(packed)
    assert "gzip" in m.run_file(path, status=1)


@pytest.mark.parametrize("location", ["../secret.bin", "a/../../secret.bin", "{folder}/secret.bin", "link.bin"])
def test_external_data_must_be_inside_the_models_folder(m, small, location):
    path, weights = with_external_data(m, small[0], location=location.format(folder=m.folder))
    weights.with_name("link.bin").symlink_to(weights.rename(m.folder / "secret.bin"))
    assert "outside the model's folder" in m.run_file(path, status=1)


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1200\n"


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "'weights.bin' is missing"), (b"x", "cut off"), (LFS_POINTER, "Git LFS")]
)
def test_broken_external_data(m, small, content, cause):
    path, weights = with_external_data(m, small[0])
    weights.unlink() if content is None else weights.write_bytes(content)
    assert cause in m.run_file(path, status=1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (LFS_POINTER, "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (pickle.dumps({"weight": 1}), "pickle"),
        (b"PK\3\4archive/data.pkl", "PyTorch"),
        (struct.pack("<Q", 8) + json.dumps({"a": 1}).encode(), "safetensors"),
        (b"not a model at all", "corrupt"),
    ],
)
def test_other_kinds_of_file_are_named(m, content, cause):
    assert cause in m.run_file(m.save(content), status=1)


def test_a_download_cut_anywhere_says_so(m, small):
    whole = small[0].SerializeToString()
    for size in [*range(1, 60), *range(60, len(whole) - 21, 50)]:
        assert "cut off" in m.run_file(m.save(whole[:size]), status=1), size


def test_opsets_outside_the_supported_range(m):
    y = m.Pad(m.normal_input(2), ints(1, 1))
    for m.opset, cause in ((1, "supported from opset 2"), (30, "the newest supported is 29")):
        assert cause in m.refusal(y)


def test_errors_name_the_node_and_both_sides(m):
    y = m.Conv(m.normal_input(1, 3, 4, 4), m.normal(2, 4, 1, 1), name="stem")
    assert "node 'stem' (Conv): conv: weight has 4 input channels, input has 3" in m.refusal(y)


def endless_loop(m, trips=None):
    body = m.subgraph(lambda b, _, going, v: [going, b.Neg(v)], np.int64(0), True, floats(0))
    return m.Loop(trips, np.True_, m.normal_input(2), body=body)


def nested_loops(m, depth=4):
    def body(b, _, going):
        return going, nested_loops(b, depth - 1) if depth else b.Neg(floats(1))

    return m.ReduceSum(m.Loop(np.int64(5000), None, body=m.subgraph(body, np.int64(0), True)), keepdims=0)


def nested_branches(m):
    x = m.normal_input(1)
    graph = leaf = m.subgraph(lambda _: [x])
    for _ in range(5):
        graph = m.subgraph(lambda b, inner=graph: [b.If(np.True_, then_branch=inner, else_branch=leaf)])
    return m.If(np.True_, then_branch=graph, else_branch=leaf)


def call_functions(m, count, callee):
    for i in range(count):
        calls = [
            helper.make_node(callee(i), [a], [b], domain="" if callee(i) == "Neg" else "f") for a, b in ("xt", "ty")
        ]
        m.functions.append(helper.make_function("f", f"F{i}", ["x"], ["y"], calls, []))
    return m.F0(m.normal_input(1), domain="f")


def lying_tensor(m, dims):
    m.constants.append(TensorProto(name="w", data_type=TensorProto.INT64, dims=dims, int64_data=[1]))
    return m.Neg("w")


def cycle(m):
    m.nodes += [helper.make_node("Neg", ["a"], ["b"]), helper.make_node("Neg", ["b"], ["a"])]
    return "a"


def input_declared_twice(m):
    """The first has no fixed size, so binding it would fail for another cause."""
    m.input(floats(1), "x", ["n"])
    return m.Neg(m.input(ints(1), "x"))


def huge_constant(m):
    """A small result that takes two tensors of 6 GiB to compute."""
    steps = m.Range(np.float64(0), np.float64(3 * 2**28), np.float64(1))
    return m.Add(m.normal_input(1, dtype=np.float64), m.ReduceMax(m.CumSum(steps, np.int64(0))))


HOSTILE = {
    "max_tensor_bytes": lambda m: m.Expand(m.normal_input(1, dtype=np.float64), ints(2**31 - 1)),
    "max_constant_bytes": huge_constant,
    "primitives (max_nodes)": lambda m: m.Concat(
        *[m.LSTM(m.normal_input(128, 1, 1), m.normal(1, 4, 1), m.normal(1, 4, 1)) for _ in range(500)], axis=0
    ),
    "1000000 loop trips": endless_loop,
    "limit of 1000000 loop": lambda m: endless_loop(m, np.int64(2**62)),
    "limit of 1000000": lambda m: m.RNN(m.Expand(floats(1), ints(10**8, 1, 1)), floats([[1]]), floats([[1]])),
    "(max_loop_trips)": nested_loops,
    "functions expanded": lambda m: call_functions(m, 30, lambda i: f"F{i + 1}" if i < 29 else "Neg"),
    "nested past the limit of 32": lambda m: call_functions(m, 1, lambda _: "F0"),
    "limit of 12 axes": lambda m: m.Reshape(m.normal_input(1), ints(*[1] * 13)),
    "2147483647 elements": lambda m: m.ConstantOfShape(ints(2**32, 2**32)),
    "past the limit of 2147483647": lambda m: m.Tile(m.normal_input(4), ints(2**62)),
    "is past the limit": lambda m: m.Range(np.int64(-(2**63)), np.int64(2**63 - 1), np.int64(1)),
    "a window cannot have": lambda m: m.MaxPool(m.normal_input(1, 1, 2), kernel_shape=[2**62], dilations=[2**62]),
    "pad: cannot add": lambda m: m.Pad(m.normal_input(2), ints(2**63 - 1, 2**63 - 1)),
    "resize: a table": lambda m: m.Resize(m.normal_input(2), None, floats(5e8), mode="cubic"),
    "does not hold the 8000000000 bytes": lambda m: lying_tensor(m, [10**9]),
    "negative size": lambda m: lying_tensor(m, [-1, -1]),
    "depends on itself": cycle,
    "'x' is declared twice": input_declared_twice,
    "no tensor 'ghost'": lambda m: m.Neg("ghost"),
    "input 1 is missing": lambda m: m.Add(m.normal_input(1)),
}


def cap_resources():
    resource.setrlimit(resource.RLIMIT_CPU, (2, 2))
    resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))


def refusal_within_two_seconds(m, y, *flags):
    """Processor time depends far less than the clock's on what else is running, and the best of three less still."""
    command = ["compile", m.save(m.model(y)), "-o", m.folder / "m.sprat", "--device", "cpu", *flags]
    for _ in range(3):
        result = run_sprat(*command, status=None, preexec_fn=cap_resources)
        if result.returncode != -signal.SIGKILL:
            break
    assert result.returncode == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize("cause", HOSTILE)
def test_hostile_models_are_refused_with_their_cause(m, cause):
    assert cause in refusal_within_two_seconds(m, HOSTILE[cause](m))


def test_limits_can_be_set(m):
    y = m.Add(m.Add(nested_branches(m), endless_loop(m, np.int64(20))), m.Neg(m.normal(50, 1, 1)))
    y = m.Mul(y, m.Exp(m.normal(100, 1, 1, 1)))
    enough = {"max_nesting": 6, "max_loop_trips": 20, "max_rank": 4}
    enough |= {"max_tensor_bytes": 40000, "max_constant_bytes": 400}
    for key, value in [*enough.items(), ("max_nodes", 100)]:
        assert key in refusal_within_two_seconds(m, y, "--set", f"{key}={value - 1}")
    flags = [f"--set={key}={value}" for key, value in enough.items()]
    run_sprat("compile", m.save(m.model(y)), "-o", m.folder / "m.sprat", "--device", "cpu", "--no-verify", *flags)
    m.check(y)


def test_the_axes_that_an_operator_adds_while_it_works_are_not_held_to_max_rank(m):
    y = m.MaxPool(m.Conv(m.normal_input(1, 2, 5, 5), m.normal(2, 2, 3, 3)), kernel_shape=[2, 2])
    m.run_file(m.save(m.model(y)), "--set", "max_rank=4")


def test_limits_have_ceilings(m):
    y = call_functions(m, 1, lambda _: "F0")
    assert "limit of 256 (max_nesting" in refusal_within_two_seconds(m, y, "--set", "max_nesting=1000000")
    assert "max_rank can be at most 12" in refusal_within_two_seconds(m, y, "--set", "max_rank=13")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_compiling_takes_at_most_two_and_a_half_times_the_models_size(m, dtype):
    y, w = m.normal_input(1, 1024, 1, 1, dtype=dtype), m.normal(1024, 1024, 1, 1, dtype=dtype) / 32
    for i in range(100 * 2**20 // w.nbytes):
        y = m.Relu(m.Conv(y, np.roll(w, i, 0), m.normal(1024, dtype=dtype)))
    path = m.save(m.model(y))
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    command = [PROGRAM, "compile", path, "-o", m.folder / "m.sprat", "--device", "cpu"]
    report = subprocess.check_output([sys.executable, "-c", script, *command], text=True)  # a fork starts at our size
    assert "verified on cpu" in report
    assert int(report.split()[-1]) * 1024 <= 2.5 * path.stat().st_size
