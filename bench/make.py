#!/usr/bin/env python3
"""Write the benchmark models as ONNX, each with one input set and its reference output.

usage: make.py OUT_DIR [NAME...]      needs torch, timm, onnx

Weights are seeded random numbers: the models stand in for the real ones in shape and cost only.
Each NAME gives OUT_DIR/NAME-f32 and OUT_DIR/NAME-f16 in the ONNX backend-test layout. Both hold the
same weights (all exact in float16) and the same reference output, computed in float64.
"""

import copy
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import onnx
import timm
import torch
from onnx import numpy_helper
from timm.utils.model import reparameterize_model
from torch import Tensor, nn

Inputs = dict[str, Tensor]


class Residual(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.down(self.up(x).relu()))


def trunk(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 512), Residual(512, 1024), Residual(512, 1024))


def head(width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(512, width), nn.ReLU(), Residual(width, width), nn.Linear(width, outputs))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, gelu: str) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(gelu), nn.Linear(hidden, width))

    def forward(self, x: Tensor) -> Tensor:
        batch, tokens, width = (int(n) for n in x.shape)
        size = width // self.heads
        qkv = self.qkv(self.norm1(x)).reshape(batch, tokens, 3, self.heads, size)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        weights = (q @ k.transpose(-1, -2) * size**-0.5).softmax(-1)
        x = x + self.proj((weights @ v).transpose(1, 2).reshape(batch, tokens, width))
        return torch.add(x, self.mlp(self.norm2(x)))


class Policy(nn.Module):
    """openpilot's driving_policy, rebuilt from a published kernel trace: 6.2 M weights, 1000 outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("history", torch.arange(8, 25, 2))
        self.register_buffer("pad", torch.zeros(1, 2))
        self.position = nn.Parameter(torch.randn(10, 512) * 0.1)
        self.scale = nn.Parameter(torch.rand(990) + 0.5)
        self.context, self.embed = nn.Linear(202, 512), nn.Linear(512, 512)
        self.layer = EncoderLayer(512, 8, 2048, "tanh")
        self.trunk = nn.Sequential(Residual(512, 1024), Residual(512, 1024))
        self.plan, self.desire = head(256, 990), head(32, 8)

    def forward(self, desire: Tensor, traffic_convention: Tensor, features_buffer: Tensor) -> Tensor:
        context = self.context(torch.cat([desire.flatten(1), traffic_convention], 1))
        tokens = torch.cat([features_buffer[:, self.history], context[:, None]], 1).relu()
        x = self.trunk(self.layer(self.embed(tokens).relu() + self.position)[:, -1])
        return torch.cat([self.plan(x) * self.scale, self.desire(x), self.pad], 1)


class Vision(nn.Module):
    """In the manner of openpilot's driving_vision: FastViT over two cameras' packed YUV frames, then small heads."""

    def __init__(self) -> None:
        super().__init__()
        gelu = lambda **_: nn.GELU("tanh")  # noqa: E731
        backbone = timm.create_model("fastvit_t12", in_chans=24, num_classes=2048, act_layer=gelu)
        self.backbone = reparameterize_model(backbone.eval())
        self.summary, self.hidden = trunk(2048), trunk(2048)
        self.heads = nn.ModuleList(head(64, n) for n in (55, 32, 12, 6, 12, 528, 8, 264, 144, 3))
        self.register_buffer("mean", torch.full((1, 24, 1, 1), 127.5))

    def forward(self, img: Tensor, big_img: Tensor) -> Tensor:
        frames = torch.cat([img, big_img], 1).to(self.mean.dtype)
        features = self.backbone((frames - self.mean) / 63.75).relu()
        summary = self.summary(features)
        return torch.cat([*(h(summary) for h in self.heads), self.hidden(features)], 1)


class Encoder(nn.Module):
    """A sentence encoder of MiniLM-L6's size, on 128 tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(30522, 384)
        self.layers = nn.Sequential(*(EncoderLayer(384, 12, 1536, "none") for _ in range(6)), nn.LayerNorm(384))

    def forward(self, input_ids: Tensor) -> Tensor:
        return torch.mean(self.layers(self.words(input_ids)), 1)


