#!/usr/bin/env python3
"""Time a whole training step beside PyTorch and tinygrad, and print Markdown.

A step takes a batch that is on the device, works out the loss and its gradients, applies Adam, and gives Python the
loss. On the CPU, PyTorch is eager. On CUDA it is torch.compile inside one CUDA graph, and every engine may use TF32.
All start from the same weights, and the exit status is 1 if their first losses differ.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / os.environ.get("SPRAT_BUILD", "build") / "python"))

import torch

import sprat

Step = Callable[[], float]
RATE, CHECKED_STEPS, WARM_UP_STEPS, ROUNDS = 1e-3, 8, 3, 7


class ConvNet:
    """For 64 images of 28 x 28. Each model is written once, and is given a library's layers and functions."""

    def __init__(self, nn: Any, functions: Any) -> None:
        self.convs = [nn.Conv2d(1, 32, 3, padding=1, bias=False), nn.Conv2d(32, 64, 3, padding=1, bias=False)]
        self.norms = [nn.BatchNorm2d(32), nn.BatchNorm2d(64)]
        self.head, self.functions = nn.Linear(64 * 7 * 7, 10), functions

    def loss(self, x: Any, labels: Any) -> Any:
        for conv, norm in zip(self.convs, self.norms):
            x = self.functions.max_pool2d(norm(conv(x)).relu(), 2)
        return self.functions.cross_entropy(self.head(x.flatten(1)), labels)

    @staticmethod
    def batch(rng: np.random.Generator) -> list[Any]:
        return [rng.standard_normal((64, 1, 28, 28), np.float32), rng.integers(0, 10, 64)]


class Transformer:
    """Two causal layers of width 128 with four heads, for 16 texts of 64 bytes."""

    def __init__(self, nn: Any, functions: Any) -> None:
        self.tokens, self.places = nn.Embedding(256, 128), nn.Embedding(64, 128)
        self.norms = [nn.LayerNorm(128) for _ in range(5)]
        self.linears = [nn.Linear(*sizes) for sizes in [(128, 384), (128, 128), (128, 512), (512, 128)] * 2]
        self.head, self.functions = nn.Linear(128, 256), functions

    def loss(self, text: Any, labels: Any) -> Any:
        x = self.tokens(text) + self.places.weight
        for layer in range(2):
            project, mix, widen, narrow = self.linears[4 * layer : 4 * layer + 4]
            heads = project(self.norms[2 * layer](x)).reshape(16, 64, 3, 4, 32).permute(2, 0, 3, 1, 4)
            seen = self.functions.scaled_dot_product_attention(heads[0], heads[1], heads[2], is_causal=True)
            x = x + mix(seen.transpose(1, 2).reshape(x.shape))
            x = x + narrow(self.functions.gelu(widen(self.norms[2 * layer + 1](x)), approximate="tanh"))
        return self.functions.cross_entropy(self.head(self.norms[4](x)).reshape(-1, 256), labels.reshape(-1))

    @staticmethod
    def batch(rng: np.random.Generator) -> list[Any]:
        return list(rng.integers(0, 256, (2, 16, 64)))


MODELS = {"convnet": ConvNet, "transformer": Transformer}


def layers_of(model: Any) -> list[Any]:
    members = [each for name, each in vars(model).items() if name != "functions"]
    return [layer for each in members for layer in (each if isinstance(each, list) else [each])]


def parameters_of(model: Any) -> list[Any]:
    found = [getattr(layer, name, None) for layer in layers_of(model) for name in ("weight", "bias")]
    return [each for each in found if each is not None]


def first_weights(kind: Any) -> list[Any]:
    torch.manual_seed(0)
    return [each.detach().numpy() for each in parameters_of(kind(torch.nn, None))]


def with_sprat(kind: Any, batch: list[Any], device: str, threads: int) -> Step:
    model = kind(sprat.nn, sprat.Tensor)
    for parameter, weights in zip(parameters_of(model), first_weights(kind)):
        parameter.assign(weights)
    sprat.nn.Sequential(*layers_of(model)).train()
    optimiser = sprat.nn.optim.Adam(parameters_of(model), RATE)
    given = [sprat.Tensor(torch.tensor(each, device=device)) for each in batch]

    @sprat.jit(device=device, **({"tf32": True, "mapped_bytes": 0} if device == "cuda" else {"threads": threads}))
    def step(x: Any, labels: Any) -> Any:
        optimiser.zero_grad()
        loss = model.loss(x, labels).backward()
        optimiser.step()
        return loss

    return lambda: float(step(*given).item())


