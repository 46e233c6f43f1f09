"""The commands of the program."""

import functools
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import onnx
import pytest
from helpers import PROGRAM, ROOT, Affine, make_model, read_pb, run_sprat, save_counter, write_case
from onnx import helper

COMMANDS = re.findall(r"^  (\w+) ", run_sprat("--help").stdout, re.MULTILINE)


def run_to_array(model, folder, *arguments, **options):
    run_sprat("run", model, "--output-dir", folder / "out", *arguments, **options)
    return np.load(folder / "out/output_0.npy")


def save(folder, **arrays):
    """The flags that give these arrays as inputs."""
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return [f"--input={name}={folder / name}.npy" for name in arrays]


# ---- Usage ----


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_manuals_have_every_flag(command):
    result = run_sprat(command, "--help")
    assert result.stdout.startswith(f"Usage: sprat {command}") and not result.stderr
    man_page = (ROOT / "packaging/sprat.1").read_text().replace("\\-", "-")
    for manual in (man_page, (ROOT / "docs/command-line.md").read_text()):
        assert [
            w for w in [command, *re.findall(r"^  (-[-\w]+)", result.stdout, re.MULTILINE)] if w not in manual
        ] == []


def test_version():
    assert re.fullmatch(r"sprat \d+\.\d+\.\d+\n", run_sprat("--version").stdout)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "a command is missing"),
        ("fly", "unknown command 'fly'"),
        ("run", "MODEL is missing"),
        ("run a b", "unexpected argument 'b'"),
        ("run m --wings", "unknown option '--wings'"),
        ("run m --rate 20", "unknown option '--rate'"),
        ("run m --input", "--input needs a value"),
        ("run m --format csv", "npy|pb"),
        ("run m --threads many", "--threads"),
        ("run m --set colour=red", "colour"),
        ("bench m --rate 0", "above 0"),
        ("bench m --rate nan", "above 0"),
        ("bench m --steps 1.5", "whole number"),
        ("bench m --json=yes", "takes no value"),
        ("compile m", "-o FILE is missing"),
        ("compile m -o a --shape x=1xq", "--shape"),
        ("check c --threads -1", "--threads"),
    ],
)
def test_bad_usage(line, message):
    result = run_sprat(*line.split(), status=2)
    assert message in result.stderr and not result.stdout


def test_results_that_cannot_be_written_are_a_failure():
    with open("/dev/full", "w") as full:
        assert subprocess.run([PROGRAM, "--help"], stdout=full, stderr=subprocess.DEVNULL).returncode == 1


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("sprat be", ["bench"]),
        ("sprat run --input-", ["--input-dir"]),
        ("sprat run --format p", ["pb"]),
        ("sprat run m", []),
    ],
)
def test_completion(words, offered):
    script = f'. "$0"; COMP_WORDS=({words}); COMP_CWORD={words.count(" ")}; _sprat; echo "${{COMPREPLY[@]}}"'
    env = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    assert (
        subprocess.check_output(["bash", "-c", script, ROOT / "packaging/sprat.bash"], env=env, text=True).split()
        == offered
    )


# ---- compile ----


def test_artifact_runs_from_a_copied_program_with_no_compiler(affine, tmp_path, device):
    artifact = tmp_path / "modèle deux.sprat"
    result = run_sprat("compile", affine.model, "-o", artifact, "--device", device)
    assert re.search(r"\d+ nodes → \d+ kernels", result.stdout) and f"verified on {device}" in result.stdout
    assert "verifying" in result.stderr
    command = [
        shutil.copy(PROGRAM, tmp_path),
        "run",
        artifact,
        "--input-dir",
        affine.data,
        "--output-dir",
        tmp_path / "a/b",
    ]
    subprocess.run(command, env=os.environ | {"PATH": ""}, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "a/b/output_0.npy"), affine.y, strict=True)


def test_verification_can_be_skipped_and_needs_the_device(affine, tmp_path):
    assert "verified" not in run_sprat("compile", affine.model, "-o", tmp_path / "m", "--no-verify").stdout
    if shutil.which("aarch64-linux-gnu-gcc") and os.uname().machine != "aarch64":
        assert (
            "not verified" in run_sprat("compile", affine.model, "-o", tmp_path / "m", "--device", "cpu:aarch64").stdout
        )
        assert "aarch64" in json.loads(run_sprat("info", tmp_path / "m", "--json").stdout)["cannot_run"]


