"""The interfaces of ONNX Runtime and onnx.backend."""

import pickle
import queue

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import Affine, make_model, require_device, save_counter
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


def on_both(script):
    """Asserts that a script gives the same with sprat as with ONNX Runtime."""
    np.testing.assert_equal(script(sprat), script(onnxruntime))


def on_cpu(ort, model, options=None):
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def described(ports):
    return [(port.name, port.type, port.shape) for port in ports]


def test_settings_that_packages_make(tmp_path):
    case = Affine(tmp_path, batch="batch")

    def script(ort):
        ort.disable_telemetry_events()
        options, run_options = ort.SessionOptions(), ort.RunOptions()
        options.intra_op_num_threads = -1
        options.add_free_dimension_override_by_name("batch", 2)
        options.add_free_dimension_override_by_name("absent", 7)
        options.add_initializer("w", weights := ort.OrtValue.ortvalue_from_numpy(np.ones((4, 3), np.float32)))
        run_options.add_run_config_entry("key", "value")
        session = ort.InferenceSession(str(case.model), options, providers=["CPUExecutionProvider"])
        results = session.run(None, {"x": case.x, "b": case.b}, run_options)
        facts = [session._model_path, session.get_provider_options(), options.enable_cpu_mem_arena, weights.shape()]
        return [results, described(session.get_inputs() + session.get_outputs()), facts]

    on_both(script)


def test_onnx_runtimes_own_options(affine):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = sprat.InferenceSession(affine.model, options)
    assert_array_equal(session.run(None, {"x": affine.x, "b": affine.b})[0], affine.y)
    assert session.get_session_options() is options


def test_feeding_an_initializer():
    x, defaults = np.float32([[1, 2, 3, 4]]), {"gain": np.float32([2]), "shape": np.int64([2, 2])}
    nodes = [
        helper.make_node("Mul", ["x", "gain"], ["scaled"]),
        helper.make_node("Reshape", ["scaled", "shape"], ["y"]),
    ]
    model = make_model(nodes, {"x": x, **defaults}, [helper.make_tensor_value_info("y", 1, [None, None])], defaults)
    feeds = [
        {},
        {"gain": np.float32([3])},
        {"gain": np.float32([5])},
        {"shape": np.int64([4, 1])},
        {"shape": np.int64([1, 4])},
        {},
    ]

    def script(ort):
        session = on_cpu(ort, model)
        return [
            described(session.get_overridable_initializers()),
            [session.run(None, {"x": x, **feed}) for feed in feeds],
        ]

    on_both(script)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_weights_replacement_is_converted_to_its_type(affine, dtype):
    model = sprat.compile(affine.model, "ref", constants={"w": affine.w.astype(dtype)})
    assert_array_equal(model(x=affine.x, b=affine.b)["y"], affine.y)


@pytest.mark.parametrize("declared", [None, [None] * 4, ["n", "channels", "tall", None]])
@pytest.mark.parametrize("shape", [["n", 3, "h", "w"], [1, 3, 8, 8]])
def test_output_shapes_are_inferred(shape, declared):
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"], strides=[2, 2]), helper.make_node("Relu", ["x"], ["z"])]
    outputs = [helper.make_tensor_value_info("y", 1, declared), helper.make_empty_tensor_value_info("z")]
    model = make_model(
        nodes, [helper.make_tensor_value_info("x", 1, shape)], outputs, {"w": np.ones((5, 3, 1, 1), np.float32)}
    )
    on_both(lambda ort: described(on_cpu(ort, model).get_outputs()))


def test_run_async(affine):
    session, answers = sprat.InferenceSession(affine.model), queue.Queue()
    for feed in {"x": affine.x, "b": affine.b}, {"x": affine.x}:
        session.run_async(["y"], feed, lambda *answer: answers.put(answer), len(feed))
    by_count = {count: (results, error) for results, count, error in (answers.get(timeout=60) for _ in range(2))}
    np.testing.assert_equal(by_count[2], ([affine.y], ""))
    assert by_count[1][0] == [] and "'b' is missing" in by_count[1][1]


