#!/usr/bin/env python3
"""Run each case for many steps, and fail unless every step gives the same bits as the first."""

import argparse
import os
import sys
from pathlib import Path

import onnx
from onnx import numpy_helper

sys.path.insert(0, str(Path(os.environ.get("SPRAT_BUILD", Path(__file__).parents[1] / "build")) / "python"))
import sprat


def differing_steps(case: Path, device: str, steps: int) -> int:
    model = sprat.compile(case / "model.onnx", device)
    files = [case / "test_data_set_0" / f"input_{i}.pb" for i in range(len(model.inputs))]
    feed = {name: numpy_helper.to_array(onnx.load_tensor(file)) for name, file in zip(model.inputs, files)}
    others = {name: x[..., ::-1].copy() for name, x in feed.items()}
    first = [y.tobytes() for y in model(feed).values()]
    differing = 0
    for step in range(steps):
        if step % 4 == 0:
            model(others)  # or a kernel that read too early would find the right numbers left over
        differing += [y.tobytes() for y in model(feed).values()] != first
    return differing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=10_000)
    options = parser.parse_args()
    failed = False
    for case in options.cases:
        differing = differing_steps(case, options.device, options.steps)
        print(f"{case.name}: {differing} of {options.steps} steps differ", flush=True)
        failed |= differing > 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
