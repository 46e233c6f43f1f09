"""Attention on CUDA's tensor cores, at sizes that reach each template. Without a GPU it is only compiled."""

import os
from dataclasses import dataclass, field

import numpy as np
import pytest
from onnx import TensorProto
from onnx_cases import Builder, ints
from test_cuda_kernels import BFLOAT16, TARGETS, kernel_sources, require_target

import sprat

LOWEST = float(np.finfo(np.float16).min)


@dataclass
class Case:
    """Queries are the last of the keys. A key is seen if it is at most `window` - 1 before its query."""

    heads: int
    queries: int
    keys: int
    depth: int = 64
    columns: int = 0
    groups: int = 0
    window: int = 0
    hidden: float = -np.inf  # added to the logits of the others
    padding: int = 0  # the first keys, hidden by an input
    bias: bool = False
    cap: float = 0
    tail: str = ""  # after the softmax: "guard" puts zero for NaN, and "drop" multiplies by an input
    dtype: type = np.float16
    wild: list = field(default_factory=list)  # operand, place, value
    varies: bool = False
    source: str = ""  # what sm_90's has

    def feeds(self):
        random, groups = np.random.default_rng(0), self.groups or self.heads
        shapes = {
            "q": (self.queries, self.heads, self.depth),
            "k": (self.keys, groups, self.depth),
            "v": (self.keys, groups, self.columns or self.depth),
        }
        shapes |= {"bias": (self.queries, self.keys)} if self.bias else {}
        shapes |= {"drop": (self.heads, 1, self.keys)} if self.tail == "drop" else {}
        feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        feeds["k"] *= np.linspace(0.5, 4, self.keys, dtype=np.float32)[:, None, None]  # so that tops keep rising
        for name, place, value in self.wild:
            feeds[name][place] = value
        feeds = {name: x.astype(self.dtype) for name, x in feeds.items()}
        return feeds | ({"real": np.arange(self.keys) >= self.padding} if self.padding else {})

    def model(self):
        m, repeats = Builder(None, opset=23), self.heads // (self.groups or self.heads)
        for name, x in self.feeds().items():
            varies = self.varies and name in "qkv"
            m.input(x, name, ("queries" if name == "q" else "keys", *x.shape[1:]) if varies else None)

        def number(value):
            return np.array(value, self.dtype)

        def by_head(x):
            x = m.Expand(m.Unsqueeze(m.Transpose(x, perm=[1, 0, 2]), ints(1)), ints(1, repeats, 1, 1))
            return m.Reshape(x, m.Concat(ints(self.heads), m.Shape(x, start=2), axis=0))

        def from_end(x):
            return m.Range(m.Neg(m.Squeeze(m.Shape(x, end=1))), np.int64(0), np.int64(1))

        x = m.MatMul(m.Transpose("q", perm=[1, 0, 2]), m.Transpose(by_head("k"), perm=[0, 2, 1]))
        x = m.Mul(x, number(1 / 8))
        x = m.Mul(m.Tanh(m.Div(x, number(self.cap))), number(self.cap)) if self.cap else x
        x = m.Add(x, "bias") if self.bias else x
        if self.window:
            behind = m.Sub(m.Unsqueeze(from_end("q"), ints(1)), from_end("k"))
            seen = m.And(m.GreaterOrEqual(behind, np.int64(0)), m.Less(behind, np.int64(self.window)))
            x = m.Add(x, m.Where(m.And(seen, "real") if self.padding else seen, number(0), number(self.hidden)))
        x = m.Softmax(x)
        x = m.Where(m.IsNaN(x), number(0), x) if self.tail == "guard" else m.Mul(x, "drop") if self.tail else x
        return m.model(m.Cast(m.Transpose(m.MatMul(x, by_head("v")), perm=[1, 0, 2]), to=TensorProto.FLOAT))

    def expected(self, feeds):
        given = {name: x.astype(np.float32) for name, x in feeds.items()}
        q, k, v = (given[name].swapaxes(0, 1).repeat(self.heads // given[name].shape[1], 0) for name in "qkv")
        x = q @ k.swapaxes(1, 2) / 8
        x = (np.tanh(x / self.cap) * self.cap if self.cap else x) + given.get("bias", 0)
        if self.window:
            behind = np.arange(-q.shape[1], 0)[:, None] - np.arange(-k.shape[1], 0)
            x += np.where((behind >= 0) & (behind < self.window) & feeds.get("real", True), 0, self.hidden)
        x = np.exp(x - x.max(-1, keepdims=True))
        x /= x.sum(-1, keepdims=True)
        x = np.where(np.isnan(x), 0, x) if self.tail == "guard" else x * given.get("drop", 1)
        return (x @ v).swapaxes(0, 1)


PIPELINE, WARPS, SKIPS, SHARES = "AttentionPipeline<", "AttentionWarps<", "!= 0};", "= top, "
CAUSAL = 1 << 20
WILD = [("q", (5, 1, 2), np.nan), ("k", (899, 2, 0), np.nan), ("v", (899, 3, 3), np.nan), ("v", (700, 4, 4), np.inf)]
WILD += [("q", (slice(None), 4), 0)]  # or some weights of that infinity would round to 0 in float16
CASES = {
    "causal": Case(24, 1000, 1000, groups=6, window=CAUSAL, source=SKIPS),
    "decoding": Case(12, 1, 5000, 128, groups=2, source=SHARES),
    "plain": Case(6, 1370, 1370, source=PIPELINE),
    "many_tiles": Case(400, 197, 197, source=PIPELINE),
    "one_block": Case(500, 130, 50, 128, source=PIPELINE),
    "head_of_40": Case(40, 333, 777, 40, source=PIPELINE),
    "head_of_80": Case(40, 333, 777, 80, dtype=BFLOAT16, source=PIPELINE),
    "head_of_256": Case(20, 500, 600, 256, source=PIPELINE),
    "unlike_heads": Case(20, 500, 600, 192, 128, source=PIPELINE),
    "odd_heads": Case(5, 301, 703, 21, 9, source=WARPS),
    "wide_values": Case(3, 100, 700, 32, 300, source=WARPS),
    "window": Case(24, 1100, 1500, 128, window=300, hidden=LOWEST, source=SKIPS),
    "bias_and_cap": Case(30, 600, 601, window=CAUSAL, bias=True, cap=4, source=PIPELINE),
    "padded": Case(24, 900, 900, window=CAUSAL, hidden=LOWEST, padding=200, source=SKIPS),
    "wild": Case(24, 900, 900, window=CAUSAL, wild=WILD, source=SKIPS),
    "guarded": Case(24, 900, 900, window=CAUSAL, padding=200, tail="guard", wild=WILD, source="WEIGHTS_NOT_FINITE"),
    "dropped": Case(6, 700, 650, tail="drop", source="ANY_WEIGHTS"),
    "few_queries": Case(8, 5, 900, 80, groups=4, window=600, source=WARPS),
    "varying": Case(24, 800, 900, groups=8, window=CAUSAL, varies=True, source=WARPS),
}
COMPILED = list(CASES) if os.environ.get("SPRAT_ALL_NODE_TESTS") else ["causal", "decoding"]


@pytest.mark.parametrize("name", COMPILED)
def test_cuda_attention_compiles(tmp_path, name):
    case = CASES[name]
    if case.varies:
        pytest.skip("it has several plans")
    model = Builder(tmp_path).save(case.model())
    assert case.source in kernel_sources(model, "cuda:sm_90")
    assert WARPS in kernel_sources(model, "cuda:sm_80" if case.dtype == BFLOAT16 else "cuda:sm_75")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_cuda_attention_is_right(name, target):
    require_target(target)
    case = CASES[name]
    dims = {"queries": (1, case.queries), "keys": (1, case.keys)} if case.varies else None
    model = sprat.compile(case.model().SerializeToString(), target, dims=dims)
    for queries, keys in [(case.queries, case.keys), *[(515, 515), (1, 70), (30, 899)] * case.varies]:
        feeds = {name: x[: {"q": queries, "k": keys, "v": keys}.get(name)] for name, x in case.feeds().items()}
        with np.errstate(all="ignore"):
            want = case.expected(feeds)
        (got,) = model(feeds).values()
        tolerance = 4e-2 if case.dtype == BFLOAT16 else 5e-3
        np.testing.assert_allclose(got, want, tolerance, tolerance)
