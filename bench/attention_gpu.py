#!/usr/bin/env python3
"""Time float16 attention on a CUDA GPU beside PyTorch's fastest, check every answer, and print Markdown.

Each case has 8,192 tokens and 1,536 features, cut into sequences and heads. The operands are already on the device.
A step is one graph of eight independent copies, and is waited for. It is timed by events on its stream, behind a matmul
that hides its launch, in interleaved rounds.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from onnx import TensorProto, ValueInfoProto, helper
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import sprat

TOKENS, FEATURES, COPIES, TOLERANCE = 8192, 1536, 8, 1e-3
QUERIES, RESULTS = ([f"{name}{i}" for i in range(COPIES)] for name in "qy")
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "Flash": SDPBackend.FLASH_ATTENTION}


class Case(NamedTuple):
    size: int
    causal: bool
    keys: int

    @property
    def shape(self) -> tuple[int, ...]:
        return TOKENS // self.keys, FEATURES // self.size, self.keys, self.size

    def model(self) -> bytes:
        def declare(*names: str) -> list[ValueInfoProto]:
            return [helper.make_tensor_value_info(name, TensorProto.FLOAT16, self.shape) for name in names]

        nodes = [
            helper.make_node("Attention", [q, "k", "v"], [y], is_causal=self.causal) for q, y in zip(QUERIES, RESULTS)
        ]
        graph = helper.make_graph(nodes, "attention", declare(*QUERIES, "k", "v"), declare(*RESULTS))
        return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]).SerializeToString())


def microseconds(step: Callable[[], object], ballast: torch.Tensor) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.mm(ballast, ballast)
    start.record()
    step()
    end.record()
    end.synchronize()
    return float(1000 * start.elapsed_time(end) / COPIES)


def torch_step(case: Case, arrays: dict[str, torch.Tensor], peer: SDPBackend) -> Callable[[], None]:
    def attend() -> list[torch.Tensor]:
        return [
            scaled_dot_product_attention(arrays[q], arrays["k"], arrays["v"], is_causal=case.causal) for q in QUERIES
        ]

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    with sdpa_kernel(peer):
        attend()
        with torch.cuda.graph(graph, stream=stream):
            attend()

    def step() -> None:
        graph.replay()
        stream.synchronize()

    return step


def compare(case: Case, model: sprat.Model, rounds: int) -> float:
    """Print a row, and return the fastest peer's time over sprat's."""
    arrays = {name: torch.randn(case.shape, device="cuda", dtype=torch.half) for name in (*model.inputs, *RESULTS)}
    model.bind(arrays)
    model()
    q, k, v, y = (arrays[name][-1:, ::5].float() for name in (QUERIES[-1], "k", "v", RESULTS[-1]))
    want = scaled_dot_product_attention(q, k, v, is_causal=case.causal)
    if not (error := float((y - want).norm() / want.norm())) < TOLERANCE:
        raise SystemExit(f"{case}: sprat is off by {error:.2g}")
    steps: list[Callable[[], object]] = [model, *(torch_step(case, arrays, peer) for peer in PEERS.values())]
    ballast = torch.zeros(8192, 8192, device="cuda", dtype=torch.half)
    samples = [[microseconds(step, ballast) for step in steps] for _ in range(rounds)]
    ours, *theirs = (float(statistics.median(times)) for times in zip(*samples))
    tflops = 4e-6 * TOKENS * FEATURES * case.keys / (1 + case.causal) / ours
    times = " | ".join(f"{each:,.0f}" for each in theirs)
    mask = "Causal" if case.causal else "None"
    print(f"| {case.size} | {mask} | {case.keys:,} | {ours:,.0f} | {tflops:.0f} | {times} | {min(theirs) / ours:.2f} |")
    return min(theirs) / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="a target such as cuda:sm_80 times its kernels through PTX")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.cuda.set_stream(stream := torch.cuda.Stream())
    cases = list(itertools.starmap(Case, itertools.product((64, 128), (False, True), (1024, 2048, 4096, 8192))))
    with ThreadPoolExecutor() as pool:
        models = list(pool.map(lambda case: sprat.compile(case.model(), options.device, stream=stream), cases))
    print(f"{torch.cuda.get_device_name()}\n")
    print("| Head size | Mask | Keys | sprat µs | TFLOP/s |", *(f"{name} µs |" for name in PEERS), "Ratio |")
    print("|---:|---|" + "---:|" * (4 + len(PEERS)))
    ratios = [compare(case, model, options.rounds) for case, model in zip(cases, models)]
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