def image() -> Inputs:
    return {"x": torch.randn(1, 3, 224, 224)}


def frames() -> Inputs:
    return {name: torch.randint(256, (1, 12, 128, 256), dtype=torch.uint8) for name in ("img", "big_img")}


def drive_state() -> Inputs:
    shapes = {"desire": (1, 25, 8), "traffic_convention": (1, 2), "features_buffer": (1, 25, 512)}
    return {name: torch.randn(shape) for name, shape in shapes.items()}


WORKLOADS: dict[str, tuple[Callable[[], nn.Module], Callable[[], Inputs]]] = {
    "policy": (Policy, drive_state),
    "vision": (Vision, frames),
    "resnet18": (lambda: timm.create_model("resnet18", zero_init_last=False), image),
    "mobilenetv2": (lambda: timm.create_model("mobilenetv2_100"), image),
    "encoder": (Encoder, lambda: {"input_ids": torch.randint(30522, (1, 128))}),
}


def cast(inputs: Inputs, dtype: torch.dtype) -> Inputs:
    return {name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()}


def keep_signal_alive(model: nn.Module, inputs: Inputs) -> None:
    """Scale each layer to unit output, so that every layer and the input show in the result."""

    def rescale(layer: nn.Module, _: object, out: Tensor) -> Tensor:
        spread = out.std()
        for parameter in layer.parameters():
            parameter /= spread
        return out / spread

    for name, parameter in model.named_parameters():
        if "gamma" in name:
            parameter.fill_(0.25)
        elif name.endswith("bias"):
            parameter.normal_(0, getattr(model, "bias_spread", 0.02))
    hooks = [m.register_forward_hook(rescale) for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    model(**inputs)
    for hook in hooks:
        hook.remove()


@torch.no_grad()
def build(name: str) -> tuple[nn.Module, Inputs]:
    """The float32 model and its inputs, with every value exact in float16."""
    torch.manual_seed(0)
    make_model, make_inputs = WORKLOADS[name]
    model, inputs = make_model().eval(), make_inputs()
    keep_signal_alive(model, inputs)
    return model.half().float(), cast(cast(inputs, torch.float16), torch.float32)


@torch.no_grad()
def write(name: str, out: Path, threads: int) -> None:
    warnings.simplefilter("ignore")  # the tracing exporter has much to say
    torch.set_num_threads(threads)
    model, inputs = build(name)
    expected = copy.deepcopy(model).double()(**cast(inputs, torch.float64))
    for suffix, dtype in (("f32", torch.float32), ("f16", torch.float16)):
        data = out / f"{name}-{suffix}" / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        typed = cast(inputs, dtype)
        torch.onnx.export(
            copy.deepcopy(model).to(dtype), tuple(typed.values()), data.parent / "model.onnx",
            input_names=list(typed), output_names=["outputs"], opset_version=20, dynamo=False,
        )  # fmt: skip
        for i, (key, x) in enumerate(typed.items()):
            onnx.save_tensor(numpy_helper.from_array(x.numpy(), key), data / f"input_{i}.pb")
        onnx.save_tensor(numpy_helper.from_array(expected.to(dtype).numpy(), "outputs"), data / "output_0.pb")
    print("wrote", name, file=sys.stderr)


if __name__ == "__main__":
    names = sys.argv[2:] or list(WORKLOADS)
    if len(sys.argv) < 2 or sys.argv[1].startswith("-") or not set(names) <= set(WORKLOADS):
        sys.exit(f"{__doc__}\nNAME is one of: {', '.join(WORKLOADS)}")
    cores = len(os.sched_getaffinity(0))
    processes = min(cores, len(names))
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        pool.starmap(write, [(name, Path(sys.argv[1]), cores // processes) for name in names], chunksize=1)
