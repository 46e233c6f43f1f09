"""examples/chat and examples/transcribe, beside transformers.

Runs if $SPRAT_HUB_TESTS is set, as it downloads 420 MB. $SPRAT_HUB_TESTS may name a folder that has the two models.
"""

import os
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from helpers import BUILD, ROOT

WHERE = os.environ.get("SPRAT_HUB_TESTS")
pytestmark = pytest.mark.skipif(not WHERE, reason="$SPRAT_HUB_TESTS is not set")


def locate(name):
    """For the example, and for transformers."""
    folder = Path(WHERE, name.split("/")[1])
    return (folder, folder) if folder.is_dir() else (f"hf://{name}", name)


def run_example(name, *arguments, text=""):
    command = [sys.executable, ROOT / f"examples/{name}/{name}.py", *arguments]
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    result = subprocess.run(command, input=text, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_chat_says_what_transformers_says(device):
    transformers, (ours, theirs) = pytest.importorskip("transformers"), locate("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = transformers.AutoTokenizer.from_pretrained(theirs)
    model = transformers.AutoModelForCausalLM.from_pretrained(theirs, dtype="float32")
    questions, messages = ["Name a café drink.", "Sum these: " + ", ".join(map(str, range(40)))], []
    for question in questions:  # the second takes more than one step to read
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**prompt, do_sample=False, max_new_tokens=20)[0, prompt["input_ids"].shape[1] :]
        messages.append({"role": "assistant", "content": tokenizer.decode(tokens, skip_special_tokens=True)})
    flags = "--model", ours, "--device", device, "--most", "20", "--temperature", "0"
    got = run_example("chat", *flags, text="\n".join(questions))
    assert got == "".join(message["content"] + "\n" for message in messages[1::2])


def test_chat_samples_with_four_bits(device):
    pytest.importorskip("tokenizers")
    flags = "--model", locate("HuggingFaceTB/SmolLM2-135M-Instruct")[0], "--device", device, "--seed", "1"
    assert "Paris" in run_example(
        "chat", *flags, "--weights", "int4", "--most", "20", text="What is the capital of France?"
    )


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="there is no espeak-ng")
def test_transcribe_hears_what_transformers_hears(device, tmp_path):
    transformers, (ours, theirs) = pytest.importorskip("transformers"), locate("openai/whisper-tiny")
    path = tmp_path / "speech.wav"
    subprocess.run(
        ["espeak-ng", "-s", "140", "-w", path, "Today the weather is nice, so we go to the park."], check=True
    )
    with wave.open(str(path)) as file:
        samples, seconds = np.frombuffer(file.readframes(-1), "<i2") / 2**15, file.getnframes() / file.getframerate()
    samples = np.fft.irfft(np.fft.rfft(samples, norm="forward"), int(16_000 * seconds), norm="forward")
    processor = transformers.WhisperProcessor.from_pretrained(theirs)
    features = processor(samples, sampling_rate=16_000, return_tensors="pt")
    tokens = transformers.WhisperForConditionalGeneration.from_pretrained(theirs).generate(**features)
    want = processor.decode(tokens[0], skip_special_tokens=True).strip()
    assert "park" in want
    assert run_example("transcribe", path, "--model", ours, "--device", device).strip() == want
