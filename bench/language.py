#!/usr/bin/env python3
"""Time a small language model on the CPU with low-bit weights, beside ONNX Runtime and llama.cpp, and print Markdown.

MODEL is a folder from the Hugging Face hub, such as HuggingFaceTB/SmolLM2-135M-Instruct. onnxruntime-genai's builder
exports it in 4 bits, which sprat and ONNX Runtime both run, and in float32, which sprat compiles with `--weights`.
Exports, artifacts and perplexities are kept in WORK for the next run. Engines are timed in interleaved rounds, through
Python. The exit status is 1 if sprat's logits are further than 5e-2 from ONNX Runtime's.
"""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

BUILD = Path(os.environ.get("SPRAT_BUILD", Path(__file__).parents[1] / "build"))
PREFILL, CONTEXT, PROMPT, DECODED, PASSAGES, TOLERANCE = 256, 512, 32, 32, 8, 5e-2
PEERS = {"int4 build": "ONNX Runtime", "--weights int4": "llama.cpp Q4_0", "--weights int8": "llama.cpp Q8_0"}
ENDINGS = [way.split()[-1] for way in PEERS]
Tokens = NDArray[np.int64]
Logits = NDArray[np.float32]


class Engine(Protocol):
    def __call__(self, tokens: Tokens, start: int) -> Logits:
        """The logits of each token. They follow the `start` tokens before, which is either all so far, or none."""


def sprat_engine(artifact: Path, threads: int, vocabulary: int) -> Engine:
    sys.path.insert(0, str(BUILD / "python"))
    import sprat

    model, mask = sprat.load(artifact, threads=threads), np.ones((1, CONTEXT), np.int64)
    logits = np.zeros((1, PREFILL, vocabulary), np.float32)

    def step(tokens: Tokens, start: int) -> Logits:
        if not start:
            model.reset()
        if start <= PROMPT:  # later steps are of one token again
            model.bind(logits=logits[:, : len(tokens)])
        model(input_ids=tokens[None], attention_mask=mask[:, : start + len(tokens)])
        return logits[0, : len(tokens)]

    return step


