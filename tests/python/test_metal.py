"""What can be checked of Metal source without Apple's compiler. test_emulator.py runs it."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import ROOT, Affine, run_sprat, shapes_of
from onnx.helper import make_node
from test_cuda_kernels import write
from test_emulator import CASES, check, check_mutated

TARGET = "metal:apple7"
UNQUALIFIED_POINTER = r"(?<!GLOBAL )(?<!LOCAL )(?<!PRIVATE )\b(?:[fiu]\d+|bf16|char|half|T|Value|HALVES) [*&](?! )"


def sources_of(model, folder):
    folder.mkdir(exist_ok=True)
    run_sprat(
        "compile",
        model,
        "-o",
        folder / "model.sprat",
        "--device",
        TARGET,
        "--no-verify",
        "--dump",
        folder,
        *shapes_of(model.parent),
    )
    sources = [path.read_text() for path in folder.rglob("*.metal")]
    assert sources
    return sources


def address_space_errors(source):
    """C++ for OpenCL has the same address spaces. It lets a pointer do without one, which Metal does not."""
    if not shutil.which("clang"):
        pytest.skip("no clang")
    command = ["clang", "-x", "clcpp", "-target", "spirv64", "-cl-no-stdinc", "-fsyntax-only", "-w", "-"]
    plain = source.replace("<metal_stdlib>", f'"{ROOT}/tests/emulator/metal.cuh"')
    said = subprocess.run(command, input=plain, capture_output=True, text=True).stderr
    return said + " ".join(re.findall(UNQUALIFIED_POINTER, source))


@pytest.mark.parametrize("name", ["softmax", "turned", "depthwise", "attention", "bfloat16"])
def test_address_spaces_agree(name, tmp_path):
    for source in sources_of(write(tmp_path / "case", CASES[name]()) / "model.onnx", tmp_path):
        assert not address_space_errors(source)


@pytest.mark.skipif(not os.environ.get("SPRAT_ALL_METAL_TESTS"), reason="set SPRAT_ALL_METAL_TESTS")
def test_address_spaces_agree_in_every_shared_model(shared, tmp_path):
    for model in shared.glob("models/*/model.onnx"):
        for source in sources_of(model, tmp_path / model.parent.name):
            assert not address_space_errors(source), model


@pytest.mark.parametrize("wrong", ["(const GLOBAL half *)from", "(const half *)from"])
def test_a_wrong_address_space_is_found(wrong, affine, tmp_path):
    assert address_space_errors(sources_of(affine.model, tmp_path)[0].replace("(const LOCAL half *)from", wrong))


@pytest.mark.skipif(not shutil.which("xcrun"), reason="no Xcode")
@pytest.mark.parametrize("name", CASES)
def test_apples_compiler_takes_it(name, tmp_path):
    sources_of(write(tmp_path / "case", CASES[name]()) / "model.onnx", tmp_path)
    for path in tmp_path.rglob("*.metal"):
        subprocess.run(
            ["xcrun", "metal", "-std=macos-metal2.4", "-fno-fast-math", "-c", path, "-o", os.devnull], check=True
        )


def test_a_scan_runs(tmp_path):
    x = np.arange(3000, dtype=np.int32).reshape(2, -1)
    nodes = [make_node("CumSum", ["x", "axis"], ["y"])]
    check(TARGET, write(tmp_path, (nodes, {"x": x}, {"axis": np.array(1)}, x.cumsum(1, np.int32))))


def test_float64_is_refused(tmp_path):
    assert "float64, which Metal does not have" in check(TARGET, Affine(tmp_path, dtype=np.float64).folder, status=None)


def test_the_systems_compiler_is_quoted(tmp_path):
    assert "could not compile the kernels" in check_mutated(tmp_path, TARGET, "precise::fmod", "precise::none")
