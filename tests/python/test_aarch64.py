"""Build here, run on the robot: the runtime and artifacts for AArch64, under qemu-user."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from cpu_cases import CASES, Model, assert_outputs, write_cpu_case
from helpers import ROOT, read_pb, run_sprat, write_case
from onnx_cases import run_folder
from random_layers import random_graph

import sprat

COMPILER = "aarch64-linux-gnu-gcc"
PROCESSORS = {"cpu:aarch64": "cortex-a53", "cpu:aarch64+dotprod": "cortex-a76", "cpu:aarch64+i8mm": "max,sve=off"}
EXTENDED = list(PROCESSORS)[1:]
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

    def run(model, inputs, dtype=np.float32, processor="cortex-a53", targets=("cpu:aarch64",), flags=()):
        """Return all of the outputs, end to end."""
        run_sprat("compile", model, "-o", folder / "m.sprat", *(f"--device={each}" for each in targets), *flags)
        qemu = ["qemu-aarch64", "-cpu", processor, "-L", "/usr/aarch64-linux-gnu"]
        command, given = [*qemu, folder / "pipe", folder / "m.sprat"], b"".join(x.tobytes() for x in inputs)
        return np.frombuffer(subprocess.run(command, input=given, capture_output=True, check=True).stdout, dtype)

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


def outputs_like(expected, joined):
    parts = np.split(joined, np.cumsum([x.nbytes for x in expected]))
    return [part.view(x.dtype).reshape(x.shape) for part, x in zip(parts, expected, strict=False)]


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, "cpu:aarch64") for name in CASES]
    + [(name, target) for name in CASES for target in EXTENDED if name.startswith(("products", "bytes"))]
    + [(name, "cpu:aarch64+dotprod") for name in ("stacks", "packed")],
)
def test_each_template(run_on_arm, name, target, tmp_path):
    inputs, expected = write_cpu_case(name, tmp_path)
    joined = run_on_arm(tmp_path / "model.onnx", inputs, np.uint8, PROCESSORS[target], [target])
    assert_outputs(outputs_like(expected, joined), expected)


def test_sums_are_halves_only_under_fp16_and_only_for_a_stretch(run_on_arm, tmp_path):
    model = Model()
    model.conv(model.input(1, 20, 7, 9), 20, 44, 3, strides=[2, 2])
    ones = np.ones((3, 4000), np.float32)  # a float16 total would stop at 2,048
    model.op("MatMul", model.given(ones), model.constant(np.ones((4000, 5), np.float32)))
    model.save(tmp_path)
    expected = list(sprat.compile(tmp_path / "model.onnx", "ref")(model.inputs).values())
    results = {}
    for target in "cpu:aarch64", "cpu:aarch64+dotprod":
        joined = run_on_arm(
            tmp_path / "model.onnx", model.inputs.values(), np.uint8, "cortex-a76", [target], ["--fp16"]
        )
        results[target], totals = outputs_like(expected, joined)
        np.testing.assert_allclose(results[target], expected[0], atol=1e-2)
        np.testing.assert_array_equal(totals, 4000)
    assert not np.array_equal(*results.values())
    assert_close(
        run_on_arm(tmp_path / "model.onnx", model.inputs.values(), np.float32, "cortex-a76", PROCESSORS), expected
    )


def test_the_loader_takes_only_what_the_processor_has(run_on_arm, tmp_path):
    model = Model()
    x, w = model.values((2, 8), np.uint8), model.values((8, 4), np.int8)
    model.op("MatMulInteger", model.given(x), model.constant(w))
    model.save(tmp_path)
    for processor in PROCESSORS.values():
        got = run_on_arm(tmp_path / "model.onnx", [x], np.int32, processor, PROCESSORS)
        np.testing.assert_array_equal(got, (x.astype(int) @ w).ravel())
    for processor, target in zip(PROCESSORS.values(), EXTENDED, strict=False):
        with pytest.raises(subprocess.CalledProcessError) as refusal:
            run_on_arm(tmp_path / "model.onnx", [x], np.int32, processor, [target])
        assert target in refusal.value.stderr.decode()


@pytest.mark.skipif("SPRAT_SEEDS" not in os.environ, reason="$SPRAT_SEEDS is not set")
@pytest.mark.parametrize("target", PROCESSORS)
@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("SPRAT_SEEDS", "0:1").split(":"))))
def test_random_graph(run_on_arm, seed, target, tmp_path):
    g, exposed = random_graph(seed)
    model = g.model(g.nodes, exposed)
    inputs, outputs = ({x.name: g.values[x.name].array for x in xs} for xs in (model.graph.input, model.graph.output))
    case = write_case(tmp_path, model, inputs, outputs)
    run_folder(case / "model.onnx", case / "test_data_set_0", case / "ref", "ref")
    expected = [read_pb(case / f"ref/output_{i}.pb") for i in range(len(outputs))]
    joined = run_on_arm(case / "model.onnx", inputs.values(), np.uint8, PROCESSORS[target], [target], ["--no-verify"])
    for name, got, want in zip(outputs, outputs_like(expected, joined), expected, strict=True):
        assert not g.values[name].difference(got, want), name
