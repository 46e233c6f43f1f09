"""HIP kernels through AMD's own compiler, which needs no GPU. test_emulator.py runs them."""

import os
import re
import shutil
import subprocess

import pytest
from helpers import run_sprat, shapes_of
from test_cuda_kernels import attention, conv, matmul, write
from test_emulator import check, emulating

MATRIX_INSTRUCTIONS = {
    "gfx1100": "v_wmma_f32_16x16x16_f16",
    "gfx1201": "v_wmma_f32_16x16x16_f16",
    "gfx942": "v_mfma_f32",
}
CASES = {
    "large": lambda: matmul(1, 2048, 2048, 256, turn="a"),
    "conv": lambda: conv((1, 64, 56, 56), 64),
    "attention": lambda: attention(3, 77, 300, 40),
}
ALL_MODELS = os.environ.get("SPRAT_ALL_HIP_TESTS")


def code_objects(model, architecture, folder):
    options = ["--device", f"hip:{architecture}", "--no-verify", "--dump", folder / "dump", *shapes_of(model.parent)]
    result = run_sprat("compile", model, "-o", folder / "model.sprat", *options, status=None)
    if "needs ROCm" in result.stderr:
        pytest.skip("no hiprtc")
    assert result.returncode == 0, result.stderr
    objects = sorted((folder / "dump").rglob("*.hsaco"))
    assert objects
    return objects


def llvm(tool, *arguments):
    program = shutil.which(f"{tool}-19")
    if not program:
        pytest.skip(f"no {tool}-19")
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=True).stdout


def assert_no_spills(objects):
    spilled = re.findall(r"\.vgpr_spill_count: +(\d+)", llvm("llvm-readelf", "--notes", *objects))
    assert set(spilled) == {"0"}, objects[0]


@pytest.mark.parametrize(("architecture", "name"), list(zip(MATRIX_INSTRUCTIONS, CASES, strict=True)))
def test_contractions_use_matrix_instructions_and_spill_nothing(architecture, name, tmp_path):
    objects = code_objects(write(tmp_path / "case", CASES[name]()) / "model.onnx", architecture, tmp_path)
    assert_no_spills(objects)
    assert (MATRIX_INSTRUCTIONS[architecture] in llvm("llvm-objdump", "-d", objects[0])) == (name != "attention")


@pytest.mark.skipif(not ALL_MODELS, reason="set SPRAT_ALL_HIP_TESTS")
@pytest.mark.parametrize("architecture", MATRIX_INSTRUCTIONS)
def test_no_model_spills(architecture, shared, tmp_path):
    for model in shared.glob("models/*/model.onnx"):
        (tmp_path / model.parent.name).mkdir()
        assert_no_spills(code_objects(model, architecture, tmp_path / model.parent.name))


def test_an_artifact_runs_on_its_own_architecture_alone(affine, tmp_path):
    artifact = tmp_path / "model.sprat"
    run_sprat("compile", affine.model, "-o", artifact, "--device", "hip:1", env=emulating("hip:gfx1100"))
    check("hip:gfx1100", affine.folder, "--model", artifact, device="hip")
    said = check("hip:gfx1201", affine.folder, "--model", artifact, device="hip", status=1)
    assert "the artifact needs hip:gfx1100" in said and "the device here is hip:gfx1201" in said


def test_a_gpu_with_no_target_is_refused(affine):
    assert "hip:0 is a gfx906" in check("hip:gfx906", affine.folder, device="hip", status=1)


def test_a_missing_compiler_is_named(affine, tmp_path):
    arguments = ["compile", affine.model, "-o", tmp_path / "model.sprat", "--device", "hip:gfx942"]
    assert "needs ROCm 6" in run_sprat(*arguments, env={"SPRAT_HIPRTC": str(tmp_path / "none")}, status=None).stderr
