"""Time a model whose sizes move, through InferenceSession, beside ONNX Runtime on one thread.

    python bench/sizes.py sentences all-MiniLM-L6-v2/onnx/model.onnx
    python bench/sizes.py tokens distilgpt2/model.onnx

`sentences` gives an encoder 100 inputs of 5 to 59 tokens. `tokens` has a decoder, exported with a past, choose 100
tokens while its cache is fed back. Each engine has a process of its own, and does the work twice: the first pass
includes compiling, and the second is the steady state.
"""

import argparse
import importlib
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports as soon as it is imported

STEPS = 100


class Result(NamedTuple):
    first_seconds: float
    steady_seconds: float
    peak_megabytes: float
    compilations: int
    answers: NDArray[Any]


def encode_sentences(session: Any) -> NDArray[Any]:
    rng = np.random.default_rng(0)
    means = []
    for length in rng.integers(5, 60, STEPS):
        ids = rng.zipf(1.2, (1, length)) % 30000
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        means.append(session.run(None, {port.name: feed[port.name] for port in session.get_inputs()})[0].mean(1))
    return np.concatenate(means)


def choose_tokens(session: Any) -> NDArray[Any]:
    pasts = [port for port in session.get_inputs() if port.name.startswith("past")]
    cache = [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in pasts]
    tokens, seen = list(range(400, 410)), 0
    for _ in range(STEPS):
        feed = {
            "input_ids": np.array([tokens[seen:]]),
            "position_ids": np.arange(seen, len(tokens))[None],
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            **{port.name: past for port, past in zip(pasts, cache)},
        }
        logits, *cache = session.run(None, {port.name: feed[port.name] for port in session.get_inputs()})
        seen = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return np.array(tokens, np.float64)


WORKS: dict[str, Callable[[Any], NDArray[Any]]] = {"sentences": encode_sentences, "tokens": choose_tokens}


def measure(engine: str, work: str, model: str) -> Result:
    runtime = importlib.import_module(engine)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    start = time.perf_counter()
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    WORKS[work](session)
    middle = time.perf_counter()
    answers = WORKS[work](session)
    end = time.perf_counter()
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    compilations = len(session.model.plans) if engine == "sprat" else 0
    return Result(middle - start, end - middle, int(peak.split()[1]) * 1024 / 1e6, compilations, answers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("model")
    arguments = parser.parse_args()
    results = {}
    for engine in "onnxruntime", "sprat":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            result = results[engine] = process.submit(measure, engine, arguments.work, arguments.model).result()
        print(
            f"{engine:12} first pass {result.first_seconds:6.2f} s, steady {result.steady_seconds:6.2f} s, "
            f"peak {result.peak_megabytes:5.0f} MB, {result.compilations} compilations"
        )
    theirs, ours = results["onnxruntime"], results["sprat"]
    error = np.linalg.norm(ours.answers - theirs.answers) / np.linalg.norm(theirs.answers)
    print(f"sprat is {theirs.steady_seconds / ours.steady_seconds:.2f} times as fast, and differs by {error:.1e}")
    if not error <= 1e-4:
        raise SystemExit("the answers differ")


if __name__ == "__main__":
    main()