def onnxruntime_engine(path: Path, threads: int, config: dict[str, Any]) -> Engine:
    """With one buffer for each past and its present, as onnxruntime-genai has it."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    binding, mask, decoder = session.io_binding(), np.ones((1, CONTEXT), np.int64), config["decoder"]
    logits = np.zeros((1, PREFILL, config["vocab_size"]), np.float32)
    pasts = [port.name for port in session.get_inputs() if port.name.startswith("past")]
    caches = np.zeros((len(pasts), 1, decoder["num_key_value_heads"], CONTEXT, decoder["head_size"]), np.float32)

    def place(array: NDArray[Any]) -> tuple[Any, ...]:
        return "cpu", 0, array.dtype, array.shape, array.ctypes.data

    for name, cache in zip(pasts, caches):
        binding.bind_input(name, *place(cache))
        binding.bind_output(name.replace("past_key_values", "present"), *place(cache))

    def step(tokens: Tokens, start: int, _owner: object = caches) -> Logits:
        binding.bind_input("input_ids", *place(tokens[None]))
        binding.bind_input("attention_mask", *place(mask[:, : start + len(tokens)]))
        binding.bind_output("logits", *place(logits[:, : len(tokens)]))
        session.run_with_iobinding(binding)
        return logits[0, : len(tokens)]

    return step


def llama_engine(gguf: Path, kind: str, work: Path, threads: int, vocabulary: int) -> Engine:
    import llama_cpp as llama

    llama._logger.set_verbose(False)
    path = work / f"{kind}.gguf"
    if not path.exists():
        how = llama.llama_model_quantize_default_params()
        how.ftype, how.nthread = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}"), 1
        llama.llama_model_quantize(bytes(gguf), bytes(path), ctypes.byref(how))
    settings = llama.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = CONTEXT, threads, threads
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    context, batch = llama.llama_init_from_model(model, settings), llama.llama_batch_init(PREFILL, 0, 1)

    def step(tokens: Tokens, start: int) -> Logits:
        if not start:
            llama.llama_memory_clear(llama.llama_get_memory(context), False)
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens.tolist()):
            batch.token[i], batch.pos[i], batch.logits[i] = token, start + i, True
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
        if llama.llama_decode(context, batch):
            raise SystemExit("llama.cpp failed to decode")
        return np.ctypeslib.as_array(llama.llama_get_logits(context), (len(tokens), vocabulary))

    return step


def exported(model: Path, precision: str, work: Path) -> Path:
    if not (work / precision / "model.onnx").exists():
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-p", precision]
        folders = ["-i", str(model), "-o", str(work / precision), "-c", str(work / "cache")]
        subprocess.run(builder + folders, check=True, capture_output=True)
    return work / precision / "model.onnx"


def measured(*arguments: object) -> tuple[float, float]:
    """Run the program with an empty cache of kernels. Returns its seconds and its peak megabytes."""
    with tempfile.TemporaryDirectory() as cache:
        command = ["time", "-f", "%e %M", BUILD / "sprat", *arguments]
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    seconds, kilobytes = done.stderr.split()[-2:]
    return float(seconds), int(kilobytes) * 1024 / 1e6


def compile_model(source: Path, artifact: Path, head_size: int, *flags: str) -> str:
    sizes = {"batch_size": 1, "kv_cache_dim": head_size, "sequence_length": f"1..{PREFILL}"}
    sizes |= {"past_sequence_length": f"0..{CONTEXT}", "total_sequence_length": f"1..{CONTEXT}"}
    dims = [word for name, size in sizes.items() for word in ("--dim", f"{name}={size}")]
    seconds, compiling = measured(
        "compile", source, "-o", artifact, "--state", "present=past_key_values", *dims, *flags
    )
    size, source_size = artifact.stat().st_size, sum(path.stat().st_size for path in source.parent.glob("model.onnx*"))
    return f"{seconds:.1f} | {compiling:.0f} | {size / 1e6:.1f} | {size / source_size:.2f}"


def perplexity(engine: Engine, text: Tokens) -> float:
    losses = []
    for passage in np.array_split(text, PASSAGES):
        logits = engine(passage[:PREFILL], 0)[:-1]
        top = logits.max(-1)
        chosen = logits[np.arange(PREFILL - 1), passage[1:PREFILL]]
        losses.append(np.log(np.exp(logits - top[:, None]).sum(-1)) + top - chosen)
    return float(np.exp(np.mean(losses)))


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def decoding_rate(engine: Engine, text: Tokens) -> float:
    engine(text[:PROMPT], 0)
    return 1 / statistics.median(seconds_of(engine, text[i : i + 1], i) for i in range(PROMPT, PROMPT + DECODED))


def prefill_rate(engine: Engine, text: Tokens) -> float:
    return PREFILL / seconds_of(engine, text[:PREFILL], 0)


def distance(ours: Engine, theirs: Engine, text: Tokens) -> float:
    """The worst of a prompt and two single tokens."""
    steps = [(text[:PROMPT], 0), (text[PROMPT : PROMPT + 1], PROMPT), (text[PROMPT + 1 : PROMPT + 2], PROMPT + 1)]
    pairs = [(ours(*step).copy(), theirs(*step).copy()) for step in steps]
    return max(float(np.linalg.norm(got - want) / np.linalg.norm(want)) for got, want in pairs)


def tokens_of(model: Path, path: Path | None) -> Tokens:
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    text = path.read_text() if path else " ".join(" ".join(topics.values()).split())[:200_000]
    return np.array(Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids, np.int64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--gguf", type=Path, help="the model in float16 from llama.cpp's converter, to run that too")
    parser.add_argument("--text", type=Path, help="for perplexity; the default is Python's language reference")
    parser.add_argument("--only", nargs="*", default=ENDINGS, choices=ENDINGS)
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--perplexity", action="store_true")
    options = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports as soon as it is imported
    work, text = options.work, tokens_of(options.model, options.text)
    ways = [way for way in PEERS if way.split()[-1] in options.only and (options.gguf or "build" in way)]
    work.mkdir(exist_ok=True)
    packed = exported(options.model, "int4", work)
    config = json.loads((packed.parent / "genai_config.json").read_text())["model"]
    artifacts = {way: work / f"{way.strip('-').replace(' ', '-')}.sprat" for way in ways}
    if missing := [way for way in ways if not artifacts[way].exists()]:
        print("| Weights | Compiling, s | Its peak, MB | Artifact, MB | Of the ONNX file |\n|---|---:|---:|---:|---:|")
    for way in missing:
        source, flags = (packed, []) if "build" in way else (exported(options.model, "fp32", work), way.split())
        row = compile_model(source, artifacts[way], config["decoder"]["head_size"], "--device", options.device, *flags)
        print(f"| {way} | {row} |", flush=True)

    print("\n| Weights | Peer | Threads | Work | sprat | Peer | Ratio |\n|---|---|---:|---|---:|---:|---:|")
    for way, threads in [(way, threads) for way in ways for threads in options.threads]:
        ours = sprat_engine(artifacts[way], threads, config["vocab_size"])
        if "build" in way:
            theirs = onnxruntime_engine(packed, threads, config)
            if (error := distance(ours, theirs, text)) > TOLERANCE:
                sys.exit(f"sprat's logits are {error:.2g} from ONNX Runtime's")
        else:
            theirs = llama_engine(options.gguf, PEERS[way].split()[-1], work, threads, config["vocab_size"])
        measures = [
            ("decode, tokens/s", decoding_rate, options.rounds),
            ("prefill, tokens/s", prefill_rate, options.rounds),
        ]
        measures += [("perplexity", perplexity, options.perplexity and threads == options.threads[0])]
        for name, measure, rounds in measures:
            if pairs := [(measure(ours, text), measure(theirs, text)) for _ in range(rounds)]:
                a, b = map(statistics.median, zip(*pairs))
                print(f"| {way} | {PEERS[way]} | {threads} | {name} | {a:.4g} | {b:.4g} | {a / b:.3f} |", flush=True)


if __name__ == "__main__":
    main()
