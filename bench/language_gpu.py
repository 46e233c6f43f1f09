#!/usr/bin/env python3
"""Time zoo.py's `decode` on a GPU in float16 and with low-bit weights, check every answer, and print Markdown.

The first run exports and compiles into WORK, and later ones only time. Each error is against PyTorch in float32 with
the original weights. The weights are random, so `--weights` is also judged beside the CPU with the same codes.
"""

import argparse
import json
import statistics
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from zoo_gpu import sprat

WAYS = {"float16": [], "int8": ["--weights", "int8"], "int4": ["--weights", "int4"]}
TOLERANCE = 5e-2  # the CPU rounds a product's rows to bytes


def export(work: Path) -> None:
    """The exporter takes minutes with this many weights, so it writes the graph alone and they are added here."""
    import onnx
    import torch
    import zoo

    warnings.simplefilter("ignore")  # the tracing exporter has much to say
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model, x = zoo.build("decode")
    model, x, path = model.half().float(), x.half(), work / "model.onnx"
    np.save(work / "want.npy", model(x.float()).cpu().numpy())
    np.save(work / "input_0.npy", x.cpu().numpy())
    bare = {"export_params": False, "do_constant_folding": False}
    torch.onnx.export(model.half(), (x,), path, opset_version=20, dynamo=False, **bare)
    proto, weights = onnx.load(path), model.state_dict()
    while (name := proto.graph.input[-1].name) in weights:
        proto.graph.input.pop()
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weights[name].cpu().numpy(), name))
    onnx.save(proto, path, save_as_external_data=True)


def output(work: Path, way: str, device: str) -> Path:
    folder = work / f"{way}-{device}"
    if not (folder / "output_0.npy").exists():
        folder.mkdir(exist_ok=True)
        flags = ["--device", device, "--no-verify", *WAYS[way]]
        sprat("compile", work / "model.onnx", "-o", folder / "model.sprat", *flags)
        sprat("run", folder / "model.sprat", "--device", device, "--input-dir", work, "--output-dir", folder)
    return folder / "output_0.npy"


def distance(got: Path, want: Path) -> float:
    a, b = (np.load(path).astype(np.float32) for path in (got, want))
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--ways", nargs="*", default=list(WAYS), choices=WAYS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    work, device, ways = options.work, options.device, options.ways
    work.mkdir(exist_ok=True)
    if not (work / "model.onnx").exists():
        export(work)
    print("exported", file=sys.stderr)
    jobs = [(way, device) for way in ways] + [(way, "cpu") for way in ways if WAYS[way]]
    with ThreadPoolExecutor(4) as pool:
        outputs = dict(zip(jobs, pool.map(lambda job: output(work, *job), jobs)))

    def microseconds(way: str) -> float:
        artifact = outputs[way, device].with_name("model.sprat")
        flags = ["--device", device, "--input-dir", work, "--seconds", 0.2, "--json"]
        return float(json.loads(sprat("bench", artifact, *flags))["p50_us"])

    rows = [[microseconds(way) for way in ways] for _ in range(options.rounds)]
    times = [statistics.median(column) for column in zip(*rows)] or [np.nan] * len(ways)
    print("| Weights | Artifact, MB | µs | Ratio | Error | Against the CPU |\n|---|---:|---:|---:|---:|---:|")
    for way, time in zip(ways, times):
        got, want = outputs[way, device], work / "want.npy"
        size, apart = got.with_name("model.sprat").stat().st_size, distance(got, outputs.get((way, "cpu"), want))
        errors = f"{distance(got, want):.1e} | {apart:.1e}"
        print(f"| {way} | {size / 1e6:.0f} | {time:.0f} | {times[0] / time:.2f} | {errors} |", flush=True)
        if not apart < TOLERANCE:
            raise SystemExit(f"the answer with {way} weights is wrong")


if __name__ == "__main__":
    main()
