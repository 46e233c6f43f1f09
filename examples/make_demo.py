#!/usr/bin/env python3
"""Write a small image classifier with seeded random weights as ONNX. It needs nothing but Python.

usage: make_demo.py FILE
"""

import math
import random
import struct
import sys
from pathlib import Path

FLOAT32, INT_ATTRIBUTE, INTS_ATTRIBUTE = 1, 2, 7


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(number: int, *values: int | str | bytes) -> bytes:
    """A field of a protocol buffer, once for each value. The numbers are those of onnx.proto."""
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


def port(name: str, *shape: int) -> bytes:
    dims = field(1, *(field(1, size) for size in shape))
    return field(1, name) + field(2, field(1, field(1, FLOAT32) + field(2, dims)))


def attribute(name: str, value: int | list[int]) -> bytes:
    if isinstance(value, int):
        return field(1, name) + field(3, value) + field(20, INT_ATTRIBUTE)
    return field(1, name) + field(8, *value) + field(20, INTS_ATTRIBUTE)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[bytes] = []
        self.weights: list[bytes] = []
        self.random = random.Random(0)

    def weight(self, *shape: int) -> str:
        name, count = f"weight{len(self.weights)}", math.prod(shape)
        limit = math.sqrt(3 * shape[0] / count) if len(shape) > 1 else 0.1
        values = struct.pack(f"<{count}f", *(self.random.uniform(-limit, limit) for _ in range(count)))
        self.weights.append(field(1, *shape) + field(2, FLOAT32) + field(8, name) + field(9, values))
        return name

    def node(self, op: str, *inputs: str, name: str = "", **attributes: int | list[int]) -> str:
        name = name or f"{op.lower()}{len(self.nodes)}"
        settings = field(5, *(attribute(key, value) for key, value in attributes.items()))
        self.nodes.append(field(1, *inputs) + field(2, name) + field(3, name) + field(4, op) + settings)
        return name

    def conv(self, x: str, channels: int, filters: int, size: int, stride: int = 1, group: int = 1) -> str:
        weights = self.weight(filters, channels // group, size, size), self.weight(filters)
        return self.node("Conv", x, *weights, pads=[size // 2] * 4, strides=[stride] * 2, group=group)


def demo_model() -> bytes:
    g = Graph()
    x = "image"
    for channels, width in ((3, 32), (32, 64), (64, 96)):
        x = g.node("Relu", g.conv(x, channels, width, 3, stride=2))
        y = g.node("Relu", g.conv(x, width, 3 * width, 1))
        y = g.node("Relu", g.conv(y, 3 * width, 3 * width, 3, group=3 * width))
        x = g.node("Add", x, g.conv(y, 3 * width, width, 1))
    x = g.node("Flatten", g.node("GlobalAveragePool", x))
    g.node("Softmax", g.node("Gemm", x, g.weight(10, 96), g.weight(10), transB=1), name="scores")
    graph = field(1, *g.nodes) + field(2, "demo") + field(5, *g.weights)
    graph += field(11, port("image", 1, 3, 64, 64)) + field(12, port("scores", 1, 10))
    return field(1, 8) + field(2, "sprat") + field(7, graph) + field(8, field(2, 17))


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    Path(sys.argv[1]).write_bytes(demo_model())
