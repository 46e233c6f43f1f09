"""One engine on one case, in a process of its own. compare.py sends a JSON line for each round, and gets one back."""

import ctypes
import gc
import itertools
import json
import math
import os
import signal
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from engines import ENGINES, Step, Task
from numpy.typing import NDArray

PR_SET_PDEATHSIG = 1
WARM_UP_STEPS = 3
FEWEST_STEPS = 3


def read_arrays(case: Path, kind: str) -> list[NDArray[Any]]:
    paths = (case / "test_data_set_0" / f"{kind}_{i}.pb" for i in itertools.count())
    return [onnx.numpy_helper.to_array(onnx.load_tensor(p)).copy() for p in itertools.takewhile(Path.exists, paths)]


def tolerance_of(case: Path) -> float:
    graph = onnx.load(case / "model.onnx", load_external_data=False).graph
    if any(word in node.op_type for node in graph.node for word in ("uantize", "QLinear", "Integer")):
        return 5e-2
    return 5e-3 if any(weight.data_type == onnx.TensorProto.FLOAT16 for weight in graph.initializer) else 1e-4


def error_of(got: NDArray[Any], want: NDArray[Any]) -> float:
    """|got - want| / |want|. It is infinite for NaN, another shape or type, or any difference in integers."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return math.inf
    if np.array_equal(got, want):
        return 0
    error = float(np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want.astype(float)))
    return error if want.dtype.kind == "f" and math.isfinite(error) else math.inf


def worst_error(outputs: Iterable[Any], expected: list[NDArray[Any]]) -> float:
    got = [np.asarray(y) for y in outputs]
    return max(map(error_of, got, expected)) if len(got) == len(expected) else math.inf


def time_round(step: Step, seconds: float, rate: float) -> tuple[list[float], Iterable[Any]]:
    """Each step's microseconds, and the last one's outputs."""
    clock, times = time.perf_counter, list[float]()
    warm_until = clock() + seconds / 10
    outputs = step()
    while clock() < warm_until:
        step()
    first = end = clock()
    while len(times) < FEWEST_STEPS or end - first < seconds:
        if rate:
            time.sleep(max(0, first + (len(times) + 1) / rate - clock()))
        start = clock()
        outputs = step()
        end = clock()
        times.append((end - start) * 1e6)
    return times, outputs


def main() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # a stopped process would outlive its parent
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # engines print
    order = json.loads(sys.argv[1])
    case = Path(order["case"])
    task = Task(case, read_arrays(case, "input"), order["device"], order["threads"], order["options"])
    expected = read_arrays(case, "output")
    step = ENGINES[order["engine"]].prepare(task)
    error = max(worst_error(step(), expected) for _ in range(WARM_UP_STEPS))
    tolerance = 5e-2 if order["engine"] == "sprat" and "bf16" in task.options else tolerance_of(case)
    gc.collect()
    gc.disable()
    print(json.dumps({"error": error, "tolerance": tolerance, "kernels": task.kernels}), file=replies)
    for line in sys.stdin:
        times, outputs = time_round(step, **json.loads(line))
        print(json.dumps({"error": worst_error(outputs, expected), "times": times}), file=replies)


if __name__ == "__main__":
    main()