def binding_script(ort, case, place):
    """Each way of binding an input, with each way of binding an output."""
    session = ort.InferenceSession(str(case.model), providers=[f"{place.upper()}ExecutionProvider"])
    assert session.get_providers()[0] == f"{place.upper()}ExecutionProvider"
    x, b = (ort.OrtValue.ortvalue_from_numpy(array.copy(), place, 0) for array in (case.x, case.b))
    y = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32, place, 0)
    seen = [x.shape(), x.data_type(), x.element_type(), x.device_name(), x.is_tensor(), x.tensor_size_in_bytes()]
    seen += [session.run(None, {"x": x, "b": b}), session.run_with_ort_values(["y"], {"x": x, "b": b})[0].numpy()]
    for bind_output in (
        lambda binding: binding.bind_output("y"),
        lambda binding: binding.bind_output("y", place),
        lambda binding: binding.bind_ortvalue_output("y", y),
        lambda binding: binding.bind_output("y", place, 0, np.float32, [2, 3], y.data_ptr()),
    ):
        binding = session.io_binding()
        binding.bind_input("x", place, 0, np.float32, x.shape(), x.data_ptr())
        binding.bind_cpu_input("b", case.b)
        bind_output(binding)
        for _ in range(2):
            x.update_inplace(x.numpy() + np.float32(0.25))
            session.run_with_iobinding(binding)
            assert_array_equal(binding.copy_outputs_to_cpu()[0], case.expected(x.numpy()))
            assert_array_equal(binding.get_outputs()[0].numpy(), case.expected(x.numpy()))
            binding.bind_ortvalue_input("b", b)
        seen.append(binding.get_outputs()[0].device_name())
    assert_array_equal(y.numpy(), case.expected(x.numpy()))
    return seen


@pytest.mark.parametrize("batch", [2, "batch"])
def test_io_binding_on_the_host(tmp_path, batch):
    case = Affine(tmp_path, batch)
    on_both(lambda ort: binding_script(ort, case, "cpu"))


@pytest.mark.parametrize("batch", [2, "batch"])
def test_io_binding_on_cuda(tmp_path, batch):
    require_device("cuda")
    case = Affine(tmp_path, batch)
    seen = binding_script(sprat, case, "cuda")
    np.testing.assert_equal(seen[3:], ["cuda", True, 32, [case.y], case.y, "cpu", "cuda", "cuda", "cuda"])


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_an_output_bound_over_an_input(tmp_path, place):
    require_device(place)
    session = sprat.InferenceSession(save_counter(tmp_path / "m.onnx"), providers=[f"{place.upper()}ExecutionProvider"])
    total, binding = sprat.OrtValue.ortvalue_from_numpy(np.zeros(2, np.float32), place), session.io_binding()
    binding.bind_cpu_input("x", np.float32([1, 2]))
    binding.bind_ortvalue_input("total", total)
    binding.bind_ortvalue_output("next", total)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert total.numpy().tolist() == [3, 6]
    binding.bind_ortvalue_output("y", sprat.OrtValue.ortvalue_from_shape_and_type([3], np.float32, place))
    with pytest.raises(sprat.InvalidError, match="shape"):
        session.run_with_iobinding(binding)


def test_pytorch_tensors_bound_on_cuda(affine):
    require_device("cuda")
    torch = pytest.importorskip("torch")
    session = sprat.InferenceSession(affine.model, providers=["CUDAExecutionProvider"])
    unaligned = torch.tensor([0, *affine.b], dtype=torch.float32, device="cuda")[1:]
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", sprat.OrtValue.from_dlpack(torch.tensor(affine.x, device="cuda")))
    binding.bind_input("b", "cuda", 0, np.float32, [3], unaligned.data_ptr())
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    assert torch.as_tensor(binding.get_outputs()[0], device="cuda").tolist() == affine.y.tolist()
