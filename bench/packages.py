#!/usr/bin/env python3
"""Run packages, unedited, on ONNX Runtime and under sprat.as_onnxruntime. Compare their results, and print their times.

A first run is opening the models and doing the job once, in a new process: for sprat with an empty cache, and then
with the cache that this left. A later run is the median of the job done again. The exit status is 1 if results differ.
"""

import argparse
import importlib
import importlib.metadata
import math
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from package_jobs import JOBS, prepare

BUILD = Path(__file__).resolve().parents[1] / os.environ.get("SPRAT_BUILD", "build")
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
TOLERANCE = 1e-4


def measure(name: str, args: argparse.Namespace) -> dict[str, Any]:
    """In a process of its own."""
    import onnxruntime

    open_job, module = JOBS[name]
    importlib.import_module(module)
    start = time.perf_counter()
    job = open_job(args.folder)
    result, first, later = job(), time.perf_counter() - start, []
    for _ in range(args.repeats):
        start = time.perf_counter()
        job()
        later.append(time.perf_counter() - start)
    engine = onnxruntime.InferenceSession.__module__.partition(".")[0]
    return {"engine": engine, "result": result, "first": first, "later": later}


def run_on(engine: str, name: str, scratch: Path, args: argparse.Namespace) -> dict[str, Any]:
    start = [sys.executable, "-m", "sprat.as_onnxruntime"] if engine == "sprat" else [sys.executable]
    flags = [f"--folder={args.folder}", f"--repeats={args.repeats}", f"--report={scratch}/report"]
    path = os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, "XDG_CACHE_HOME": str(scratch), "HF_HUB_OFFLINE": "1"}
    subprocess.run([*start, __file__, name, *flags], env=env, stdout=sys.stderr, check=True)
    report: dict[str, Any] = pickle.loads((scratch / "report").read_bytes())
    if report["engine"] != engine:
        sys.exit(f"{name} ran on {report['engine']}, not on {engine}")
    return report


def difference(got: Any, want: Any) -> float:
    """The worst |got - want| / |want| of a float or an array. Any other difference, or an empty list, is infinite."""
    if isinstance(want, list):
        return max(map(difference, got, want), default=math.inf) if len(got) == len(want) else math.inf
    got, want = np.asarray(got), np.asarray(want)
    if np.array_equal(got, want):
        return 0
    if want.dtype.kind != "f" or got.shape != want.shape or not np.isfinite(got).all():
        return math.inf
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def compare(name: str, args: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            cold, theirs, warm, again = (run_on(e, name, Path(folder), args) for e in ["sprat", "onnxruntime"] * 2)
        except subprocess.CalledProcessError:
            print(f"| {name} | failed | | | | | | |")
            return False
    error = max(difference(ours["result"], theirs["result"]) for ours in (cold, warm))
    their_later, our_later = (statistics.median(a["later"] + b["later"]) for a, b in ((theirs, again), (cold, warm)))
    cells = [
        f"{name} {importlib.metadata.version(name)}",
        f"{error:.0e}{'' if error <= TOLERANCE else ' (wrong)'}" if error else "0",
        *(f"{run['first']:.2f}" for run in (again, cold, warm)),
        *(f"{1e3 * seconds:,.1f}" for seconds in (their_later, our_later)),
        f"{their_later / our_later:.2f}",
    ]
    print("|", " | ".join(cells), "|", flush=True)
    return error <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("packages", nargs="*", help=f"default: {', '.join(JOBS)}")
    parser.add_argument("--repeats", type=int, default=5, help="later runs in each process (default 5)")
    parser.add_argument("--folder", type=Path, default=BUILD / "packages", help="where downloads are kept")
    parser.add_argument("--report", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.repeats < 1 or not set(args.packages) <= set(JOBS):
        parser.error(f"the packages are {', '.join(JOBS)}, and --repeats is at least 1")
    if args.report:
        args.report.write_bytes(pickle.dumps(measure(args.packages[0], args)))
        return 0

    os.environ.update(QUIET)
    prepare(args.folder)
    print(f"ONNX Runtime {importlib.metadata.version('onnxruntime')}, {len(os.sched_getaffinity(0))} cores.\n")
    print(
        "| Package | Difference | First run on ONNX Runtime, s | On sprat, empty cache | On sprat, warm cache "
        "| Later runs on ONNX Runtime, ms | On sprat | Ratio |"
    )
    print("|---|" + "---:|" * 7, flush=True)
    verdicts = [compare(name, args) for name in args.packages or JOBS]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