def test_failure_leaves_the_old_artifact_and_nothing_else(demo, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(demo.read_bytes()[:5000])
    artifact = tmp_path / "m.sprat"
    artifact.write_text("old")
    assert "cut.onnx" in run_sprat("compile", tmp_path / "cut.onnx", "-o", artifact, status=1).stderr
    result = run_sprat("compile", demo, "-o", artifact, "--device", "cpu", "--tolerance", "1e-30", status=1)
    assert "verification failed" in result.stderr and not result.stdout
    assert artifact.read_text() == "old" and sorted(os.listdir(tmp_path)) == ["cut.onnx", "m.sprat"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_compile_leaves_the_old_artifact(tmp_path, number):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/m.sprat").write_text("old")
    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\nexec sleep 2\n")
    compiler.chmod(0o755)
    model = Affine(tmp_path / "case").model
    command = [PROGRAM, "compile", model, "-o", tmp_path / "out/m.sprat", "--device", "cpu", "--set", "cache="]
    env = os.environ | {"SPRAT_CC": str(compiler), "TMPDIR": str(tmp_path)}
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL, preexec_fn=heed) as process:
        while process.poll() is None and len(os.listdir(tmp_path / "out")) == 1:
            time.sleep(0.01)
        time.sleep(0.1)
        process.send_signal(number)
    assert process.returncode == -number and (tmp_path / "out/m.sprat").read_text() == "old"
    assert number == signal.SIGKILL or os.listdir(tmp_path / "out") == ["m.sprat"]
    assert number == signal.SIGKILL or not list(tmp_path.glob("sprat-*"))


def test_compile_keeps_what_is_at_the_output(affine, tmp_path):
    run_sprat("compile", affine.model, "-o", affine.model, status=2)
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        assert "not a regular file" in run_sprat("compile", affine.model, "-o", path, status=1, timeout=20).stderr
    (tmp_path / "real").touch()
    (tmp_path / "link").symlink_to("real")
    run_sprat("compile", affine.model, "-o", tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").stat().st_size > 0


def test_shapes_are_pinned_by_flags(tmp_path):
    case, artifact = Affine(tmp_path / "case", batch="batch"), tmp_path / "m.sprat"
    message = run_sprat("compile", case.model, "-o", artifact, status=1).stderr
    assert "batch" in message and "--dim" in message
    run_sprat("compile", case.model, "-o", artifact, "--variant", "--dim", "batch=1", "--variant", "--shape", "x=2x4")
    assert "for x float32[1, 4]" in run_sprat("info", artifact).stdout
    for x in (case.x[:1], case.x):
        np.testing.assert_array_equal(
            run_to_array(artifact, tmp_path, *save(tmp_path, x=x, b=case.b)), case.expected(x)
        )
    run_sprat("run", artifact, *save(tmp_path, x=np.ones((3, 4)), b=case.b), status=1)


# ---- run ----


def test_summary(affine):
    text = run_sprat("run", affine.model, "--input-dir", affine.data).stdout
    assert text.startswith(f"y  float32[2, 3]  min {affine.y.min():g}  max {affine.y.max():g}")
    assert json.loads(text.splitlines()[1]) == affine.y.ravel().tolist()


def test_constant_and_inner_output(affine, tmp_path):
    np.save(tmp_path / "b.npy", affine.b)
    flags = ["--const", f"b={tmp_path}/b.npy", "--output", "product", "--format", "pb", "--output-dir", tmp_path]
    run_sprat("run", affine.model, *save(tmp_path, x=affine.x), *flags)
    np.testing.assert_array_equal(read_pb(tmp_path / "output_0.pb"), affine.y)
    np.testing.assert_array_equal(read_pb(tmp_path / "output_1.pb"), affine.x @ affine.w)


def test_state_carries_over_steps(tmp_path):
    model, flags = save_counter(tmp_path / "m.onnx"), ["--state", "next=total", "--steps", "3"]
    assert run_to_array(model, tmp_path, *flags, *save(tmp_path, x=[1, 2])).tolist() == [-3, -6]
    assert run_to_array(model, tmp_path, *flags, *save(tmp_path, x=[1, 2], total=[10, 10])).tolist() == [-13, -16]


@pytest.mark.parametrize("given", [np.float32, np.float64, np.int64])
def test_inputs_that_convert(tmp_path, given):
    case = Affine(tmp_path / "case", dtype=np.float16)
    x = np.arange(8).reshape(2, 4)
    got = run_to_array(case.model, tmp_path, *save(tmp_path, x=x.astype(given), b=case.b))
    np.testing.assert_array_equal(got, case.expected(x.astype(np.float16)), strict=True)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"x": np.full((2, 4), 2**24 + 1, np.int32)}, ["'x'", "float32", "int32", "16777217"]),
        ({"x": np.ones((4, 2), np.float32)}, ["'x'", "[2, 4]", "[4, 2]"]),
        ({"z": np.ones((2, 4), np.float32)}, ["'z'", "'x'", "'b'"]),
        ({}, ["'x' is missing"]),
    ],
)
def test_mismatches_show_both_sides(affine, tmp_path, inputs, words):
    result = run_sprat(
        "run", affine.model, *save(tmp_path, b=affine.b, **inputs), "--output-dir", tmp_path / "o", status=1
    )
    assert all(word in result.stderr for word in words), result.stderr
    assert not (tmp_path / "o").exists()


