"""Chains of small layers on CUDA, where kernels move into the products that read them."""

import re

import numpy as np
import pytest
from helpers import run_sprat, write_case
from onnx_cases import Builder, ints
from test_cuda_kernels import kernel_sources, require_target
from test_emulator import check

HALF = np.float16


def linear(m, x, depth, columns, *batch):
    return m.MatMul(x, m.normal(*batch, depth, columns, dtype=HALF) * HALF(depth**-0.5))


def norm(m, x, width):
    return m.LayerNormalization(x, m.normal(width, dtype=HALF), m.normal(width, dtype=HALF))


def gated(m, rows, width=96, hidden=200):
    """Two layers whose products share a norm. The first norm reads host memory, and so keeps its launch."""
    x = m.normal_input(rows, width, dtype=HALF)
    for _ in range(2):
        normed = norm(m, x, width)
        gate = m.Add(linear(m, normed, width, hidden), m.normal(hidden, dtype=HALF))
        x = m.Add(x, linear(m, m.Mul(m.Tanh(gate), linear(m, normed, width, hidden)), hidden, width))
    return x


def cut_softmax(m, has_weights):
    """A product takes all but the last of each row, and its epilogue takes that."""
    shares = m.Softmax(linear(m, m.Relu(linear(m, m.normal_input(3, 2, 32, dtype=HALF), 32, 32, 3)), 32, 72, 3))
    first, last = (m.Slice(shares, ints(start), ints(end), ints(2)) for start, end in ((0, 71), (71, 72)))
    values = m.normal(3, 71, 40, dtype=HALF)
    return m.Add(m.MatMul(first, values if has_weights else m.input(values)), m.Mul(last, m.normal(40, dtype=HALF)))


def long_rows(m):
    """The first product reads two small inputs side by side, and the second a row that is too long for registers."""
    x = m.Concat(m.normal_input(2, 30, dtype=HALF), m.normal_input(2, 3, dtype=HALF), axis=1)
    return linear(m, m.Relu(linear(m, x, 33, 2100)), 2100, 44)


def other_rows(m):
    """The epilogue reads rows of the norm that are not the product's own, so the norm stays."""
    normed = norm(m, linear(m, m.normal_input(4, 64, dtype=HALF), 64, 64), 64)
    return m.Add(linear(m, normed, 64, 64), m.Slice(normed, ints(-1), ints(-9), ints(0), ints(-1)))


# The case, and how many launches it takes.
CASES = {
    "one_row": (lambda m: gated(m, 1), 5),
    "three_rows": (lambda m: gated(m, 3), 5),
    "eleven_rows": (lambda m: gated(m, 11), 5),
    "cut_softmax": (lambda m: cut_softmax(m, True), 3),
    "cut_softmax_of_inputs": (lambda m: cut_softmax(m, False), 3),
    "long_rows": (long_rows, 2),
    "other_rows": (other_rows, 3),
}


def write(folder, name):
    m = Builder(folder)
    model = m.model(y := CASES[name][0](m))
    return write_case(folder, model, m.feeds, {y: m.by_onnxruntime(model)[0]})


@pytest.mark.parametrize("name", CASES)
def test_cuda_chains_take_few_launches(tmp_path, name):
    model = write(tmp_path, name) / "model.onnx"
    kernel_sources(model, "cuda:sm_90")
    said = run_sprat("info", model.with_suffix(".sprat")).stdout
    assert int(re.search(r"(\d+) kernels", said)[1]) == CASES[name][1]


@pytest.mark.parametrize("name", ["three_rows", "cut_softmax", "cut_softmax_of_inputs", "long_rows"])
def test_chains_are_right_in_the_emulator(tmp_path, name):
    check("cuda:sm_90", write(tmp_path, name))


@pytest.mark.parametrize("target", ["cuda:sm_90", "cuda:sm_75"])
@pytest.mark.parametrize("name", CASES)
def test_cuda_chains_are_right(tmp_path, name, target):
    require_target(target)
    run_sprat("check", "--compare", "norm", "--device", target, write(tmp_path, name))
