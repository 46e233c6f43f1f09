"""Work whose sizes move. `prepare` makes or downloads each job's models and inputs; the job itself needs only NumPy."""

import pickle
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Feeds = dict[str, Any]
Open = Callable[[str], Any]  # gives something like an InferenceSession, for one of the job's files
Work = Callable[[], list[Any]]
TOKENS = 100


class Job(NamedTuple):
    prepare: Callable[[Path], None]
    start: Callable[[Path, Open], Work]
    artifact: tuple[str, ...] = ()  # flags, if sprat is to compile ahead of time
    tolerance: float = 1e-4


def sentences(count: int) -> list[str]:
    """From Python's own manual."""
    from pydoc_data.topics import topics

    found = re.findall(r"(?<=\. )[A-Z][a-z ,]{12,}\.", " ".join(" ".join(topics.values()).split()))
    return list(dict.fromkeys(found))[:count]


def download(folder: Path, repo: str, name: str, as_name: str) -> Path:
    from huggingface_hub import hf_hub_download

    (folder / as_name).unlink(missing_ok=True)
    (folder / as_name).symlink_to(hf_hub_download(repo, name))
    return folder / as_name


def save_calls(folder: Path, calls: list[tuple[str, Feeds]]) -> None:
    (folder / "calls.pickle").write_bytes(pickle.dumps(calls))


def replay(folder: Path, open_session: Open) -> Work:
    calls = pickle.loads((folder / "calls.pickle").read_bytes())
    sessions = {name: open_session(name) for name in sorted({name for name, _ in calls})}
    return lambda: [y for name, feeds in calls for y in sessions[name].run(None, feeds)]


def prepare_minilm(folder: Path) -> None:
    from tokenizers import Tokenizer

    source = "Xenova/all-MiniLM-L6-v2"
    download(folder, source, "onnx/model.onnx", "model.onnx")
    tokenizer = Tokenizer.from_file(str(download(folder, source, "tokenizer.json", "tokenizer.json")))
    tokenizer.no_padding()
    texts = sentences(150)
    rows = [np.array([tokenizer.encode(" ".join(texts[i : i + 1 + i % 3])).ids]) for i in range(100)]
    feeds = [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)} for x in rows]
    save_calls(folder, [("model.onnx", each) for each in feeds])


def prepare_piper(folder: Path) -> None:
    """With no noise, since engines draw different random numbers."""
    from piper import PiperVoice

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    download(folder, "rhasspy/piper-voices", f"{name}.json", "model.onnx.json")
    voice = PiperVoice.load(download(folder, "rhasspy/piper-voices", name, "model.onnx"))
    rows = [np.array([voice.phonemes_to_ids(voice.phonemize(text)[0])]) for text in sentences(8)]
    feeds = [{"input": x, "input_lengths": np.array([x.size]), "scales": np.array([0, 1, 0], np.float32)} for x in rows]
    save_calls(folder, [("model.onnx", each) for each in feeds])


