"""The programs in examples/, beside NumPy and ONNX Runtime.

The frame path also runs with the full-sized models, once `make bench` or bench/gpu.sh has written them.
"""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import BUILD, ROOT, make_model, require_device
from onnx import helper
from safetensors_files import write_safetensors

import sprat

WIDTH, HEIGHT, STRIDE, CHROMA = 1928, 1208, 2048, 2_490_368
CAMERAS = ("img", "big_img")


def run_example(name, *arguments, device="cpu", status=0):
    if not (BUILD / f"example-{name}").exists():
        pytest.skip(f"examples/{name} was not built")
    command = [BUILD / f"example-{name}", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"SPRAT_DEVICE": device})
    assert result.returncode == status, result.stdout + result.stderr
    return result


def distance(got, want):
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def open_reference(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(4, len(os.sched_getaffinity(0)))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


# ---- modeld ----


def warp(plane, m, width, height):
    x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    a, b, c = (row[0] * x + row[1] * y + row[2] for row in m)
    rows = np.clip(np.rint(b / c), 0, plane.shape[0] - 1).astype(np.intp)
    return plane[rows, np.clip(np.rint(a / c), 0, plane.shape[1] - 1).astype(np.intp)]


def pack(frame, m):
    y = warp(frame[:CHROMA].reshape(-1, STRIDE)[:HEIGHT, :WIDTH], m, 512, 256)
    uv = frame[CHROMA:].reshape(-1, STRIDE)[:, :WIDTH]
    halved = m * np.array([[1, 1, 0.5], [1, 1, 0.5], [2, 2, 1]], np.float32)
    return np.stack(
        [y[::2, ::2], y[1::2, ::2], y[::2, 1::2], y[1::2, 1::2], *(warp(uv[:, i::2], halved, 256, 128) for i in (0, 1))]
    )


def push(queue, row):
    queue[:] = np.concatenate([queue[1:], row[None]])


def stand_in_models(folder, rng):
    """Small models with the real ones' ports, in which every row of every queue counts."""
    node = helper.make_node
    images = {name: np.zeros((1, 12, 128, 256), np.uint8) for name in CAMERAS}
    nodes = [
        node("Concat", list(images), ["both"], axis=1),
        node("Cast", ["both"], ["floats"], to=onnx.TensorProto.FLOAT),
        node("Conv", ["floats", "w"], ["planes"], strides=[8, 8]),
        node("Flatten", ["planes"], ["outputs"]),
    ]
    weights = {"w": rng.standard_normal((2, 24, 2, 2), np.float32) / 1000}
    vision = make_model(nodes, images, {"outputs": np.zeros((1, 1024), np.float32)}, weights)
    helper.set_model_props(vision, {"output_slices": "abc"})
    onnx.save(vision, folder / "vision.onnx")

    shapes = {"desire": (1, 25, 8), "traffic_convention": (1, 2), "features_buffer": (1, 25, 512)}
    nodes = [node("Flatten", [name], [f"flat_{name}"]) for name in shapes]
    nodes += [
        node("Concat", [f"flat_{name}" for name in shapes], ["all"], axis=1),
        node("MatMul", ["all", "w"], ["outputs"]),
    ]
    inputs = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    weights = {"w": rng.standard_normal((13002, 32), np.float32)}
    onnx.save(make_model(nodes, inputs, {"outputs": np.zeros((1, 32), np.float32)}, weights), folder / "policy.onnx")
    return folder / "vision.onnx", folder / "policy.onnx"


def random_matrix(rng, step):
    if step % 10 == 3:  # every other pixel falls on a half
        return np.array([[2.5, 0, 0.5 * step], [0, 1.5, -7], [0, 0, 1]], np.float32)
    spread = np.array([[0.8, 0.3, 300], [0.3, 0.8, 300], [2e-4, 2e-4, 0.05]])
    return (np.array([[3.2, 0, 150], [0, 3.2, 200], [0, 0, 1]]) + spread * rng.uniform(-1, 1, (3, 3))).astype(
        np.float32
    )


def drive(artifact, device, references, tolerance):
    rng = np.random.default_rng(1)
    model, (vision, policy) = sprat.load(artifact, device), map(open_reference, references)
    images = {name: np.zeros((5, 6, 128, 256), np.uint8) for name in CAMERAS}
    desires, features = np.zeros((100, 8), np.float32), np.zeros((97, 512), np.float32)
    size = CHROMA + STRIDE * HEIGHT // 2
    noise, worst = rng.integers(0, 256, 2 * size, np.uint8), 0
    for step in range(120):
        traffic = np.eye(2, dtype=np.float32)[step % 2][None]
        inputs = {"desire": rng.standard_normal(8, np.float32), "traffic_convention": traffic}
        for name in CAMERAS:
            inputs[f"{name}_frame"] = noise[rng.integers(size) :][:size]
            inputs[f"{name}_matrix"] = random_matrix(rng, step)
            push(images[name], pack(inputs[f"{name}_frame"], inputs[f"{name}_matrix"]))
        seen = vision.run(None, {name: images[name][::4].reshape(1, 12, 128, 256) for name in CAMERAS})[0]
        push(features, seen[0, -512:])
        push(desires, inputs["desire"])
        history = {"desire": desires.reshape(1, 25, 4, 8).max(2), "features_buffer": features[None, ::4]}
        planned = policy.run(None, history | {"traffic_convention": traffic})[0]

        outputs, state = model(inputs), model.state
        assert [np.count_nonzero(state[f"{name}_queue"] != images[name]) for name in CAMERAS] == [0, 0], step
        assert np.array_equal(state["desire_queue"], desires), step
        worst = max(worst, distance(outputs["vision"], seen), distance(outputs["policy"], planned))
        assert worst < tolerance and np.isfinite(outputs["policy"]).all(), step
    print(f"{device}: 120 frames, every pixel exact, worst error {worst:.2g}")
    return model


def test_modeld(device, tmp_path):
    models = stand_in_models(tmp_path, np.random.default_rng(0))
    printed = run_example("modeld", *models, tmp_path / "modeld.sprat", "2", device=device).stdout
    assert "times the two models" in printed
    assert drive(tmp_path / "modeld.sprat", device, models, 1e-4).metadata == {"vision.output_slices": "abc"}


@pytest.mark.parametrize(("kind", "tolerance"), [("f32", 1e-4), ("f16", 5e-3)])
def test_modeld_at_full_size(device, tmp_path, kind, tolerance):
    def models(suffix):
        return [BUILD / f"workloads/{name}-{suffix}/model.onnx" for name in ("vision", "policy")]

    if not all(model.exists() for model in models(kind)):
        pytest.skip(f"needs `bench/make.py {BUILD}/workloads vision policy`")
    run_example("modeld", *models(kind), tmp_path / "modeld.sprat", device=device)
    drive(tmp_path / "modeld.sprat", device, models("f32"), tolerance)


# ---- resnet ----


def resnet18(rng):
    """Random weights under timm's names, and the same network as an ONNX model."""
    weights, nodes = {}, []

    def add(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv_norm(x, conv, norm, shape, stride):
        weights[f"{conv}.weight"] = rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
        names = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        weights.update({name: rng.uniform(0.5, 1.5, shape[0]).astype(np.float32) for name in names})
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[shape[-1] // 2] * 4)
        return add("BatchNormalization", x, *names)

    x = add("Relu", conv_norm("x", "conv1", "bn1", (64, 3, 7, 7), 2))
    x, before = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for block in range(8):
        name, width = f"layer{1 + block // 2}.{block % 2}", 64 << block // 2
        y = add("Relu", conv_norm(x, f"{name}.conv1", f"{name}.bn1", (width, before, 3, 3), width // before))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2", (width, width, 3, 3), 1)
        if width > before:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", (width, before, 1, 1), 2)
        x, before = add("Relu", add("Add", x, y)), width
    weights["fc.weight"] = rng.standard_normal((1000, 512), np.float32) / 50
    weights["fc.bias"] = rng.standard_normal(1000, np.float32)
    logits = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    ports = {"x": np.zeros((1, 3, 224, 224), np.float32)}, {logits: np.zeros((1, 1000), np.float32)}
    return weights, make_model(nodes, *ports, weights)


def write_image(path, rng):
    """A PPM file whose middle 95% needs no resizing, and that middle as the network takes it."""
    pixels = rng.integers(0, 256, (235, 300, 3), np.uint8)
    path.write_bytes(b"P6 300 235 255\n" + pixels.tobytes())
    middle = (pixels[5:229, 38:262] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return middle.transpose(2, 0, 1)[None].astype(np.float32)


def test_resnet(tmp_path):
    rng = np.random.default_rng(0)
    weights, reference = resnet18(rng)
    x = write_image(tmp_path / "image.ppm", rng)
    want = open_reference(reference.SerializeToString()).run(None, {"x": x})[0]
    (tmp_path / "labels.txt").write_text("".join(f"label{i}\n" for i in range(1000)))
    files = write_safetensors(tmp_path / "w.safetensors", weights), tmp_path / "image.ppm"
    printed = run_example("resnet", *files, "-l", tmp_path / "labels.txt", "-o", tmp_path / "resnet.sprat").stdout
    assert [line.split()[-1] for line in printed.splitlines()] == [f"label{i}" for i in np.argsort(-want[0])[:5]]
    assert distance(sprat.load(tmp_path / "resnet.sprat")(x=x)["logits"], want) < 1e-4


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "has no tensor 'bn1.weight'"),
        ({"shape": [64, 3, 49]}, "has shape [64, 3, 49], but [64, 3, 7, 7] is needed"),
        ({"shape": [64, 3, 7, 8]}, "is float32 [64, 3, 7, 8], but has 37632 bytes"),
        ({"data_offsets": [4, 37636]}, "is at bytes 4 to 37636 of data that has 37632"),
        ({"data_offsets": [8, 4]}, "is at bytes 8 to 4"),
        ({"data_offsets": [-4, 8]}, "is negative"),
        ({"data_offsets": [0, 2**62]}, f"is at bytes 0 to {2**62}"),
        ({"data_offsets": [0]}, "lacks"),
        ({"dtype": "F8_E4M3"}, "is F8_E4M3"),
    ],
)
def test_bad_weights_name_the_tensor(tmp_path, changes, words):
    write_image(tmp_path / "image.ppm", np.random.default_rng(0))
    weights = {"conv1.weight": np.ones((64, 3, 7, 7), np.float32)}
    path = write_safetensors(tmp_path / "w.safetensors", weights, changes)
    message = run_example("resnet", path, tmp_path / "image.ppm", status=1).stderr
    assert words in message and str(path) in message and (not changes or "tensor 'conv1.weight'" in message)


# ---- kernels ----


@pytest.mark.parametrize(("kind", "kernels"), [("cuda", 2), ("opencl", 3)])
def test_kernels(kind, kernels):
    require_device(kind)
    assert run_example("kernels", kind, "256").stdout.count(" right ") == kernels


# ---- Ray ----

STAND_IN_FOR_RAY = """
import os, pathlib
assert pathlib.Path("~/ray_bootstrap_config.yaml").expanduser().read_text()
print(*(os.environ[f"RAY_{name}"] for name in ("ADDRESS", "USAGE_STATS_ENABLED", "ENABLE_WINDOWS_OR_OSX_CLUSTER")))
raise SystemExit
"""


def test_ray_example(affine, tmp_path):
    x = np.random.default_rng(0).integers(-8, 9, (4, 6, 2, 4)).astype(np.float32)
    (tmp_path / "drives").mkdir()
    for i, frames in enumerate(x):
        np.savez(tmp_path / f"drives/{i}.npz", x=frames, b=np.tile(affine.b, (6, 1)))

    def run(*packages):
        env = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
        env["PYTHONPATH"] = os.pathsep.join(map(str, packages))
        command = [sys.executable, ROOT / "examples/replay_with_ray.py", affine.model, tmp_path / "drives", tmp_path]
        return subprocess.check_output(command, env=env, text=True, timeout=300)

    # The real Ray starts only once the example has shown that it will keep it on the loopback interface.
    (tmp_path / "ray.py").write_text(STAND_IN_FOR_RAY)
    assert run(tmp_path, BUILD / "python") == "local 0 0\n"
    pytest.importorskip("ray.data")
    run(BUILD / "python")
    np.testing.assert_array_equal([np.load(tmp_path / f"{i}.npz")["y"] for i in range(4)], affine.expected(x))


# ---- train ----


def accuracy_after(script, *arguments):
    pytest.importorskip("sklearn"), pytest.importorskip("tqdm")
    env = os.environ | {"PYTHONPATH": str(BUILD / "python"), "SPRAT_DEVICE": "cpu"}
    command = [sys.executable, ROOT / "examples/train" / script, *arguments]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0 and "100%" in result.stderr, result.stderr
    return float(result.stdout.split()[-1].removesuffix("%"))


def test_digits_are_learned_in_python_and_then_in_c(tmp_path):
    assert accuracy_after("digits.py", tmp_path) > 97
    epochs = run_example("train", tmp_path / "step.sprat", tmp_path / "mirrored.bin").stdout.splitlines()
    first, *_, last = (float(line.split()[-1].removesuffix("%")) for line in epochs)
    assert first < 90 and last > 97


def test_an_imported_head_is_fine_tuned(tmp_path):
    """One random layer stands in for ResNet-18's seventeen."""
    rng = np.random.default_rng(0)
    shapes = {"filters": (32, 3, 8, 8), "fc.weight": (20, 512), "fc.bias": (20,)}
    weights = {name: rng.standard_normal(shape, np.float32) / 14 for name, shape in shapes.items()}
    nodes = [
        helper.make_node("Conv", ["x", "filters"], ["sums"], strides=[4, 4]),
        helper.make_node("Relu", ["sums"], ["planes"]),
        helper.make_node("Flatten", ["planes"], ["features"]),
        helper.make_node("Gemm", ["features", "fc.weight", "fc.bias"], ["y"], transB=1),
    ]
    ports = {"x": np.zeros((16, 3, 20, 20), np.float32)}, {"y": np.zeros((16, 20), np.float32)}
    onnx.save(make_model(nodes, *ports, weights), tmp_path / "model.onnx")
    assert accuracy_after("finetune.py", tmp_path / "model.onnx", "--save", tmp_path / "head") > 90
    assert sorted(sprat.nn.load_safetensors(tmp_path / "head")) == ["fc.bias", "fc.weight"]
