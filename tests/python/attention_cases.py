"""Attention as exporters spell it. Each case is judged by NumPy, through ONNX's reference, or by ONNX Runtime."""

import numpy as np
from onnx import TensorProto
from onnx_cases import Builder, ints

LOWEST = np.finfo(np.float32).min
CASES = {}


class Case(Builder):
    """A graph whose inputs' sizes may have names. Those in `ranges` vary, and have these `sizes` in the feeds."""

    def __init__(self, name, turn=0):
        make, self.ranges, self.oracle = CASES[name]
        super().__init__(None, opset=23)
        self.random = np.random.default_rng(turn)
        self.sizes = {key: choices[turn] for key, choices in self.ranges.items()}
        self.proto = self.model(make(self))

    def fed(self, *shape, dtype=np.float32, change=lambda x: x):
        array = self.normal(*(self.sizes.get(size, size) for size in shape), dtype=dtype)
        return self.input(change(array), shape=shape)

    def positions(self, x, axis):
        length = self.Squeeze(self.Shape(x, start=axis, end=axis + 1))
        return self.Range(np.int64(0), length, np.int64(1))

    def ahead(self, q, k):
        """How far each key is after each query, if the queries are the last of the keys."""
        past = self.Sub(self.Shape(k, start=2, end=3), self.Shape(q, start=2, end=3))
        return self.Sub(self.positions(k, 2), self.Unsqueeze(self.Add(self.positions(q, 2), past), ints(1)))

    def scores(self, q, k, scale=0.3, dtype=np.float32):
        return self.Mul(self.MatMul(q, self.Transpose(k, perm=[0, 1, 3, 2])), dtype(scale))

    def expected(self):
        with np.errstate(all="ignore"):
            return getattr(self, self.oracle)(self.proto)[0]


def case(oracle="by_reference", **ranges):
    return lambda make: CASES.setdefault(make.__name__, (make, ranges, oracle))


def turns(name):
    return range(max(map(len, CASES[name][1].values()), default=1))


def assert_agree(got, want):
    """Each row is close, and NaN and infinity are in the same places."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    wild = ~np.isfinite(want)
    np.testing.assert_array_equal(np.where(np.isfinite(got), 0, got), np.where(wild, want, 0))
    assert not wild.all() or not want.size
    got, right = (np.where(wild, 0, x).astype(np.float64) for x in (got, want))
    tolerance = 5e-3 if want.dtype == np.float16 else 2e-5
    np.testing.assert_allclose(got, right, rtol=tolerance, atol=tolerance)


def with_values(*changes):
    def change(x):
        for place, value in changes:
            x[place] = value
        return x

    return change


@case()
def odd_sizes(m):
    q, k, v = m.fed(2, 3, 53, 21), m.fed(2, 3, 131, 21), m.fed(2, 3, 131, 9)
    return m.MatMul(m.Softmax(m.scores(q, k)), v)


@case()
def one_feature(m):
    return m.MatMul(m.Softmax(m.scores(m.fed(1, 2, 19, 1), m.fed(1, 2, 7, 1))), m.fed(1, 2, 7, 1))


@case()
def packed_heads_scaled_apart(m):
    """PyTorch's scaled_dot_product_attention on slices of one projection, with a residual after it."""
    x = m.fed(2, 70, 3, 2, 16)
    q, k, v = (m.Transpose(m.Gather(x, np.int64(i), axis=2), perm=[0, 2, 1, 3]) for i in range(3))
    scores = m.MatMul(m.Mul(q, np.float32(0.5)), m.Mul(m.Transpose(k, perm=[0, 1, 3, 2]), np.float32(0.5)))
    mixed = m.Reshape(m.Transpose(m.MatMul(m.Softmax(scores), v), perm=[0, 2, 1, 3]), ints(2, 70, 32))
    return m.Add(mixed, m.fed(2, 70, 32))


@case()
def eager_halves_with_repeated_heads(m):
    def repeated(x):
        return m.Reshape(m.Expand(m.Unsqueeze(x, ints(2)), ints(2, 2, 3, 150, 32)), ints(2, 6, 150, 32))

    q = m.fed(2, 6, 150, 32, dtype=np.float16)
    k, v = (repeated(m.Transpose(m.fed(2, 150, 2, 32, dtype=np.float16), perm=[0, 2, 1, 3])) for _ in "kv")
    mask = m.Trilu(m.Expand(np.finfo(np.float16).min, ints(150, 150)), np.int64(1))
    weights = m.Softmax(m.Cast(m.Add(m.scores(q, k, 0.125, np.float16), mask), to=TensorProto.FLOAT))
    return m.MatMul(m.Cast(weights, to=TensorProto.FLOAT16), v)


