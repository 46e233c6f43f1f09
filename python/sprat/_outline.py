"""What an ONNX file says of itself that a model does not keep."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sprat import _core
from sprat.errors import Error
from sprat.model import Port, _port

_SEQUENCE, _OPTIONAL = 1, 2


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
    input_ports: tuple[Port, ...] = ()
    defaulted_inputs: tuple[Port, ...] = ()


def read_outline(source: Path | bytes) -> Outline:
    """Empty for an artifact, and for a file that cannot be read, which opening it then reports."""
    try:
        words, *ends, defaulted = _core.outline(bytes(source), isinstance(source, Path))
    except Error:
        return Outline()
    inputs, outputs = ([Declared(p[0], bool(c & _SEQUENCE), bool(c & _OPTIONAL)) for p, c in end] for end in ends)
    ports, defaulted_ports = (tuple(_port(*port) for port, _ in each) for each in (ends[0], defaulted))
    return Outline(*words, inputs, outputs, ports, defaulted_ports)
