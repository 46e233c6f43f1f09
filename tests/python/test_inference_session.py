"""The interfaces of ONNX Runtime and onnx.backend."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import Affine, require_device
from numpy.testing import assert_array_equal
from onnx import helper

import sprat


def ordinary_script(ort, model, case):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(model, sess_options=options, providers=["CPUExecutionProvider"])
    meta = session.get_modelmeta()
    return [
        [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()],
        (meta.custom_metadata_map, meta.producer_name, meta.graph_name, meta.description, meta.domain, meta.version),
        session.get_providers(),
        "CPUExecutionProvider" in ort.get_available_providers(),
        [y.tolist() for y in session.run(None, {"x": case.x, "b": case.b})],
        [y.tolist() for y in session.run(["y"], {"x": case.x[:1], "b": case.b})],
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_a_script_sees_what_onnx_runtime_shows(tmp_path, dtype):
    case = Affine(tmp_path, batch="batch", dtype=dtype)
    case.proto.MergeFrom(
        onnx.ModelProto(producer_name="maker", doc_string="words", domain="org.test", model_version=300)
    )
    onnx.save(case.proto, case.model)
    for model in (str(case.model), case.model, case.model.read_bytes()):
        assert ordinary_script(sprat, model, case) == ordinary_script(onnxruntime, model, case)


def test_a_missing_provider_is_passed_over_with_a_warning(affine, caplog):
    providers = ["CoreMLExecutionProvider", ("CUDAExecutionProvider", {"device_id": 99}), "CPUExecutionProvider"]
    assert sprat.InferenceSession(affine.model, providers=providers).get_providers() == ["CPUExecutionProvider"]
    assert "CoreML" in caplog.text and "CUDA" in caplog.text


def test_cuda_provider(affine):
    require_device("cuda")
    session = sprat.InferenceSession(affine.model, providers=sprat.get_available_providers())
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    assert_array_equal(session.run(None, {"x": affine.x, "b": affine.b})[0], affine.y)


def test_a_session_takes_an_artifact_and_pickles(affine, tmp_path):
    sprat.compile(affine.model).save(tmp_path / "m.sprat")
    session = pickle.loads(pickle.dumps(sprat.InferenceSession(tmp_path / "m.sprat")))
    assert session.get_modelmeta().custom_metadata_map == {"checkpoint": "spring"}
    assert_array_equal(session.run([], {"x": affine.x, "b": affine.b})[0], affine.y)
    with pytest.raises(ValueError, match="no output is named 'z'"):
        session.run(["z"], {"x": affine.x, "b": affine.b})


def test_backend(affine):
    assert_array_equal(sprat.backend.prepare(affine.proto).run([affine.x, affine.b]).y, affine.y)
    assert_array_equal(sprat.backend.run_model(affine.proto, {"x": affine.x, "b": affine.b})[0], affine.y)
    clip = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert_array_equal(sprat.backend.run_node(clip, [affine.x, np.float32(0.5)])["y"], np.minimum(affine.x, 0.5))
    assert sprat.backend.supports_device("CPU") and not sprat.backend.supports_device("CUDA:99")