@case()
def capped_window_with_slopes(m):
    q, k, v = m.fed(1, 2, 200, 16), m.fed(1, 2, 330, 16), m.fed(1, 2, 330, 32)
    ahead = m.ahead(q, k)
    slopes = m.Mul(m.Cast(ahead, to=TensorProto.FLOAT), np.float32([0.1, 0.01]).reshape(2, 1, 1))
    logits = m.Add(m.Mul(m.Tanh(m.scores(q, k)), np.float32(5)), slopes)
    seen = m.And(m.LessOrEqual(ahead, np.int64(0)), m.Greater(ahead, np.int64(-70)))
    return m.MatMul(m.Softmax(m.Where(seen, logits, np.float32(-np.inf))), v)


@case()
def padded_on_the_left(m):
    """Rows that see only padding weigh every key alike, those of the future too."""
    q, k, v = (m.fed(2, 2, 160, 16) for _ in "qkv")
    real = m.input(np.arange(160) >= ints(0, 90).reshape(2, 1, 1, 1))
    mask = m.Where(m.And(m.LessOrEqual(m.ahead(q, k), np.int64(0)), real), np.float32(0), LOWEST)
    return m.MatMul(m.Softmax(m.Add(m.scores(q, k), mask)), v)


@case()
def scores_that_outweigh_the_mask(m):
    q = m.fed(1, 2, 140, 16, change=with_values((np.s_[0, 1, 3], 300)))
    k = m.fed(1, 2, 140, 16, change=with_values((np.s_[0, 1, 135], 300)))
    mask = m.Where(m.LessOrEqual(m.ahead(q, k), np.int64(0)), np.float32(0), np.float32(-10000))
    return m.MatMul(m.Softmax(m.Add(m.scores(q, k), mask)), m.fed(1, 2, 140, 16))


def wild_operands(m, queries):
    """Head 0 is ordinary. The others have a NaN or an infinity, mostly where a causal mask hides it."""
    q = m.fed(1, 6, queries, 16, change=with_values((np.s_[0, 1, 1, 2], np.nan)))
    k = m.fed(1, 6, 200, 16, change=with_values((np.s_[0, 2, 199, 0], np.nan), (np.s_[0, 3, 199, 1], np.inf)))
    v = m.fed(1, 6, 200, 16, change=with_values((np.s_[0, 4, 199, 3], np.nan), (np.s_[0, 5, 199, 4], np.inf)))
    return q, k, v, m.LessOrEqual(m.ahead(q, k), np.int64(0))


@case()
def wild_values_under_an_added_mask(m):
    q, k, v, seen = wild_operands(m, 200)
    return m.MatMul(m.Softmax(m.Add(m.scores(q, k), m.Where(seen, np.float32(0), np.float32(-np.inf)))), v)


@case()
def wild_values_and_few_queries(m):
    q, k, v, seen = wild_operands(m, 2)
    return m.MatMul(m.Softmax(m.Where(seen, m.scores(q, k), np.float32(-np.inf))), v)


