"""Saves onnx's node tests as folders in its backend-test layout: `python node_cases.py FOLDER`."""

import fcntl
import os
import sys
import warnings
from pathlib import Path

import onnx
from helpers import BUILD
from onnx import numpy_helper

SUITE = Path(os.environ.get("SPRAT_NODE_CASES") or BUILD / f"node-cases-{onnx.__version__}").resolve()


def as_proto(value, declared):
    if isinstance(value, onnx.TensorProto):
        return value
    convert = {"sequence_type": numpy_helper.from_list, "optional_type": numpy_helper.from_optional}
    return convert.get(declared.type.WhichOneof("value"), numpy_helper.from_array)(value, declared.name)


def save_case(folder, case):
    ((inputs, outputs),) = case.data_sets
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model, folder / "model.onnx")
    for role, values, ports in (
        ("input", inputs, case.model.graph.input),
        ("output", outputs, case.model.graph.output),
    ):
        for i, (value, declared) in enumerate(zip(values, ports, strict=True)):
            (data / f"{role}_{i}.pb").write_bytes(as_proto(value, declared).SerializeToString())


def saved_cases(folder=SUITE):
    """The names of the cases in a folder, which is filled on first use. Test processes may call this together."""
    index = folder / "cases.txt"
    if not index.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not index.exists():
                save_all(folder, index)
    return index.read_text().split()


def save_all(folder, index):
    from onnx.backend.test.case.node import collect_testcases  # slow to import

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        save_case(folder / case.name, case)
    unfinished = index.with_suffix(".part")
    unfinished.write_text("".join(f"{name}\n" for name in sorted(case.name for case in cases)))
    unfinished.rename(index)


if __name__ == "__main__":
    print(len(saved_cases(Path(sys.argv[1]))), "cases")
