#!/usr/bin/env python3
"""Write today's architectures as cases for compare.py and `sprat check`, with seeded random weights.

usage: zoo.py OUT_DIR [NAME...]      needs torch, timm, torchvision, transformers, onnx

NAME is any of timm's, or decode, bert, whisper-enc, segformer, fcn50, deeplab-mobile, r3d18, ssdlite or fasterrcnn.
NAME@N sets the batch.
Each gives OUT_DIR/NAME in float32, with PyTorch's output as the reference.
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import timm
import torch
from onnx import numpy_helper
from torch import Tensor, nn

DEFAULTS = (
    "resnet50", "efficientnet_b0", "mobilenetv3_large_100", "convnext_tiny", "vit_small_patch16_224",
    "swin_tiny_patch4_window7_224", "segformer", "deeplab-mobile", "whisper-enc",
)  # fmt: skip


class Picked(nn.Module):
    """A model with one tensor picked from its results."""

    def __init__(self, inner: nn.Module, pick: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.inner, self.pick = inner, pick

    def forward(self, x: Tensor) -> Tensor:
        return self.pick(self.inner(x))


def rms_norm(x: Tensor) -> Tensor:
    return (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class DecoderLayer(nn.Module):
    """One token of a Llama-like layer, against a full cache of 512 tokens that is read but not written."""

    def __init__(
        self, width: int = 1024, hidden: int = 3072, heads: int = 16, groups: int = 8, size: int = 128
    ) -> None:
        super().__init__()
        self.groups, self.size = groups, size
        self.qkv = nn.Linear(width, (heads + 2 * groups) * size, bias=False)
        self.out = nn.Linear(heads * size, width, bias=False)
        self.gate, self.up = nn.Linear(width, hidden, bias=False), nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)
        for name in "keys", "values":
            self.register_buffer(name, torch.randn(groups, 511, size))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(rms_norm(x)).reshape(self.groups, -1, self.size).split([2, 1, 1], 1)
        scores = torch.cat([q @ self.keys.transpose(1, 2), q @ k.transpose(1, 2)], -1)
        weights = (scores * self.size**-0.5).softmax(-1)
        x = x + self.out((weights[..., :-1] @ self.values + weights[..., -1:] * v).reshape(1, -1))
        normed = rms_norm(x)
        return x + self.down(nn.functional.silu(self.gate(normed)) * self.up(normed))


@torch.no_grad()
def detector(name: str) -> tuple[nn.Module, Tensor]:
    """Its layers are scaled so that the scores lie apart. It gives a row for each detection: box, score and label."""
    from torchvision.models import detection

    if name == "ssdlite":
        network = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    else:
        network = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None)
    x = nn.functional.interpolate(torch.rand(1, 3, 20, 20), (320, 320), mode="bicubic")

    def rescale(layer: Any, _: Any, y: Tensor) -> Tensor:
        for parameter in layer.parameters():
            parameter /= y.std()
        return y / y.std()

    layers = [
        m for key, m in network.named_modules() if isinstance(m, nn.Conv2d | nn.Linear) and "bbox_pred" not in key
    ]
    hooks = [layer.register_forward_hook(rescale) for layer in layers]
    network.eval()(x)
    for hook in hooks:
        hook.remove()

    def rows(found: Any) -> Tensor:
        return torch.cat([found[0]["boxes"], found[0]["scores"][:, None], found[0]["labels"][:, None].float()], 1)

    return Picked(network, rows), x


def make(name: str, batch: int) -> tuple[nn.Module, Tensor]:
    if name == "decode":  # 0.6 billion weights
        layers = Picked(nn.Sequential(*(DecoderLayer() for _ in range(28))), rms_norm)
        return nn.Sequential(layers, nn.Linear(1024, 151936, bias=False)), torch.randn(1, 1024)
    if name == "bert":
        torch.backends.mha.set_fastpath_enabled(False)  # its fused operator does not export
        layer = nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True)
        encoder = Picked(nn.TransformerEncoder(layer, 12), lambda out: out.mean(1))
        return nn.Sequential(nn.Embedding(30000, 768), encoder), torch.randint(30000, (batch, 512))
    if name == "whisper-enc":
        from transformers import WhisperConfig, WhisperModel

        whisper = WhisperModel(WhisperConfig()).encoder
        return Picked(whisper, lambda out: out.last_hidden_state), torch.randn(batch, 80, 3000)
    if name == "segformer":
        from transformers import SegformerConfig, SegformerForSemanticSegmentation

        segformer = SegformerForSemanticSegmentation(SegformerConfig(num_labels=19))
        return Picked(segformer, lambda out: out.logits), torch.randn(batch, 3, 512, 512)
    if name in ("fcn50", "deeplab-mobile"):
        from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large, fcn_resnet50

        network = fcn_resnet50 if name == "fcn50" else deeplabv3_mobilenet_v3_large
        segmenter = network(weights=None, weights_backbone=None, num_classes=2)
        return Picked(segmenter, lambda out: out["out"]), torch.randn(batch, 3, 512, 512)
    if name in ("ssdlite", "fasterrcnn"):
        network, image = detector(name)
        return network, image
    if name == "r3d18":
        from torchvision.models.video import r3d_18

        return r3d_18(), torch.randn(batch, 3, 16, 112, 112)
    has_silent_blocks = name.startswith(("resnet", "resnext", "regnet"))
    model = timm.create_model(name, **({"zero_init_last": False} if has_silent_blocks else {}))
    for linear in model.modules():
        if isinstance(linear, nn.Linear) and not linear.weight.any():  # a mixer's head starts at zero
            linear.reset_parameters()
    return model, torch.randn(batch, *model.pretrained_cfg["input_size"])


def build(spec: str) -> tuple[nn.Module, Tensor]:
    name, _, batch = spec.partition("@")
    torch.manual_seed(0)
    model, x = make(name, int(batch or 1))
    return model.eval(), x


@torch.no_grad()
def settle(model: nn.Module, x: Tensor) -> nn.Module:
    """Give batch norms the statistics of this input, so that the signal neither dies nor overflows."""

    def fit(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        norm.running_var.fill_(float(inputs[0].square().mean()) + 1e-6)

    norms = [each for each in model.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
    hooks = [norm.register_forward_pre_hook(fit) for norm in norms]
    if hooks:
        model(x[:1])
    for hook in hooks:
        hook.remove()
    return model


@torch.no_grad()
def write(spec: str, out: Path) -> None:
    warnings.simplefilter("ignore")  # the tracing exporter has much to say
    model, x = build(spec)
    expected = settle(model, x)(x)
    data = out / spec / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    path = str(data.parent / "model.onnx")
    torch.onnx.export(model, (x,), path, input_names=["x"], output_names=["y"], opset_version=20, dynamo=False)
    onnx.save_tensor(numpy_helper.from_array(x.numpy(), "x"), data / "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(expected.numpy(), "y"), data / "output_0.pb")
    print("wrote", spec, file=sys.stderr)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    for spec in sys.argv[2:] or DEFAULTS:
        write(spec, Path(sys.argv[1]))
