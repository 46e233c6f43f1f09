#!/usr/bin/env python3
"""Time work whose sizes move on one thread, beside ONNX Runtime. The exit status is 1 if their results differ.

Each engine has a process of its own, so that its memory is its own. A first pass starts from an empty kernel cache, and
includes opening and compiling. Later passes alternate between the engines, and the table has their median.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from size_jobs import JOBS, Feeds

BUILD = Path(__file__).resolve().parents[1] / os.environ.get("SPRAT_BUILD", "build")
ENGINES = ["sprat", "onnxruntime"]


class Artifact:
    def __init__(self, source: Path, flags: tuple[str, ...]) -> None:
        import sprat

        path = source.with_suffix(".sprat")
        subprocess.run(
            [BUILD / "sprat", "compile", source, "-o", path, "--device", "cpu", "--no-verify", *flags],
            check=True,
            capture_output=True,
        )
        self.model = sprat.load(path, threads=1)

    def run(self, _: None, feeds: Feeds) -> list[Any]:
        return [y.copy() for y in self.model(feeds).values()]


def compilations(session: Any) -> int:
    return len(session.model.plans)


def peak_megabytes() -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def serve(name: str, engine: str, folder: Path, pipe: Connection) -> None:
    """Does a pass each time that it is asked."""
    sys.path.insert(0, str(BUILD / "python"))
    module, job, sessions = __import__(engine), JOBS[name], []

    def open_session(file: str) -> Any:
        if engine == "sprat" and job.artifact:
            return Artifact(folder / file, job.artifact)
        options = module.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        sessions.append(module.InferenceSession(str(folder / file), options, providers=["CPUExecutionProvider"]))
        return sessions[-1]

    pipe.recv()
    start = time.perf_counter()
    work = job.start(folder, open_session)
    results = work()
    seconds, peak = time.perf_counter() - start, peak_megabytes()
    pipe.send((seconds, peak, max(map(compilations, sessions if engine == "sprat" else []), default=1), results))
    del results
    while pipe.recv():
        start = time.perf_counter()
        work()
        pipe.send(time.perf_counter() - start)


def error_of(got: Any, want: Any) -> float:
    if got.dtype.kind != "f":
        return 0 if np.array_equal(got, want) else np.inf
    return float(np.linalg.norm(got - want) / (np.linalg.norm(want) or 1))


def distance(got: list[Any], want: list[Any]) -> float:
    """The worst relative error in the 2-norm. Shapes and integers must match."""
    if [(y.shape, y.dtype) for y in got] != [(y.shape, y.dtype) for y in want]:
        return np.inf
    return float(np.max([error_of(a, b) for a, b in zip(got, want, strict=True)]))


def measure(name: str, folder: Path, passes: int) -> bool:
    context, pipes = multiprocessing.get_context("spawn"), []
    for engine in ENGINES:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(name, engine, folder, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)

    def ask(pipe: Any) -> Any:
        pipe.send(True)
        return pipe.recv()

    first = [ask(pipe) for pipe in pipes]
    later = [
        statistics.median(times) for times in zip(*([ask(pipe) for pipe in pipes] for _ in range(passes)), strict=True)
    ]
    for pipe in pipes:
        pipe.send(False)
    error = distance(first[0][3], first[1][3])
    is_right = error <= JOBS[name].tolerance
    verdict = "" if is_right else " (wrong)"
    print(
        f"| {name} | {first[0][2]} | {first[0][0]:.1f} / {first[1][0]:.1f} | {first[0][1]:.0f} / {first[1][1]:.0f} "
        f"| {later[0]:.3f} / {later[1]:.3f} | {later[1] / later[0]:.2f} | {error:.0e}{verdict} |",
        flush=True,
    )
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; all by default")
    parser.add_argument("--folder", type=Path, default=BUILD / "size-jobs", help="for the models and inputs")
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--cache", help="a kernel cache to use, in place of an empty one")
    args = parser.parse_args()
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
    names = args.jobs or list(JOBS)
    for name in names:
        if not (args.folder / name / "prepared").exists():
            (args.folder / name).mkdir(parents=True, exist_ok=True)
            JOBS[name].prepare(args.folder / name)
            (args.folder / name / "prepared").touch()
    print("Pairs are sprat / ONNX Runtime.\n")
    print("| Work | Compilations | First pass, s | Peak memory, MB | Later passes, s | Times faster | Error |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = args.cache or cache
        right = [measure(name, args.folder / name, args.passes) for name in names]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
