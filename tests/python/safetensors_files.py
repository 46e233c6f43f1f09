"""Writes safetensors files, for tests and as seeds for fuzzing."""

import json


def with_header(header, data):
    return len(header).to_bytes(8, "little") + header + data


def write_safetensors(path, arrays, changes=None):
    """`changes` replace fields of each tensor's entry."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        dtype = "BOOL" if array.dtype.kind == "b" else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        header[name] |= changes or {}
        data += array.tobytes()
    path.write_bytes(with_header(json.dumps(header).encode(), data))
    return path
