"""Weights that stay packed, against ONNX Runtime; and the option that quantises floats."""

import re

import ml_dtypes
import numpy as np
import pytest
from helpers import require_device, run_sprat
from onnx_cases import Builder, ints, on_every_device

import sprat

MICROSOFT = {"domain": "com.microsoft"}
SUMS = 2e-5
compiled_devices = pytest.mark.parametrize("device", [name for name in on_every_device.args[1] if name != "ref"])


def distance(got, want):
    return np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64))


def block_weights(m, depth, columns, bits=4, block=32, zeros=None, dtype=np.float32):
    """MatMulNBits' operands after the first, and its attributes. `zeros` is None, "codes" or "floats"."""
    blocks = -(-depth // block)
    codes = m.constant(m.integers(0, 256, columns, blocks, block * bits // 8, dtype=np.uint8))
    scales = m.constant((m.normal(columns, blocks) / 2**bits / depth**0.5).astype(dtype))
    points = {
        None: None,
        "codes": m.integers(0, 256, columns, -(-blocks * bits // 8), dtype=np.uint8),
        "floats": (m.normal(columns, blocks) + 2 ** (bits - 1)).astype(dtype),
    }[zeros]
    return [codes, scales, points], {"K": depth, "N": columns, "bits": bits, "block_size": block, **MICROSOFT}


def product(m, x, *sizes, level=0, **kind):
    operands, attributes = block_weights(m, *sizes, **kind)
    return m.MatMulNBits(x, *operands, accuracy_level=level, **attributes)


def assert_near(m, got, want, tolerance):
    for node, ours, theirs in zip(m.nodes[-len(got) :], got, want, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert distance(ours, theirs) < tolerance, str(node)


def artifact_bytes(m, *outputs, flags=()):
    require_device(m.device)
    path = m.folder / "model.sprat"
    run_sprat("compile", m.save(m.model(*outputs)), "-o", path, "--device", m.device, *flags)
    return sprat.load(path, device=m.device).plans[-1].weight_bytes


#        rows, depth, columns, bits, block, zeros
KINDS = [(1, 96, 64, 4, 32, None), (15, 200, 37, 4, 16, "codes"), (2, 320, 5, 8, 128, "codes"),
         (29, 64, 50, 2, 64, None), (7, 40, 33, 4, 32, "floats"), (1, 130, 100, 8, 32, None)]  # fmt: skip


@on_every_device
def test_products_of_every_kind(tmp_path, device):
    m = Builder(tmp_path, device)
    outputs = [
        m.Add(product(m, m.normal_input(rows, depth), depth, columns, bits, block, zeros=zeros), m.normal(columns))
        for rows, depth, columns, bits, block, zeros in KINDS
    ]
    m.check(*outputs, atol=SUMS)


@on_every_device
def test_products_of_halves(tmp_path, device):
    m = Builder(tmp_path, device)
    inputs = [m.normal_input(rows, depth, dtype=np.float16) for rows, depth, *_ in KINDS]
    outputs = [product(m, x, *kind[1:5], zeros=kind[5], dtype=np.float16) for x, kind in zip(inputs, KINDS)]
    model = m.model(*outputs)
    assert_near(m, m.run_file(m.save(model)), m.by_onnxruntime(model), 2e-3)


@pytest.mark.parametrize("device", ["cpu", "cpu:x86-64-v3", "cpu:x86-64"])
def test_rows_that_may_be_rounded_to_bytes(tmp_path, device):
    """Rows of whole numbers whose largest in each block is 127 round to themselves, and so give exact sums."""
    m = Builder(tmp_path, device)
    outputs, exact = [], []
    for rows, depth, columns, bits, block, zeros in KINDS:
        x = m.integers(-127, 128, rows, depth, dtype=np.float32)
        x[:, ::16] = 127
        operands, attributes = block_weights(m, depth, columns, bits, block, zeros)
        x = m.input(x / 64)
        exact.append(m.MatMulNBits(x, *operands, **attributes))
        outputs.append(m.MatMulNBits(x, *operands, accuracy_level=4, **attributes))
    path, oracle = m.save(m.model(*outputs)), m.model(*exact)
    assert_near(m, m.run_file(path), m.by_onnxruntime(oracle), 2e-6)

    m.feeds = {name: m.normal(*x.shape) for name, x in m.feeds.items()}
    assert_near(m, m.run_file(path), m.by_onnxruntime(oracle), 1e-2)
    for x, wild in zip(m.feeds.values(), [np.nan, np.inf, -np.inf] * 2):
        x[0, 3] = wild
    for y in m.run_file(path):
        assert not np.isfinite(y[0]).any() and np.isfinite(y[1:]).all()


@compiled_devices
@pytest.mark.parametrize(("level", "dtype"), [(0, np.float32), (4, np.float32), (0, np.float16)])
def test_any_number_of_rows_from_one_artifact(tmp_path, device, level, dtype):
    require_device(device)
    m = Builder(tmp_path, device)
    x = m.input(m.normal(1, 1, 160, dtype=dtype), "x", ["batch", "tokens", 160])
    hidden = m.Relu(product(m, x, 160, 72, level=level, dtype=dtype))
    onnx_model = m.model(product(m, hidden, 72, 40, 8, zeros="codes", level=level, dtype=dtype))
    ranges = {"batch": (1, 3), "tokens": (1, 70)}
    models = [sprat.compile(onnx_model, device=device, dims=ranges, threads=n) for n in (1, 3)[: 1 + (device == "cpu")]]
    for shape in [(1, 1), (1, 2), (3, 1), (2, 7), (1, 70), (3, 67)]:
        m.feeds["x"] = m.normal(*shape, 160, dtype=dtype)
        got = [next(iter(model(**m.feeds).values())) for model in models]
        tolerance = 3e-2 if level else 3e-3 if dtype == np.float16 else 1e-5
        assert distance(got[0], m.by_onnxruntime(onnx_model)[0]) < tolerance
        np.testing.assert_array_equal(got[0], got[-1])


@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize(
    "kind",
    [(2000, 520, 1100, 4, 32, "codes"), (130, 4096, 256, 8, 64, "codes"), (1, 3000, 5000, 4, 128, "floats"),
     (200, 1024, 9000, 4, 32, None), (300, 1024, 1024, 2, 16, None), (700, 1001, 999, 8, 32, None)],
)  # fmt: skip
def test_large_products_on_tensor_cores(tmp_path, device, kind):
    m = Builder(tmp_path, device)
    x = m.Relu(m.normal_input(*kind[:2], dtype=np.float16))
    model = m.model(*(product(m, x, *kind[1:5], zeros=kind[5], dtype=np.float16) for _ in range(2)))
    assert_near(m, m.run_file(m.save(model)), m.by_onnxruntime(model), 2e-3)


NARROW = [(ml_dtypes.int4, -8, 8), (ml_dtypes.uint4, 0, 16), (np.int8, -128, 128), (np.uint8, 0, 256)]


@on_every_device
def test_dequantised_weights(tmp_path, device):
    m = Builder(tmp_path, device)
    x, indices, outputs = m.normal_input(3, 75), m.input(ints(20, 0, -3)), []
    for (dtype, low, high), block in zip(NARROW, [32, 16, 7, 64]):
        blocks = -(-75 // block)

        def weights(shape, parameters, **way):
            codes, zeros = (m.integers(low, high, *each, dtype=dtype) for each in (shape, parameters))  # noqa: B023
            return m.DequantizeLinear(codes, m.normal(*parameters) / high / 8, zeros, **way)  # noqa: B023

        table = weights((21, 75), (21, blocks), axis=1, block_size=block)
        outputs += [m.Gemm(x, table, transB=1), m.Gather(table, indices), m.Add(table, m.normal_input(75))]
        outputs.append(m.MatMul(x, weights((75, 21), (blocks, 21), axis=0, block_size=block)))
        outputs.append(m.MatMul(x, weights((75, 21), (21,), axis=1) if low else weights((75, 21), (75,), axis=0)))
    m.check(*outputs, m.Gemm(x, weights((21, 75), ()), transB=1), atol=SUMS)


@compiled_devices
@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (8, "codes")])
def test_weights_take_no_more_room_than_in_the_model(tmp_path, device, bits, zeros):
    m = Builder(tmp_path, device)
    (codes, scales, zeros), attributes = block_weights(m, 256, 512, bits, zeros=zeros)
    table = m.Reshape(codes, ints(512, -1))
    x = m.GatherBlockQuantized(table, m.input(ints(5, 1, 300)), scales, zeros, block_size=32, bits=bits, **MICROSOFT)
    x = m.MatMul(x, m.DequantizeLinear(m.integers(-99, 99, 256, 256, dtype=np.int8), m.normal(256) / 999, axis=1))
    nibbles = m.integers(-8, 8, 256, 256, dtype=ml_dtypes.int4)
    x = m.MatMul(x, m.DequantizeLinear(nibbles, m.normal(4, 256) / 64, axis=0, block_size=64))
    y = m.MatMulNBits(x, codes, scales, zeros, **attributes)
    assert artifact_bytes(m, y) < 1.05 * (tmp_path / "model.onnx").stat().st_size
    m.check(y, atol=SUMS)


@pytest.mark.parametrize("device", ["cpu", "cuda", "vulkan"])
def test_rarer_forms_stay_packed_too(tmp_path, device):
    m = Builder(tmp_path, device, opset=23)
    depth, columns = 192, 200
    x, rows = m.normal_input(3, depth), m.input(ints(5, 191, 0))

    def weights(dtype, *scales, **way):
        codes = m.integers(-6, 7, depth, columns, dtype=dtype)
        zeros = None if "float" in dtype.__name__ else m.integers(-6, 7, *scales, dtype=dtype)
        return m.DequantizeLinear(codes, m.normal(*scales) / 50, zeros, **way)

    matrices = [
        weights(ml_dtypes.int4, depth, 7, axis=1, block_size=32),
        weights(np.int8, depth, axis=0),
        weights(ml_dtypes.float8_e4m3fn, columns, axis=1),
        weights(ml_dtypes.float8_e5m2),
        weights(ml_dtypes.float4_e2m1fn, 6, columns, axis=0, block_size=32),
    ]
    outputs = [*[m.MatMul(x, w) for w in matrices], m.Gather(weights(np.int8, columns, axis=1), rows)]
    assert artifact_bytes(m, *outputs) < 1.15 * (tmp_path / "model.onnx").stat().st_size
    m.check(*outputs, oracle=m.by_reference, atol=SUMS)

    m = Builder(tmp_path, device)
    operands, attributes = block_weights(m, 200, 256)
    y = m.MatMulNBits(m.normal_input(3, 200), *operands, m.random.permutation(200).astype(np.int32) // 32, **attributes)
    table = m.integers(-8, 8, 64, 4, 64, dtype=ml_dtypes.int4), m.input(ints(63, 2)), m.normal(64, 4, 2)
    z = m.GatherBlockQuantized(*table, block_size=32, quantize_axis=2, **MICROSOFT)
    assert artifact_bytes(m, y, z) < 1.15 * (tmp_path / "model.onnx").stat().st_size
    m.check(y, z, atol=SUMS)


@compiled_devices
@pytest.mark.parametrize("way", ["shared", "copied", "halves", "narrowed"])
def test_tied_floats_are_stored_once(tmp_path, device, way):
    m = Builder(tmp_path, device)
    table = m.normal(480 if way == "copied" else 475, 256, dtype=np.float16 if way == "halves" else np.float32)
    name, tokens = m.constant(table), m.input(ints(0, 474, 467, 17), "tokens", ["t"])
    x = m.Gather(name, tokens)
    y = m.MatMul(m.Neg(x), m.Transpose(name) if way != "copied" else table.T.copy())
    flags = ["--dim", "t=1..9" if way == "copied" else "t=4"] + ["--fp16"] * (way == "narrowed")
    assert artifact_bytes(m, x, y, flags=flags) < 1.15 * table.nbytes / (1 + (way == "narrowed"))
    rows, logits = m.run_file(tmp_path / "model.sprat")
    want = table[m.feeds[tokens]]
    np.testing.assert_array_equal(rows, want.astype(np.float16) if way == "narrowed" else want)
    assert distance(logits, -want.astype(np.float64) @ table.T) < (1e-3 if way in ("halves", "narrowed") else SUMS)


def test_tables_that_only_start_alike_are_not_tied(tmp_path):
    m = Builder(tmp_path, "cpu")
    table = m.normal(512, 64)
    other = table.T.copy()
    other[63, 511] += 1
    m.check(m.MatMul(m.Gather(table, m.input(ints(511, 3))), other), atol=SUMS)


def tied_model(m):
    """As exporters write it, with a transposed copy of the table."""
    table, hidden = m.normal(512, 128) / 11, m.normal(128, 1024) / 11
    x = m.Relu(m.MatMul(m.Gather(table, m.input(ints(7, 300, 511))), hidden))
    return m.MatMul(m.Gemm(x, m.normal(128, 1024) / 32, transB=1), table.T.copy())


@compiled_devices
@pytest.mark.parametrize(("weights", "least", "most"), [("int4", 0.03, 0.16), ("int8", 0.002, 0.02)])
def test_quantising_while_compiling(tmp_path, device, weights, least, most):
    m = Builder(tmp_path, device)
    y, bits = tied_model(m), int(weights[3:])
    assert artifact_bytes(m, y, flags=["--weights", weights]) < 1.13 * (512 * 128 + 2 * 128 * 1024 * bits / 8)
    assert least < distance(m.run_file(tmp_path / "model.sprat")[0], m.by_onnxruntime(m.model(y))[0]) < most


def test_the_error_of_quantising_is_reported(tmp_path):
    m = Builder(tmp_path)
    command = ["compile", m.save(m.model(tied_model(m))), "-o", tmp_path / "model.sprat", "--device", "cpu"]
    result = run_sprat(*command, "--weights", "int4")
    found = re.search(
        r"error (\S+) against the evaluator, quantising the weights included", result.stdout + result.stderr
    )
    assert 0.03 < float(found[1]) < 0.2
    assert "differs" in run_sprat(*command, "--weights", "int4", "--tolerance", "0.025", status=1).stderr
    assert "int8 or int4" in run_sprat(*command, "--weights", "int3", status=None).stderr

    model = sprat.compile(command[1], "cpu", weights="int4")
    assert model.verify(command[1]) == pytest.approx(float(found[1]), rel=0.05)
    with pytest.raises(sprat.Error, match="differs"):
        model.verify(command[1], 0.025)


def test_quantising_leaves_what_it_would_spoil(tmp_path):
    m = Builder(tmp_path, "cpu")
    x, wild = m.normal_input(2, 256), m.normal(256, 256)
    wild[3, 4] = np.inf
    outputs = m.MatMul(x, wild), m.MatMul(x, m.normal(256, 16)), m.Gather(m.normal(4096, 64), m.input(ints(9, 99)))
    model = m.model(*outputs)
    m.compare(model, m.run_file(m.save(model), "--weights", "int4"), m.by_onnxruntime(model), 1e-4)


@pytest.mark.parametrize("fp16", [False, True])
def test_quantising_a_function_of_tensors(fp16):
    random = np.random.default_rng(0)
    values = random.standard_normal((1000, 200)).astype(np.float32)
    table, tokens = sprat.Tensor(values), np.array([3, 999])

    @sprat.jit(weights="int8", fp16=fp16, device="cpu")
    def scores(tokens):
        return table[tokens] @ table.T

    assert 1e-3 < distance(scores(sprat.Tensor(tokens)).numpy(), values[tokens] @ values.T) < 2e-2
