"""Build here, run on the robot: the runtime and artifacts for AArch64, under qemu-user."""

import shutil
import subprocess

import numpy as np
import pytest
from cpu_cases import CASES, assert_outputs, write_cpu_case
from helpers import ROOT, read_pb, run_sprat

import sprat

COMPILER = "aarch64-linux-gnu-gcc"
pytestmark = pytest.mark.skipif(
    not shutil.which(COMPILER) or not shutil.which("qemu-aarch64"), reason=f"needs {COMPILER} and qemu-aarch64"
)


@pytest.fixture(scope="module")
def run_on_arm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aarch64")
    cross = [f"-DCMAKE_C_COMPILER={COMPILER}", "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
    subprocess.check_call(["cmake", "-S", ROOT, "-B", folder / "build", *cross])
    subprocess.check_call(["cmake", "--build", folder / "build", "--parallel", "2"])
    subprocess.check_call(["cmake", "--install", folder / "build", "--prefix", folder])
    libraries = next(folder.glob("lib*/**/libsprat-rt.so")).parent
    linking = [f"-I{folder}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lsprat-rt"]
    subprocess.check_call([COMPILER, ROOT / "tests/cross/pipe.c", "-o", folder / "pipe", *linking])

    def run(model, inputs, dtype=np.float32):
        """Return all of the outputs, end to end."""
        run_sprat("compile", model, "-o", folder / "m.sprat", "--device", "cpu:aarch64")
        command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", folder / "pipe", folder / "m.sprat"]
        return np.frombuffer(subprocess.check_output(command, input=b"".join(x.tobytes() for x in inputs)), dtype)

    return run


def assert_close(got, outputs):
    want = np.concatenate([output.ravel() for output in outputs])
    assert np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want)


def test_the_demo_matches_the_evaluator(run_on_arm, demo):
    model, random = sprat.compile(demo, "ref"), np.random.default_rng(0)
    inputs = {port.name: (255 * random.random(port.shape)).astype(port.dtype) for port in model.inputs.values()}
    assert_close(run_on_arm(demo, inputs.values()), model(inputs).values())


def test_openpilots_driver_monitor(run_on_arm, shared):
    case = shared / "models/openpilot-dm-0.8.9"
    inputs, outputs = ([*map(read_pb, sorted(case.glob(f"*/{kind}_*.pb")))] for kind in ("input", "output"))
    assert_close(run_on_arm(case / "model.onnx", inputs), outputs)


@pytest.mark.parametrize("name", CASES)
def test_each_template(run_on_arm, name, tmp_path):
    inputs, expected = write_cpu_case(name, tmp_path)
    parts = np.split(run_on_arm(tmp_path / "model.onnx", inputs, np.uint8), np.cumsum([x.nbytes for x in expected]))
    assert_outputs([part.view(x.dtype).reshape(x.shape) for part, x in zip(parts, expected, strict=False)], expected)
