"""What a machine needs in order to compile for the CPU, and to run what another machine compiled."""

import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from helpers import BUILD, ROOT, Affine, make_model, run_sprat, write_case
from onnx import helper

import sprat


@pytest.fixture
def remainders(tmp_path):
    """A case whose kernels call the C library. glibc 2.38 gave fmodf a new version."""
    x, y = np.float32([7.5, -3.25, 100]), np.float32([2, 3, 7])
    nodes = [helper.make_node("Mod", ["x", "y"], ["rest"], fmod=1), helper.make_node("Atan", ["rest"], ["z"])]
    inputs, outputs = {"x": x, "y": y}, {"z": np.arctan(np.fmod(x, y))}
    return write_case(tmp_path / "case", make_model(nodes, inputs, outputs), inputs, outputs)


@pytest.mark.parametrize("compiler", ["gcc", "clang", "musl-gcc", "zig"])
def test_kernels_ask_for_no_version_of_the_c_library(remainders, tmp_path, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    artifact = tmp_path / "m.sprat"
    run_sprat("compile", remainders / "model.onnx", "-o", artifact, "--device", "cpu", env={"SPRAT_CC": compiler})
    assert b"\0fmodf\0" in artifact.read_bytes() and not re.search(rb"GLIBC_|lib[cm]\.(so|musl)", artifact.read_bytes())
    run_sprat("check", remainders, "--model", artifact)


def test_a_host_that_does_not_link_libm(remainders, tmp_path):
    run_sprat("compile", remainders / "model.onnx", "-o", tmp_path / "m.sprat", "--device", "cpu")
    linking = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lsprat-rt"]
    subprocess.check_call(["cc", ROOT / "tests/cross/pipe.c", "-o", tmp_path / "pipe", *linking])
    output = subprocess.check_output(
        [tmp_path / "pipe", tmp_path / "m.sprat"], input=np.float32([5, 5, 5, 4, 4, 4]).tobytes()
    )
    np.testing.assert_allclose(np.frombuffer(output, np.float32), np.pi / 4, rtol=1e-6)


@pytest.mark.parametrize("batch", [2, "batch"])
def test_a_compiler_is_missed_on_opening_unless_the_cache_is_warm(tmp_path, monkeypatch, batch):
    case = Affine(tmp_path / "case", batch)
    monkeypatch.delenv("SPRAT_CC", raising=False)
    sprat.compile(case.model, "cpu", cache=tmp_path / "warm")(x=case.x, b=case.b)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("SPRAT_ZIG", raising=False)
    with pytest.raises(sprat.UnavailableError, match="ziglang"):
        sprat.compile(case.model, "cpu", cache=tmp_path / "cold")
    model = sprat.compile(onnx.load(case.model), "cpu", cache=tmp_path / "warm")
    np.testing.assert_array_equal(model(x=case.x, b=case.b)["y"], case.y)
