"""The program's readers and writers of .npy, .npz and .pb files, against NumPy's and ONNX's."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from helpers import make_model, read_pb, run_sprat, save_identity
from onnx import TensorProto, helper, numpy_helper
from safetensors_files import write_safetensors

REFUSED = (TensorProto.UNDEFINED, TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128)
DTYPES = [helper.tensor_dtype_to_np_dtype(n) for n in range(TensorProto.INT2 + 1) if n not in REFUSED]
NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype.isbuiltin == 1]
SAMPLE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def every_pattern(dtype):
    """An odd number of elements, with every bit pattern of a narrow type."""
    bits = next((n for n in (2, 4) if dtype.name.startswith((f"int{n}", f"uint{n}", f"float{n}_"))), 8)
    if dtype.itemsize > 1:
        return np.random.default_rng(0).integers(0, 256, 1001 * dtype.itemsize, np.uint8).view(dtype)
    return (np.arange(257) % (2 if dtype == np.bool_ else 2**bits)).astype(np.uint8).view(dtype)


def echo(tmp_path, like, contents, *flags, status=0):
    """Run y = x on a file with these contents."""
    (tmp_path / "x").write_bytes(contents)
    model = save_identity(tmp_path / "m.onnx", like)
    flags = ["--device", "ref", "--input", f"x={tmp_path}/x", "--output-dir", tmp_path, *flags]
    return run_sprat("run", model, *flags, status=status)


def written(write, *arguments, **options):
    write(stream := io.BytesIO(), *arguments, **options)
    return stream.getvalue()


def assert_same(got, want):
    assert got.shape == want.shape
    with np.errstate(invalid="ignore"):
        wide = np.float64 if "float" in want.dtype.name else np.int64
        np.testing.assert_array_equal(got.astype(wide), want.astype(wide))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_raw_pb_to_pb_and_npy(tmp_path, dtype):
    x = every_pattern(dtype)
    for kind in ("pb", "npy"):
        echo(tmp_path, x, numpy_helper.from_array(x).SerializeToString(), "--format", kind)
    assert read_pb(tmp_path / "output_0.pb").dtype == dtype
    assert_same(read_pb(tmp_path / "output_0.pb"), x)
    assert_same(np.load(tmp_path / "output_0.npy"), x)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_typed_pb(tmp_path, dtype):
    x = np.array([1, 1, 1] if "e8m0" in dtype.name else [-1, 0, 1, 1, -2]).astype(dtype)
    tensor = helper.make_tensor("x", helper.np_dtype_to_tensor_dtype(dtype), x.shape, x)
    assert not tensor.raw_data
    echo(tmp_path, x, tensor.SerializeToString(), "--format", "pb")
    assert_same(read_pb(tmp_path / "output_0.pb"), x)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_npy_in_fortran_order_and_big_endian(tmp_path, dtype):
    x = (SAMPLE - 3).astype(np.int64).astype(dtype)
    echo(tmp_path, x, written(np.save, np.asfortranarray(x).astype(dtype.newbyteorder(">"))))
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), x, strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (5,), (1,) * 12])
@pytest.mark.parametrize("kind", ["npy", "pb"])
def test_shapes(tmp_path, shape, kind):
    x = np.full(shape, 7, np.float32)
    contents = written(np.save, x) if kind == "npy" else numpy_helper.from_array(x).SerializeToString()
    echo(tmp_path, x, contents, "--format", kind)
    np.testing.assert_array_equal(
        (np.load if kind == "npy" else read_pb)(tmp_path / f"output_0.{kind}"), x, strict=True
    )


def zip64(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    return written(np.savez_compressed, other=np.ones(3), x=SAMPLE)


@pytest.mark.parametrize(
    "make",
    [
        lambda _: written(np.lib.format.write_array, SAMPLE, version=(2, 0)),
        lambda _: written(np.lib.format.write_array, SAMPLE, version=(3, 0)),
        lambda _: written(np.save, SAMPLE.astype(np.float64)),
        lambda _: written(np.savez, SAMPLE),
        lambda _: written(np.savez, other=np.ones(3), x=SAMPLE),
        lambda _: written(np.savez_compressed, x=np.asfortranarray(SAMPLE)),
        zip64,
    ],
)
def test_other_forms_of_one_array(tmp_path, monkeypatch, make):
    echo(tmp_path, SAMPLE, make(monkeypatch))
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), SAMPLE, strict=True)


def test_npz_gives_inputs_by_name(affine, tmp_path):
    np.savez(tmp_path / "in.npz", b=affine.b, x=affine.x)
    run_sprat("run", affine.model, "--input", tmp_path / "in.npz", "--output-dir", tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), affine.y)
    np.savez(tmp_path / "in.npz", bias=affine.b, x=affine.x)
    assert "'bias'" in run_sprat("run", affine.model, "--input", tmp_path / "in.npz", status=1).stderr


def save_folder(path, **arrays):
    path.mkdir()
    for name, array in arrays.items():
        np.save(path / f"{name}.npy", array)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("in.npz", lambda path, x, b: np.savez(path, label="a cat", b=b, y=np.ones(2), x=x)),
        ("in.npz", lambda path, x, b: np.savez(path, x, b)),
        ("in.npz", lambda path, x, b: np.savez_compressed(path, x, b=b)),
        ("in.safetensors", lambda path, x, b: write_safetensors(path, {"odd": np.uint8([1]), "b": b, "x": x})),
        ("folder", lambda path, x, b: save_folder(path, x=x, b=b, y=x)),
    ],
)
def test_inputs_as_people_save_them(affine, tmp_path, name, save):
    save(tmp_path / name, affine.x, affine.b)
    for flag in ["--input", "--input-dir"] if name == "folder" else ["--input"]:
        run_sprat("run", affine.model, "--device", "ref", flag, tmp_path / name, "--output-dir", tmp_path / flag)
        np.testing.assert_array_equal(np.load(tmp_path / flag / "output_0.npy"), affine.y)


def test_two_arrays_for_one_input_are_refused(affine, tmp_path):
    np.savez(tmp_path / "in.npz", affine.b, x=affine.x)
    assert "both 'x' and 'arr_0'" in run_sprat("run", affine.model, "--input", tmp_path / "in.npz", status=1).stderr


@pytest.mark.parametrize(
    ("names", "files"), [((1, 2), (1, 2)), ((1, 2), (0, 1)), ((1, 0), (1, 0)), ((2, 1), (2, 1))], ids=str
)
def test_inputs_whose_names_look_like_numbers(tmp_path, names, files):
    names, values = [f"input_{n}" for n in names], np.float32([[5], [3]])
    model = make_model([helper.make_node("Sub", names, ["y"])], dict(zip(names, values)), {"y": values[0]})
    onnx.save(model, tmp_path / "m.onnx")
    save_folder(tmp_path / "in", **{f"input_{n}": value for n, value in zip(files, values)})
    assert "[2]" in run_sprat("run", tmp_path / "m.onnx", "--device", "ref", "--input-dir", tmp_path / "in").stdout


def test_an_integer_that_does_not_fit_is_refused(tmp_path):
    assert "300" in echo(tmp_path, np.uint8([0, 0]), written(np.save, np.int64([1, 300])), status=1).stderr


def torch_like(stream):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("archive/data.pkl", b"")


def flipped(contents, at):
    return contents[:at] + bytes([contents[at] ^ 1]) + contents[at + 1 :]


MISTAKES = {
    "empty": b"",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "gzip": gzip.compress(written(np.save, SAMPLE)),
    "HTML": b"\n<!DOCTYPE html><html></html>",
    "pickle": pickle.dumps(SAMPLE),
    "PyTorch": written(torch_like),
    "cut off: float32[2, 3, 4] needs 96 bytes": written(np.save, SAMPLE)[:-1],
    "cut off in its header": written(np.save, SAMPLE)[:20],
    "archive is cut off": written(np.savez, x=SAMPLE)[:-30],
    "or damaged": flipped(written(np.savez, x=SAMPLE), 200),
    "cut off, or is no": numpy_helper.from_array(SAMPLE).SerializeToString()[:-1],
    "not hold the 96 bytes": TensorProto(dims=SAMPLE.shape, data_type=1, float_data=[1]).SerializeToString(),
    "past the limit": TensorProto(dims=[2**40], data_type=1).SerializeToString(),
    "strings are not supported": onnx.helper.make_tensor("x", TensorProto.STRING, [1], [b"a"]).SerializeToString(),
    "Python objects": written(np.save, np.array([{}])),
    "'c16'": written(np.save, np.ones(2, complex)),
    "more than 12 axes": written(np.save, np.ones((1,) * 13)),
    "the file has 'a', 'b'": written(np.savez, a=SAMPLE, b=SAMPLE),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_mistakes_are_named(tmp_path, cause):
    message = echo(tmp_path, SAMPLE, MISTAKES[cause], status=1).stderr
    assert cause in message and f"{tmp_path}/x" in message
