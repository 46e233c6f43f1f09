"""What onnxruntime-genai's builder writes for language models, against ONNX Runtime."""

import re

import ml_dtypes
import numpy as np
import pytest
from helpers import require_device, run_sprat
from onnx import TensorProto
from onnx_cases import Builder, assert_right, ints
from test_packed_weights import MICROSOFT, SUMS, distance

import sprat

HEADS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **MICROSOFT}


@pytest.fixture
def m(tmp_path):
    """The operators become primitives, so the evaluator shows what they mean."""
    return Builder(tmp_path)


def lengths(*values):
    return np.array(values, np.int32)


# ---- Attention ----


def test_the_options_of_grouped_attention(m):
    x, caches = m.normal_input(1, 3, 128), [m.normal_input(1, 2, 4, 16) for _ in "kv"]
    given = [x, None, None, *caches, m.input(lengths(6)), np.int32(7), None, None, None]
    bias, sinks = m.normal_input(1, 1, 3, 7), m.normal(4) * 2
    outputs = [
        m.GroupQueryAttention(*given, bias, sinks, softcap=2.0, local_window_size=3, **HEADS),
        m.GroupQueryAttention(*given, smooth_softmax=1, **HEADS),
        m.GroupQueryAttention(*given, causal=0, **HEADS),
        m.GroupQueryAttention(*given, bias, sinks, local_window_size=4, sliding_window_cache=1, **HEADS),
    ]
    m.check(*[y[0] for y in outputs], atol=SUMS)
    assert "quantised cache" in m.refusal(m.GroupQueryAttention(*given, None, None, m.normal(1), **HEADS)[0])


@pytest.mark.parametrize(("count", "past"), [(3, 0), (1, 4)])
def test_positions_that_are_given(m, count, past):
    x, caches = m.normal_input(2, count, 128), [m.normal_input(2, 2, past, 16) for _ in "kv"]
    sizes = m.input(lengths(past + count - 1, past + count - 1)), np.int32(past + count)
    rest = [*caches, *sizes, *m.normal(2, 20, 8), m.input(ints([5, 9, 2], [1, 7, 7])[:, :count])]
    m.check(*m.GroupQueryAttention(x, None, None, *rest, do_rotary=1, **HEADS), atol=SUMS)


def test_a_layer_that_shares_another_layers_cache(m):
    q, none = m.normal_input(1, 2, 64), m.normal_input(1, 0, 32)
    rest = [*[m.normal_input(1, 2, 5, 16) for _ in "kv"], m.input(lengths(4)), np.int32(5), *m.normal(2, 9, 8)]
    m.check(m.GroupQueryAttention(q, none, none, *rest, do_rotary=1, **HEADS)[0], atol=SUMS)


def test_chunks_that_are_padded_on_the_right(m):
    x, caches, counts = m.normal_input(2, 3, 128), [m.normal_input(2, 2, 8, 16) for _ in "kv"], lengths(3, 1)
    rest = [m.input(lengths(6, 2)), np.int32(8), *m.normal(2, 9, 8), *[None] * 7, m.input(counts)]
    y = m.GroupQueryAttention(x, None, None, *caches, *rest, do_rotary=1, **HEADS)[0]
    m.check(m.Where((np.arange(3) < counts[:, None])[..., None], y, np.float32(0)), atol=SUMS)


def decoder(m, **way):
    """A layer as the builder writes it, with two tables of angles for short and long contexts."""
    x, mask = m.input(m.normal(1, 1, 128), "x", ["n", "t", 128]), m.input(ints([1]), "mask", ["n", "total"])
    pasts = [m.input(m.normal(1, 2, 0, 16), f"past_{kind}", ["n", 2, "p", 16]) for kind in "kv"]
    last = m.Cast(m.Sub(m.ReduceSum(mask, ints(1), keepdims=0), np.int64(1)), to=TensorProto.INT32)
    total = m.Gather(m.Shape(mask), np.int64(1))
    arms = [m.subgraph(lambda _, rows=rows: list(m.normal(2, rows, 8))) for rows in (500, 10)]
    tables = m.If(m.Greater(total, np.int64(10)), then_branch=arms[0], else_branch=arms[1], outputs=2)
    sizes = last, m.Cast(total, to=TensorProto.INT32)
    y, *presents = m.GroupQueryAttention(x, None, None, *pasts, *sizes, *tables, do_rotary=1, **HEADS, **way)
    return m.model(m.MatMul(y, m.normal(64, 24) / 8), *presents), dict(zip(presents, pasts))


