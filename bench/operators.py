#!/usr/bin/env python3
"""Time single operators beside ONNX Runtime, at a usual size and at ten times the data, and check the answers.

Both engines are called from Python, and write to memory that they have already. A ratio is ONNX Runtime's time over
sprat's. Growth is sprat's time at the larger size over its time at the smaller. The exit status is 1 if sprat failed or
gave another answer.
"""

import argparse
import math
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper, numpy_helper
from operator_cases import CASES, Call, Constant

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports as soon as it is imported
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / os.environ.get("SPRAT_BUILD", "build") / "python"))

import onnxruntime as ort

import sprat

SCALES = (1, 10)
ROUNDS = 3


def model_of(operator: str, call: Call) -> tuple[bytes, dict[str, Any]]:
    """A model of one node, and its inputs."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(call.operands)]
    feed = {name: x for name, x in zip(names, call.operands) if isinstance(x, np.ndarray)}
    weights = [numpy_helper.from_array(x.value, n) for n, x in zip(names, call.operands) if isinstance(x, Constant)]
    ports = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feed.items()
    ]
    results = [f"y{i}" for i in range(call.outputs)]
    domain, _, kind = operator.rpartition(".")
    node = helper.make_node(kind, names, results, domain=domain, **call.attributes)
    graph = helper.make_graph([node], kind, ports, list(map(helper.make_empty_tensor_value_info, results)), weights)
    opsets = [helper.make_opsetid("", call.opset), *[helper.make_opsetid(domain, 1)] * bool(domain)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feed


def agrees(got: Any, want: Any) -> bool:
    if got.shape != want.shape or got.dtype != want.dtype:
        return False
    if want.dtype.kind != "f":
        return bool(np.array_equal(got, want))
    return bool(
        np.linalg.norm(got - want) <= (1e-4 if want.itemsize > 2 else 5e-3) * np.linalg.norm(want.astype(float))
    )


def quickest(step: Callable[[], object], seconds: float) -> float:
    best, first = math.inf, time.perf_counter()
    while (start := time.perf_counter()) - first < seconds or best == math.inf:
        step()
        best = min(best, time.perf_counter() - start)
    return best * 1e6


def measure(name: str, scale: int, args: argparse.Namespace) -> tuple[float, float]:
    """Microseconds for sprat, and for ONNX Runtime."""
    source, feed = model_of(name.partition(" ")[0], CASES[name](scale))
    model = sprat.compile(source, args.device, threads=args.threads)
    if not args.seconds:
        return math.nan, math.nan
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = args.threads, 3
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    if not all(map(agrees, model(feed).values(), session.run(None, feed))):
        raise ValueError("the answers differ")
    fixed = {key: y for key, y in model(feed).items() if model.outputs[key].shape == y.shape}
    model.bind(feed | fixed)
    steps: list[Callable[[], object]] = [model, lambda: session.run(None, feed)]
    ours, theirs = zip(*([quickest(step, args.seconds / ROUNDS) for step in steps] for _ in range(ROUNDS)))
    return min(ours), min(theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases to take")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.03, help="for each figure; 0 only fills the kernel cache")
    args = parser.parse_args()
    print("| Case | sprat, µs | Ratio | Ten times, µs | Ratio | Growth |\n|---|---:|---:|---:|---:|---:|")
    ratios: dict[str, float] = {}
    failed = False
    for name in filter(re.compile(args.pattern).search, CASES):
        try:
            times = [measure(name, scale, args) for scale in SCALES]
        except Exception as error:  # ONNX Runtime's have no base of their own
            print(f"| {name} | {str(error)[:200]} |")
            failed = True
            continue
        ratios |= {f"{name} x{scale}": theirs / ours for scale, (ours, theirs) in zip(SCALES, times)}
        cells = [f"{ours:,.0f} | {theirs / ours:.2f}" for ours, theirs in times]
        print("|", name, "|", " | ".join(cells), f"| {times[1][0] / times[0][0]:.1f} |", flush=True)
    if ratios and args.seconds:
        worst = min(ratios, key=ratios.__getitem__)
        mean = math.exp(sum(map(math.log, ratios.values())) / len(ratios))
        print(f"\n{len(ratios)} figures: geometric mean {mean:.2f}, worst {ratios[worst]:.2f} ({worst}).")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
