"""Random operators. Their numbers are sprat's own, so these tests judge distributions and independence."""

import numpy as np
import pytest
from onnx_cases import Builder, floats, on_every_device

pytestmark = on_every_device

N = 20000


@pytest.fixture
def m(tmp_path, device):
    return Builder(tmp_path, device)


def test_random_numbers_have_the_right_distribution_and_follow_the_seed(m):
    outputs = [m.RandomUniform(shape=[N], low=2.0, high=4.0, seed=seed) for seed in (1.0, 1.0, 2.0)]
    outputs += [m.RandomNormal(shape=[N], mean=1.0, scale=3.0), m.RandomNormalLike(m.normal_input(N))]
    outputs += [
        m.Bernoulli(m.input(np.full(N, 0.2, np.float32))),
        m.Multinomial(m.input(np.log(floats([1, 3, 6]))), sample_size=N),
    ]
    uniform, again, other, normal, unseeded, coins, classes = m.run_file(m.save(m.model(*outputs)))
    np.testing.assert_array_equal(uniform, again)
    np.testing.assert_allclose(np.histogram(uniform, 10, (2, 4))[0] / N, 0.1, atol=0.01)
    for a, b in ((uniform, other), (uniform[1:], uniform[:-1]), (normal, unseeded)):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.03
    np.testing.assert_allclose([normal.mean(), normal.std(), coins.mean() * 5], [1, 3, 1], atol=0.08)
    np.testing.assert_allclose(np.bincount(classes[0]) / N, [0.1, 0.3, 0.6], atol=0.015)


def every_kind_of_draw(m, x, **seed):
    """Each is float32 [N]. x is N halves."""
    classes = m.Multinomial(np.zeros((1, 4), np.float32), sample_size=N, **seed)
    return [
        m.RandomUniform(shape=[N], **seed),
        m.RandomNormal(shape=[N], **seed),
        m.RandomUniformLike(x, **seed),
        m.RandomNormalLike(x, **seed),
        m.Bernoulli(x, **seed),
        m.Cast(m.Squeeze(classes), to=1),
        m.Dropout(x, np.float32(0.5), np.True_, **{name: int(value) for name, value in seed.items()}),
    ]


def assert_independent(rows):
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 0.03


@pytest.mark.parametrize("seed", [{}, {"seed": 3.0}])
def test_each_trip_of_a_loop_draws_afresh_and_a_run_repeats(m, seed):
    x = m.input(np.full(N, 0.5, np.float32))
    body = m.subgraph(lambda b, _, go: [go, *every_kind_of_draw(b, x, **seed)], np.int64(0), np.True_)
    path = m.save(m.model(*m.Loop(np.int64(4), np.True_, body=body, outputs=7)))
    for trips, again in zip(m.run_file(path), m.run_file(path), strict=True):
        assert_independent(trips)
        np.testing.assert_array_equal(trips, again)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_dropout_in_training_mode(m, dtype):
    v = m.normal(N, dtype=dtype)
    x, outputs = m.input(v), []
    ways = [(np.float32(0.3), np.True_), (None, np.True_), (m.input(np.float32(0.8)), m.input(np.True_))]
    ways += [(np.float32(0), np.True_), (np.float32(0.3), m.input(np.False_)), (np.float32(0.3), np.False_)]
    for way in ways:
        outputs += m.Dropout(x, *way, outputs=2)
    results = m.run_file(m.save(m.model(*outputs)))
    for ratio, y, kept in zip([0.3, 0.5, 0.8, 0, 0, 0], results[::2], results[1::2], strict=True):
        assert (y.dtype, kept.dtype) == (dtype, bool) and abs(kept.mean() - (1 - ratio)) < (0.015 if ratio else 1e-9)
        np.testing.assert_allclose(y, v.astype(float) * kept / (1 - ratio), rtol=1e-3, atol=1e-6)
    assert_independent(results[1:6:2])