@pytest.mark.parametrize("batch", [1, (1, 3)], ids=["alone", "ragged"])
def test_a_cache_grows_in_place(m, device, batch):
    model, state = decoder(m, local_window_size=6)
    sliding, _ = decoder(Builder(m.folder), local_window_size=6, sliding_window_cache=1)
    dims = {"n": batch, "t": (1, 9), "p": (0, 80), "total": (1, 80)}
    compiled = sprat.compile(sliding.SerializeToString(), device, dims=dims, state=state, dump=m.folder)
    listing = next(m.folder.glob("**/*-kernels.ir")).read_text()
    outputs = re.findall(r"^\S+ = output \d+ f32 (\d+)$", listing, re.MULTILINE)
    assert len(outputs) == 1, "only the product is written to an output"
    assert compiled.plans[-1].scratch_bytes < 2 * 500 * 8 * 4 * np.max(batch) or device != "cpu", "tables are copied"

    mask = np.ones((1 if batch == 1 else 2, 0), np.int64)
    m.feeds = {name: m.normal(len(mask), 2, 0, 16) for name in state.values()}
    for count in (9, 1, 1, 3 if batch == 1 else 1):
        new = np.arange(count) < ints(9, 5)[: len(mask), None]
        mask = np.concatenate([mask, new], 1)
        given = {"x": m.normal(len(mask), count, 128), "mask": mask}
        m.feeds |= given
        want, *presents = m.by_onnxruntime(model)
        m.feeds |= dict(zip(state.values(), presents))
        (got,) = compiled(given).values()
        assert_right(got[new], want[new], SUMS)
    assert_right(compiled.state["past_k"][0], presents[0][0], SUMS)


@pytest.mark.parametrize("device", ["cpu", "cuda", "vulkan"])
def test_scatters_run_once_on_a_state_where_it_lies(m, device):
    require_device(device)
    m.opset = 24
    sums, cache = (m.input(np.zeros((1, 6, 4), np.float32), name, ["n", 6, 4]) for name in ("sums", "cache"))
    rows, starts = m.input(m.normal(1, 1, 4), "rows", ["n", "t", 4]), m.input(ints(0), "starts", ["n"])
    places = m.input(m.integers(0, 6, 1, 1, 4), "places", ["n", "t", 4])
    nexts = m.ScatterElements(sums, places, rows, axis=1, reduction="add"), m.TensorScatter(cache, rows, starts, axis=1)
    model = m.model(m.Mul(*nexts), *nexts)
    dims = {"n": (1, 3), "t": (1, 3)}
    compiled = sprat.compile(model.SerializeToString(), device, dims=dims, state=dict(zip(nexts, (sums, cache))))
    m.feeds = dict.fromkeys((sums, cache), np.zeros((2, 6, 4), np.float32))
    for count in 3, 1, 2:
        given = {rows: m.normal(2, count, 4), starts: m.integers(0, 4, 2), places: m.integers(0, 6, 2, count, 4)}
        m.feeds |= given
        want, m.feeds[sums], m.feeds[cache] = m.by_reference(model)
        assert_right(*compiled(given).values(), want)


def test_a_decoder_is_verified_though_random_masks_do_not_suit_it(m):
    model, state = decoder(m)
    flags = [f"--dim={size}" for size in ("n=1", "t=5..9", "p=0..40", "total=1..40")]
    flags += [f"--state={output}={input}" for output, input in state.items()]
    done = run_sprat("compile", m.save(model), "-o", m.folder / "model.sprat", "--device", "cpu", *flags)
    assert "verified on cpu" in done.stdout


