"""Files as people have them, through each command and each Python function that takes one."""

import io
import json
import os
import pickle
import subprocess
import zipfile

import numpy as np
import onnx
import pytest
from helpers import ROOT, Affine, run_sprat
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper
from safetensors_files import with_header, write_safetensors

import sprat


def checkpoint():
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    return stream.getvalue()


MISTAKES = {
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1200\n",
    "HTML": b"\xef\xbb\xbf\n<!DOCTYPE html><html></html>",
    "PyTorch": checkpoint(),
    "pickle": pickle.dumps({"weight": 1}),
    "empty": b"",
}


def command_messages(path, folder):
    lines = [["run"], ["bench"], ["profile"], ["info"], ["compile", "-o", folder / "m"], ["export", "-o", folder / "e"]]
    return [run_sprat(*line, path, status=1).stderr for line in lines]


def python_messages(path, error):
    messages = []
    for source in (path, path.read_bytes()):
        for function in (sprat.compile, sprat.load, sprat.InferenceSession):
            with pytest.raises(error) as caught:
                function(source)
            messages.append(str(caught.value))
    return messages


def assert_each_has(cause, messages, tmp_path):
    """The folder is named after the test, and so after the cause."""
    assert [text for text in messages if cause not in text.replace(str(tmp_path), "")] == []


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_in_place_of_a_model_or_its_weights(affine, tmp_path, cause):
    affine.model.write_bytes(MISTAKES[cause])
    messages = command_messages(affine.model, tmp_path) + python_messages(affine.model, sprat.DamagedError)
    messages.append(run_sprat("check", affine.folder, status=1).stdout)
    for function in (sprat.call_onnx, sprat.nn.load_safetensors):
        with pytest.raises(sprat.DamagedError) as caught:
            function(affine.model)
        messages.append(str(caught.value))
    assert_each_has(cause, messages, tmp_path)


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_in_place_of_a_tensor(affine, tmp_path, cause):
    (wrong := affine.data / "input_0.pb").write_bytes(MISTAKES[cause])
    flags = [["--input", f"x={wrong}"], ["--const", f"x={wrong}"], ["--input-dir", affine.data]]
    messages = [run_sprat("run", affine.model, "--device", "ref", *each, status=1).stderr for each in flags]
    if MISTAKES[cause]:  # an empty file is a sequence with no tensors
        affine.proto.graph.input[0].CopyFrom(helper.make_tensor_sequence_value_info("x", TensorProto.FLOAT, None))
        onnx.save(affine.proto, affine.model)
        messages.append(run_sprat("run", affine.model, *flags[-1], status=1).stderr)
    assert_each_has(cause, messages, tmp_path)


def test_a_model_or_an_artifact_that_is_cut_off(affine, tmp_path):
    for path, cause in ((affine.model, "cut off"), (ROOT / "tests/data/version-1.sprat", "cut short")):
        (cut := tmp_path / "cut").write_bytes(path.read_bytes()[:150])
        messages = [run_sprat(command, cut, status=1).stderr for command in ("run", "info")]
        assert_each_has(cause, messages + python_messages(cut, sprat.DamagedError), tmp_path)


def test_an_artifact_from_a_newer_version(affine, tmp_path):
    sprat.compile(affine.model, "cpu").save(path := tmp_path / "m.sprat")
    contents = bytearray(path.read_bytes())
    contents[8:16] = np.uint32([1000, 1000]).tobytes()  # its format, and the oldest that can read it
    path.write_bytes(contents)
    messages = [run_sprat(command, path, status=1).stderr for command in ("run", "bench", "profile", "info")]
    assert_each_has("newer version", messages + python_messages(path, sprat.UnsupportedError), tmp_path)


def test_missing_external_data(affine, tmp_path):
    onnx.save(affine.proto, affine.model, save_as_external_data=True, location="weights.bin", size_threshold=0)
    with pytest.raises(sprat.Error, match=r"weights\.bin"):
        sprat.compile(affine.model.read_bytes())
    (affine.folder / "weights.bin").unlink()
    assert_each_has("'weights.bin' is missing", command_messages(affine.model, tmp_path), tmp_path)
    with pytest.raises(sprat.Error, match=r"'weights\.bin' is missing"):
        sprat.compile(affine.model)


