"""Ordinary uses of packages that are built on ONNX Runtime. Nothing here knows which engine runs them.

Each function opens the package's models, and returns the job. A job's result is words and numbers, in lists.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Job = Callable[[], Any]

SENTENCES = [
    "The tide turns at six.",
    "A small silver fish swims in a large shoal.",
    "Boats leave the harbour before dawn, and come back when the holds are full.",
]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
ENCODER = "Xenova/all-MiniLM-L6-v2"
ENCODER_FILES = ["onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
SAMPLE_RATE = 16000


def prepare(folder: Path) -> None:
    """Downloads the models that no package ships, and has the voice record some speech."""
    from huggingface_hub import hf_hub_download

    for repo, names in ("rhasspy/piper-voices", [VOICE, f"{VOICE}.json"]), (ENCODER, ENCODER_FILES):
        for name in names:
            if not (folder / name).exists():
                hf_hub_download(repo, name, local_dir=folder)
    if not (folder / "speech.npy").exists():
        voice_rate = 22050
        speech = np.concatenate([np.pad(sentence, voice_rate // 2) for sentence in piper(folder)()])
        times = np.arange(0, len(speech), voice_rate / SAMPLE_RATE)
        np.save(folder / "speech.npy", np.interp(times, np.arange(len(speech)), speech).astype(np.float32))


def magika(_: Path) -> Job:
    from magika import Magika

    root, model = Path(__file__).resolve().parents[1], Magika()
    names = [
        "README.md",
        "Makefile",
        "LICENSE",
        "pyproject.toml",
        "cli/main.c",
        "cli/profile/page.html",
        "bench/gpu.sh",
    ]
    files = [(root / name).read_bytes() for name in names]
    return lambda: [[str(found.output.label), found.score] for found in map(model.identify_bytes, files)]


def nudenet(_: Path) -> Job:
    """The detector finds faces too, and this is NASA's portrait of Eileen Collins."""
    from nudenet import NudeDetector
    from skimage.data import astronaut

    model, image = NudeDetector(), astronaut()[..., ::-1].copy()
    return lambda: [[found["class"], found["score"], found["box"]] for found in model.detect(image)]


def rapidocr(_: Path) -> Job:
    import cv2
    from rapidocr import RapidOCR

    model, page = RapidOCR(params={"Global.log_level": "error"}), np.full((240, 1000, 3), 255, np.uint8)
    for line, sentence in enumerate(SENTENCES):
        cv2.putText(page, sentence, (20, 60 + 60 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (0, 0, 0), 2)

    def job() -> Any:
        found = model(page)
        return [list(found.txts), list(found.scores), found.boxes]

    return job


def silero_vad(folder: Path) -> Job:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, speech = load_silero_vad(onnx=True), torch.from_numpy(np.load(folder / "speech.npy"))
    return lambda: [[span["start"], span["end"]] for span in get_speech_timestamps(speech, model)]


def piper(folder: Path) -> Job:
    """With no noise, since engines draw different random numbers."""
    from piper import PiperVoice, SynthesisConfig

    voice, settings = PiperVoice.load(folder / VOICE), SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return lambda: [chunk.audio_float_array for chunk in voice.synthesize(" ".join(SENTENCES), settings)]


def fastembed(folder: Path) -> Job:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(ENCODER, PoolingType.MEAN, True, ModelSource(hf=ENCODER), dim=384)
    model = TextEmbedding(ENCODER, specific_model_path=str(folder))
    return lambda: [*model.embed(SENTENCES), *(next(iter(model.embed(sentence))) for sentence in SENTENCES)]


# By the name of the distribution: its job, and the module to import before the clock starts.
JOBS: dict[str, tuple[Callable[[Path], Job], str]] = {
    "magika": (magika, "magika"),
    "nudenet": (nudenet, "nudenet"),
    "rapidocr": (rapidocr, "rapidocr.main"),
    "silero-vad": (silero_vad, "silero_vad"),
    "piper-tts": (piper, "piper"),
    "fastembed": (fastembed, "fastembed"),
}
