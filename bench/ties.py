#!/usr/bin/env python3
"""Check a quantised case layer by layer, where comparing only the outputs cannot tell a fault from a tie.

A number that is halfway between two codes may round either way, and a deep network can turn one such difference into
many. So ONNX Runtime, unoptimised, computes what each quantisation is given from sprat's own earlier codes. Each of
sprat's codes must then be the nearest to that, or as good as tied. The exit status is 1 if one is not.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports as soon as it is imported
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / os.environ.get("SPRAT_BUILD", "build") / "python"))

from exact import run_exactly
from worker import error_of, read_arrays

import sprat

NEAR_TIE = 1e-3  # of a step; float32 sums differ by that much with their order


def add_outputs(graph: onnx.GraphProto, names: list[str]) -> None:
    known = {port.name for port in graph.output}
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name not in known)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", type=Path, help="a folder that quantise.py wrote")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    model = onnx.load(args.case / "model.onnx")
    graph = model.graph
    feed = dict(zip((port.name for port in graph.input), read_arrays(args.case, "input")))
    quantisers = [node for node in graph.node if node.op_type.endswith("QuantizeLinear")]
    fused = sprat.compile(model.SerializeToString(), args.device)(feed)
    codes = [name for node in quantisers for name in node.output]
    add_outputs(graph, codes)
    ours = dict(sprat.compile(model.SerializeToString(), args.device)(feed))

    for node in quantisers:
        graph.node.remove(node)
    for name in codes:
        kind = helper.np_dtype_to_tensor_dtype(ours[name].dtype)
        graph.input.append(helper.make_tensor_value_info(name, kind, ours[name].shape))
    add_outputs(graph, [node.input[0] for node in quantisers])
    known = ours | {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    theirs = dict(zip((port.name for port in graph.output), run_exactly(model, feed | {n: ours[n] for n in codes})))

    count, others, farthest = 0, 0, 0.0
    for node in quantisers:
        code, (scale, zero) = ours[node.output[0]], (known[name] for name in node.input[1:] or node.output[1:])
        x, limits = theirs[node.input[0]].astype(float), np.iinfo(code.dtype)
        if node.op_type == "DynamicQuantizeLinear":
            np.testing.assert_allclose(scale, (x.max(initial=0) - x.min(initial=0)) / 255, rtol=1e-5)
        distance = abs((x / scale + zero).clip(limits.min, limits.max) - code)
        count, others, farthest = count + code.size, others + (distance > 0.5).sum(), max(farthest, distance.max())
    print(f"{len(quantisers)} quantisations, {count:,} codes: {others:,} are not the nearest,", end=" ")
    print(f"and those are within {max(farthest - 0.5, 0):.1g} of a step from a tie.")
    error = max(error_of(ours[name], theirs[name]) for name in fused)
    moved = max(error_of(ours[name], y) for name, y in fused.items())
    print(f"From those codes, the outputs are off by {error:.1g}. Showing the codes moved them by {moved:.1g}.")
    return int(farthest > 0.5 + NEAR_TIE or error > 1e-4)


if __name__ == "__main__":
    sys.exit(main())
