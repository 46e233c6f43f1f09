"""The methods that draw random numbers. No peer draws the same ones, so these check their distributions."""

import math

import numpy as np
import pytest

import sprat
from sprat import Tensor, nn

COUNT = 20000
WEIGHT = (100, 50, 4)  # 200 inputs
SQRT_3 = math.sqrt(3)

# The least and the most that can be drawn, the mean and the deviation.
DISTRIBUTIONS = {
    "rand": (lambda: Tensor.rand(COUNT), 0, 1, 0.5, 0.5 / SQRT_3),
    "halves": (lambda: Tensor.zeros(COUNT).half().rand_like(), 0, 1 - 2**-11, 0.5, 0.5 / SQRT_3),
    "randn": (lambda: Tensor.zeros(COUNT).randn_like(), -7, 7, 0, 1),
    "uniform": (lambda: Tensor.empty(COUNT).uniform_(2, 4), 2, 4, 3, 1 / SQRT_3),
    "normal": (lambda: Tensor.zeros(COUNT).empty_like().normal_(5, 2), -9, 19, 5, 2),
    "randint": (lambda: Tensor.randint(-2, 3, (COUNT,)), -2, 2, 0, math.sqrt(2)),
    "bernoulli": (lambda: Tensor.full(COUNT, 0.2).bernoulli(), 0, 1, 0.2, 0.4),
    "scaled": (lambda: Tensor.scaled_uniform(WEIGHT) * math.sqrt(COUNT), -1, 1, 0, 1 / SQRT_3),
    "glorot": (lambda: Tensor.glorot_uniform(WEIGHT) * math.sqrt(300 / 6), -1, 1, 0, 1 / SQRT_3),
    "kaiming uniform": (lambda: Tensor.kaiming_uniform(WEIGHT), -0.1 * SQRT_3, 0.1 * SQRT_3, 0, 0.1),
    "kaiming normal": (lambda: Tensor.kaiming_normal(WEIGHT, a=SQRT_3), -1, 1, 0, 0.05),
}


@pytest.fixture(autouse=True)
def seeded():
    Tensor.manual_seed(0)


def test_distributions(any_device):
    step = sprat.jit(lambda: {name: case[0]() for name, case in DISTRIBUTIONS.items()}, device=any_device)
    for name, drawn in step().items():
        x, (least, most, mean, deviation) = drawn.numpy().astype(np.float64), DISTRIBUTIONS[name][1:]
        assert least <= x.min() and x.max() <= most, name
        assert abs(x.mean() - mean) < 4 * deviation / math.sqrt(COUNT), name
        assert x.std() == pytest.approx(deviation, rel=0.02), name


def test_choices(any_device):
    weights = np.float32([1, 0, 3, 4])

    @sprat.jit(device=any_device)
    def choose(x):
        return x.multinomial(COUNT, replacement=True), x.expand(COUNT, 4).multinomial(3), Tensor.randperm(50)

    again, once, order = (x.numpy() for x in choose(weights))
    for drawn in (again, once[:, 0]):
        np.testing.assert_allclose(np.bincount(drawn) / COUNT, weights / 8, atol=0.015)
    assert 1 not in again and (np.sort(once) == [0, 2, 3]).all()
    assert sorted(order) == list(range(50)) != order.tolist()


def test_a_seed_repeats_what_follows_it(monkeypatch):
    monkeypatch.setenv("SPRAT_DEVICE", "ref")
    step = sprat.jit(lambda: Tensor.rand(2))

    def draws(seed):
        Tensor.manual_seed(seed)
        return [x.flatten()[0].item() for x in (step(), Tensor.rand(2), step(), nn.Linear(2, 2).weight, step())]

    assert draws(1) == draws(1)
    assert len({*draws(1), *draws(2)}) == 10


def test_a_saved_step_draws_anew(tmp_path):
    sprat.jit(lambda: Tensor.rand(2), device="cpu").compile().save(tmp_path / "draw.sprat")
    model = sprat.load(tmp_path / "draw.sprat")
    assert model()["output"].tolist() != model()["output"].tolist()


def test_attention_drops_some_of_its_weights():
    """Values that are an identity show the weights themselves."""

    def weights(p):
        query, key = Tensor.randn(2, 4, 16, 8, seed=1), Tensor.randn(2, 2, 16, 8, seed=2)
        mask = Tensor.arange(16)[:, None] != 3
        return query.scaled_dot_product_attention(key, Tensor.eye(16).expand(2, 2, -1, -1), mask, p, True)

    whole, thinned = (sprat.jit(weights, device="ref")(p).numpy() for p in (0, 0.25))
    np.testing.assert_allclose(thinned, np.where(thinned, whole / 0.75, 0), atol=1e-6)
    assert np.count_nonzero(thinned) / np.count_nonzero(whole) == pytest.approx(0.75, abs=0.05)
