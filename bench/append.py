#!/usr/bin/env python3
"""Time a step that appends one row to a cache. It should not depend on how long the cache is."""

import argparse
import statistics
import sys
import time

import numpy as np
from compare import BUILD

WIDTH, STEPS = 256, 200


def measure(way: str, rows: int, device: str) -> float:
    """The median call from Python, in microseconds, while the cache's last rows are filled."""
    import sprat

    first = rows - STEPS
    cache = sprat.Tensor.zeros(first, WIDTH).reserve(rows) if way == "cat" else sprat.Tensor.zeros(rows, WIDTH)

    @sprat.jit(device=device, threads=1)
    def append(x: sprat.Tensor, p: sprat.Tensor) -> sprat.Tensor:
        if way == "cat":
            cache.assign(cache.cat(x))
        elif way == "slice":
            cache[p : p + 1] = x
        else:
            cache.assign(cache.scatter(0, p.expand(1, WIDTH), x))
        return p + 1

    x = np.ones((1, WIDTH), np.float32)
    model, times = append.compile(x, np.array(0)), []
    for p in map(np.array, range(first, rows)):
        start = time.perf_counter()
        model(x=x, p=p)
        times.append(time.perf_counter() - start)
    if model.state["state.0"].sum() != STEPS * WIDTH:
        sys.exit(f"{way}: the cache does not hold the rows that were appended")
    return statistics.median(times) * 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    sys.path.insert(0, str(BUILD / "python"))
    print("| Way | 256 rows (us) | 16,384 rows (us) |\n|---|--:|--:|")
    for way in ("slice", "cat", "scatter"):
        print(f"| {way} | {measure(way, 256, device):.1f} | {measure(way, 16384, device):.1f} |")
