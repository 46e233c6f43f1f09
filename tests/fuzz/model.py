"""Write seeds for the fuzz target of the same name into the folder given.

Changing bytes rarely makes a model that reaches far into an operator. So besides ONNX's node tests and our own test
models as they are, this writes copies with extreme attributes, shapes and constants, or with inputs rearranged.
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

COPIES = int(sys.argv[2]) if len(sys.argv) > 2 else 2
EXTREMES = [0, 0, 1, 1, 2, 3, -1, -2, 5, 13, 33, 2**24 - 1, 2**31 - 1, 2**31, -(2**31), 2**62, 2**63 - 1, -(2**63)]
chance = random.Random(1)


def hold_small_inputs(model: onnx.ModelProto, case: Path) -> None:
    """Sizes and axes become initializers, so that the fuzzer can change them."""
    for i, port in enumerate(model.graph.input):
        if port.type.HasField("tensor_type"):
            tensor = onnx.load_tensor(case / f"test_data_set_0/input_{i}.pb")
            if i > 0 and np.prod(tensor.dims) <= 8:
                model.graph.initializer.append(tensor)


def change_attribute(node: onnx.NodeProto) -> None:
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    if known:
        name, extremes = chance.choice(sorted(known)), chance.choices(EXTREMES, k=chance.randrange(1, 6))
        value = {"INT": extremes[0], "INTS": extremes, "FLOAT": float(extremes[0])}.get(known[name].type.name)
        if value is not None:
            node.attribute.insert(0, helper.make_attribute(name, value))


def change_constant(tensor: onnx.TensorProto) -> None:
    array = numpy_helper.to_array(tensor).copy()
    if array.size and array.dtype.kind in "if":
        array.flat[chance.randrange(array.size)] = np.array(chance.choice(EXTREMES)).astype(array.dtype)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def change_input(port: onnx.ValueInfoProto) -> None:
    dims, kind = port.type.tensor_type.shape.dim, chance.randrange(5)
    if kind == 0:
        port.type.tensor_type.elem_type = chance.choice([1, 2, 6, 7, 9, 10, 11, 13, 17, 22])
    elif kind == 1 or not dims:
        for _ in range(chance.choice([1, 1, 8])):
            dims.add().dim_value = 1
    elif kind == 2:
        del dims[chance.randrange(len(dims)) :]
    else:
        chance.choice(dims).dim_value = chance.choice([0, 0, 1, 2, 7])


def change(graph: onnx.GraphProto) -> None:
    node, kind = chance.choice(graph.node), chance.randrange(7)
    if kind < 2:
        change_attribute(node)
    elif kind < 4 and graph.initializer:
        change_constant(chance.choice(graph.initializer))
    elif kind < 6 and graph.input:
        change_input(chance.choice(graph.input))
    elif node.input:
        node.input[chance.randrange(len(node.input))] = chance.choice(["", *node.input])


def write_copies(original: onnx.ModelProto, stem: Path, count: int) -> None:
    for copy in range(1 + count):
        model = onnx.ModelProto.FromString(original.SerializeToString())
        for _ in range(chance.randint(1, 3) if copy else 0):
            change(model.graph)
        Path(f"{stem}-{copy}").write_bytes(model.SerializeToString())


def with_external_data() -> onnx.ModelProto:
    """The target looks for it in tests/data, where any file will do."""
    weights = onnx.TensorProto(name="w", data_type=onnx.TensorProto.INT8, dims=[8], data_location="EXTERNAL")
    for key, value in {"location": "version-1.sprat", "offset": "16", "length": "8"}.items():
        weights.external_data.add(key=key, value=value)
    output = helper.make_empty_tensor_value_info("y")
    return helper.make_model(helper.make_graph([helper.make_node("Neg", ["w"], ["y"])], "g", [], [output], [weights]))


def main(folder: Path) -> None:
    write_copies(with_external_data(), folder / "external", 0)
    suite = folder.with_name("node-cases")
    subprocess.run([sys.executable, Path(__file__).parents[1] / "python/node_cases.py", suite], check=True)
    for case in sorted(path.parent for path in suite.glob("*/model.onnx")):
        model = onnx.load(case / "model.onnx")
        hold_small_inputs(model, case)
        if model.ByteSize() < 4000:
            write_copies(model, folder / case.name, COPIES)
    tests = [Path(__file__).parents[1] / f"python/test_onnx_{name}.py" for name in ("operators", "dynamic")]
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-k", "[ref or ref]", "--basetemp", scratch, *tests], check=True
        )
        for path in sorted(Path(scratch).glob("test_*[0-9]/model.onnx")):
            write_copies(onnx.load(path), folder / path.parent.name, 20 * COPIES)


with np.errstate(all="ignore"):
    main(Path(sys.argv[1]))
