"""What an ONNX file says of itself that the C API does not keep. The numbers are those of the fields in onnx.proto."""

import contextlib
import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_NOTHING = memoryview(b"")


class Declared(NamedTuple):
    """An input or output. To the C API a sequence is the ports "name.0", "name.1" and so on."""

    name: str
    is_sequence: bool
    is_optional: bool


@dataclass
class Outline:
    producer_name: str = ""
    domain: str = ""
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    version: int = 0
    inputs: list[Declared] = field(default_factory=list)
    outputs: list[Declared] = field(default_factory=list)


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for i, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, at + i + 1
    raise ValueError("no protocol buffer")


def _fields(message: memoryview, number: int) -> Iterator[memoryview]:
    at = 0
    while at < len(message):
        key, start = _varint(message, at)
        if key & 7 == _VARINT:
            _, at = _varint(message, start)
        elif key & 7 == _BYTES:
            size, start = _varint(message, start)
            at = start + size
        else:
            at = start + _FIXED_SIZES[key & 7]
        if key >> 3 == number:
            yield message[start:at]


def _first(message: memoryview, number: int) -> memoryview:
    return next(_fields(message, number), _NOTHING)


def _text(message: memoryview, number: int) -> str:
    return str(_first(message, number), errors="surrogateescape")


def _declared(value_info: memoryview) -> Declared:
    kind = _first(value_info, 2)
    optional = _first(kind, 9)
    return Declared(_text(value_info, 1), bool(_first(_first(optional, 1) or kind, 4)), bool(optional))


def _parse(model: memoryview) -> Outline:
    graph, version = _first(model, 7), _first(model, 5)
    weights = {_text(tensor, 8) for tensor in _fields(graph, 5)}
    return Outline(
        producer_name=_text(model, 2),
        domain=_text(model, 4),
        description=_text(model, 6),
        graph_name=_text(graph, 2),
        graph_description=_text(graph, 10),
        version=_varint(version, 0)[0] if version else 0,
        inputs=[port for port in map(_declared, _fields(graph, 11)) if port.name not in weights],
        outputs=list(map(_declared, _fields(graph, 12))),
    )


def read_outline(source: Path | bytes) -> Outline:
    """Empty for an artifact, and for a file that cannot be read, which the C library then reports."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        if isinstance(source, bytes):
            return _parse(memoryview(source))
        with source.open("rb") as file:
            return _parse(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    return Outline()
