#!/usr/bin/env python3
"""Time float32 attention on the CPU beside ONNX Runtime, check every answer, and print the ratios as Markdown.

Both run the plain graph: MatMul, a scale, a mask, Softmax and MatMul. ONNX Runtime also runs its fused operators, of
which the best is shown. All read [batch, positions, heads * features], as a projection leaves it. Rounds take turns.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

import sprat

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports as soon as it is imported
import onnxruntime as ort

Step = Callable[[], NDArray[Any]]


class Work(NamedTuple):
    heads: int
    queries: int
    keys: int
    features: int
    causal: bool = False

    def __str__(self) -> str:
        return f"{self.heads} × {self.queries} × {self.keys} × {self.features}" + ", causal" * self.causal  # noqa: RUF001


WORKS = [
    Work(6, 1500, 1500, 64),
    Work(8, 4096, 4096, 64),
    Work(6, 1500, 1500, 64, causal=True),
    Work(8, 4096, 4096, 64, causal=True),
    Work(4, 1500, 1500, 128),
    Work(12, 197, 197, 64),
    Work(6, 1, 1500, 64),
    Work(8, 1, 4096, 64),
]


def plain_nodes(work: Work) -> list[Any]:
    node = helper.make_node
    orders = {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}
    nodes = [node("Reshape", [x, "split"], [f"{x}_split"]) for x in orders]
    nodes += [node("Transpose", [f"{x}_split"], [f"{x}_heads"], perm=order) for x, order in orders.items()]
    nodes += [node("MatMul", ["q_heads", "k_heads"], ["scores"]), node("Mul", ["scores", "scale"], ["scaled"])]
    if work.causal:
        nodes += [
            node("Expand", ["hidden", "square"], ["all_hidden"]),
            node("Trilu", ["all_hidden", "one"], ["mask"]),
            node("Add", ["scaled", "mask"], ["masked"]),
        ]
    return [
        *nodes,
        node("Softmax", ["masked" if work.causal else "scaled"], ["weights"]),
        node("MatMul", ["weights", "v_heads"], ["sums"]),
        node("Transpose", ["sums"], ["turned"], perm=[0, 2, 1, 3]),
        node("Reshape", ["turned", "joined"], ["y"]),
    ]


def spellings(work: Work) -> dict[str, list[Any]]:
    def fused(operator: str, *more: str, outputs: int = 1, **attributes: Any) -> dict[str, list[Any]]:
        names = ["y", "present_keys", "present_values"][:outputs]
        return {operator: [helper.make_node(operator, ["q", "k", "v", *more], names, **attributes)]}

    heads, contrib = work.heads, "com.microsoft"
    found = {"plain graph": plain_nodes(work)}
    found |= fused("MultiHeadAttention", domain=contrib, num_heads=heads, unidirectional=work.causal)
    found |= fused("Attention", q_num_heads=heads, kv_num_heads=heads, is_causal=work.causal)
    if work.causal:
        lengths = ("", "", "last", "length")
        found |= fused("GroupQueryAttention", *lengths, outputs=3, domain=contrib, num_heads=heads, kv_num_heads=heads)
    return found


def as_model(work: Work, nodes: list[Any], feeds: dict[str, NDArray[Any]]) -> bytes:
    constants: dict[str, Any] = {
        "split": [1, -1, work.heads, work.features],
        "joined": [1, work.queries, -1],
        "square": [work.queries, work.keys],
        "one": 1,
        "scale": np.float32(work.features**-0.5),
        "hidden": np.float32(-np.inf),
        "last": np.array([work.keys - 1], np.int32),
        "length": np.int32(work.keys),
    }
    graph = helper.make_graph(
        nodes,
        "attention",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in feeds.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, feeds["q"].shape)],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def peer_step(model: bytes, feeds: dict[str, NDArray[Any]], threads: int) -> Step:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads slow the next engine
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: np.asarray(session.run(None, feeds)[0])


def milliseconds(step: Step) -> float:
    times: list[float] = []
    while sum(times) < 0.03:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def compare(work: Work, device: str, threads: int, rounds: int) -> None:
    random = np.random.default_rng(0)
    counts = {"q": work.queries, "k": work.keys, "v": work.keys}
    feeds = {x: random.standard_normal((1, n, work.heads * work.features), np.float32) for x, n in counts.items()}
    models = {name: as_model(work, nodes, feeds) for name, nodes in spellings(work).items()}
    ours = sprat.compile(models["plain graph"], device, threads=threads)
    steps: dict[str, Step] = {name: peer_step(model, feeds, threads) for name, model in models.items()}
    got = ours(feeds)["y"]
    for name, step in steps.items():
        if not (error := np.linalg.norm(got - step()) / np.linalg.norm(got)) < 1e-5:
            raise SystemExit(f"{work}: sprat and ONNX Runtime's {name} differ by {error:.2g}")
    steps["sprat"] = lambda: ours(feeds)["y"]
    rows = [[milliseconds(step) for step in steps.values()] for _ in range(rounds)]
    times = dict(zip(steps, map(statistics.median, zip(*rows))))
    own, plain = times.pop("sprat"), times.pop("plain graph")
    best = min(times, key=times.__getitem__)
    cells = work, f"{own:.3g}", f"{plain / own:.2f}", f"{times[best] / own:.2f}", best, ours.plans[0].scratch_bytes
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="a target such as cpu:x86-64-v3 times narrower vectors")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", type=int, nargs="*", default=range(len(WORKS)), help="of the table, from 0")
    options = parser.parse_args()
    print(f"ONNX Runtime {ort.__version__}, threads: {options.threads}\n")
    print("| Heads × queries × keys × features | sprat ms | Ratio | To the fused | Which | Scratch bytes |")  # noqa: RUF001
    print("|---|---|---|---|---|---|")
    for row in options.rows:
        compare(WORKS[row], options.device, options.threads, options.rounds)


if __name__ == "__main__":
    main()
