"""Layers, with PyTorch's names for their arguments and parameters."""

from sprat.nn.layers import Conv2d, Embedding, Linear, MaxPool2d, ReLU
from sprat.nn.module import Module, Sequential
from sprat.nn.norms import BatchNorm2d, LayerNorm
from sprat.nn.state import Weights, get_state_dict, load_safetensors, load_state_dict
from sprat.nn.state import _Loaded as _Loaded  # pickles of what load_safetensors gave name it here

__all__ = [
    "BatchNorm2d",
    "Conv2d",
    "Embedding",
    "LayerNorm",
    "Linear",
    "MaxPool2d",
    "Module",
    "ReLU",
    "Sequential",
    "Weights",
    "get_state_dict",
    "load_safetensors",
    "load_state_dict",
]