@pytest.mark.parametrize(
    "name", ["mes modèles (100%s) 'a' \"b\" $c", os.fsdecode(b"caf\xe9")], ids=["utf-8", "latin-1"]
)
def test_paths_with_spaces_and_accents(tmp_path, monkeypatch, name):
    case = Affine(tmp_path / "plain")
    onnx.save(case.proto, case.model, save_as_external_data=True, location="les données.bin", size_threshold=0)
    folder = case.folder.rename(tmp_path / name)
    model, data = folder / "model.onnx", folder / "test_data_set_0"
    for variable in ("TMPDIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(folder))
    (compiler := folder / "my cc").write_text('#!/bin/sh\nexec cc "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("SPRAT_CC", str(compiler))

    run_sprat("compile", model, "-o", folder / name, "--device", "cpu", "--dump", folder / "dump")
    run_sprat("run", folder / name, "--input-dir", data, "--output-dir", folder)
    assert_array_equal(np.load(folder / "output_0.npy"), case.y)
    run_sprat("check", folder, "--device", "cpu")
    run_sprat("profile", model, "--device", "cpu", "--steps", 1, "--html", folder / "page.html")
    run_sprat("export", model, "-o", folder / "source")
    subprocess.run(["cc", *(folder / "source").glob("*.c"), "-lm", "-o", folder / "run"], check=True)
    assert list(folder.glob("sprat/*.unit")) and list(folder.glob("dump/*.ir"))

    sprat.compile(model, "cpu", cache=folder / "own cache").save(folder / name)
    assert list(folder.glob("own cache/*.unit"))
    inputs = {"x": case.x, "b": case.b}
    weights = sprat.nn.load_safetensors(write_safetensors(folder / "w.safetensors", inputs))
    assert_array_equal(sprat.load(folder / name)(weights)["y"], case.y)
    assert_array_equal(sprat.call_onnx(model, inputs)["y"], case.y)
    assert_array_equal(sprat.InferenceSession(str(model)).run(None, inputs)[0], case.y)


def test_python_takes_what_numpy_loads(affine, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.asfortranarray(affine.x).astype(">f8"), b=np.array([1, 2, 3], ">i8"))
    np.save(tmp_path / "x.npy", affine.x)
    model, want = sprat.compile(affine.model, "cpu"), np.maximum(affine.x @ affine.w + [1, 2, 3], 0)
    with np.load(tmp_path / "in.npz") as inputs:
        assert_array_equal(model(inputs)["y"], want)
        assert_array_equal(model(inputs, x=np.load(tmp_path / "x.npy", mmap_mode="r"))["y"], want)


def test_one_float8_tensor_leaves_the_others_usable(tmp_path):
    header = {
        "weight": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
        "packed": {"dtype": "F8_E4M3", "shape": [4], "data_offsets": [8, 12]},
    }
    path = tmp_path / "w.safetensors"
    path.write_bytes(with_header(json.dumps(header).encode(), np.float32([1, 2]).tobytes() + bytes(4)))
    with pytest.warns(UserWarning, match="'packed' .* is F8_E4M3"):
        arrays = sprat.nn.load_safetensors(path)
    assert list(arrays) == ["weight"] and arrays["weight"].tolist() == [1, 2]
    with pytest.raises(sprat.UnsupportedError, match="F8_E4M3"):
        arrays["packed"]
    with pytest.raises(KeyError):
        arrays["absent"]

    model = {"weight": sprat.Tensor(np.zeros(2, np.float32))}
    sprat.nn.load_state_dict(model, path, strict=False)
    assert model["weight"].numpy().tolist() == [1, 2]
    with pytest.raises(sprat.UnsupportedError, match="F8_E4M3"):
        sprat.nn.load_state_dict({"packed": sprat.Tensor(np.zeros(4, np.float32))}, path, strict=False)