def in_a_cuda_graph(step: Callable[[], Any]) -> Step:
    """The first steps run as they are, since capturing needs everything compiled and allocated."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    losses: list[Any] = []

    def run() -> float:
        if len(losses) < WARM_UP_STEPS:
            with torch.cuda.stream(stream):
                losses.append(step())
                return float(losses[-1].item())
        if len(losses) == WARM_UP_STEPS:
            with torch.cuda.graph(graph, stream=stream):
                losses.append(step())
        graph.replay()
        return float(losses[-1].item())

    return run


def with_pytorch(kind: Any, batch: list[Any], device: str, threads: int) -> Step:
    torch.set_num_threads(threads)
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    torch.manual_seed(0)
    model = kind(torch.nn, torch.nn.functional)
    torch.nn.ModuleList(layers_of(model)).to(device)
    optimiser = torch.optim.Adam(parameters_of(model), RATE, fused=True, capturable=device == "cuda")
    loss_of = torch.compile(model.loss) if device == "cuda" else model.loss
    given = [torch.tensor(each, device=device) for each in batch]

    def step() -> Any:
        optimiser.zero_grad()
        (loss := loss_of(*given)).backward()
        optimiser.step()
        return loss.detach()

    return in_a_cuda_graph(step) if device == "cuda" else lambda: float(step().item())


def with_tinygrad(kind: Any, batch: list[Any], device: str, threads: int) -> Step:
    os.environ.setdefault("DEV", device.upper())
    os.environ.update(ALLOW_TF32="1", NUM_CPU_THREADS=str(threads))
    from tinygrad import Context, Tensor, TinyJit, nn

    model = kind(nn, Tensor)
    for parameter, weights in zip(parameters_of(model), first_weights(kind)):
        parameter.replace(Tensor(weights).contiguous().realize())
    optimiser = nn.optim.Adam(parameters_of(model), RATE)
    given = [Tensor(each if each.dtype.kind == "f" else each.astype(np.int32)).realize() for each in batch]

    def step(x: Any, labels: Any) -> Any:
        with Context(TRAINING=1):
            optimiser.zero_grad()
            loss = model.loss(x, labels).backward()
            return loss.realize(*optimiser.schedule_step())

    captured = TinyJit(step)
    return lambda: float(captured(*given).item())


ENGINES = {"sprat": with_sprat, "PyTorch": with_pytorch, "tinygrad": with_tinygrad}


def milliseconds(step: Step, seconds: float) -> float:
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--peers", nargs="*", choices=list(ENGINES)[1:], default=list(ENGINES)[1:])
    parser.add_argument("--seconds", type=float, default=2, help="of timing, for each model and engine")
    options = parser.parse_args()
    names, agree = ["sprat", *options.peers], True
    print("| Model |", *(f"{name}, ms |" for name in names), *(f"{name} / sprat |" for name in options.peers))
    print("|---|" + "---:|" * (2 * len(names) - 1))
    for model in options.models:
        kind: Any = MODELS[model]
        batch = kind.batch(np.random.default_rng(0))
        steps = [ENGINES[name](kind, batch, options.device, options.threads) for name in names]
        losses = [[step() for _ in range(CHECKED_STEPS)] for step in steps]
        if not np.allclose(losses, losses[0], atol=losses[0][0] * (1e-2 if options.device == "cuda" else 1e-3)):
            print(f"{model}: the losses differ: {dict(zip(names, losses))}", file=sys.stderr)
            agree = False
        rounds = [[milliseconds(step, options.seconds / ROUNDS) for step in steps] for _ in range(ROUNDS)]
        times = np.median(rounds, axis=0)
        print(f"| {model} |", *(f"{each:.3g} |" for each in times), *(f"{each / times[0]:.2f} |" for each in times[1:]))
    return not agree


if __name__ == "__main__":
    sys.exit(main())