def test_a_write_that_fails_leaves_no_output(affine, tmp_path):
    (tmp_path / "out/output_1.npy").mkdir(parents=True)
    flags = ["--input-dir", affine.data, "--output-dir", tmp_path / "out"]
    assert "output_1.npy" in run_sprat("run", affine.model, "--output", "sum", *flags, status=1).stderr

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert (
        "output_0.npy" in run_sprat("run", affine.model, "--device", "ref", *flags, status=1, preexec_fn=limit).stderr
    )
    assert os.listdir(tmp_path / "out") == ["output_1.npy"]


# ---- bench, info, devices ----


def test_bench(affine, device):
    figures = json.loads(run_sprat("bench", affine.model, "--device", device, "--json", "--steps", 200).stdout)
    assert figures["device"].startswith(device) and figures["kernels"] >= 1 and figures["steps"] == 200
    assert (
        figures["load_ms"] > 0
        and 0 < figures["enqueue_us"] <= figures["p50_us"] <= figures["p99_us"] <= figures["max_us"]
    )


def test_bench_keeps_the_pace(affine):
    figures = json.loads(run_sprat("bench", affine.model, "--json", "--rate", 50, "--seconds", 0.2).stdout)
    assert 5 <= figures["steps"] <= 11


def test_bench_needs_sizes_for_random_inputs(tmp_path):
    case = Affine(tmp_path, batch="batch")
    assert "--dim" in run_sprat("bench", case.model, status=1).stderr
    for flags in (["--dim", "batch=3"], ["--input-dir", case.data]):
        assert "p99" in run_sprat("bench", case.model, "--seconds", 0.01, *flags).stdout


def test_info(tmp_path):
    case = Affine(tmp_path, batch="batch")
    described = json.loads(run_sprat("info", case.model, "--json", env={"PATH": ""}).stdout)
    assert described["inputs"][0] == {"name": "x", "dtype": "float32", "shape": ["batch", 4]}
    assert described["metadata"] == {"checkpoint": "spring"} and described["targets"] == []
    run_sprat("compile", case.model, "-o", tmp_path / "m", "--dim", "batch=5", "--device", "cpu")
    described = json.loads(run_sprat("info", tmp_path / "m", "--json").stdout)
    assert described["device"] == "cpu" and described["targets"][0]["target"] == described["target"]
    assert described["targets"][0]["input_shapes"] == [[5, 4], [3]] and described["metadata"] == {
        "checkpoint": "spring"
    }


def test_names_may_hold_any_bytes(tmp_path):
    x = np.ones(2, np.float32)
    model = make_model([helper.make_node("Neg", ['a="é\x1b\n\\??'], ["y"])], {'a="é\x1b\n\\??': x}, {"y": x})
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(b"??", b"\xff\xc3"))
    output = subprocess.check_output([PROGRAM, "info", tmp_path / "m.onnx", "--json"])
    assert json.loads(output.decode())["inputs"][0]["name"] == 'a="é\x1b\n\\\ufffd\ufffd'
    assert "\x1b" not in run_sprat("info", tmp_path / "m.onnx").stdout
    np.save(tmp_path / "x=1.npy", x)
    name = os.fsdecode('a="é\x1b\n\\'.encode() + b"\xff\xc3")
    assert run_to_array(tmp_path / "m.onnx", tmp_path, "--input", f"{name}={tmp_path}/x=1.npy").tolist() == [-1, -1]


def test_devices():
    listed = json.loads(run_sprat("devices", "--json").stdout)
    assert {device["name"].split(":")[0] for device in listed} >= {"cpu", "cuda", "vulkan", "opencl"}
    assert all(device["target"] if device["available"] else device["reason"] for device in listed)
    run_sprat("devices", "--device", "abacus", status=1)


# ---- check ----


