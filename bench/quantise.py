#!/usr/bin/env python3
"""Write quantised models as cases for compare.py and `sprat check`, each beside the float32 model that it came from.

usage: quantise.py OUT_DIR [NAME[-FORM]...]      needs torch, timm, onnx, onnxruntime

NAME is mobilenetv2, resnet18, detector or encoder, with seeded random weights; or minilm, the trained
Xenova/all-MiniLM-L6-v2 on 128 tokens, which needs huggingface_hub. ONNX Runtime's quantiser makes each FORM, and its
unoptimised run gives the reference. With no FORM, image models get u8 and u7, and text models dynamic and dynamic7.
"""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports as soon as it is imported

import make
import numpy as np
import onnx
import torch
from exact import run_exactly
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed
from torch import Tensor, nn

Feed = dict[str, NDArray[Any]]

# Without VNNI, ONNX Runtime's byte products saturate unless the weights keep to seven bits, so its users ask for that.
FORMS: dict[str, dict[str, Any]] = {
    "u8": {"activation_type": QuantType.QUInt8},
    "u7": {"activation_type": QuantType.QUInt8, "reduce_range": True},
    "s8": {"activation_type": QuantType.QInt8},
    "qlinear": {"activation_type": QuantType.QUInt8, "quant_format": QuantFormat.QOperator},
    "dynamic": {},
    "dynamic7": {"reduce_range": True},
}


def layer(inputs: int, outputs: int, taps: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, taps, stride, taps // 2), nn.SiLU())


class Stage(nn.Module):
    """Half of the channels go through bottlenecks, and every result on the way is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, adds: bool = False) -> None:
        super().__init__()
        half, self.adds = outputs // 2, adds
        self.first, self.last = layer(inputs, outputs), layer((2 + depth) * half, outputs)
        self.necks = nn.ModuleList(nn.Sequential(layer(half, half, 3), layer(half, half, 3)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        parts = list(x.split(int(x.shape[1]) // 2, 1))
        for neck in self.necks:
            parts.append(parts[-1] + neck(parts[-1]) if self.adds else neck(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """Of YOLOv8n's shape, on 640 x 640: 64 box logits and 80 class scores at each of 8,400 places."""

    bias_spread = (
        0.18  # with less, the layers enlarge a tie that rounds the other way until it is a tenth of the result
    )

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(layer(3, 16, 3, 2), layer(16, 32, 3, 2), Stage(32, 32, 1, True))
        self.backbone = nn.ModuleList(
            nn.Sequential(layer(n // 2, n, 3, 2), Stage(n, n, depth, True))
            for n, depth in ((64, 2), (128, 2), (256, 1))
        )
        self.squeeze, self.mix = layer(256, 128), layer(512, 256)
        self.up = nn.ModuleList([Stage(384, 128), Stage(192, 64)])
        self.shrink = nn.ModuleList(layer(n, n, 3, 2) for n in (64, 128))
        self.down = nn.ModuleList([Stage(192, 128), Stage(384, 256)])
        self.boxes, self.classes = (
            nn.ModuleList(nn.Sequential(layer(n, m, 3), layer(m, m, 3), nn.Conv2d(m, m, 1)) for n in (64, 128, 256))
            for m in (64, 80)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        levels = [x := stage(x) for stage in self.backbone]
        pools = [self.squeeze(x)]
        for _ in range(3):
            pools.append(nn.functional.max_pool2d(pools[-1], 5, 1, 2))
        levels[2] = self.mix(torch.cat(pools, 1))
        for i, stage in zip((1, 0), self.up):
            levels[i] = stage(torch.cat([nn.functional.interpolate(levels[i + 1], scale_factor=2), levels[i]], 1))
        for i, (shrink, stage) in enumerate(zip(self.shrink, self.down)):
            levels[i + 1] = stage(torch.cat([shrink(levels[i]), levels[i + 1]], 1))
        boxes, classes = (
            torch.cat([head(level).flatten(2) for head, level in zip(heads, levels)], 2)
            for heads in (self.boxes, self.classes)
        )
        return torch.cat([boxes, classes.sigmoid()], 1)


make.WORKLOADS["detector"] = (Detector, lambda: {"x": torch.rand(1, 3, 640, 640)})


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feed: Feed) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def export(name: str, path: Path) -> Feed:
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        for dimension, size in ("batch_size", 1), ("sequence_length", 128):
            make_dim_param_fixed(model.graph, dimension, size)
        onnx.save(model, path)
        tokens = np.random.default_rng(0).integers(1000, 30000, (1, 128))
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    module, inputs = make.build(name)
    torch.onnx.export(module, tuple(inputs.values()), path, input_names=list(inputs), opset_version=20, dynamo=False)
    return {key: x.numpy() for key, x in inputs.items()}


def add_data(case: Path, feed: Feed) -> None:
    outputs = run_exactly(onnx.load(case / "model.onnx"), feed)
    for kind, arrays in ("input", feed.values()), ("output", outputs):
        for i, x in enumerate(arrays):
            onnx.save_tensor(onnx.numpy_helper.from_array(x), case / f"test_data_set_0/{kind}_{i}.pb")


def write(name: str, forms: list[str], out: Path) -> None:
    cases = {form: out / f"{name}-{form}" for form in ("float", *forms)}
    for case in cases.values():
        (case / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    plain = cases["float"] / "model.onnx"
    feed = export(name, plain)
    for form, case in cases.items():
        if form.startswith("dynamic"):
            quantization.quantize_dynamic(plain, case / "model.onnx", per_channel=True, **FORMS[form])
        elif form != "float":
            quantization.quantize_static(plain, case / "model.onnx", Calibration(feed), per_channel=True, **FORMS[form])
        add_data(case, feed)
        print("wrote", case.name, file=sys.stderr)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(f"{__doc__}\nFORM is one of: {', '.join(FORMS)}")
    warnings.simplefilter("ignore")  # the tracing exporter has much to say
    wanted: dict[str, list[str]] = {}
    for spec in sys.argv[2:] or ("mobilenetv2", "resnet18", "detector", "minilm"):
        name, _, form = spec.partition("-")
        usual = ["dynamic", "dynamic7"] if name in ("encoder", "minilm") else ["u8", "u7"]
        wanted.setdefault(name, []).extend([form] if form else usual)
    for name, forms in wanted.items():
        write(name, forms, Path(sys.argv[1]))
