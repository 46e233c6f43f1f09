#!/usr/bin/env python3
"""Time this build beside another, such as a release's, on one thread. Each compiles the cases, and they take turns."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

PROGRAM = Path(__file__).resolve().parents[1] / os.environ.get("SPRAT_BUILD", "build") / "sprat"


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=True).stdout


def compare(case: Path, folder: Path, args: argparse.Namespace) -> None:
    builds = {PROGRAM: folder / "this.sprat", args.other: folder / "other.sprat"}
    device = ["--device", args.device]
    for program, artifact in builds.items():
        output_of(program, "compile", case / "model.onnx", "-o", artifact, "--no-verify", *device)
    timing = [*device, "--input-dir", case / "test_data_set_0", "--threads", 1, "--seconds", args.seconds, "--json"]
    rounds = [
        [json.loads(output_of(program, "bench", artifact, *timing))["p50_us"] for program, artifact in builds.items()]
        for _ in range(args.rounds)
    ]
    this, other = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {case.name} | {this:,.1f} | {other:,.1f} | {other / this:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other build's program")
    parser.add_argument("cases", nargs="+", type=Path, help="cases of fixed shapes, such as bench/make.py writes")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="of each turn")
    args = parser.parse_args()
    print("| Model | This build, us | The other, us | Times faster |\n|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        for case in args.cases:
            compare(case, Path(folder), args)


if __name__ == "__main__":
    main()
