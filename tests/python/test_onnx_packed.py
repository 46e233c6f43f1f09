"""Packed codes and block-quantised weights, against ONNX Runtime or ONNX's reference."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx_cases import Builder, ints, on_every_device

pytestmark = on_every_device

MICROSOFT = {"domain": "com.microsoft"}
GGUF_BLOCKS = {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24),
    "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176),
    "q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54),
    "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36),
}  # fmt: skip


@pytest.fixture
def m(tmp_path, device):
    return Builder(tmp_path, device)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_gguf_formats_on_any_bytes(m):
    m.opset, outputs = 29, []
    for name, (elements, size) in GGUF_BLOCKS.items():
        given = m.input(m.integers(0, 256, 64 * size, dtype=np.uint8))
        outputs.append(m.DequantizePacked(given, format=f"gguf:{name}", shape=[32, 2 * elements]))
    m.check(*outputs, oracle=m.by_reference)
    assert "'iq1_s' is not supported" in m.refusal(m.DequantizePacked(given, format="gguf:iq1_s", shape=[256]))
    assert "needs 18 bytes" in m.refusal(m.DequantizePacked(given, format="gguf:q4_0", shape=[32]))


def test_packing_and_unpacking(m):
    m.opset, outputs = 29, []
    for way in [{"bits": 1}, {"bits": 7}, {"radix": 5, "group_size": 3}, {"radix": 3, "group_size": 39}]:
        codes = m.input(m.integers(0, way.get("radix") or 2 ** way["bits"], 2, 45, 3, dtype=np.uint8))
        for word in (TensorProto.UINT8, TensorProto.UINT32):
            outputs.append(m.Pack(codes, axis=1, output_type=word, **way))
            outputs.append(m.Unpack(outputs[-1], np.int64(45), axis=1, **way))
    m.check(*outputs, oracle=m.by_reference)


@pytest.mark.parametrize("scale_type", [np.float32, np.float16])
def test_gathering_from_bytes_of_blocks(m, scale_type):
    indices, outputs = m.input(ints([0, 6, -1], [3, 7, -8])), []
    for bits in (2, 4, 8):
        data, scales = m.integers(0, 256, 7, 6 * bits, dtype=np.uint8), m.normal(7, 3, dtype=scale_type)
        for zeros in (None, m.integers(0, 256, 7, -(-3 * bits // 8), dtype=np.uint8)):
            outputs.append(m.GatherBlockQuantized(data, indices, scales, zeros, bits=bits, block_size=16, **MICROSOFT))
    m.check(*outputs)


@pytest.mark.parametrize(("dtype", "low"), [(ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)])
def test_gathering_from_four_bit_blocks_on_any_axis(m, dtype, low):
    data, indices = m.integers(low, low + 16, 20, 18, 34, dtype=dtype), m.input(np.array([17, 0, -2], np.int32))
    outputs = []
    for gathered, blocked in ((0, 2), (1, -1), (1, 1), (2, 0)):
        shape = list(data.shape)
        shape[blocked] = -(-shape[blocked] // 16)
        way = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16, **MICROSOFT}
        for zeros in (None, m.integers(low, low + 16, *shape, dtype=dtype)):
            outputs.append(m.GatherBlockQuantized(data, indices, m.normal(*shape), zeros, **way))
    m.check(*outputs)


def test_gathering_from_narrow_floats(m):
    data, indices = m.normal(5, 32, dtype=ml_dtypes.float8_e4m3fn), m.input(ints(4, 1))
    ways = [(16, (5, 2)), (0, (5, 1)), (0, (1, 1))]
    m.check(*[m.GatherBlockQuantized(data, indices, m.normal(*s), block_size=size, **MICROSOFT) for size, s in ways])
