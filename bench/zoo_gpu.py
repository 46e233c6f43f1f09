#!/usr/bin/env python3
"""Time zoo.py's models in float16 on a CUDA GPU beside torch.compile, check every answer, and print Markdown.

A step goes from inputs in pinned host memory to outputs there. torch.compile runs as one CUDA graph with its copies,
and sprat through `sprat bench`. Each model compiles in a process of its own; then they are timed one at a time, in
interleaved rounds. The exit status is 1 if a model failed, or if sprat gave a wrong answer.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
import zoo
from numpy.typing import NDArray

PROGRAM = Path(os.environ.get("SPRAT_BUILD", Path(__file__).parents[1] / "build")) / "sprat"
MODELS = ["resnet50@32", "fcn50", "segformer", "r3d18", "bert", "vit_base_patch16_224@32"]
TOLERANCE = 5e-3


def sprat(*arguments: object) -> str:
    done = subprocess.run([str(PROGRAM), *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def reference(folder: Path) -> NDArray[np.float32]:
    """From the exported file: the exporter folds batch norms in float16, which can move PyTorch's own answer by 2%."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports as soon as it is imported
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 2, 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", settings, providers=["CPUExecutionProvider"])
    outputs = session.run(None, {session.get_inputs()[0].name: np.load(folder / "input_0.npy")})
    return np.asarray(outputs[0], np.float32)


def torch_step(model: torch.nn.Module, x: torch.Tensor) -> Callable[[], None]:
    torch.backends.cudnn.benchmark = True
    compiled, pinned_input, stream = torch.compile(model, dynamic=False), x.cpu().pin_memory(), torch.cuda.Stream()
    torch.cuda.synchronize()
    torch.cuda.set_stream(stream)
    for _ in range(3):
        y = compiled(x)
    pinned_output, graph = torch.empty(y.shape, dtype=y.dtype, pin_memory=True), torch.cuda.CUDAGraph()
    stream.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        x.copy_(pinned_input, non_blocking=True)
        y = compiled(x)
        pinned_output.copy_(y, non_blocking=True)

    # The graph holds addresses only, so the step keeps their owners alive.
    def step(_owners: object = (compiled, pinned_input, pinned_output, x, y)) -> None:
        graph.replay()
        stream.synchronize()

    return step


def median_microseconds(step: Callable[[], None], seconds: float) -> float:
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        step()
        times.append(1e6 * (time.perf_counter() - start))
    return statistics.median(times)


def prepare(model: torch.nn.Module, x: torch.Tensor, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(model, (x,), folder / "model.onnx", opset_version=20, dynamo=False)
    np.save(folder / "input_0.npy", x.cpu().numpy())
    sprat("compile", folder / "model.onnx", "-o", folder / "model.sprat", "--device", "cuda", "--no-verify")
    np.save(folder / "reference.npy", reference(folder))


def compare(name: str, folder: Path, options: argparse.Namespace, parent: Connection) -> None:
    """Say when both engines are ready, wait for a turn, and send the two times and sprat's error."""
    warnings.simplefilter("ignore")  # the tracing exporter has much to say
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model, x = zoo.build(name)
    model, x = model.cuda(), x.cuda()
    zoo.settle(model, x)
    x = x.half() if x.is_floating_point() else x
    model, artifact = model.half(), folder / "model.sprat"
    if not (folder / "reference.npy").exists():
        prepare(model, x, folder)
    sprat("run", artifact, "--input-dir", folder, "--output-dir", folder)
    want = np.load(folder / "reference.npy")
    error = float(np.linalg.norm(np.load(folder / "output_0.npy") - want) / np.linalg.norm(want))
    step = torch_step(model, x)
    parent.send("ready")
    parent.recv()
    bench = ("bench", artifact, "--input-dir", folder, "--seconds", options.seconds, "--json")
    pairs = [
        (json.loads(sprat(*bench))["p50_us"], median_microseconds(step, options.seconds)) for _ in range(options.rounds)
    ]
    parent.send((*map(statistics.median, zip(*pairs)), error))
    parent.recv()  # its ending would disturb the next


def receive(pipe: Connection, deadline: float) -> object:
    """None if the model's process has failed, or takes too long."""
    try:
        return pipe.recv() if pipe.poll(max(0, deadline - time.monotonic())) else None
    except EOFError:
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names that zoo.py knows")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each engine in a round")
    parser.add_argument("--patience", type=float, default=900, help="seconds for all of them to compile")
    parser.add_argument("--work", help="a folder that keeps the artifacts and references, for later runs to use again")
    options = parser.parse_args()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    deadline, context, ratios, pipes = time.monotonic() + options.patience, multiprocessing.get_context("fork"), [], {}
    with tempfile.TemporaryDirectory() as folder:
        processes = {}
        for name in options.models:
            pipes[name], far_end = multiprocessing.Pipe()
            own = Path(options.work or folder, name)
            processes[name] = context.Process(target=compare, args=(name, own, options, far_end))
            processes[name].start()
            far_end.close()
        ready = [name for name in options.models if receive(pipes[name], deadline)]
        for name in options.models:
            if name not in ready:
                processes[name].kill()
                print(f"{name} failed, or did not compile in time", file=sys.stderr)
        print("| Model | sprat µs | torch.compile µs | Ratio | sprat's error |\n|---|---:|---:|---:|---:|")
        for name in ready:
            pipes[name].send("go")
            if isinstance(reply := receive(pipes[name], time.monotonic() + options.patience), tuple):
                ours, theirs, error = reply
                print(f"| `{name}` | {ours:.0f} | {theirs:.0f} | {theirs / ours:.2f} | {error:.1e} |", flush=True)
                ratios += [theirs / ours] * (error < TOLERANCE)
        for process in processes.values():
            process.kill()
    if len(ratios) < len(options.models):
        sys.exit("some models failed or were wrong")
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
