#!/usr/bin/env python3
"""Time one artifact for ranges of batch and sequence beside artifacts for exact shapes, and print Markdown.

The model is a BERT with MiniLM-L6's shapes and random weights, or a given file with the same inputs. Steps go from
host memory to host memory, and are timed in interleaved rounds. Every answer is checked against ONNX Runtime's, and
the exit status is 1 if one is wrong.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

PROGRAM = Path(os.environ.get("SPRAT_BUILD", Path(__file__).parents[1] / "build")) / "sprat"
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
RANGES = "1..8x1..512"
PRECISIONS = {"float32": ([], 1e-4), "fp16": (["--fp16"], 5e-3)}  # the flags, and the tolerance


def sprat(*arguments: object) -> str:
    done = subprocess.run([str(PROGRAM), *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def write_bert(path: Path) -> None:
    import torch
    from transformers import BertConfig, BertModel

    warnings.simplefilter("ignore")  # the tracing exporter has much to say
    torch.manual_seed(0)
    config = BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536, attn_implementation="eager")
    model = BertModel(config, add_pooling_layer=False).eval()
    forward = model.forward
    model.forward = lambda *inputs: forward(**dict(zip(INPUTS, inputs)))[0]
    mask = torch.ones(2, 9, dtype=torch.int64).tril(7)
    axes = {name: {0: "batch", 1: "sequence"} for name in INPUTS}
    example = (mask * 5, mask, mask * 0)
    torch.onnx.export(model, example, path, input_names=INPUTS, dynamic_axes=axes, opset_version=17, dynamo=False)


def write_case(folder: Path, shape: str, peer: Any) -> None:
    """The last sentence of a batch ends in padding."""
    size = [int(length) for length in shape.split("x")]
    mask = np.ones(size, np.int64)
    mask[-1, size[1] - size[1] // 4 :] = 0
    inputs = dict(zip(INPUTS, [np.random.default_rng(0).integers(1000, 30000, size), mask, mask * 0]))
    folder.mkdir()
    for name, value in inputs.items():
        np.save(folder / f"{name}.npy", value)
    np.save(folder / "expected.npy", peer.run(None, inputs)[0])


def error_of(artifact: Path, case: Path, device: str) -> float:
    sprat("run", artifact, "--device", device, "--input-dir", case, "--output-dir", artifact.with_suffix(""))
    want = np.load(case / "expected.npy")
    return float(np.linalg.norm(np.load(artifact.with_suffix("") / "output_0.npy") - want) / np.linalg.norm(want))


def compare(model: Path, folder: Path, precision: str, options: argparse.Namespace) -> bool:
    flags, tolerance = PRECISIONS[precision]

    def build(shape: str) -> Path:
        artifact = folder / f"{precision}-{shape}.sprat"
        shapes = [f"--shape={name}={shape}" for name in INPUTS]
        sprat("compile", model, "-o", artifact, "--device", options.device, "--no-verify", *shapes, *flags)
        return artifact

    def microseconds(artifact: Path, case: Path) -> float:
        timing = ["--device", options.device, "--threads", 1, "--seconds", options.seconds, "--json"]
        return float(json.loads(sprat("bench", artifact, "--input-dir", case, *timing))["p50_us"])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        ranged, *exacts = pool.map(build, [RANGES, *options.shapes])
    size, original = ranged.stat().st_size, model.stat().st_size
    print(f"\n{precision}: {size / 1e6:.1f} MB for {RANGES}, which is {size / original:.2f} times the ONNX file\n")
    print("| Shape | Ranged, us | Exact, us | Ratio | Ranged error | Exact error |\n|---|---|---|---|---|---|")
    right = True
    for shape, exact in zip(options.shapes, exacts):
        pair, case = (ranged, exact), folder / shape
        errors = [error_of(artifact, case, options.device) for artifact in pair]
        rounds = [[microseconds(artifact, case) for artifact in pair] for _ in range(options.rounds)]
        slow, fast = map(statistics.median, zip(*rounds))
        print(f"| {shape} | {slow:.0f} | {fast:.0f} | {slow / fast:.2f} | {errors[0]:.1e} | {errors[1]:.1e} |")
        right &= all(error < tolerance for error in errors)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="an ONNX file")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--shapes", nargs="+", default=["1x16", "1x40", "1x128", "1x512", "8x32", "8x512"])
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each timing")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports as soon as it is imported
    import onnxruntime

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = options.model or folder / "bert.onnx"
        if not options.model:
            write_bert(model)
        peer = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        for shape in options.shapes:
            write_case(folder / shape, shape, peer)
        right = [compare(model, folder, precision, options) for precision in options.precisions]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
