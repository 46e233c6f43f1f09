"""Taking and giving DLPack tensors: with a producer that can say whatever the protocol allows, NumPy and PyTorch."""

import ctypes
import pickle
import weakref
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import ml_dtypes
import numpy as np
import pytest
from helpers import make_model, require_device, save_identity
from onnx import TensorProto, helper

import sprat
from sprat import Tensor, nn

VERSIONED, LEGACY = b"dltensor_versioned", b"dltensor"
READ_ONLY, IS_COPY = 1, 2
Callback = ctypes.CFUNCTYPE(None, c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, Callback)(("PyCapsule_New", ctypes.pythonapi))
capsule_name = ctypes.PYFUNCTYPE(c_char_p, c_void_p)(("PyCapsule_GetName", ctypes.pythonapi))


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned. From `data` on it is also the start of the older DLManagedTensor."""

    _fields_ = (
        ("major", c_uint32), ("minor", c_uint32), ("context", c_void_p), ("deleter", Callback), ("flags", c_uint64),
        ("data", c_void_p), ("device", c_int32), ("index", c_int32), ("ndim", c_int32),
        ("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16),
        ("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64),
    )  # fmt: skip


class Producer:
    """Exports the float32 numbers 0 to 15, and counts the exports that have not been deleted."""

    def __init__(self, shape=(2, 3), strides=None, name=VERSIONED, says=(1, 0), **fields):
        self.memory, self.name, self.says = np.arange(16, dtype=np.float32), name, says
        self.exported, self.deleted, self.asked = 0, 0, None
        self.destructor = Callback(self.destroy)
        usual = {"major": 1, "data": self.memory.ctypes.data, "device": says[0], "ndim": len(shape)}
        usual |= {"code": 2, "bits": 32, "lanes": 1, "shape": (c_int64 * len(shape))(*shape)}
        usual |= {"strides": strides and (c_int64 * len(strides))(*strides), "deleter": Callback(self.delete)}
        self.managed = Managed(**usual | fields)

    def delete(self, _):
        self.deleted += 1
        self.memory.fill(np.nan)

    def destroy(self, capsule):
        if capsule_name(capsule) == self.name:
            self.delete(None)

    def __dlpack__(self, **options):
        self.exported, self.asked = self.exported + 1, options
        start = ctypes.addressof(self.managed) + (Managed.data.offset if self.name == LEGACY else 0)
        return new_capsule(start, self.name, self.destructor)

    def __dlpack_device__(self):
        return self.says


@pytest.fixture
def identity(tmp_path):
    return lambda like: sprat.compile(save_identity(tmp_path / "m.onnx", like).read_bytes(), "ref")


ROWS = [[0, 1, 2], [3, 4, 5]]
TAKEN = {
    "no strides": ({}, ROWS),
    "legacy": ({"name": LEGACY}, ROWS),
    "a later minor version": ({"minor": 99}, ROWS),
    "read-only copy": ({"flags": READ_ONLY | IS_COPY}, ROWS),
    "pinned": ({"says": (3, 0), "device": 1}, ROWS),
    "offset": ({"byte_offset": 8}, [[2, 3, 4], [5, 6, 7]]),
    "backwards from an offset": ({"byte_offset": 40, "strides": (-1, -4)}, [[10, 6, 2], [9, 5, 1]]),
    "broadcast": ({"strides": (0, 1)}, [[0, 1, 2], [0, 1, 2]]),
    "any stride for a size of 1": ({"shape": (1, 3), "strides": (77, 1)}, [[0, 1, 2]]),
    "scalar": ({"shape": (), "byte_offset": 20}, 5),
    "empty": ({"shape": (2, 0), "strides": (5, 7), "data": None}, [[], []]),
}


@pytest.mark.parametrize("case", TAKEN)
def test_a_tensor_is_read_and_then_deleted_once(identity, case):
    fields, want = TAKEN[case][0], np.float32(TAKEN[case][1])
    for read in (lambda x: identity(want)(x=x)["y"], lambda x: Tensor(x).numpy()):
        producer = Producer(**fields)
        np.testing.assert_array_equal(read(producer), want, strict=True)
        assert (producer.exported, producer.deleted) == (1, 1)
        assert producer.asked == {"stream": None, "max_version": (1, 1)}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"major": 2}, "version 2"),
        ({"says": (2, 0)}, "on cuda:0, and is needed on ref"),
        ({"says": (8, 0)}, "device type 8"),
        ({"device": 2}, "device type 2"),
        ({"lanes": 4}, "4 x 32 bits"),
        ({"code": 5, "bits": 64}, "code 5"),
        ({"code": 6, "bits": 32}, "code 6"),
        ({"code": 10, "bits": 16}, "code 10"),
        ({"code": 0, "bits": 4}, "1 x 4 bits"),
        ({"ndim": -1}, "-1 axes"),
        ({"data": None, "strides": (1, 2)}, "no memory"),
    ],
)
def test_a_refusal_is_a_buffer_error_and_deletes_the_tensor(identity, fields, cause):
    producer = Producer(**fields)
    with pytest.raises(BufferError, match=cause) as caught:
        identity(np.float32(ROWS))(x=producer)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), sprat.InvalidError)
    del caught
    assert producer.deleted == producer.exported


@pytest.mark.parametrize("fields", [{"flags": READ_ONLY}, {"flags": IS_COPY}, {"byte_offset": 1}, {"strides": (1, 2)}])
def test_an_output_that_would_be_lost_is_refused(identity, fields):
    model = identity(np.float32(ROWS))
    model.bind(y=Producer(**fields))
    with pytest.raises(sprat.InvalidError, match="writable"):
        model(x=ROWS)


class Bare:
    """NumPy's DLPack, and nothing else of an array."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_nothing_but_the_protocol_is_needed():
    assert sprat.jit(lambda x: x * 2, device="ref")(Bare(np.float32([1, 2]))).tolist() == [2, 4]
    x, result = np.float32([0, 1, 0, 1]), [helper.make_tensor_value_info("y", TensorProto.INT64, [1, "found"])]
    model = sprat.compile(make_model([helper.make_node("NonZero", ["x"], ["y"])], {"x": x}, result), "ref")
    model.bind(y=Bare(np.zeros((1, 4), np.int64)))
    assert model(x=x)["y"].tolist() == [[1, 3]]


