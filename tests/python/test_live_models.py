"""A loaded model goes on unchanged while its files are rewritten, and while its process forks."""

import os
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import pytest
from helpers import BUILD, make_model, require_device
from onnx import TensorProto, helper

import sprat

SMALL, LARGE = 64, 2100  # a file that is copied to memory, and one that is copied to disk


def save_scaling(path, factor, width=SMALL, external=False):
    """y = x @ (factor * identity), for any number of rows. The files are rewritten in place."""
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])] for name in "xy")
    weights = np.eye(width, dtype=np.float32) * factor
    model = make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], x, y, {"w": weights})
    if external:
        path.with_name("weights.bin").write_bytes(b"")
    onnx.save(model, path, save_as_external_data=external, location="weights.bin")
    return path


def factor_of(model, rows=1):
    return np.unique(model(x=np.ones((rows, model.inputs["x"].shape[1]), np.float32))["y"]).tolist()


def run_script(script, *arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")} | environment
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.parametrize(("width", "external"), [(SMALL, False), (SMALL, True), (LARGE, False), (LARGE, True)])
def test_a_model_that_is_saved_again(tmp_path, width, external):
    path = save_scaling(tmp_path / "model.onnx", 2, width, external)
    model = sprat.compile(path, "cpu")
    assert factor_of(model) == [2]
    save_scaling(path, 3, width, external)
    assert factor_of(model, 2) == factor_of(model) == [2]
    assert factor_of(sprat.compile(path, "cpu")) == [3]
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    assert factor_of(model, 3) == [2]


@pytest.mark.parametrize("width", [SMALL, LARGE])
def test_an_artifact_that_is_copied_over(tmp_path, width):
    for factor in 2, 3:
        source = save_scaling(tmp_path / "model.onnx", factor, width)
        sprat.compile(source, "cpu", dims={"rows": 1}).save(tmp_path / f"{factor}.sprat")
    model = sprat.load(tmp_path / "2.sprat")
    for contents in (tmp_path / "3.sprat").read_bytes(), b"":
        (tmp_path / "2.sprat").write_bytes(contents)
        assert factor_of(model) == factor_of(pickle.loads(pickle.dumps(model))) == [2]


def test_pickling_does_not_take_up_a_newer_file(tmp_path):
    model = sprat.compile(save_scaling(tmp_path / "model.onnx", 2), "cpu")
    save_scaling(tmp_path / "model.onnx", 3)
    with pytest.raises(sprat.InvalidError, match="has changed since"):
        pickle.dumps(model)


@pytest.mark.parametrize("mmap", [False, True])
def test_mapping_is_an_option(tmp_path, mmap):
    artifact = tmp_path / "model.sprat"
    sprat.compile(save_scaling(tmp_path / "model.onnx", 2), "cpu", dims={"rows": 1}).save(artifact)
    model = sprat.load(artifact, mmap=mmap)
    with artifact.open("r+b") as file:
        contents = file.read().replace(np.float32(2).tobytes(), np.float32(5).tobytes())
        file.seek(0)
        file.write(contents)
    assert factor_of(model) == [5 if mmap else 2]


@pytest.mark.parametrize("obstacle", ["none", "no folder", "a limit on files"])
def test_a_waiting_model_holds_its_copy_on_disk_if_it_can(tmp_path, obstacle):
    script = """
        import os, resource, sys, numpy, sprat
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        if sys.argv[2] == "a limit on files":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        before = resident()
        model = sprat.compile(sys.argv[1], "cpu")
        print(resident() - before)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        del os.environ["TMPDIR"]
        open(sys.argv[1], "w").close()
        print(model(x=numpy.ones((1, model.inputs["x"].shape[1]), numpy.float32))["y"].min())
    """
    path = save_scaling(tmp_path / "model.onnx", 2, LARGE)
    size, folder = path.stat().st_size, tmp_path / "missing" if obstacle == "no folder" else tmp_path
    grown, factor = run_script(script, path, obstacle, TMPDIR=str(folder))
    assert float(factor) == 2
    assert (int(grown) < size / 2) == (obstacle == "none")
    assert list(tmp_path.iterdir()) == [path]


FORKING = """
        import copy, os, signal, sys, threading, warnings, numpy, sprat
        warnings.simplefilter("ignore")
        def factor_of(model, rows):
            return model(x=numpy.ones((rows, 64), numpy.float32))["y"].min()
        def in_child(work):
            if not (child := os.fork()):
                signal.alarm(30)
                work()
                sys.stdout.flush()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("busy_with", ["steps", "new shapes"])
def test_forking_beside_a_busy_thread(tmp_path, busy_with):
    """The cache folder cannot be made, so that compiling has something to log."""
    script = """
        model, done = sprat.compile(sys.argv[1], "cpu", threads=2, cache=sys.argv[1] + "/cache"), threading.Event()
        started = threading.Event()
        def keep_busy(rows=20000):
            while not done.is_set():
                assert factor_of(model, rows) == 2
                started.set()
                rows += sys.argv[2] == "new shapes"
        thread = threading.Thread(target=keep_busy, daemon=True)
        thread.start()
        started.wait()
        for rows in 20000, 20000, 20000, 7:
            in_child(lambda: print(factor_of(model, rows), factor_of(copy.copy(model), rows)))
            done.wait(0.02)
        done.set()
        thread.join()
    """
    assert run_script(FORKING + script, save_scaling(tmp_path / "model.onnx", 2), busy_with) == ["2.0 2.0"] * 4


def test_opencl_after_a_fork_is_an_error(tmp_path):
    require_device("opencl")
    script = """
        models = [sprat.compile(sys.argv[1], "opencl")]
        factor_of(models[0], 1)
        def try_everything():
            for use in (lambda: factor_of(models[0], 1), lambda: factor_of(models[0], 2),
                        lambda: factor_of(copy.copy(models[0]), 1), lambda: sprat.compile(sys.argv[1], "opencl")):
                try:
                    use()
                except sprat.UnavailableError as error:
                    print("forked" in str(error))
            models.clear()
            print(factor_of(sprat.compile(sys.argv[1], "cpu"), 1))
        in_child(try_everything)
        print(factor_of(models[0], 1))
    """
    assert run_script(FORKING + script, save_scaling(tmp_path / "model.onnx", 2)) == ["True"] * 4 + ["2.0"] * 2