def given_mask(m, queries, keys):
    """Row 1 sees nothing, and the first rows see nothing of the last keys."""
    hidden = with_values((np.s_[1], -9), (np.s_[: queries // 2, keys // 4 :], -9))
    return m.fed(queries, keys, change=lambda x: hidden(x) > -1)


@case()
def blind_rows_are_nan(m):
    logits = m.Where(given_mask(m, 140, 150), m.scores(m.fed(1, 2, 140, 8), m.fed(1, 2, 150, 8)), np.float32(-np.inf))
    return m.MatMul(m.Softmax(logits), m.fed(1, 2, 150, 8))


@case()
def nan_guard(m):
    q, k, v, _ = wild_operands(m, 90)
    weights = m.Softmax(m.Add(m.scores(q, k), m.Where(given_mask(m, 90, 200), np.float32(0), np.float32(-np.inf))))
    return m.MatMul(m.Where(m.IsNaN(weights), np.float32(0), weights), v)


@case()
def masked_again_after_the_softmax(m):
    q, k, v, _ = wild_operands(m, 37)
    hidden = m.Not(given_mask(m, 37, 200))
    weights = m.Where(hidden, np.float32(0), m.Softmax(m.Where(hidden, np.float32(-np.inf), m.scores(q, k))))
    return m.MatMul(m.Mul(weights, m.fed(6, 1, 1)), v)


@case()
def softmax_by_hand_with_a_bias(m):
    logits = m.Add(m.scores(m.fed(2, 2, 33, 24), m.fed(2, 2, 75, 24)), m.fed(1, 2, 33, 75))
    powers = m.Exp(m.Sub(logits, m.ReduceMax(logits, ints(3))))
    return m.MatMul(m.Div(powers, m.ReduceSum(powers, ints(3))), m.fed(2, 2, 75, 40))


@case("by_onnxruntime")
def decoding(m):
    q, k, v = m.fed(1, 10, 1, 48), m.fed(1, 2, 777, 48), m.fed(1, 2, 777, 80)
    return m.Attention(q, k, v, m.fed(1, 777, change=lambda x: x > -1), softcap=2.0)


@case("by_onnxruntime")
def decoding_halves(m):
    return m.Attention(*(m.fed(2, 2, count, 20, dtype=np.float16) for count in (1, 300, 300)))


@case("by_onnxruntime", n=(3, 1, 2, 1, 2), t=(100, 1, 3, 41, 17), p=(200, 190, 0, 64, 111))
def varying_with_a_past(m):
    q, k, v = m.fed("n", 4, "t", 16), m.fed("n", 2, "t", 16), m.fed("n", 2, "t", 16)
    return m.Attention(q, k, v, None, m.fed("n", 2, "p", 16), m.fed("n", 2, "p", 16), is_causal=1, outputs=3)[0]


@case("by_onnxruntime", n=(2, 1, 2, 1), t=(90, 1, 50, 5), s=(140, 139, 1, 0))
def varying_with_padding(m):
    q, k, v = m.fed("n", 2, "t", 12), m.fed("n", 2, "s", 12), m.fed("n", 2, "s", 20)
    real = m.fed("n", 1, 1, "s", change=lambda x: (x > -1).astype(np.float32))
    return m.MatMul(m.Softmax(m.Add(m.scores(q, k), m.Mul(m.Sub(np.float32(1), real), LOWEST))), v)


@case("by_onnxruntime")
def multi_head_operator(m):
    operands = (m.fed(2, 140, 48) for _ in "qkv")
    lengths = m.input(np.int32([140, 33]))
    return m.MultiHeadAttention(*operands, None, lengths, num_heads=3, unidirectional=1, domain="com.microsoft")


@case()
def halves_with_values_widened(m):
    q, k, v = (m.fed(1, 2, count, 32, dtype=np.float16) for count in (130, 1100, 1100))
    weights = m.Softmax(m.Cast(m.scores(q, k, 0.125, np.float16), to=TensorProto.FLOAT))
    return m.Cast(m.MatMul(weights, m.Cast(v, to=TensorProto.FLOAT)), to=TensorProto.FLOAT16)


@case()
def heads_between_queries_and_keys(m):
    q, k, v = (m.fed(1, 130, 2, 16) for _ in "qkv")
    return m.Einsum(m.Softmax(m.Einsum(q, k, equation="bqhd,bkhd->bqhk")), v, equation="bqhk,bkhd->bqhd")


@case(t=(140, 3))
def a_sink_joined_to_the_scores(m):
    q, k, v = (m.fed(1, 2, "t", 16) for _ in "qkv")
    sinks = m.Expand(np.float32([0, 4]).reshape(2, 1, 1), m.Concat(m.Shape(q, end=3), ints(1), axis=0))
    logits = m.Concat(m.scores(q, k), sinks, axis=3)
    weights = m.Softmax(m.Sub(logits, m.ReduceMax(logits, ints(3))))
    return m.MatMul(m.Slice(weights, ints(0), ints(-1), ints(3)), v)


@case("by_onnxruntime", t=(150, 2), p=(0, 700))
def sinks_and_a_bias(m):
    """The sinks weigh nothing, about as much as the keys, and everything."""
    q, k, v, past = m.fed(1, "t", 64), m.fed(1, "t", 32), m.fed(1, "t", 32), m.fed(1, 2, "p", 16)
    total = m.Add(m.Shape(q, start=1, end=2), m.Shape(past, start=2, end=3))
    bias = m.Slice(m.fed(1, 4, "t", 850), ints(0), total, ints(3))
    total = m.Cast(total, to=TensorProto.INT32)
    lengths = m.Sub(total, np.int32(1)), m.Squeeze(total)
    way = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "domain": "com.microsoft"}
    sinks = np.float32([-200, 2, 6, 200])
    return m.GroupQueryAttention(q, k, v, past, past, *lengths, None, None, None, bias, sinks, **way)[0]


@case("by_onnxruntime", t=(150, 2, 70))
def grouped_query_operator(m):
    q, k, v = m.fed(1, "t", 96), m.fed(1, "t", 32), m.fed(1, "t", 32)
    total = m.Cast(m.Shape(q, start=1, end=2), to=TensorProto.INT32)
    angles = np.outer(np.arange(150), 0.6 ** np.arange(8)).astype(np.float32)
    return m.GroupQueryAttention(
        *(q, k, v, None, None, m.Sub(total, np.int32(1)), m.Squeeze(total), np.cos(angles), np.sin(angles)),
        num_heads=6,
        kv_num_heads=2,
        local_window_size=40,
        do_rotary=1,
        outputs=3,
        domain="com.microsoft",
    )[0]