@pytest.mark.parametrize(
    "name", ["bool", "int8", "uint16", "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu"]
)
def test_pytorch_types(identity, name):
    torch = pytest.importorskip("torch")
    want = np.array([[1, 2], [4, 8]]).astype(getattr(ml_dtypes, name, name))
    x = torch.tensor([[1.0, 4], [2, 8]]).to(getattr(torch, name)).T
    np.testing.assert_array_equal(identity(want)(x=x)["y"], want, strict=True)


def test_pytorch_tensors_that_are_not_their_memory(identity):
    torch = pytest.importorskip("torch")
    model, negated = identity(np.zeros(1, np.float32)), torch.tensor([1 + 2j]).conj().imag
    assert model(x=negated)["y"].tolist() == Tensor(negated).tolist() == [-2]
    for unusable in (torch.ones(1).to_sparse(), torch.ones(1, device="meta")):
        with pytest.raises(sprat.InvalidError):
            model(x=unusable)
    model.bind(y=negated)
    with pytest.raises(sprat.InvalidError, match="writable"):
        model(x=[1])


def test_bfloat16_weights_from_pytorch():
    torch = pytest.importorskip("torch")
    theirs, ours = torch.nn.Linear(3, 2).bfloat16(), nn.Linear(3, 2)
    ours.load_state_dict(dict(theirs.named_parameters()))
    assert ours.weight.dtype == np.float32 and ours.weight.tolist() == theirs.weight.tolist()


# ---- Giving tensors to other libraries, and keeping them on their device ----


def test_numpy_shares_a_tensors_elements():
    x = Tensor.arange(6).reshape(2, 3).T * 2
    shared = np.from_dlpack(x)
    assert np.shares_memory(shared, np.from_dlpack(x)) and not np.shares_memory(shared, np.from_dlpack(x, copy=True))
    del x
    assert shared.tolist() == [[0, 6], [2, 8], [4, 10]]
    for value in (np.float16(2), np.zeros((0, 3), bool)):
        np.testing.assert_array_equal(np.from_dlpack(Tensor(value)), value, strict=True)


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_holds_the_elements_until_it_is_dropped(version):
    x = Tensor([1.0])
    elements, capsule = weakref.ref(x._elements()), x.__dlpack__(max_version=version)
    del x
    assert capsule_name(id(capsule)) == (VERSIONED if version else LEGACY) and elements() is not None
    del capsule
    assert elements() is None
    with pytest.raises(BufferError, match="can move only to the CPU"):
        Tensor([1.0]).__dlpack__(dl_device=(2, 0))


def test_results_stay_on_their_device(device):
    step, kind = sprat.jit(lambda x: (x + 1, x.sum()), device=device), 2 if device == "cuda" else 1
    for rows in (3, 5, 4):  # the later ones have a range
        history = [np.zeros((rows, 2), np.float32)]
        for _ in range(3):
            history.append(step(step(history[-1])[0])[0])
        assert [x.__dlpack_device__()[0] for x in (history[-1], *step(history[-1]))] == [kind, kind, 1]
        assert [np.asarray(x).mean() for x in history] == [0, 2, 4, 6]
    x = history[-1]
    assert sprat.jit(lambda y: y * x, device="cpu")(x).mean().item() == (x * x).mean().item() == 36
    halves = sprat.jit(lambda y: y + 1, device=device).compile(np.zeros((4, 2), np.float16))
    assert halves(y=x)["output"].mean() == 7
    with pytest.raises(sprat.InvalidError, match="must be a writable"):
        halves.bind(output=x)
        halves(y=x)


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_tensors_pass_to_and_from_pytorch(place):
    torch = pytest.importorskip("torch")
    require_device(place)
    given = torch.arange(6, device=place).reshape(2, 3).T.bfloat16()
    x = Tensor(given)
    given.zero_()
    y = sprat.jit(lambda a, b: a * 2 + b, device=place)(x, given + 1)
    back = torch.from_dlpack(y)
    assert (back.device.type, back.dtype) == (place, torch.bfloat16)
    assert back.data_ptr() == torch.from_dlpack(y).data_ptr() and torch.from_dlpack(x).device.type == place
    del y
    sprat.jit(lambda a: -a, device=place)(x)
    assert back.tolist() == [[1, 7], [3, 9], [5, 11]]
