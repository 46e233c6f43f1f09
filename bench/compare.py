#!/usr/bin/env python3
"""Time sprat beside its peers in interleaved rounds, check every answer, and print the ratios as Markdown.

A step goes from inputs in host memory to outputs in host memory, called from Python. Each engine has a process of its
own; these compile in parallel, and are then stopped except during their own rounds. ONNX Runtime gets the better of a
workload's float32 and float16 files. The exit status is 1 if sprat failed or gave a wrong answer.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import json
import math
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from engines import ENGINES

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parent / os.environ.get("SPRAT_BUILD", "build")
SHARED = BENCH.parent / os.environ.get("SPRAT_SHARED", "../shared")
CORES = len(os.sched_getaffinity(0))
WORKLOADS = ("policy", "vision", "mobilenetv2", "resnet18", "encoder")
CPU_MODELS = ("policy-f16", "vision-f16", "mobilenetv2-f32", "resnet18-f32", "encoder-f32")


@dataclass
class Result:
    model: str
    threads: int
    rate: float
    engine: str
    p50_us: float = math.nan
    p99_us: float = math.nan
    steps: int = 0
    kernels: int | None = None
    error: float = 0
    tolerance: float = 0
    failure: str | None = None

    @property
    def is_right(self) -> bool:
        return not self.failure and self.error <= self.tolerance


class Worker:
    """A running worker.py."""

    def __init__(self, engine: str, case: Path, threads: int, args: argparse.Namespace) -> None:
        self.engine, self.case = engine, case
        self.facts: dict[str, Any] = {"error": 0}
        self.times: dict[float, list[float]] = {rate: [] for rate in args.rate}
        order = {"engine": engine, "case": str(case), "device": args.device, "threads": threads}
        order["options"] = dict(setting.split("=", 1) for setting in args.set)
        path = os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")]))
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, BENCH / "worker.py", json.dumps(order)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.log, text=True, start_new_session=True,
            env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        )  # fmt: skip

    def send_signal(self, number: int) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def receive(self, deadline: float) -> list[float]:
        """Take in one reply, and stop the process, so that its spinning threads disturb no other."""
        assert self.process.stdout
        is_ready = select.select([self.process.stdout], [], [], max(0, deadline - time.monotonic()))[0]
        line = self.process.stdout.readline() if is_ready else ""
        if not line:
            self.end()
            self.log.seek(0)
            log = self.log.read().strip().splitlines() or [f"exit status {self.process.returncode}"]
            self.facts["failure"] = log[-1][:300] if is_ready else "timed out"
            print(f"{self.engine} failed on {self.case.name}:", *log[-12:], sep="\n  ", file=sys.stderr)
            return []
        self.send_signal(signal.SIGSTOP)
        reply = json.loads(line)
        times: list[float] = reply.pop("times", [])
        self.facts |= reply | {"error": max(reply["error"], self.facts["error"])}
        return times

    def run_round(self, seconds: float, rate: float, patience: float) -> None:
        if "failure" not in self.facts:
            self.send_signal(signal.SIGCONT)
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps({"seconds": seconds, "rate": rate}), file=self.process.stdin, flush=True)
            self.times[rate] += self.receive(time.monotonic() + seconds + patience)

    def end(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.process.wait()

    def result(self, model: str, threads: int, rate: float) -> Result:
        result = Result(model, threads, rate, self.engine, **self.facts)
        if times := sorted(self.times[rate]):
            result.steps, result.p50_us = len(times), statistics.median(times)
            result.p99_us = times[math.ceil(0.99 * len(times)) - 1]
        return result


def workload_of(name: str) -> str | None:
    workload, _, suffix = name.rpartition("-")
    return workload if workload in WORKLOADS and suffix in ("f16", "f32") else None


def find_cases(names: list[str], folder: Path) -> list[Path]:
    """Workloads that are not in the folder yet are written."""
    cases = []
    for name in names:
        if name in WORKLOADS:
            cases += [folder / f"{name}-f32", folder / f"{name}-f16"]
        elif workload_of(name):
            cases.append(folder / name)
        elif found := [path for path in (Path(name), SHARED / "models" / name) if (path / "model.onnx").exists()]:
            cases.append(found[0].resolve())
        elif not Path(name).is_file():  # a shell pattern matches notes too
            sys.exit(f"{name} is no workload ({', '.join(WORKLOADS)}) and no case folder")
    missing = {workload_of(case.name) for case in cases if not (case / "test_data_set_0/output_0.pb").exists()}
    if missing and subprocess.call([sys.executable, BENCH / "make.py", folder, *filter(None, missing)]):
        sys.exit("the workloads could not be written")
    return cases


def choose_engines(peers: list[str] | None, device: str) -> list[str]:
    engines = ["sprat"]
    for name in list(ENGINES)[1:] if peers is None else peers:
        engine = ENGINES[name]
        if device.split(":")[0] not in engine.devices:
            if peers:
                print(f"skipping {engine.title}: it is not compared on {device}", file=sys.stderr)
        elif importlib.util.find_spec(engine.package):
            engines.append(name)
        else:
            print(f"skipping {engine.title}: the package {engine.package} is not installed", file=sys.stderr)
    return engines


def files_for(engine: str, case: Path) -> list[Path]:
    workload = workload_of(case.name)
    if engine == "onnxruntime" and workload:
        return [path for suffix in ("f32", "f16") if (path := case.with_name(f"{workload}-{suffix}")).exists()]
    return [case] if engine != "torch" or workload else []


def compare(settings: list[tuple[Path, int]], engines: list[str], args: argparse.Namespace) -> Iterator[Result]:
    """Prepare all of these at once, then time one setting after another."""
    print("preparing", ", ".join(dict.fromkeys(case.name for case, _ in settings)), file=sys.stderr)
    with contextlib.ExitStack() as stack:
        teams = [
            [Worker(engine, file, threads, args) for engine in engines for file in files_for(engine, case)]
            for case, threads in settings
        ]
        everyone = [worker for team in teams for worker in team]
        for worker in everyone:
            stack.callback(worker.end)
        deadline = time.monotonic() + args.timeout
        for worker in everyone:
            worker.receive(deadline)

        for (case, threads), team in zip(settings, teams):
            for rate in args.rate:
                for turn in range(args.rounds):
                    first = turn % len(team)
                    for worker in team[first:] + team[:first]:
                        worker.run_round(args.seconds or (0.6 if rate else 0.2), rate, args.timeout)
                for engine in engines:
                    if results := [w.result(case.name, threads, rate) for w in team if w.engine == engine]:
                        best = min(results, key=lambda result: (not result.is_right, result.p50_us))
                        print(f"  {case.name} {engine}: {times_text(best)} us", file=sys.stderr)
                        yield best


def times_text(result: Result) -> str:
    if result.failure:
        return "failed"
    digits = 1 if result.p50_us < 100 else 0
    return f"{result.p50_us:,.{digits}f} / {result.p99_us:,.{digits}f}{'' if result.is_right else ' (wrong)'}"


def print_table(results: list[Result], engines: list[str], on_cpu: bool) -> None:
    titles = ["Model", *["Threads"] * on_cpu, "Kernels", "sprat"]
    titles += [title for peer in engines[1:] for title in (ENGINES[peer].title, "Ratio")]
    rows, ratios = [], {peer: list[float]() for peer in engines[1:]}
    by_key = {(result.model, result.threads, result.engine): result for result in results}
    for ours in (result for result in results if result.engine == "sprat"):
        row = [ours.model, *[str(ours.threads)] * on_cpu, str(ours.kernels or ""), times_text(ours)]
        for peer in engines[1:]:
            theirs = by_key.get((ours.model, ours.threads, peer))
            row += [times_text(theirs) if theirs else "", ""]
            if theirs and ours.is_right and not theirs.failure:
                ratios[peer].append(theirs.p50_us / ours.p50_us)
                row[-1] = f"{ratios[peer][-1]:.2f}"
        rows.append(row)
    summaries: dict[str, Callable[[list[float]], float]] = {"geometric mean": statistics.geometric_mean, "worst": min}
    for title, summarise in summaries.items() if len(rows) > 1 and ratios else ():
        figures = [f"{summarise(each):.2f}" if each else "" for each in ratios.values()]
        rows.append([title, *[""] * (2 + on_cpu), *(cell for figure in figures for cell in ("", figure))])

    widths = [max(map(len, column)) for column in zip(titles, *rows)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    for first, *rest in (titles, rule, *rows):
        print("|", " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]), "|")


def describe_machine(device: str, engines: list[str]) -> str:
    listing = subprocess.run([BUILD / "sprat", "devices", "--json"], capture_output=True, text=True, check=True)
    here = [each for each in json.loads(listing.stdout) if each["available"]]
    here.sort(key=lambda each: "gpu" not in each["abilities"])  # as sprat chooses
    matching = [e for e in here if e["name"] == device] or [
        e for e in here if e["name"].startswith(device.split(":")[0])
    ]
    if not matching:
        sys.exit(f"there is no device {device}")
    peers = [f"{ENGINES[name].title} {importlib.metadata.version(ENGINES[name].package)}" for name in engines[1:]]
    return ", ".join([f"{matching[0]['description']} ({matching[0]['target']})", f"{CORES} cores", *peers])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("models", nargs="*", help="workloads (policy, policy-f16) or case folders (default: the five workloads)")
    add("--device", default="cpu", help="cpu (the default), cuda, vulkan or opencl")
    add("--peers", nargs="*", choices=list(ENGINES)[1:], help="default: all that are installed and suit the device")
    add("--threads", nargs="+", type=int, help="CPU thread counts (default: 1 and 2)")
    add("--rate", nargs="+", type=float, default=[0], metavar="HZ", help="a table for each; 0 is back to back")
    add("--rounds", type=int, default=5, help="turns that each engine gets (default 5)")
    add("--seconds", type=float, help="the length of a turn (default 0.2; 0.6 if paced)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="an option for sprat, such as tune=10")
    add("--workloads", type=Path, default=BUILD / "workloads", metavar="DIR", help="where the workloads are kept")
    add("--timeout", type=float, default=400, metavar="S", help="how long an engine may take to get ready")
    add("--json", type=Path, metavar="FILE", help="also write every figure here")
    return parser.parse_intermixed_args()


def main() -> int:
    args = parse_arguments()
    on_cpu = args.device.startswith("cpu")
    engines = choose_engines(args.peers, args.device)
    machine = describe_machine(args.device, engines)
    defaults = list(CPU_MODELS) if on_cpu else [f"{workload}-f16" for workload in WORKLOADS]
    cases = find_cases(args.models or defaults, args.workloads.resolve())
    settings = [(case, threads) for case in cases for threads in args.threads or ([1, 2] if on_cpu else [1])]
    batch = max(1, CORES * 2 // 3)
    results = [r for i in range(0, len(settings), batch) for r in compare(settings[i : i + batch], engines, args)]

    print(f"{machine}.\nMicroseconds a step, as p50 / p99. A ratio is the peer's p50 over sprat's.")
    for rate in args.rate:
        print(f"\nPaced at {rate:g} Hz:\n" if rate else "\nBack to back:\n")
        print_table([result for result in results if result.rate == rate], engines, on_cpu)
    for result in results:
        if not result.is_right and result.rate == args.rate[0]:
            fault = result.failure or f"error {result.error:.2g}, past {result.tolerance:g}"
            print(f"\n{ENGINES[result.engine].title} on {result.model}: {fault}")
    if args.json:
        rows = [
            {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in asdict(r).items()}
            for r in results
        ]
        args.json.write_text(json.dumps({"machine": machine, "results": rows}, indent=1))
    return int(not all(result.is_right for result in results if result.engine == "sprat"))


if __name__ == "__main__":
    sys.exit(main())
