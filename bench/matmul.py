#!/usr/bin/env python3
"""Time float16 matmuls on a CUDA GPU beside cuBLAS, check every answer, and print the ratios as Markdown.

Both operands are inputs that are already on the device. Both engines are timed by events around a graph of 32 launches
in a row, on the same random numbers, in interleaved rounds. Copies that sprat makes to align an operand count.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

PROGRAM = Path(os.environ.get("SPRAT_BUILD", Path(__file__).parents[1] / "build")) / "sprat"
LAUNCHES = 32


@dataclass
class Product:
    m: int
    n: int
    k: int
    turned: str = ""  # the operands that are stored transposed
    wide: bool = False  # the result is float32

    def shapes(self) -> dict[str, tuple[int, int]]:
        plain = {"A": (self.m, self.k), "B": (self.k, self.n)}
        return {name: (y, x) if name in self.turned else (x, y) for name, (x, y) in plain.items()}

    def __str__(self) -> str:
        notes = [f"{name}ᵀ" for name in self.turned] + ["float32 out"] * self.wide
        return ", ".join([f"{self.m} × {self.n} × {self.k}", *notes])  # noqa: RUF001


HEADLINE = Product(4096, 4096, 4096, wide=True)
OTHERS = [
    Product(2048, 2048, 2048, "A"),
    Product(8192, 1024, 512, "B"),
    Product(1000, 1000, 1000),
    Product(1023, 4095, 2047),
    Product(512, 512, 8192),
    Product(16, 4096, 4096, "B"),
    Product(1, 4096, 4096),
]


def as_model(product: Product) -> onnx.ModelProto:
    result_type = TensorProto.FLOAT if product.wide else TensorProto.FLOAT16
    nodes = [
        helper.make_node("Gemm", ["A", "B"], ["sums"], transA="A" in product.turned, transB="B" in product.turned),
        helper.make_node("Cast", ["sums"], ["C"], to=result_type),
    ]
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT16, x) for name, x in product.shapes().items()]
    outputs = [helper.make_tensor_value_info("C", result_type, (product.m, product.n))]
    graph = helper.make_graph(nodes, "matmul", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def sprat(*arguments: object) -> str:
    command = [str(PROGRAM), *map(str, arguments), "--set", "mapped_bytes=0"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def microseconds(graph: torch.cuda.CUDAGraph) -> float:
    times = []
    for _ in range(5):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end) / LAUNCHES)
    return float(statistics.median(times))


def compare(product: Product, folder: Path, target: str, rounds: int) -> float:
    """Print a row, and return sprat's speed as a share of cuBLAS's."""
    stored = {name: torch.randn(shape, device="cuda").half() for name, shape in product.shapes().items()}
    a, b = (x.T if name in product.turned else x for name, x in stored.items())
    for i, x in enumerate(stored.values()):
        np.save(folder / f"input_{i}.npy", x.cpu().numpy())
    onnx.save(as_model(product), folder / "model.onnx")
    artifact = folder / "model.sprat"
    sprat("compile", folder / "model.onnx", "-o", artifact, "--device", target, "--no-verify")
    sprat("run", artifact, "--input-dir", folder, "--output-dir", folder)
    want = a.double() @ b.double()
    error = float((torch.from_numpy(np.load(folder / "output_0.npy")).cuda() - want).norm() / want.norm())
    if not error < (1e-4 if product.wide else 5e-4):
        raise SystemExit(f"{product}: sprat is off by {error:.2g}")

    def multiply() -> torch.Tensor:
        return torch.mm(a, b, out_dtype=torch.float32) if product.wide else torch.mm(a, b)

    multiply()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(LAUNCHES):
            multiply()
    pairs = [
        (json.loads(sprat("profile", artifact, "--input-dir", folder, "--json"))["total_us"], microseconds(graph))
        for _ in range(rounds)
    ]
    ours, theirs = (float(statistics.median(times)) for times in zip(*pairs))
    tflops = 2e-6 * product.m * product.n * product.k / ours
    print(f"| {product} | {ours:.1f} | {tflops:.0f} | {theirs:.1f} | {theirs / ours:.2f} |", flush=True)
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="a target such as cuda:sm_80 times its kernels through PTX")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}\n")
    print("| M × N × K | sprat µs | TFLOP/s | cuBLAS µs | Share of cuBLAS |\n|---|---|---|---|---|")  # noqa: RUF001
    with tempfile.TemporaryDirectory() as folder:
        shares = [compare(product, Path(folder), options.device, options.rounds) for product in [HEADLINE, *OTHERS]]
    print(f"\nGeometric mean of all but the first: {statistics.geometric_mean(shares[1:]):.2f}")


if __name__ == "__main__":
    main()
