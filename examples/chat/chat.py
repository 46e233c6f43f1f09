#!/usr/bin/env python3
"""Chat with a small language model. Each line of the input is a turn, and the answer is printed as it is made.

One compiled step takes new tokens, appends to the caches on the device, and samples there. Needs tokenizers and jinja2.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from llama import Llama
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import sprat
from sprat import Tensor

MOST_AT_ONCE = 128  # tokens of a prompt in one step


def compile_step(config: dict[str, Any], options: argparse.Namespace) -> sprat.Model:
    llama = Llama(config, f"{options.model}/model.safetensors", options.context)
    chosen = {key: value for key in ("device", "weights", "fp16") if (value := getattr(options, key))}

    @sprat.jit(shapes={"tokens": ((1, min(MOST_AT_ONCE, options.context)),)}, **chosen)
    def step(tokens: Tensor) -> Tensor:
        logits = llama(tokens)
        if not options.temperature:
            return logits.argmax(-1, keepdim=True)
        best = logits.topk(min(options.top_k, config["vocab_size"]))
        return best.indices[(best.values / options.temperature).softmax().multinomial()]

    return step.compile(np.zeros(1, np.int64))


class Chat:
    def __init__(self, options: argparse.Namespace) -> None:
        def read(name: str) -> Any:
            return json.loads(sprat.fetch(f"{options.model}/{name}").read_text())

        settings = read("tokenizer_config.json")
        self.tokenizer = Tokenizer.from_file(str(sprat.fetch(f"{options.model}/tokenizer.json")))
        self.special = {key: text for key, text in settings.items() if key.endswith("_token")}
        self.end = self.tokenizer.token_to_id(self.special["eos_token"])
        template = settings.get("chat_template") or sprat.fetch(f"{options.model}/chat_template.jinja").read_text()
        self.template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(template)
        self.step, self.context = compile_step(read("config.json"), options), options.context
        self.messages: list[dict[str, str]] = []
        self.cached: list[int] = []

    def follow(self, tokens: list[int]) -> int:
        """Feeds tokens, and returns the next."""
        if len(self.cached) + len(tokens) > self.context:
            raise SystemExit(f"\nthe conversation has outgrown {self.context} tokens: raise --context")
        for start in range(0, len(tokens), MOST_AT_ONCE):
            (chosen,) = self.step(tokens=np.array(tokens[start : start + MOST_AT_ONCE])).values()
        self.cached += tokens
        return int(chosen[0])

    def answer(self, question: str, most: int) -> Iterator[str]:
        """Gives the text of each token, which is empty while a character is incomplete."""
        self.messages.append({"role": "user", "content": question})
        text = self.template.render(messages=self.messages, add_generation_prompt=True, **self.special)
        tokens = self.tokenizer.encode(text, add_special_tokens=False).ids
        if tokens[: len(self.cached)] != self.cached:  # the last answer was cut into tokens otherwise this time
            self.step.reset()
            self.cached = []
        self.messages.append(reply := {"role": "assistant", "content": ""})
        stream, tokens = DecodeStream(skip_special_tokens=True), tokens[len(self.cached) :]
        for _ in range(most):
            if (tokens := [self.follow(tokens)]) == [self.end]:
                return
            reply["content"] += (piece := stream.step(self.tokenizer, tokens[0]) or "")
            yield piece


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="hf://HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder")
    parser.add_argument("--weights", choices=["int8", "int4"])
    parser.add_argument("--fp16", action="store_true")
    parser.add_argument("--device")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 takes the likeliest token")
    parser.add_argument("--top-k", type=int, default=40)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--context", type=int, default=2048, help="the most tokens in the conversation")
    parser.add_argument("--most", type=int, default=256, help="tokens in an answer")
    options = parser.parse_args()
    Tensor.manual_seed(options.seed)
    chat = Chat(options)
    print("ready", file=sys.stderr)
    for line in sys.stdin:
        times = []
        for piece in chat.answer(line.strip(), options.most):
            print(piece, end="", flush=True)
            times.append(time.perf_counter())
        print(flush=True)
        if len(times) > 1:
            print(f"{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
