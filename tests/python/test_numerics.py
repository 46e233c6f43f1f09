"""Large masks, outliers, NaN and long sums: what a quick kernel could get wrong, against NumPy in float64."""

import numpy as np
import pytest
from helpers import run_sprat
from numpy.lib.stride_tricks import sliding_window_view
from onnx_cases import Builder, ints

FILLS = [-1e9, -1e20, -1e30]


@pytest.fixture
def m(tmp_path, device):
    return Builder(tmp_path, device)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True), dtype=np.float64)
    return weights / weights.sum(-1, keepdims=True)


def mask_with_empty_rows(m, *shape):
    mask = m.random.random(shape) < 0.6
    mask[..., ::3, :] = False
    return mask


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_masked_rows_that_are_then_scaled(m, dtype):
    expected, scale = {}, dtype(0.3535534)
    for length, fill in zip((12, 200, 5000), map(dtype, FILLS), strict=True):
        x, mask = m.normal(6, length, dtype=dtype), mask_with_empty_rows(m, 6, length)
        want = softmax(np.where(mask, x, fill) * scale)

        def masked(fill, x=x, mask=mask):
            return m.Where(m.input(mask), m.input(x), fill)

        expected[m.Softmax(m.Mul(masked(fill), scale))] = want.astype(dtype)
        expected[m.Exp(m.LogSoftmax(m.Neg(m.Mul(masked(fill), -scale))))] = want.astype(dtype)

        scores = masked(fill)  # by hand, with the maximum scaled apart
        weights = m.Exp(m.Sub(m.Mul(scores, scale), m.Mul(m.ReduceMax(scores, ints(1)), scale)))
        expected[m.Div(weights, m.ReduceSum(weights, ints(1)))] = want.astype(dtype)
    m.expect(expected)


@pytest.mark.parametrize(("length", "width"), [(12, 8), (64, 32)])
def test_attention_over_masked_rows(m, length, width):
    dtype = np.float32
    q, k, v = m.normal(3, 2, length, width, dtype=dtype)
    mask, scale, expected = mask_with_empty_rows(m, length, length), dtype(width**-0.5), {}
    for fill in map(dtype, FILLS):
        scores = m.MatMul(m.input(q), m.Transpose(m.input(k), perm=[0, 2, 1]))
        weights = m.Softmax(m.Mul(m.Where(m.input(mask), scores, fill), scale))
        want = softmax(np.where(mask, q @ k.swapaxes(1, 2), fill) * scale) @ v
        expected[m.MatMul(weights, m.input(v))] = want.astype(dtype)
    m.expect(expected, atol=1e-5)


def test_equal_products_cancel(m):
    values, scale = m.normal(8, 37) * np.float32(1e6), np.float32(0.7)
    x, twin, scaled = m.input(values), m.input(values), m.Mul(m.input(values), scale)
    above_least = values * scale - (values * scale).min(1, keepdims=True)
    m.expect(
        {
            m.Sqrt(m.Sub(m.Mul(x, x), m.Mul(twin, twin))): np.zeros_like(values),
            m.Sqrt(m.Sub(scaled, m.ReduceMin(scaled, ints(1)))): np.sqrt(above_least),
        }
    )


def test_halves_that_round_alike_tie_in_a_sort(m):
    small = np.arange(40, dtype=np.float16) / np.float16(1e5)
    _, order = m.TopK(m.Add(m.input(small), np.float16(1)), ints(5), outputs=2)
    m.expect({order: np.arange(5)})


@pytest.mark.parametrize(("shape", "axis"), [((1 << 20, 8), 0), ((2, 2_000_003), 1), ((300, 16_001), 1)])
def test_long_means_do_not_drift(m, shape, axis):
    """Equal terms are the worst case, since each is rounded the same way."""
    levels = np.expand_dims(m.random.uniform(100, 200, shape[1 - axis]).astype(np.float32), axis)
    mean = m.ReduceMean(m.input(np.broadcast_to(levels, shape).copy()), ints(axis))
    np.testing.assert_allclose(m.run_file(m.save(m.model(mean)))[0], levels, rtol=2e-5)


