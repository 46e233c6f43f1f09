"""One table of Tensor's methods and the layers, for sprat and for PyTorch, forward and backward.

A case is one function for both libraries, or a pair with sprat's first. Its parameters name its inputs; `T` is the
class Tensor or the module torch, and `layer` makes and calls a layer. With PyTorch and torchvision installed, running
this file writes their answers to ANSWERS, so that the tests need neither.
"""

import functools
import importlib
import inspect
import lzma
import math
from pathlib import Path

import numpy as np

ANSWERS = Path(__file__).resolve().parents[1] / "data/pytorch-answers.npz.xz"
INF, NAN = math.inf, math.nan

# The axes of each input. One with a name varies in the tests of sizes.
SIZES = {"n": 3, "m": 4, "b": 2, "h": 5, "w": 6, "t": 5, "k": 12}
AXES = {
    "x": "nm", "y": "nm", "positive": "nm", "unit": "nm", "ints": "nm", "divisors": "nm", "mask": "nm", "ties": "nm",
    "halves": "nm", "places": "nm", "row": "m", "picks": "n", "cube": "bnm", "square": "mm", "line": (2, 2, "w"),
    "image": ("b", 2, "h", "w"), "pixels": (1, 1, "h", "w"), "volume": (1, 2, 3, "m", "n"), "even": (1, 4, 2, 4),
    "grid": ("b", "n", "m", 2), "affine": ("b", 2, 3), "steps": ("t", "b", 4), "heads": ("b", 2, "t", 4),
    "boxes": ("k", 4), "scores": "k", "classes": "k", "frame": (6, 4), "odd": (8,), "pool": (420,),
}  # fmt: skip
WITHOUT_GRADIENT = {"odd", "ties", "halves"}


def make_inputs():
    rng = np.random.default_rng(0)
    shapes = {name: [SIZES.get(axis, axis) for axis in axes] for name, axes in AXES.items()}
    inputs = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    corners = rng.uniform(0, 4, (12, 2))
    return inputs | {
        "positive": abs(inputs["positive"]) + np.float32(1.1),
        "unit": np.tanh(inputs["unit"]),
        "halves": inputs["halves"].astype(np.float16),
        "pool": inputs["pool"] / 2,
        "ints": rng.integers(-9, 10, (3, 4)),
        "divisors": rng.choice([-4, -3, 2, 5], (3, 4)),
        "mask": inputs["mask"] > 0,
        "ties": np.float32([[1, 3, 3, 1], [2, NAN, 2, 5], [0, 0, -INF, 0]]),
        "places": np.array([[2, 0, 1, 1], [0, 0, 2, 1], [2, 1, 2, 1]]),
        "picks": np.array([2, 0, 1]),
        "pixels": rng.integers(0, 256, shapes["pixels"], np.uint8),
        "frame": rng.integers(0, 256, shapes["frame"], np.uint8),
        "boxes": np.hstack([corners, corners + rng.uniform(2, 5, (12, 2))]).astype(np.float32),
        "classes": rng.integers(0, 3, 12),
        "odd": np.float32([NAN, INF, -INF, 0, -0.0, 1e-30, -2.5, 1e30]),
    }


def part(pool, *shape, at=0):
    return pool[at : at + math.prod(shape)].reshape(shape)