def test_a_state_takes_the_batch_of_the_first_step_and_keeps_it(m):
    total = m.Add(m.input(m.normal(1, 3), "total", ["n", 3]), m.input(m.normal(1, 3), "x", ["n", 3]))
    model = m.model(total, m.Neg(total)).SerializeToString()
    compiled = sprat.compile(model, "cpu", dims={"n": (1, 4)}, state={total: "total"})
    for step in 1, 2:
        np.testing.assert_array_equal(*compiled(x=np.ones((3, 3), np.float32)).values(), np.full((3, 3), -step))
    with pytest.raises(sprat.InvalidError, match="axis 0"):
        compiled(x=np.ones((2, 3), np.float32))
    compiled.reset()
    np.testing.assert_array_equal(*compiled(x=np.ones((2, 3), np.float32)).values(), np.full((2, 3), -1))


def test_rotating_by_three_positions(m):
    x, positions, tables = m.normal_input(2, 3, 64), m.input(m.integers(0, 9, 3, 2, 3)), m.normal(2, 9, 8)
    way = {"mrope_section": [4, 3, 1], "num_heads": 2, "rotary_embedding_dim": 16, **MICROSOFT}
    m.check(*[m.MRotaryEmbedding(x, positions, *tables, mrope_layout=i, interleaved=i, **way) for i in (0, 1)])


# ---- Hybrids ----


def test_gates_and_recurrences(m):
    x, gate, (a, b) = m.normal_input(2, 3, 32), m.normal_input(2, 3, 32), (m.normal_input(2, 3, 4) for _ in "ab")
    decay, rate = m.LinearAttentionGate(a, m.normal(4), -np.abs(m.normal(4)), b, outputs=2, **MICROSOFT)
    q, k, state = m.input(m.normal(2, 3, 16)), m.input(m.normal(2, 3, 16) / 4), m.normal_input(2, 4, 8, 8)
    conv = [m.normal_input(2, 5, 3), m.normal(5, 1, 4), m.normal(5), m.normal_input(2, 5, 3)]
    m.check(
        *m.LinearAttention(q, k, x, state, decay, rate, q_num_heads=2, kv_num_heads=4, outputs=2, **MICROSOFT),
        *m.CausalConvWithState(*conv, activation="silu", ndim=1, outputs=2, **MICROSOFT),
        m.GatedRMSNorm(x, m.normal(8), gate, **MICROSOFT),
        m.GatedRMSNorm(m.Mul(x, np.float32(0.003)), m.normal(32), gate, activation="sigmoid", **MICROSOFT),
        m.GatedAdd(x, gate, m.normal_input(2, 3, 1), **MICROSOFT),
        atol=SUMS,
    )
    assert "state_window" in m.refusal(m.CausalConvWithState(*conv, state_window=2, outputs=2, **MICROSOFT)[0])


def test_gated_delta_nets(m):
    q, k, v = m.input(m.normal(2, 3, 2, 8) / 300), m.input(m.normal(2, 3, 2, 8) / 4), m.normal_input(2, 3, 4, 6)
    rates, state, outputs = m.normal_input(2, 3, 4), m.normal_input(2, 4, 6, 8), []
    for decay, way in [
        ([4], {"gate_activation": "qwen", "beta_activation": "sigmoid", "qk_l2_norm": 1}),
        ([4, 8], {"gate_activation": "kda", "scale": 2.0}),
        ([4], {}),
    ]:
        gates = [m.normal(4), m.normal(*decay)] if way else []
        given = [q, k, v, None, m.input(-np.abs(m.normal(2, 3, *decay))), rates, state, *gates]
        outputs += m.GatedDeltaNet(*given, outputs=2, **way, **MICROSOFT)
    m.check(*outputs, atol=SUMS)


# ---- Mixtures of experts ----

EXPERTS, HIDDEN, INNER = 3, 64, 128
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0}
LAYERS = [(2 * INNER, HIDDEN), (HIDDEN, INNER)]


