"""Code that was written for tinygrad. Those of its methods that PyTorch has too are in method_cases.py."""

import gzip
import importlib.metadata
import re

import numpy as np
import pytest

import sprat
from sprat import Tensor, dtypes, nn

# They take or give tinygrad's own intermediate form, or are steps of its other methods.
INTERNALS = {
    "alu", "as_param", "call", "callify", "const", "custom_kernel", "image_conv2d", "image_dot", "invalids",
    "linear_with_vars", "random_bits", "schedule_linear", "threefry", "ufix", "uop", "uprod", "usum",
}  # fmt: skip
LACKING = {"decode_hevc_frame", "from_blob", "hash", "keccak", "shard", "shard_", "shard_like"}


@pytest.fixture(autouse=True)
def on_the_evaluator(monkeypatch):
    monkeypatch.setenv("SPRAT_DEVICE", "ref")


@pytest.fixture
def readme():
    """Its examples, with sprat imported instead."""
    pytest.importorskip("tinygrad")
    blocks = re.findall(r"```python\n(.*?)```", importlib.metadata.metadata("tinygrad")["Description"], re.DOTALL)
    return [block.replace("from tinygrad", "from sprat") for block in blocks if "from tinygrad" in block]


def test_nine_in_ten_of_the_public_names_exist():
    names = {name for name in dir(pytest.importorskip("tinygrad").Tensor) if not name.startswith("_")} - INTERNALS
    missing = names - set(dir(Tensor))
    assert len(missing) <= len(names) / 10
    assert missing == LACKING


def test_the_examples_of_its_readme(readme, capsys):
    Tensor.manual_seed(0)
    training, gradients = readme
    exec(training, {})
    losses = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()]
    assert len(losses) == 10 and losses[-1] < losses[0] / 10
    exec(gradients, {})
    assert capsys.readouterr().out.splitlines() == [str([[2.0] * 3, [0.0] * 3, [-2.0] * 3]), str([[1.0] * 3])]


def test_types_and_devices():
    x = Tensor([1, 2], dtype=dtypes.half, device="NPY")
    assert x.dtype == dtypes.float16 and x.cast(dtypes.uchar).dtype == np.uint8
    assert x.to(x.device) is x.to_("CUDA:0") is x.contiguous_backward() is x
    assert (x.element_size(), x.nbytes(), bytes(x.data())) == (2, 4, np.float16([1, 2]).tobytes())
    assert x.const_like(3).tolist() == [3, 3] and x.replace(x * 2).tolist() == [2, 4]
    assert x.realize(x + 1) is x and x.new_empty(3).dtype == dtypes.half
    with pytest.raises(TypeError, match="flaot32"):
        x.to("flaot32")


def test_the_most_that_a_size_can_be():
    step = sprat.TinyJit(lambda x: (x.max_shape, x.max_numel(), x + 1), shapes={"x": ((1, 9), 2)})
    assert step(np.ones((3, 2), np.float32))[:2] == ((9, 2), 18)


def test_a_tensor_that_is_no_parameter():
    weight, count = Tensor.ones(2), Tensor.zeros(2).is_param_(False)
    (only,) = nn.get_parameters(nn.ModuleList([weight, count]))
    assert only is weight and weight.is_param and not count.is_param


def test_its_norms():
    x = Tensor.randn(2, 3, 4, 5, seed=1).numpy()
    for layer, axes in ((nn.LayerNorm2d(3), 1), (nn.InstanceNorm(3), (2, 3))):
        layer.weight.assign(2)
        want = 2 * (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
        np.testing.assert_allclose(layer(Tensor(x)).numpy(), want, atol=1e-5)


def test_bytes_from_a_file(tmp_path):
    (tmp_path / "plain").write_bytes(b"ab")
    (tmp_path / "packed").write_bytes(gzip.compress(b"ab"))
    assert (
        Tensor.from_url(tmp_path / "plain").tolist() == Tensor.from_url(tmp_path / "packed", True).tolist() == [97, 98]
    )