def test_long_sums_keep_infinities(m):
    x = np.ones((3, 300_007), np.float32)
    x[:, 1000] = np.inf, -np.inf, np.nan
    m.expect({m.ReduceSum(m.input(x), ints(1)): x[:, 1000:1001]})


def convolve(x, weights, pads):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    with np.errstate(invalid="ignore"):
        return np.einsum("ncyxij,ocij->noyx", sliding_window_view(padded, (3, 3), (2, 3)), weights).astype(np.float32)


# On the CPU: squares of 4x4 with shared patches, of 4x4 with each thread's own, and of 2x2.
@pytest.mark.parametrize(
    ("shape", "filters", "pads"),
    [((2, 35, 14, 13), 44, [1] * 4), ((1, 32, 110, 90), 32, [0, 2, 1, 0]), ((1, 128, 8, 7), 64, [1] * 4)],
)
def test_wild_pixels_reach_only_their_own_windows(m, shape, filters, pads):
    weights, expected = m.normal(filters, shape[1], 3, 3) / np.float32(3 * shape[1] ** 0.5), {}
    for wild in (1e4, -1e9, 3e37, np.inf, np.nan):
        x = m.normal(*shape)
        for y, across in [(0, 0), (5, 3), (-1, -1), *m.integers(0, shape[3], shape[2] // 16, 2)]:
            x[-1, m.random.integers(shape[1]), y, across] = wild
        expected[m.Conv(m.input(x), weights, pads=pads)] = convolve(x, weights, pads)
    m.expect(expected, atol=3e-5)


def test_a_loud_channel_with_small_weights_hides_no_outlier(m):
    x, weights = m.normal(1, 32, 24, 24), m.normal(32, 32, 3, 3) / np.float32(17)
    x[0, 0] *= 1e6
    weights[:, 0] /= 1e6
    x[0, 5, 9, 14] = 1e6
    m.expect({m.Conv(m.input(x), weights, pads=[1] * 4): convolve(x, weights, [1] * 4)}, atol=3e-5)


def test_windows_of_zeros_give_zero(m):
    x, weights = m.normal(1, 32, 24, 24) * (m.random.random((24, 24)) < 0.03), m.normal(32, 32, 3, 3)
    (got,) = m.run_file(m.save(m.model(m.Conv(m.input(x), weights, pads=[1] * 4))))
    want = convolve(x, weights, [1] * 4)
    np.testing.assert_array_equal(got == 0, want == 0)
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_sums_of_squares_stay_positive(m):
    """Each filter reads one channel, and only the first channel is nowhere zero."""
    x = m.normal(1, 32, 24, 24) * (m.random.random((32, 24, 24)) < 0.03)
    x[0, 0] = 5
    weights = abs(m.normal(32, 32, 3, 3)) * np.eye(32, dtype=np.float32)[..., None, None]
    image = m.input(x)
    m.expect({m.Sqrt(m.Conv(m.Mul(image, image), weights, pads=[1] * 4)): np.sqrt(convolve(x * x, weights, [1] * 4))})


def test_without_winograd_an_artifact_is_as_small_as_its_model(tmp_path):
    m = Builder(tmp_path, "cpu")
    x, weights = m.normal(1, 96, 14, 14), m.normal(96, 96, 3, 3) / np.float32(30)
    model, artifact = m.save(m.model(m.Conv(m.input(x), weights, pads=[1] * 4))), tmp_path / "model.sprat"
    sizes = []
    for flags in [], ["--no-winograd"], ["--set", "winograd=0"]:
        run_sprat("compile", model, "-o", artifact, "--device", "cpu", *flags)
        np.testing.assert_allclose(m.run_file(artifact)[0], convolve(x, weights, [1] * 4), atol=3e-5)
        sizes.append(artifact.stat().st_size / weights.nbytes)
    assert sizes[0] > 2 and max(sizes[1:]) < 1.3
