"""Sequences and optionals as inputs and outputs, in files and from Python."""

import numpy as np
import onnx
import pytest
from helpers import make_model, run_sprat
from onnx import TensorProto, helper, numpy_helper

import sprat

TENSOR = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(TENSOR)
A, B, C = np.float32([1, 2]), np.float32([3]), np.float32([4, 5, 6])


def model_of(nodes, inputs, outputs):
    return make_model(
        nodes, *([helper.make_value_info(*port) for port in ports.items()] for ports in (inputs, outputs))
    )


APPEND = model_of(
    [helper.make_node("SequenceInsert", ["list", "item"], ["longer"]), helper.make_node("Neg", ["item"], ["minus"])],
    {"list": SEQUENCE, "item": TENSOR},
    {"longer": SEQUENCE, "minus": TENSOR},
)
HAS_ELEMENT = model_of(
    [helper.make_node("OptionalHasElement", ["maybe"], ["has"])],
    {"maybe": helper.make_optional_type_proto(TENSOR)},
    {"has": helper.make_tensor_type_proto(TensorProto.BOOL, [])},
)


def write_data(folder, model, number, **protos):
    data = folder / f"test_data_set_{number}"
    data.mkdir()
    onnx.save(model, folder / "model.onnx")
    for name, proto in protos.items():
        (data / f"{name}.pb").write_bytes(proto.SerializeToString())
    return data


def write_append(folder, number, given, expected):
    return write_data(
        folder, APPEND, number, input_0=numpy_helper.from_list(given), input_1=numpy_helper.from_array(C),
        output_0=numpy_helper.from_list(expected), output_1=numpy_helper.from_array(-C),
    )  # fmt: skip


def test_run_reads_and_writes_sequences(tmp_path):
    data = write_append(tmp_path, 0, [A, B], [A, B, C])
    for kind in ("pb", "npy"):
        run_sprat(
            "run", tmp_path / "model.onnx", "--input-dir", data, "--output-dir", tmp_path / kind, "--format", kind
        )
    written = onnx.SequenceProto.FromString((tmp_path / "pb/output_0.pb").read_bytes())
    assert [x.tolist() for x in numpy_helper.to_list(written)] == [[1, 2], [3], [4, 5, 6]]
    assert {path.stem: np.load(path).tolist() for path in (tmp_path / "npy").iterdir()} == {
        "output_0.0": [1, 2], "output_0.1": [3], "output_0.2": [4, 5, 6], "output_1": [-4, -5, -6],
    }  # fmt: skip


@pytest.mark.parametrize("wrong", [[A, C], [A, B, C, C], [A, B, -C]])
def test_check_takes_sequences_of_each_length(tmp_path, wrong):
    write_append(tmp_path, 0, [A, B], [A, B, C])
    write_append(tmp_path, 1, [B], [B, C])
    run_sprat("check", tmp_path, "--device", "ref")
    write_append(tmp_path, 2, [A, B], wrong)
    assert "test_data_set_2" in run_sprat("check", tmp_path, "--device", "ref", status=1).stdout


def test_check_takes_optionals(tmp_path):
    for number, value in enumerate([A, None]):
        given = numpy_helper.from_optional(value, "maybe", onnx.OptionalProto.TENSOR)
        write_data(tmp_path, HAS_ELEMENT, number, input_0=given, output_0=numpy_helper.from_array(np.array(value is A)))
    run_sprat("check", tmp_path)


def test_inference_session():
    session = sprat.InferenceSession(APPEND)
    assert [(port.name, port.type) for port in session.get_inputs()] == [
        ("list", "seq(tensor(float))"),
        ("item", "tensor(float)"),
    ]
    for given in ([A, B], [B], []):
        longer, minus = session.run(None, {"list": given, "item": C})
        assert [x.tolist() for x in longer] == [x.tolist() for x in [*given, C]] and minus.tolist() == [-4, -5, -6]
    assert [sprat.backend.run_model(HAS_ELEMENT, [value]).has for value in (A, None)] == [True, False]