def written(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def added(x, key, value):
    x = x.clone()
    x[key] += value
    return x


def methods(names, case):
    """`case` is given each method by its name, as `f`."""
    return {name: functools.partial(case, name) for name in names.split()}


def call(x, name, *arguments, **named):
    return getattr(x, name)(*arguments, **named)


ELEMENTWISE = {
    **methods(
        "abs neg sign floor ceil round trunc frac square reciprocal exp exp2 expm1 erf sin cos tan atan sinh cosh tanh "
        "asinh relu sigmoid silu mish softsign softplus logsigmoid gelu leaky_relu hardtanh elu celu selu",
        lambda f, x: call(x, f),
    ),
    **methods("relu6 hardswish hardsigmoid clone contiguous", lambda f, x: call(x * 4, f)),
    **methods("sqrt rsqrt log log2 log10 log1p acosh", lambda f, positive: call(positive, f)),
    **methods("asin acos atanh", lambda f, unit: call(unit, f)),
    **methods("isnan isinf isfinite signbit logical_not nan_to_num", lambda f, odd: call(odd, f)),
    **methods("add sub mul multiply div minimum maximum atan2 copysign logaddexp", lambda f, x, row: call(x, f, row)),
    **methods("remainder fmod", lambda f, x, y, ints, divisors: (call(ints, f, divisors), call(x, f, y))),
    "floor_divide": lambda ints, divisors: (ints.floor_divide(divisors), (ints / 2).floor_divide(divisors)),
    **methods("eq ne lt le gt ge logical_and logical_or logical_xor", lambda f, ints, places: call(ints, f, places)),
    **methods("bitwise_and bitwise_or bitwise_xor", lambda f, ints, divisors: call(ints, f, divisors)),
    **methods("half float double bool char short int long", lambda f, x: call(x * 9, f)),
    "bfloat16 byte": lambda x, positive: (x.bfloat16().float(), positive.byte(), x.type_as(positive.int())),
    "to": (
        lambda x: (x.to("int32"), x.cast(np.int16), x.astype("bool"), x.type("int8"), x.bitcast("int32")),
        lambda T, x: (x.int(), x.short(), x.bool(), x.char(), x.view(T.int32)),
    ),
    "operators": lambda x, positive: (+x, 2 - x, 3 / positive, positive**x, x.pow(3), 2**x, 7 % positive.int()),
    "bits": (
        lambda ints, places: (
            ints.lshift(places),
            ints.rshift(1),
            1 << places,
            64 >> places,
            ints.bitwise_not(),
            ints.mod(3),
        ),
        lambda ints, places: (ints << places, ints >> 1, 1 << places, 64 >> places, ~ints, ints % 3),
    ),
    "of bools": lambda mask: [call(mask, f, mask.flip(0)) for f in ("add", "mul", "lt", "ge")],
    "devices": lambda T, x, ints: (
        x.to(ints.device).cpu(),
        x.to("cpu", ints.dtype),
        ints.to(x),
        T.eye(2, device="cpu"),
    ),
    "alpha": lambda x, y: (x.add(y, alpha=2), x.sub(3, alpha=0.5), x.addcmul(y, y, value=2), x.addcdiv(x, y, value=3)),
    "rounding": lambda ints, divisors, halves: [
        a.div(b, rounding_mode=mode) for mode in ("floor", "trunc") for a, b in ((ints, divisors), (halves, 0.25))
    ],
    "clamp": lambda x, y: (x.clamp(-0.5, 1), x.clip(max=y), x.clamp_min(0.1), x.clamp_max(0.1)),
    "lerp logit": lambda x, y, unit: (x.lerp(y, unit), x.lerp(y, 0.75), unit.abs().logit(), unit.logit(0.1)),
    "where": (lambda mask, x, row: mask.where(x, row), lambda mask, x, row: x.where(mask, row)),
    "masked_fill": lambda x, mask: x.masked_fill(mask, 2.5),
    "settings": lambda x: (x.gelu(approximate="tanh"), x.softplus(beta=2), x.elu(0.5), x.celu(2.0), x.leaky_relu(0.3)),
    "swish quick_gelu": (lambda x: (x.swish(), x.quick_gelu()), lambda x: (x.silu(), x * (1.702 * x).sigmoid())),
    "prelu": lambda image, pool: (image.prelu(pool[:2]), image.prelu(pool[:1])),
    "odd pairs": lambda odd: (
        [call(odd[:, None], f, odd) for f in ("atan2", "logaddexp", "isclose")]
        + [odd[1:, None].copysign(odd[1:]).signbit(), odd.isclose(odd, equal_nan=True)]
    ),
    "odd singles": lambda odd: (odd.log2(), odd.trunc(), odd.nan_to_num(1, 2, 3), odd.logsigmoid(), odd.exp2()),
    "log2 is exact": lambda T: (2.0 ** T.arange(-30, 30)).log2().floor(),
    "of integers": lambda ints: (
        ints.sin(),
        ints.abs().log2(),
        ints.trunc(),
        ints.isfinite(),
        ints.isinf(),
        ints.reciprocal(),
    ),
    "of halves": lambda halves: (halves.abs().log2(), halves.std(), halves.norm(), halves.normalize(), halves.mish()),
    "in place": lambda x, y, mask: (
        x.clone().add_(y, alpha=2).sub_(1).mul_(3).div_(2).clamp_(-2, 2).masked_fill_(mask, 1)
    ),
    "filling": lambda x, y: (
        x.clone().zero_(),
        x.clone().fill_(3),
        x.clone().copy_(y),
        x.clone().relu_(),
        x.clone().sigmoid_(),
    ),
}

MAKING = {
    "zeros ones full": lambda T, x: (T.zeros(2, 3), T.ones(x.shape), T.full((2,), 7), T.full((2,), 0.5)),
    "arange": lambda T, x: (
        T.arange(x.shape[1]),
        T.arange(9, 2, -3),
        T.arange(0.5, 2, 0.4),
        T.arange(0, x.shape[0], 0.75),
    ),
    "linspace": lambda T, x: (T.linspace(-1, 1, x.shape[1]), T.linspace(3, 9, 1), T.linspace(0, 1, 0)),
    "eye": lambda T, x: (T.eye(3), T.eye(*x.shape)),
    "like": lambda T, x, ints: (T.zeros_like(x), T.ones_like(ints), T.full_like(x, 4)),
    "new": lambda ints: (ints.new_zeros(2, 1), ints.new_ones((2,)), ints.new_full((1,), 5), ints.new_tensor([1.0, 2])),
}

MOVEMENT = {
    "reshape": lambda cube, x: (cube.reshape(-1, 2), x.view(-1), x.T.reshape_as(x), x.flatten().view_as(x)),
    "transposes": lambda cube, x: (cube.permute(2, 0, 1), cube.transpose(0, 2), cube.mT, x.t(), cube.swapaxes(1, 2)),
    "movedim": lambda cube: (cube.movedim(0, -1), cube.moveaxis((0, 1), (2, 0))),
    "flip": lambda cube: (cube.flip(1), cube.flip((0, -1))),
    "roll": lambda cube, x: (cube.roll((1, -5), (1, 2)), x.roll(5)),
    "expand": lambda x, row: (row.expand(2, -1), row.expand_as(x), row.broadcast_to((1, *x.shape))),
    "flatten": lambda cube, steps: (
        cube.flatten(1),
        steps.unflatten(2, (-1, 2)),
        cube.flatten().unflatten(0, cube.shape),
    ),
    "squeeze": lambda x: (x.unsqueeze(1), x[None, :, None].squeeze((0, 2))),
    "unfold": lambda x, image: (x.unfold(1, 2, 1), image.unfold(2, 3, 2)),
    "rearrange": (
        lambda heads, even: (
            heads.rearrange("b h t (d e) -> b t (e h) 1 d", e=2),
            even.rearrange("1 ... w -> w (...)"),
        ),
        lambda heads, even: (
            heads.unflatten(3, (2, 2)).permute(0, 2, 4, 1, 3).reshape(2, 5, 4, 1, 2),
            even.reshape(8, 4).T,
        ),
    ),
    "cat stack": lambda T, x, y: (T.cat([x, y], 1), T.concat([x, y]), T.stack([x, y], dim=-1)),
    "split": lambda steps: (*steps.split(3, 2), *steps.chunk(2, -1), *steps.unbind(2)),
    "meshgrid": lambda T, row, scores: (
        *T.meshgrid(row, scores, indexing="ij"),
        *T.meshgrid([row, scores, row[:2]], indexing="xy"),
    ),
    "pad": lambda x: (x.pad((1, 2, -1, 0), value=3), x.pad((0, x.shape[0]), "constant", 1)),
    "pad modes": lambda pixels: [
        pixels.float().pad((2, 1, 0, 3), mode=mode) for mode in ("reflect", "replicate", "circular")
    ],
    "pad modes of floats": lambda even: [
        even.pad((2, 1, 0, 1), mode=mode) for mode in ("reflect", "replicate", "circular")
    ],
    "pad reflect": lambda line: (line.pad((2, 1), "reflect"), line.pad((-3, 4), "reflect")),
    "tinygrad's pads": (
        lambda x: (x.pad(((1, 0), None)), x.pad_to(8, None), x.shrink_to(2, 2), x.shrink((None, (1, 3)))),
        lambda x: (x.pad((0, 0, 1, 0)), x.pad((0, 0, 0, 5)), x[:2, :2], x[:, 1:3]),
    ),
    "repeat": lambda x, row: (x.repeat(2, 1, 2), x.tile((2,)), row.repeat(x.shape[0])),
    "repeat_interleave": lambda x, picks: (
        x.repeat_interleave(2),
        x.repeat_interleave(3, 1),
        x.repeat_interleave(picks, 0),
    ),
    "pixel_shuffle": lambda even: (even.pixel_shuffle(2), even.pixel_unshuffle(2)),
}

SELECTION = {
    "slices": lambda cube: (cube[1, ::2], cube[..., None, -1], cube.select(1, 2), cube.narrow(2, -3, 2)),
    "one array": lambda cube, picks, places: (cube[:, picks], cube[..., places], cube[0, :, picks], cube[[1, -1], 1:]),
    "arrays": lambda T, cube, picks, places: (
        cube[:, picks, picks],
        cube[picks % 2, :, picks],
        cube[:, picks[:, None], places],
    ),
    "masks": lambda x, cube, mask, row, picks: (x[mask], cube[:, mask], x[:, row > 0], x[x > 99], x[picks > 0, 1]),
    "no index": lambda x: x[:, []],
    "mask beside an array": lambda x, picks: x[picks > 0, picks[1:]],
    "writing arrays": lambda x, cube, picks, row: (
        written(x, picks, row),
        written(cube, np.s_[:, picks, picks], 7),
        written(cube, np.s_[picks % 2, 1:, picks], x[:, :2]),
    ),
    "writing masks": lambda x, y, cube, mask, row, picks: (
        written(x, mask, 0),
        written(x, picks > 0, row),
        written(x, mask, y[mask]),
        added(cube, np.s_[:, mask], 1),
    ),
    "gather": lambda x, places, picks: (
        x.gather(0, places),
        x.take_along_dim(picks[:, None], 1),
        x.take_along_dim(picks[None], 1),
    ),
    "take": lambda x, places, picks: (x.index_select(1, picks), x.take(places * 4)),
    "scatter": lambda x, y, places, picks: (
        x.scatter(1, picks[:, None], 5),
        x.scatter_add(0, places, y),
        x.scatter(0, places[:1], y[:1]),
    ),
    "scatter a part": lambda frame, even: frame.scatter(1, even[0, 0, :1, :2].argsort(), frame.flip(0)),
    "scatter with reduce": lambda halves, places: [
        halves.float().scatter(0, places, 2, reduce=how) for how in ("add", "multiply")
    ],
    **{
        f"scatter_reduce {how}": lambda x, y, places, how=how: [
            x.scatter_reduce(0, places, y, how, include_self=own) for own in (True, False)
        ]
        for how in ("sum", "prod", "mean", "amin", "amax")
    },
    "index_add": lambda x, y, picks: (
        x.index_add(0, picks // 2, y, alpha=2),
        x.index_copy(0, picks, y),
        x.index_fill(1, picks, 9),
    ),
    "scattering in place": lambda x, y, picks, places: (
        x.clone().index_add_(0, picks, y).scatter_add_(0, places, y).scatter_(0, places[:1], 1),
        x.clone().index_copy_(0, picks, y).index_fill_(0, picks[:1], 2),
    ),
    "nonzero": lambda places, mask, odd: (places.nonzero(), *mask.nonzero(as_tuple=True), odd.nonzero()),
    "fixed sizes": (
        lambda x, mask: (mask.nonzero(size=12, fill_value=-1), x.masked_select(mask, size=2)),
        lambda x, mask: (mask.nonzero_static(size=12), x[mask][:2]),
    ),
    "masked_select": lambda x, y, row, mask: (row.masked_select(mask), x.masked_scatter(mask, y)),
    "one_hot": lambda places: places.one_hot(4),
    "triangles": lambda cube, mask, ints: (cube.triu(), cube.tril(-1), mask.triu(1), ints.tril(2)),
    "diagonals": lambda x, row, cube: (
        x.diag(1),
        row.diag(-1),
        cube.diagonal(-1, 2, 1),
        x.diagonal(5),
        x.diag_embed(1),
        x.trace(),
    ),
}

REDUCTIONS = {
    **methods("sum mean amin amax var std", lambda f, cube: (call(cube, f), call(cube, f, (0, 2), keepdim=True))),
    **methods("all any count_nonzero", lambda f, mask, places: (call(mask, f), call(places, f, 1))),
    **methods(
        "prod logsumexp cumsum cumprod logcumsumexp softmax softmin log_softmax diff", lambda f, x: call(x, f, dim=1)
    ),
    **methods("min max", lambda f, x: call(x, f)),
    **methods("argmin argmax cummin cummax median", lambda f, x, ties: (call(x, f, 0), call(ties, f, 1))),
    **methods("var_mean std_mean", lambda f, x: call(x, f, 1, correction=0)),
    "of a scalar": lambda x: [
        call(x.sum(), f, -1) for f in ("sum", "argmax", "cumsum", "cummax", "log_softmax", "argsort", "sort", "squeeze")
    ],
    "biased": lambda x: (x.var(1, unbiased=False), x.median(), x.diff(2)),
    "allclose": lambda x: [x.allclose(other) | (x.sum() > 99) for other in (x * 1.000001, -x)],  # a tensor in both
    "with a type": (
        lambda halves, mask: (halves.softmax(1, dtype="float32"), mask.sum(dtype="int32")),
        lambda T, halves, mask: (halves.softmax(1, dtype=T.float32), mask.sum(dtype=T.int32)),
    ),
    "norm": lambda x: [x.norm(p, 1) for p in (2, 1, 3, 0, -1, INF, -INF)] + [(x * 0).norm()],
    "normalize": lambda x, row: (
        x.normalize(),
        x.normalize(1, 0),
        x.new_zeros(1, 2).normalize(),
        x.cosine_similarity(row[None]),
    ),
    "sort": lambda x, ties: (x.sort(), x.argsort(0, descending=True), ties.sort(stable=True, descending=True)),
    "topk": lambda x: (x.topk(2), x.topk(1, 0, largest=False)),
    "searchsorted": lambda x, y, row, places, odd: (
        x.sort().values.searchsorted(y),
        y.bucketize(row.sort().values),
        places.bucketize(places[1].sort().values, right=True),
        odd.bucketize(row.sort().values),
    ),
}


def newton_schulz(T, x):
    u, values, v = T.linalg.svd(x / (x.norm() + 1e-7), full_matrices=False)
    for _ in range(2):
        values = 2 * values - 1.5 * values**3 + 0.5 * values**5
    return (u * values @ v).T


def matrices(pool):
    return part(pool, 2, 4, 3), part(pool, 2, 5, at=30)


def without_signs(u, values, v):
    return u.abs(), values, u @ v


NETWORKS = {
    "products": lambda x, y, row, cube: (x.mm(y.T), row.dot(row), cube.bmm(cube.mT), cube.matmul(row), row.outer(row)),
    "addmm": lambda x, square, cube: (
        x.addmm(x, square, beta=2, alpha=3),
        cube[..., :1].baddbmm(cube, cube.mT, beta=0),
    ),
    "einsum": lambda T, x, cube: (T.einsum("nm,bkm->bnk", x, cube), T.einsum("nm,nm", [x, x])),
    "cross": lambda affine: affine.cross(affine.flip(1), dim=-1),
    "newton_schulz": (lambda x: x.T.newton_schulz(2, (2, -1.5, 0.5)), newton_schulz),
    "qr": (
        lambda x, cube: (x.qr(), cube.mT.qr("reduced")),
        lambda T, x, cube: (T.linalg.qr(x, "complete"), T.linalg.qr(cube.mT)),
    ),
    "svd": (
        lambda pool: [without_signs(*x.svd(False)) for x in matrices(pool)],
        lambda T, pool: [without_signs(*T.linalg.svd(x, False)) for x in matrices(pool)],
    ),
    "linear": lambda steps, pool: (steps.linear(part(pool, 3, 4), pool[20:23]), steps.glu()),
    "sequential": (lambda T, x: x.sequential([T.sin, T.exp]), lambda x: x.sin().exp()),
    "layer_norm": (
        lambda x, row, cube: (x.layer_norm(row, -row), x.rms_norm(row), cube.layernorm((0, 2))),
        lambda x, row, cube: (
            x.layer_norm([4], row, -row),
            x.rms_norm([4], row, 1e-6),
            cube.transpose(0, 1).layer_norm([2, 4]).transpose(0, 1),
        ),
    ),
    "group_norm": lambda even, image, pool: (
        even.group_norm(2, pool[:4], pool[4:8]),
        image.instance_norm(weight=pool[:2]),
    ),
    "batch_norm": lambda image, pool, halves: image.batch_norm(
        halves[0, :2].float(), halves[1, :2].float().abs(), pool[:2], pool[2:4]
    ),
    "batchnorm": (
        lambda x, row: x.batchnorm(row, row, -row, row.exp()),
        lambda x, row: (x + row) * row.exp() * row + row,
    ),
    "attention": lambda heads: heads.scaled_dot_product_attention(heads.sin(), heads.cos(), is_causal=True),
    "grouped attention": lambda heads: heads.scaled_dot_product_attention(
        heads[:, :1], heads[:, 1:], scale=0.3, enable_gqa=True
    ),
    "a query that sees nothing": lambda x, y, picks: x.scaled_dot_product_attention(y, y, picks[:, None] > picks),
    "attention of any rank": lambda steps, heads: [
        x.scaled_dot_product_attention(x.sin(), x.cos(), x @ x.mT) for x in (heads[0, 0], heads[0], heads[:, None, :1])
    ],
    "conv1d": lambda line, pool: (
        line.conv1d(part(pool, 3, 2, 2), pool[:3], 2, 1),
        line[0].conv1d(part(pool, 1, 2, 3)),
    ),
    "conv2d": lambda image, pool: image.conv2d(part(pool, 2, 1, 2, 3), None, 1, "same", (1, 2), 2),
    "conv3d": lambda volume, pool: volume.conv3d(part(pool, 2, 2, 2, 2, 2), pool[:2], (1, 2, 1), (0, 1, 0)),
    "conv_transpose1d": lambda line, pool: line.conv_transpose1d(part(pool, 2, 1, 3), pool[:2], 3, 1, 2, 2, 2),
    "conv_transpose2d": lambda image, pool: image[:1].conv_transpose2d(part(pool, 2, 1, 2, 2), None, 2, (1, 0), (0, 1)),
    "conv_transpose3d": lambda volume, pool: volume.conv_transpose3d(part(pool, 2, 1, 2, 1, 2), padding=(1, 0, 0)),
    "max_pool": lambda line, image, volume: (
        line.max_pool1d(3, 2, 1),
        image[0].max_pool2d(2, ceil_mode=True),
        volume.max_pool3d(2),
    ),
    "avg_pool": lambda line, image, volume: (
        line.avg_pool1d(3, 2, 1),
        image.avg_pool2d(3, 2, 1, True, False),
        image.avg_pool2d(3, 3, 1, True),
        volume.avg_pool3d(2),
    ),
    "max_unpool2d": lambda image: (
        found := image.max_pool2d(2, return_indices=True),
        found[0].max_unpool2d(found[1], 2, output_size=image.shape),
    ),
    **methods("adaptive_avg_pool1d adaptive_max_pool1d", lambda f, line: (call(line, f, 4), call(line, f, 9))),
    **methods("adaptive_avg_pool2d adaptive_max_pool2d", lambda f, image: (call(image, f, 1), call(image, f, (3, 2)))),
    **methods("adaptive_avg_pool3d adaptive_max_pool3d", lambda f, volume: call(volume, f, (2, None, 1))),
}


def letterbox(image, height, width, fill):
    scale = min(height / image.shape[2], width / image.shape[3])
    scaled = image.float().interpolate([round(size * scale) for size in image.shape[2:]], mode="bilinear")
    rows, columns = height - scaled.shape[2], width - scaled.shape[3]
    return scaled.pad((columns // 2, columns - columns // 2, rows // 2, rows - rows // 2), value=fill)


def nv12_to_rgb(T, frame, black, gain, *factors):
    """By the factors as they are usually printed."""
    red_v, green_u, green_v, blue_u = factors
    y = (frame[:4].float() - black) * gain
    u, v = ((frame[4:, part::2].float() - 128).repeat_interleave(2, 0).repeat_interleave(2, 1) for part in (0, 1))
    return T.stack([y + red_v * v, y - green_u * u - green_v * v, y + blue_u * u]).round().clamp(0, 255).byte()


def suppressed(boxes, scores, classes):
    from torchvision import ops

    high = (scores > 0).nonzero()[:, 0]
    kept = ops.nms(boxes, scores, 0.3)
    return (
        kept,
        ops.batched_nms(boxes, scores, classes, 0.2),
        ops.batched_nms(boxes, scores, classes, 0.2),
        high[ops.nms(boxes[high], scores[high], 0.5)],
        kept[:2],
    )


VISION = {
    **{
        f"interpolate {mode}": lambda image, mode=mode: (
            image[:1, :1].interpolate((7, 4), mode=mode),
            image[1:, 1:].interpolate(scale_factor=(0.7, 1.5), mode=mode),
        )
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
    },
    **{
        f"{setting} {mode}": lambda image, mode=mode, setting=setting: image[:1].interpolate(
            (2, 7), mode=mode, **{setting: True}
        )
        for mode in ("bilinear", "bicubic")
        for setting in ("align_corners", "antialias")
    },
    "interpolate by little": lambda image: image.interpolate(scale_factor=(1.1, 1.2), mode="bilinear"),
    "interpolate area": lambda image: image.interpolate((2, 4), mode="area"),
    "interpolate other ranks": lambda line, volume: (
        line.interpolate(scale_factor=1.3, mode="linear", recompute_scale_factor=True),
        volume.interpolate(2, mode="trilinear"),
    ),
    "interpolate last axes": (
        lambda x: x.interpolate((7,), mode="linear"),
        lambda x: x[None].interpolate(7, mode="linear")[0],
    ),
    "interpolate to a size": lambda image, x: image.interpolate(x.shape, mode="bilinear"),
    **{
        f"grid_sample {mode} {border}": lambda image, grid, mode=mode, border=border: [
            image[:, :1].grid_sample(grid, mode, border, corners) for corners in (False, True)
        ]
        for mode in ("nearest", "bilinear", "bicubic")
        for border in ("zeros", "border", "reflection")
    },
    "affine_grid": lambda affine, x: [
        affine.affine_grid((affine.shape[0], 1, *x.shape), corners) for corners in (False, True)
    ],
    "letterbox": (
        lambda image, pixels: (image[:1, :1].letterbox((8, 4), 0.5), pixels.letterbox((4, 9), 114)),
        lambda image, pixels: (letterbox(image[:1, :1], 8, 4, 0.5), letterbox(pixels, 4, 9, 114).round().byte()),
    ),
    "unletterbox": (
        lambda boxes, image: (boxes * 2).unletterbox(image, (16, 12)),
        lambda boxes: ((boxes * 2 - boxes.new_tensor([0, 3, 0, 3])) / 2).relu().minimum(boxes.new_tensor([6, 5, 6, 5])),
    ),
    "nv12_to_rgb": (
        lambda frame: (
            frame.nv12_to_rgb(),
            frame[None].nv12_to_rgb(standard="bt709")[0],
            frame[:3, :3].nv12_to_rgb(frame[4:], full_range=True),
        ),
        lambda T, frame: (
            nv12_to_rgb(T, frame, 16, 1.164384, 1.596027, 0.391762, 0.812968, 2.017232),
            nv12_to_rgb(T, frame, 16, 1.164384, 1.792741, 0.213249, 0.532909, 2.112402),
            nv12_to_rgb(T, frame, 0, 1, 1.402, 0.344136, 0.714136, 1.772)[:, :3, :3],
        ),
    ),
    "nms": (
        lambda boxes, scores, classes: (
            boxes.nms(scores, 0.3),
            (boxes - 9).nms(scores, 0.2, classes=classes),
            (boxes / 64).nms(scores, 0.2, classes=classes * 2**22),
            boxes.nms(scores, 0.5, score_threshold=0),
            boxes.nms(scores, 0.3, limit=2),
        ),
        suppressed,
    ),
}

ACTIVATIONS = "ReLU ReLU6 LeakyReLU ELU SELU GELU SiLU Mish Sigmoid Tanh Hardsigmoid Hardswish Softplus Identity"
LAYERS = {
    **{name: lambda layer, x, name=name: layer(name)(x * 3) for name in ACTIVATIONS.split()},
    "layers with settings": lambda layer, x: (
        layer("LeakyReLU", 0.2, True)(x * 1),
        layer("Softmax", dim=0)(x),
        layer("LogSoftmax", 1)(x),
    ),
    "PReLU": lambda layer, line: layer("PReLU", 2)(line),
    "Linear Embedding": lambda layer, places: layer("Linear", 2, 3)(layer("Embedding", 3, 2)(places)),
    "Flatten PixelShuffle Upsample": lambda layer, even: layer("Flatten")(
        layer("Upsample", (3, 5))(layer("PixelShuffle", 2)(even))
    ),
    "Conv1d": lambda layer, line: layer("Conv1d", 2, 3, 4, padding="same", padding_mode="circular")(line),
    "Conv2d": lambda layer, image: layer("Conv2d", 2, 2, (3, 2), 2, (1, 0), groups=2, padding_mode="reflect")(image),
    "Conv3d": lambda layer, volume: layer("Conv3d", 2, 1, 2, bias=False)(volume),
    "ConvTranspose1d": lambda layer, line: layer("ConvTranspose1d", 2, 4, 3, 2, 1, 1, 2)(line),
    "ConvTranspose2d": lambda layer, even: layer("ConvTranspose2d", 4, 1, 2, stride=2)(even),
    "ConvTranspose3d": lambda layer, volume: layer("ConvTranspose3d", 2, 1, (1, 2, 1), dilation=2)(volume),
    "pools": lambda layer, line, image, volume: [
        layer(f"{kind}Pool{rank}d", 2, **({} if "Adaptive" in kind else {"ceil_mode": True}))(x)
        for kind in ("Max", "Avg", "AdaptiveMax", "AdaptiveAvg")
        for rank, x in enumerate((line, image, volume), 1)
    ],
    "norms": lambda layer, even: [
        layer(*settings)(even)
        for settings in (("RMSNorm", (2, 4)), ("LayerNorm", 4), ("GroupNorm", 2, 4), ("InstanceNorm2d", 4))
    ],
    "InstanceNorm": lambda layer, line, volume: (
        layer("InstanceNorm1d", 2, affine=True)(line[0]),
        layer("InstanceNorm3d", 2)(volume),
    ),
    "LSTM": lambda layer, steps: layer("LSTM", 4, 2, 2, bidirectional=True)(steps),
    "LSTM with a state": lambda layer, steps: layer("LSTM", 4, 4)(steps, (steps[:1], steps[-1:])),
    "GRU": lambda layer, steps: layer("GRU", 4, 3, 2, batch_first=True)(steps),
    "GRU with no batch": lambda layer, steps: layer("GRU", 4, 4, bias=False, bidirectional=True)(
        steps[:, 0], steps[:2, 1]
    ),
    "RNN": lambda layer, steps: [layer("RNN", 4, 3, nonlinearity=kind)(steps) for kind in ("tanh", "relu")],
    "cells": lambda layer, steps: (
        layer("LSTMCell", 4, 4)(steps[0], (steps[1], steps[2])),
        layer("GRUCell", 4, 2)(steps[0, 0]),
    ),
}


def trained(library, optimiser, pool, **options):
    """Three steps of a network with batch norm, in two groups. Gives all of its state."""
    conv, norm = library.nn.Conv2d(2, 3, 2, bias=False), library.nn.BatchNorm2d(3)
    conv.weight = library.nn.Parameter(part(pool, 3, 2, 2, 2).detach().clone())
    network = library.nn.Sequential(conv, norm).train()
    groups = [{"params": [conv.weight]}, {"params": norm.parameters(), "lr": 0.02}]
    optimiser = getattr(library.optim, optimiser)(groups, lr=0.05, **options)
    for step in range(3):
        optimiser.zero_grad()
        network(part(pool, 2, 2, 3, 3, at=50 * step).detach()).mse_loss(
            part(pool, 2, 3, 2, 2, at=9).detach()
        ).backward()
        library.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
    return [x.detach() for x in (conv.weight, norm.weight, norm.bias, norm.running_mean, norm.running_var)]


def training_with(optimiser, **options):
    def case(library):
        return lambda pool: trained(importlib.import_module(library), optimiser, pool, **options)

    return case("sprat"), case("torch")


TRAINING = {
    **methods(
        "mse_loss l1_loss huber_loss smooth_l1_loss",
        lambda f, x, y: [call(x * 2, f, y, reduction=how) for how in ("mean", "sum", "none")],
    ),
    "losses with settings": lambda x, y: (x.huber_loss(y, delta=0.4), x.smooth_l1_loss(y, beta=0.3)),
    "cross_entropy": lambda x, row, picks: (
        x.cross_entropy(picks),
        x.cross_entropy(picks, row.detach().exp(), ignore_index=0, label_smoothing=0.2),
        x.cross_entropy(picks, ignore_index=1, reduction="none"),
    ),
    "cross_entropy of probabilities": lambda x, y: x.cross_entropy(y.softmax(1), label_smoothing=0.1),
    "cross_entropy of images": lambda cube, places: cube.cross_entropy(places[:2]),
    "nll_loss": lambda x, row, picks: x.nll_loss(picks, row.detach().exp(), reduction="sum"),
    "binary_cross_entropy": lambda x, y: x.sigmoid().binary_cross_entropy(y.sigmoid()),
    "binary_cross_entropy_with_logits": lambda x, y, row: (x * 30).binary_cross_entropy_with_logits(
        y.sigmoid(), pos_weight=row.detach().exp()
    ),
    "kl_div": lambda x, y: (
        x.kl_div(y.softmax(1), reduction="batchmean"),
        x.kl_div(y, reduction="sum", log_target=True),
    ),
    "losses as layers": lambda layer, x, y, picks: (
        layer("CrossEntropyLoss", label_smoothing=0.1)(x, picks),
        layer("MSELoss", reduction="sum")(x, y),
    ),
    "detach": lambda x: x * x.detach(),
    "SGD": training_with("SGD"),
    "SGD with momentum": training_with("SGD", momentum=0.9, weight_decay=0.1, nesterov=True),
    "Adam": training_with("Adam", betas=(0.8, 0.9), weight_decay=0.1),
    "AdamW": training_with("AdamW"),
}

GROUPS = {
    "elementwise": ELEMENTWISE, "making": MAKING, "movement": MOVEMENT, "selection": SELECTION,
    "reductions": REDUCTIONS, "networks": NETWORKS, "vision": VISION, "layers": LAYERS, "training": TRAINING,
}  # fmt: skip
CASES = {
    name: case if isinstance(case, tuple) else (case, case) for group in GROUPS.values() for name, case in group.items()
}


def parameters(function):
    return [name for name, each in inspect.signature(function).parameters.items() if each.default is each.empty]


def inputs_of(name):
    return ["pool" if each == "layer" else each for each in parameters(CASES[name][0]) if each != "T"]


def flattened(results):
    return [x for each in results for x in flattened(each)] if isinstance(results, tuple | list) else [results]


def run(function, inputs, T, nn, with_weights):
    """A layer's weights are cut from the input `pool`, so their gradients are checked too."""

    def layer(name, *settings, **named):
        made, at, weights = getattr(nn, name)(*settings, **named), 0, {}
        for key, tensor in sorted(made.state_dict().items()):
            weights[key], at = part(inputs["pool"], *tensor.shape, at=at), at + tensor.numel()
        return with_weights(made, weights)

    given = inputs | {"T": T, "layer": layer}
    return flattened(function(*(given[name] for name in parameters(function))))


def total(results, T):
    """One number that depends on every float of the results, each in its own way."""
    floats = [x.flatten().float() for x in results if x.is_floating_point()]
    return sum((x * (T.arange(x.numel()) * 1.3 + i).cos()).sum() for i, x in enumerate(floats))


def differentiable(name, inputs):
    return [each for each in inputs_of(name) if inputs[each].dtype == np.float32 and each not in WITHOUT_GRADIENT]


def pytorch_answers(inputs):
    """Under "case/0" and so on the results, and under "case/x" the gradient for an input."""
    import torch

    class Peer(torch.Tensor):
        """Has as methods what PyTorch has only as functions."""

        def __getattr__(self, name):
            return functools.partial(getattr(torch.nn.functional, name, None) or getattr(torch, name), self)

    def with_weights(layer, weights):
        return lambda *arguments: torch.func.functional_call(layer, weights, arguments)

    answers = {}
    for name, (_, case) in CASES.items():
        wanted = differentiable(name, inputs)
        given = {key: torch.tensor(x).as_subclass(Peer).requires_grad_(key in wanted) for key, x in inputs.items()}
        results = run(case, given, torch, torch.nn, with_weights)
        answers |= {f"{name}/{i}": x.detach().numpy() for i, x in enumerate(results)}
        if any(x.requires_grad for x in results):
            gradients = torch.autograd.grad(total(results, torch), [given[x] for x in wanted], materialize_grads=True)
            answers |= {f"{name}/{key}": gradient.detach().numpy() for key, gradient in zip(wanted, gradients)}
    return answers


if __name__ == "__main__":
    made = make_inputs()
    with lzma.open(ANSWERS, "wb") as file:  # most of a compressed .npz would be its headers
        np.savez(file, **made, **pytorch_answers(made))
