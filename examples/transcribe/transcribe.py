#!/usr/bin/env python3
"""Print the words of a 16-bit WAV file, by one of the multilingual Whisper models. Needs tokenizers.

One compiled step takes 30 seconds of samples to their tokens: the spectrogram, the encoder, the choice of language and
the whole loop of decoding run on the device. A longer file is cut every 30 seconds, even in the middle of a word.
"""

import argparse
import json
import wave
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from whisper import HOP, RATE, Decoder, Encoder

import sprat
from sprat import Tensor, nn


def read_samples(path: str) -> Any:
    """One channel, resampled to RATE."""
    with wave.open(path) as file:
        if file.getsampwidth() != 2:
            raise SystemExit(f"{path} does not have 16 bits a sample")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
        samples, count = frames.mean(1) / 2**15, len(frames) * RATE // file.getframerate()
    if count and count != len(samples):
        samples = np.fft.irfft(np.fft.rfft(samples, norm="forward"), count, norm="forward")
    return samples[:count].astype(np.float32)


def allowed_tokens(rules: dict[str, Any], vocabulary: int, language: str | None) -> Any:
    """A row each for the language, the task, "no timestamps", the first word, and any later token."""
    languages = rules["lang_to_id"]
    if language and f"<|{language}|>" not in languages:
        raise SystemExit(f"the model does not know the language {language!r}")
    allowed = np.zeros((5, vocabulary), bool)
    allowed[0, languages[f"<|{language}|>"] if language else list(languages.values())] = True
    allowed[1, rules["task_to_id"]["transcribe"]] = allowed[2, rules["no_timestamps_token_id"]] = True
    allowed[3:, : rules["eos_token_id"] + 1] = True
    allowed[3:, rules["suppress_tokens"]] = allowed[3, rules["begin_suppress_tokens"]] = False
    return allowed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav")
    parser.add_argument("--model", default="hf://openai/whisper-tiny", help="or a folder")
    parser.add_argument("--language", help="such as en; the default is to detect it")
    parser.add_argument("--weights", choices=["int8", "int4"])
    parser.add_argument("--device")
    options = parser.parse_args()
    samples = read_samples(options.wav)
    config, rules = (
        json.loads(sprat.fetch(f"{options.model}/{name}.json").read_text()) for name in ("config", "generation_config")
    )
    tokenizer = Tokenizer.from_file(str(sprat.fetch(f"{options.model}/tokenizer.json")))
    encoder, decoder = Encoder(config), Decoder(config)
    nn.state.load_state_dict({"model": {"encoder": encoder, "decoder": decoder}}, f"{options.model}/model.safetensors")
    allowed = Tensor(allowed_tokens(rules, config["vocab_size"], options.language))

    @sprat.jit(**{key: value for key in ("device", "weights") if (value := getattr(options, key))})
    def transcribe(window: Tensor) -> Any:
        heard = decoder.listen(encoder(window))

        def follow(trip: Tensor, so_far: Any) -> Any:
            tokens, said = so_far
            logits, said = decoder(tokens[-1:], trip, said, heard)
            return tokens.cat(allowed[trip.clamp(max=4)].where(logits, -np.inf).argmax(-1, keepdim=True)), said

        first = Tensor([rules["decoder_start_token_id"]], "int64").reserve(decoder.most), decoder.nothing_said()
        return sprat.loop(follow, first, trips=decoder.most - 1, until=lambda x: x[0][-1] == rules["eos_token_id"])[0]

    length = 2 * HOP * config["max_source_positions"]
    for start in range(0, len(samples), length):
        window = samples[start : start + length]
        tokens = transcribe(np.pad(window, (0, length - len(window))))
        print(tokenizer.decode(tokens.tolist()).strip(), flush=True)


if __name__ == "__main__":
    main()
