"""Exported source builds with a plain compiler, and gives the right answers."""

import shutil
import subprocess

import numpy as np
import onnx
import pytest
from helpers import make_model, read_pb, run_sprat
from onnx import helper

import sprat


def build(folder, compiler="cc", *flags):
    subprocess.run([compiler, *flags, *sorted(folder.glob("*.c")), "-lm", "-o", folder / "run"], check=True)


def run(folder, inputs, output_types):
    paths = [folder / f"{i}.bin" for i in range(len(inputs) + len(output_types))]
    for path, array in zip(paths, inputs):
        array.tofile(path)
    subprocess.run([folder / "run", *paths], check=True)
    return [np.fromfile(path, dtype) for path, dtype in zip(paths[len(inputs) :], output_types)]


def distance(got, want):
    return np.linalg.norm(got - want.ravel()) / np.linalg.norm(want)


def test_a_trained_model(shared, tmp_path):
    case = shared / "models/openpilot-dm-0.8.9"
    run_sprat("export", case / "model.onnx", "-o", tmp_path)
    build(tmp_path)
    (got,) = run(tmp_path, [read_pb(case / "test_data_set_0/input_0.pb")], [np.float32])
    assert distance(got, read_pb(case / "test_data_set_0/output_0.pb")) < 1e-4


@pytest.mark.parametrize("compiler", ["cc", "clang"])
def test_the_demo(demo, tmp_path, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    run_sprat("export", demo, "-o", tmp_path)
    build(tmp_path, compiler, "-O1", "-fwrapv", "-Werror")
    image = np.random.default_rng(0).standard_normal((1, 3, 64, 64), np.float32)
    assert distance(run(tmp_path, [image], [np.float32])[0], sprat.compile(demo, "ref")(image=image)["scores"]) < 1e-4


def test_states_true_shapes_and_awkward_names(tmp_path):
    x = np.zeros(3, np.int32)
    nodes = [
        helper.make_node("Add", ["a*/b", "total"], ["next"]),
        helper.make_node("Mul", ["next", "a--b"], ["int"]),
        helper.make_node("NonZero", ["a*/b"], ["found"]),
    ]
    outputs = {"next": x, "int": x, "found": np.zeros((1, 3), np.int64)}
    onnx.save(make_model(nodes, {"a*/b": x, "total": x, "a--b": x}, outputs), tmp_path / "m.onnx")
    folder = tmp_path / "source"
    run_sprat("export", tmp_path / "m.onnx", "-o", folder, "--state", "next=total", "--name", "counter")
    build(folder)
    steps = np.array([[1, 0, 2], [0, 0, 5]], np.int32)
    product, found, shapes = run(folder, [steps, np.full((2, 3), 10, np.int32)], [np.int32, np.int64, np.int64])
    assert product.tolist() == [10, 0, 20, 10, 0, 70]
    assert (shapes.tolist(), found[:2].tolist(), found[3]) == ([1, 2, 1, 1], [0, 2], 2)

    run_sprat("export", tmp_path / "m.onnx", "-o", folder, "--name", "second")
    build(folder)  # the two models' symbols do not clash


def test_refusals(demo, tmp_path):
    assert "for a CPU" in run_sprat("export", demo, "-o", tmp_path, "--device", "cuda:sm_90", status=1).stderr
    assert "identifier" in run_sprat("export", demo, "-o", tmp_path, "--name", "../x", status=1).stderr
    assert "-o DIR" in run_sprat("export", demo, status=2).stderr
    assert list(tmp_path.iterdir()) == []
