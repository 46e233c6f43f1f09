#!/usr/bin/env python3
"""Measure what a Python call adds to the C step, on models so small that the step itself hides nothing."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from compare import BUILD
from onnx import ModelProto, TensorProto, helper

STEPS = 20000


def negations(count: int, size: int) -> ModelProto:
    nodes = [helper.make_node("Neg", [f"x{i}"], [f"y{i}"]) for i in range(count)]
    inputs, outputs = (
        [helper.make_tensor_value_info(f"{side}{i}", TensorProto.FLOAT, [size]) for i in range(count)] for side in "xy"
    )
    return helper.make_model(helper.make_graph(nodes, "negations", inputs, outputs))


def measure(count: int, size: int, artifact: Path) -> tuple[float, float]:
    """The median step in C and in Python, in microseconds. Each call brings other arrays than the last."""
    import sprat

    model = sprat.compile(negations(count, size).SerializeToString(), "cpu", threads=1)
    model.save(artifact)
    command = [str(BUILD / "sprat"), "bench", str(artifact), "--threads", "1", "--steps", str(STEPS), "--json"]
    in_c = json.loads(subprocess.check_output(command))["p50_us"]
    feeds = [{name: np.ones(size, np.float32) for name in model.inputs} for _ in range(2)]
    times = []
    for feed in feeds * (STEPS // 2):
        start = time.perf_counter()
        model(**feed)
        times.append(time.perf_counter() - start)
    return in_c, statistics.median(times) * 1e6


if __name__ == "__main__":
    sys.path.insert(0, str(BUILD / "python"))
    print("| Inputs and outputs | Elements each | C (us) | Python (us) | Added (us) |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for count, size in ((1, 1000), (1, 8192), (4, 1000)):
            in_c, in_python = measure(count, size, Path(folder, "model.sprat"))
            print(f"| {count} + {count} | {size} | {in_c:.1f} | {in_python:.1f} | {in_python - in_c:.1f} |")
