"""Layers, with PyTorch's names for their arguments and parameters."""

from sprat.nn import optim, state
from sprat.nn.imported import Onnx
from sprat.nn.layers import Conv2d, Embedding, Linear, MaxPool2d, ReLU
from sprat.nn.losses import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    MSELoss,
    NLLLoss,
    SmoothL1Loss,
)
from sprat.nn.module import Module, Parameter, Sequential
from sprat.nn.norms import BatchNorm, BatchNorm1d, BatchNorm2d, BatchNorm3d, LayerNorm
from sprat.nn.state import Weights, get_parameters, get_state_dict, load_safetensors, load_state_dict, save_safetensors
from sprat.nn.state import _Loaded as _Loaded  # pickles of what load_safetensors gave name it here

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv2d",
    "CrossEntropyLoss",
    "Embedding",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "LayerNorm",
    "Linear",
    "MSELoss",
    "MaxPool2d",
    "Module",
    "NLLLoss",
    "Onnx",
    "Parameter",
    "ReLU",
    "Sequential",
    "SmoothL1Loss",
    "Weights",
    "get_parameters",
    "get_state_dict",
    "load_safetensors",
    "load_state_dict",
    "optim",
    "save_safetensors",
    "state",
]