def prepare_rapidocr(folder: Path) -> None:
    """Records what RapidOCR asks of its three models, for 24 pages of different sizes."""
    import cv2
    import onnxruntime
    from rapidocr import RapidOCR

    calls, run, random = [], onnxruntime.InferenceSession.run, np.random.default_rng(0)

    def recording(session: Any, names: Any, feeds: Feeds, *rest: Any) -> Any:
        model = folder / Path(session._model_path).name
        if not model.exists():
            model.write_bytes(Path(session._model_path).read_bytes())
        calls.append((model.name, feeds))
        return run(session, names, feeds, *rest)

    onnxruntime.InferenceSession.run = recording
    reader, texts = RapidOCR(params={"Global.log_level": "error", "Det.limit_side_len": 64}), iter(sentences(96))
    for _ in range(24):
        page = np.full((random.integers(160, 480), random.integers(320, 800), 3), 255, np.uint8)
        for line in range(random.integers(1, 4)):
            cv2.putText(page, next(texts)[: page.shape[1] // 14], (10, 40 + 45 * line), 0, 0.7, (0, 0, 0), 2)
        reader(page)
    onnxruntime.InferenceSession.run = run
    save_calls(folder, calls)


def prepare_maskrcnn(folder: Path) -> None:
    """The weights are random, scaled so that the scores lie apart."""
    import torch
    import torchvision

    torch.manual_seed(0)
    settings = {"min_size": 320, "max_size": 512, "box_detections_per_img": 20, "rpn_post_nms_top_n_test": 200}
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(weights_backbone=None, num_classes=5, **settings)
    frames = list(torch.nn.functional.interpolate(torch.rand(3, 3, 15, 20), (240, 320), mode="bicubic"))

    def rescale(layer: Any, _: Any, y: Any) -> Any:
        layer.weight /= y.std()
        return y / y.std()

    layers = [m for m in model.eval().modules() if isinstance(m, torch.nn.Conv2d | torch.nn.Linear)]
    hooks = [m.register_forward_hook(rescale) for m in layers if m is not model.rpn.head.bbox_pred]
    with torch.no_grad():
        model(frames[:1])
    for hook in hooks:
        hook.remove()
    path = folder / "model.onnx"
    torch.onnx.export(model, (frames[:1],), path, opset_version=17, dynamo=False, input_names=["image"])
    save_calls(folder, [("model.onnx", {"image": frame.numpy()}) for frame in frames])


def export(folder: Path, model: str, task: str) -> None:
    program = Path(sys.executable).parent / "optimum-cli"
    subprocess.run([program, "export", "onnx", "-m", model, "--task", task, folder], check=True)


def cache_in(session: Any, outputs: list[Any]) -> Feeds:
    names = [port.name.replace("present", "past_key_values") for port in session.get_outputs()]
    return dict(zip(names[1:], outputs[1:], strict=True))


def distilgpt2(_: Path, open_session: Open) -> Work:
    session = open_session("model.onnx")

    def work() -> list[Any]:
        empty = np.zeros((1, 12, 0, 64), np.float32)
        cache = {port.name: empty for port in session.get_inputs() if port.name.startswith("past")}
        tokens, seen = [464, 4171, 286, 262, 5417, 318], 0
        for _ in range(TOKENS):
            places = np.arange(len(tokens))[None]
            feeds = {"input_ids": np.array([tokens[seen:]]), "position_ids": places[:, seen:]}
            outputs = session.run(None, feeds | cache | {"attention_mask": np.ones_like(places)})
            cache, seen = cache_in(session, outputs), len(tokens)
            tokens.append(int(outputs[0][0, -1].argmax()))
        return [np.array(tokens), outputs[0]]

    return work


def whisper(_: Path, open_session: Open) -> Work:
    first, later = open_session("decoder_model.onnx"), open_session("decoder_with_past_model.onnx")
    heard = np.random.default_rng(0).standard_normal((1, 1500, 384), np.float32)

    def work() -> list[Any]:
        tokens = [50258, 50259, 50359, 50363]
        outputs = first.run(None, {"input_ids": np.array([tokens]), "encoder_hidden_states": heard})
        cache = cache_in(first, outputs)
        for _ in range(TOKENS):
            tokens.append(int(outputs[0][0, -1].argmax()))
            outputs = later.run(None, {"input_ids": np.array([tokens[-1:]])} | cache)
            cache |= cache_in(later, outputs)
        return [np.array(tokens), outputs[0]]

    return work


JOBS = {
    "minilm": Job(prepare_minilm, replay),
    "piper": Job(prepare_piper, replay, ("--dim", "batch_size=1", "--dim", "phonemes=1..512", "--room", "2048")),
    "distilgpt2": Job(lambda to: export(to, "distilbert/distilgpt2", "text-generation-with-past"), distilgpt2),
    "whisper": Job(lambda to: export(to, "openai/whisper-tiny", "automatic-speech-recognition-with-past"), whisper),
    "rapidocr": Job(prepare_rapidocr, replay),
    "maskrcnn": Job(prepare_maskrcnn, replay, ("--room", "512")),
}