def echo_case(folder, got, want, weights=0, op="Identity"):
    """A case whose model gives `got`, where `want` is expected."""
    model = make_model([helper.make_node(op, ["x"], ["y"])], {"x": got}, {"y": got}, {"w": np.zeros(weights)})
    return write_case(folder, model, {"x": got}, {"y": want})


def f32(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("got", "want", "weights", "passes"),
    [
        (f32(1.0009, 9e-7), f32(1, 0), 0, True),
        (f32(1.0012, 100), f32(1, 100), 0, False),
        (f32(1, 2e-6), f32(1, 0), 0, False),
        (f32(1.0012, 100), f32(1, 100), 5000, True),
        (f32(1, 100.02), f32(1, 100), 5000, False),
        (f32(2e-30), f32(1e-30), 5000, False),
        (f32(1e-9), f32(0), 5000, False),
        (np.float16([1.002]), np.float16([1]), 0, True),
        (np.float16([1.004]), np.float16([1]), 0, False),
        (np.float16([1.004]), np.float16([1]), 5000, True),
        (np.float16([1.006]), np.float16([1]), 5000, False),
        *[(f32(np.nan, np.inf, 1), f32(np.nan, np.inf, 1), weights, True) for weights in (0, 5000)],
        *[(f32(np.nan, 1), f32(1, 1), weights, False) for weights in (0, 5000)],
        *[(f32(1, 1), f32(np.nan, 1), weights, False) for weights in (0, 5000)],
        *[(f32(-np.inf, 1), f32(np.inf, 1), weights, False) for weights in (0, 5000)],
        *[(np.int64([2**62 + 1]), np.int64([2**62]), weights, False) for weights in (0, 5000)],
        (np.int64([0]), np.int64([1]), 5000, False),
        (f32(1, 2), f32([1, 2]), 0, False),
        (f32(1, 2), np.float64([1, 2]), 0, False),
        (f32(), f32(), 0, True),
    ],
)
def test_check_applies_the_tolerances(tmp_path, got, want, weights, passes):
    result = run_sprat("check", echo_case(tmp_path, got, want, weights), "--device", "ref", status=0 if passes else 1)
    assert result.stdout.startswith("ok" if passes else "FAIL") and (passes or "want" in result.stdout)


def test_check_goes_on_after_a_failure(affine, tmp_path):
    wrong = echo_case(tmp_path / "wrong", f32([1, 2], [3, 4]), f32([1, 2], [5, 4]))
    refused = echo_case(tmp_path / "refused", f32(1), f32(1), op="Levitate")
    cases = [wrong, refused, tmp_path / "absent", affine.folder]
    results = json.loads(run_sprat("check", *cases, "--json", status=1).stdout)
    assert [result["result"] for result in results] == ["failed", "refused", "failed", "passed"]
    assert "at [1, 0] got 3, want 5" in results[0]["message"] and "Levitate" in results[1]["message"]
    assert run_sprat("check", *cases, status=1).stdout.endswith("1 passed, 1 refused, 2 failed\n")
    run_sprat("check", wrong, "--tolerance", "0.5")
    run_sprat("check", wrong, "--tolerance", "0.35", status=1)
    run_sprat("check", wrong, "--tolerance", "0.35", "--compare", "norm")


def test_check_runs_every_data_set_and_needs_every_output(affine, tmp_path):
    run_sprat("compile", affine.model, "-o", tmp_path / "m.sprat")
    run_sprat("check", affine.folder, "--model", tmp_path / "m.sprat", env={"PATH": ""})
    second = shutil.copytree(affine.data, affine.folder / "test_data_set_1")
    onnx.save_tensor(onnx.numpy_helper.from_array(affine.y + 1), second / "output_0.pb")
    assert "test_data_set_1" in run_sprat("check", affine.folder, status=1).stdout
    (second / "output_0.pb").unlink()
    assert "0 expected outputs" in run_sprat("check", affine.folder, status=1).stdout
    run_sprat("check", affine.model, affine.model, status=1)


def test_trace_names_the_node_that_gives_nan(tmp_path):
    nodes = [helper.make_node("Neg", ["x"], ["n"], name="flip"), helper.make_node("Sqrt", ["n"], ["y"], name="root")]
    model = make_model(nodes, {"x": f32(1)}, {"y": f32(1)})
    assert "root" in run_sprat("check", "--trace", write_case(tmp_path, model, {"x": f32(4)}, {}), status=1).stdout
    run_sprat("check", "--trace", write_case(tmp_path, model, {"x": f32(-4)}, {"y": f32(2)}))