def quantised_layers(m, bits, block, dtype=np.float32):
    operands = []
    for outputs, depth in LAYERS:
        codes = m.integers(0, 256, EXPERTS, outputs, depth * bits // 8, dtype=np.uint8)
        scales = m.normal(EXPERTS, outputs, *([depth // block] if block else [])) / 2**bits / 2
        operands += [codes, scales.astype(dtype), m.normal(EXPERTS, outputs, dtype=dtype)]
    return operands


def test_mixtures_of_floats(m):
    x, scores, outputs = m.normal_input(2, 3, HIDDEN), m.normal_input(6, EXPERTS), []
    plain = [{"activation_type": kind} for kind in ("relu", "gelu", "silu", "identity")]
    for i, way in enumerate([SWIGLU, SWIGLU | {"swiglu_limit": 0.5}, *plain]):
        shapes = [(INNER * (1 + ("swiglu_fusion" in way)), HIDDEN), (HIDDEN, INNER)]
        layers = [part for shape in shapes for part in (m.normal(EXPERTS, *shape) / 8, m.normal(EXPERTS, shape[0]))]
        outputs.append(m.MoE(x, scores, *layers, k=1 + i % 3, normalize_routing_weights=i % 2, **way, **MICROSOFT))
    m.check(*outputs, atol=SUMS)
    assert "sparse mixer" in m.refusal(m.MoE(x, scores, *layers, k=2, use_sparse_mixer=1, **MICROSOFT))


def test_gates_beside_and_apart_from_their_values(m):
    """ONNX Runtime's CPU kernel takes them only interleaved."""
    x, scores = m.normal_input(4, HIDDEN), m.normal_input(4, EXPERTS)
    up, down = (m.normal(EXPERTS, *shape) / 8 for shape in LAYERS)
    way, gate, value = {"k": 2, **SWIGLU, **MICROSOFT}, up[:, ::2], up[:, 1::2]
    (want,) = m.by_onnxruntime(m.model(m.MoE(x, scores, up, None, down, **way)))
    beside = m.MoE(x, scores, np.concatenate([gate, value], 1), None, down, **way | {"swiglu_fusion": 2})
    apart = m.MoE(x, scores, gate, None, down, None, value, **way | {"swiglu_fusion": 0})
    m.expect({beside: want, apart: want}, SUMS)


def test_quantised_mixtures(m):
    x, scores, outputs = m.normal_input(5, HIDDEN), m.normal_input(5, EXPERTS), []
    weights = m.input(np.abs(m.normal(5, EXPERTS)))
    zeros = [m.integers(0, 256, EXPERTS, outputs, depth // 64, dtype=np.uint8) for outputs, depth in LAYERS]
    for bits, block, normalises, more in [
        (4, 0, 1, []),
        (8, 0, 1, []),
        (4, 32, 1, [None] * 3 + zeros),
        (4, 16, 0, [None] * 6 + [weights]),
        (4, 64, 1, [None] * 6 + [weights]),
    ]:
        way = {"expert_weight_bits": bits, "normalize_routing_weights": normalises, "k": 2, **SWIGLU, **MICROSOFT}
        way |= {"block_size": block} if block else {}
        outputs.append(m.QMoE(x, scores, *quantised_layers(m, bits, block), *more, **way))
    m.check(*outputs, atol=5 * SUMS)
    way |= {"expert_weight_bits": 2}  # for which ONNX Runtime rounds the rows
    model = m.model(m.QMoE(x, scores, *quantised_layers(m, 2, block), **way))
    assert distance(*m.run_file(m.save(model)), *m.by_onnxruntime(model)) < 2e-2


def test_mixtures_of_four_bit_floats(m):
    """ONNX Runtime has them only on CUDA, so it gets their values."""
    x, scores, packed, plain = m.normal_input(5, HIDDEN), m.normal_input(5, EXPERTS), [], []
    factors = np.float32([1, 0.7, 3])
    for outputs, depth in LAYERS:
        codes = m.integers(0, 16, EXPERTS, depth, outputs, dtype=np.uint8)
        scales = np.exp2(m.integers(-7, -3, EXPERTS, outputs, depth // 32)).astype(np.float32)
        packed += [codes[..., ::2] | codes[..., 1::2] << 4, scales.astype(ml_dtypes.float8_e8m0fnu), None]
        values = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32).swapaxes(1, 2)
        plain += [values * scales.repeat(32, 2) * factors[:, None, None], None]
    way = {"k": 2, "normalize_routing_weights": 1, **SWIGLU, **MICROSOFT}
    (want,) = m.by_onnxruntime(m.model(m.MoE(x, scores, *plain, **way)))
    m.expect({m.QMoE(x, scores, *packed, *[None] * 7, factors, factors, quant_type="fp4", **way): want}, 5 * SUMS)


def test_experts_that_no_row_chooses(m, device):
    x, scores = m.input(m.normal(1, HIDDEN), "x", ["t", HIDDEN]), m.input(m.normal(1, 3), "scores", ["t", EXPERTS])
    way = {"k": 2, "block_size": 32, "normalize_routing_weights": 1, **SWIGLU, **MICROSOFT}
    model = m.model(m.QMoE(x, scores, *quantised_layers(m, 4, 32), **way))
    compiled = sprat.compile(model.SerializeToString(), device, dims={"t": (1, 20)})
    for rows in 20, 1, 3:
        m.feeds = {"x": m.normal(rows, HIDDEN), "scores": m.normal(rows, EXPERTS) - np.float32([0, 9 * (rows < 9), 0])}
        assert_right(*compiled(m.feeds).values(), *m.by_onnxruntime(model), 5 * SUMS)


def prepacked(codes, bits, interleaves):
    """[..., lines, bytes] as ONNX Runtime lays it out for CUDA's tensor cores."""
    *outer, lines, _ = codes.shape
    shifts, word = np.arange(0, 8, bits, dtype=np.uint8), 32 // bits
    x = (codes[..., None] >> shifts) % (1 << bits) if bits < 8 else codes
    x = x.reshape(-1, word // 2, 4, 2).swapaxes(1, 2).reshape(*outer, lines, -1)
    if interleaves:
        x = x.reshape(*outer, -1, 16 // bits, x.shape[-1] // 64, 64).swapaxes(-2, -3)
    x = x.reshape(-1, word // 2, 2).swapaxes(1, 2).reshape(-1, len(shifts))
    return (x << shifts).sum(1, dtype=np.uint8).reshape(codes.shape)


@pytest.mark.parametrize("bits", [4, 8])
def test_weights_that_were_prepacked_for_cuda(m, bits):
    x, scores = m.normal_input(5, HIDDEN, dtype=np.float16), m.normal_input(5, EXPERTS, dtype=np.float16)
    layers = quantised_layers(m, bits, 32, np.float16)
    way = {"expert_weight_bits": bits, "block_size": 32, "normalize_routing_weights": 1, "k": 2, **SWIGLU, **MICROSOFT}
    outputs = [m.QMoE(x, scores, *layers, **way)]
    codes, scales = layers[0][0], layers[1][0]
    for at, (_, depth) in zip((0, 3), LAYERS):
        layers[at] = prepacked(layers[at], bits, True).reshape(EXPERTS, depth, -1)
    outputs.append(m.QMoE(x, scores, *layers, **way))
    way = {"K": HIDDEN, "N": 2 * INNER, "bits": bits, "block_size": 32, **MICROSOFT}
    for kind, given in enumerate([codes, prepacked(codes, bits, True), prepacked(codes, bits, False)]):
        outputs.append(m.MatMulNBits(x, given.reshape(2 * INNER, 2, -1), scales, weight_prepacked=kind, **way))
    mixed, mixed_again, product, *products = m.run_file(m.save(m.model(*outputs)))
    np.testing.assert_array_equal(mixed_again, mixed)
    np.testing.assert_array_equal(products, [product, product])


# ---- Logits ----


@pytest.mark.parametrize("weights", [None, "int8"])
def test_a_product_writes_an_output_whose_size_varies_and_no_more(m, weights):
    x, matrix, bias = m.input(m.normal(1, 1, 64), "x", ["n", "t", 64]), m.normal(64, 1003) / 8, m.normal(1003)
    y = m.Add(m.MatMul(x, matrix), bias)
    options = {"weights": weights} if weights else {}
    compiled = sprat.compile(m.model(y).SerializeToString(), "cpu", dims={"n": (1, 3), "t": (1, 50)}, **options)
    assert compiled.plans[-1].scratch_bytes < 3 * 50 * 1003
    for batch, count in (1, 1), (1, 2), (3, 7), (2, 49), (3, 50):
        given, memory = m.normal(batch, count, 64), np.full((batch * count + 12, 1003), 7, np.float32)
        compiled.bind({y: memory[: batch * count].reshape(batch, count, -1)})
        compiled(x=given)
        assert_right(memory[:-12], given.reshape(-1, 64) @ matrix + bias, 0.1 if weights else SUMS)
        assert (memory[-12:] == 7).all()
