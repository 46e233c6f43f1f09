"""Training as a user does it: gradients kept in tensors, modes, state between calls, and artifacts. The arithmetic of
losses and optimisers is compared with PyTorch's in method_cases.py."""

import pickle

import numpy as np
import onnx
import pytest
from helpers import make_model
from onnx import helper

import sprat
from sprat import Tensor, nn

rng = np.random.default_rng(0)
X, LABELS = rng.standard_normal((6, 4), np.float32), rng.integers(0, 3, 6)


@pytest.fixture(autouse=True)
def on_the_evaluator(monkeypatch):
    monkeypatch.setenv("SPRAT_DEVICE", "ref")


class Learner:
    def __init__(self):
        Tensor.manual_seed(1)
        self.model = nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3)).train()
        self.optimiser = nn.optim.AdamW(self.model.parameters(), 0.05)

    def step(self, x, labels):
        self.optimiser.zero_grad()
        loss = self.model(Tensor(x)).cross_entropy(labels).backward()
        self.optimiser.step()
        return loss

    def losses(self, step, count):
        return [step(X, LABELS).item() for _ in range(count)]

    def assert_like(self, other):
        for (name, ours), theirs in zip(self.model.state_dict().items(), other.model.state_dict().values()):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-3, atol=1e-5, err_msg=name)


def test_gradients_add_up_until_they_are_cleared():
    x, unused = Tensor([1.0, 2.0], requires_grad=True), Tensor(1.0, requires_grad=True)
    for times in (1, 2):
        (x * x.detach() + x).sum().backward()
        assert x.grad.tolist() == [2 * times, 3 * times]
    assert unused.grad is None
    x.grad = None
    (x * 3).backward([1.0, 2.0])
    assert x.grad.tolist() == [3, 6] and f"{x.grad.sum():.1f}" == "9.0"
    nn.optim.SGD([x, unused]).zero_grad(set_to_none=False)
    assert x.grad.tolist() == [0, 0] and unused.grad is None


def test_batch_norm_needs_a_momentum_to_train():
    with pytest.raises(sprat.UnsupportedError, match="momentum of None"):
        nn.BatchNorm(3, momentum=None).train()(Tensor.ones(4, 3))


def test_what_has_no_gradient_is_refused():
    x = Tensor([1.0, 2.0], requires_grad=True)
    with sprat.no_grad():
        constant = x.sum()
    for make, message in [
        (constant.backward, "not made from any that requires a gradient"),
        ((x * 2).backward, "is not one number"),
        (sprat.jit(lambda x: x.sum())(x).backward, "no gradient outside it"),
        (lambda: Tensor([1], requires_grad=True), "int64 cannot have a gradient"),
        (lambda: x.mse_loss(x[:, None]), r"a target of shape \[2, 1\] does not fit"),
        (lambda: nn.optim.SGD([x * 2]), "use detach"),
    ]:
        with pytest.raises(sprat.InvalidError, match=message):
            make()


def test_an_argument_gets_its_gradient():
    x, step = Tensor([1.0, 2.0], requires_grad=True), sprat.jit(lambda x: x.square().sum().backward())
    assert [step(x).item() for _ in range(3)] == [5] * 3
    assert x.grad.tolist() == [6, 12]


def test_a_compiled_step_does_as_the_function_does(device):
    plain, compiled = Learner(), Learner()
    steps = {plain: plain.step, compiled: sprat.jit(compiled.step, device=device)}
    scores = {plain: plain.model, compiled: sprat.jit(compiled.model, device=device)}

    def course(learner):
        """Between steps it reads the state, writes it, changes the rate, and uses it in another function."""
        seen = learner.losses(steps[learner], 3)
        learner.optimiser.lr = 0.01
        learner.model[3].bias.assign(0.5)
        for _ in range(2):
            seen += learner.losses(steps[learner], 2)
            learner.model.eval()
            seen += scores[learner](Tensor(X)).flatten().tolist()
            learner.model.train()
        return seen + learner.model[0].weight.grad.flatten().tolist()

    np.testing.assert_allclose(course(compiled), course(plain), rtol=1e-3, atol=1e-5)
    compiled.assert_like(plain)


def test_a_last_batch_that_is_shorter():
    plain, compiled = Learner(), Learner()
    step = sprat.jit(compiled.step, device="cpu")
    for rows in (6, 6, 4, 6, 3):
        assert step(X[:rows], LABELS[:rows]).item() == pytest.approx(plain.step(X[:rows], LABELS[:rows]).item(), 1e-3)
    compiled.assert_like(plain)


def test_gradients_of_several_calls_make_one_step():
    def course(wrap):
        learner = Learner()
        gather = wrap(lambda x, labels: learner.model(Tensor(x)).cross_entropy(labels).backward())
        apply = wrap(lambda: (learner.optimiser.step(), learner.optimiser.zero_grad()))
        for _ in range(3):
            for rows in (slice(3), slice(3, 6)):
                gather(X[rows], LABELS[rows])
            apply()
        return learner

    course(sprat.jit).assert_like(course(lambda function: function))


def test_a_frozen_parameter_stays_until_it_is_freed():
    learner = Learner()
    step, weight = sprat.jit(learner.step), learner.model[0].weight.requires_grad_(False)
    before = weight.tolist()
    learner.losses(step, 2)
    assert weight.tolist() == before
    weight.requires_grad_()
    learner.losses(step, 1)
    assert weight.tolist() != before


def test_an_artifact_goes_on_from_where_training_was(tmp_path):
    learner = Learner()
    step = sprat.jit(learner.step, device="cpu", names=learner.model.state_dict())
    learner.losses(step, 3)
    step.compile(X, LABELS).save(tmp_path / "step.sprat")
    model = sprat.load(tmp_path / "step.sprat", "cpu")
    assert len(model.plans) == 1
    assert [model(x=X, labels=LABELS)["output"].item() for _ in range(3)] == learner.losses(step, 3)
    other = Learner()
    other.model.load_state_dict(model.state, strict=False)
    other.assert_like(learner)


def test_a_checkpoint_resumes_training(tmp_path):
    first, second = Learner(), Learner()
    first.optimiser.lr = 0.02
    first.losses(step := sprat.jit(first.step), 3)
    for name in ("model", "optimiser"):
        nn.save_safetensors(getattr(first, name).state_dict(), tmp_path / name)
        getattr(second, name).load_state_dict(tmp_path / name)
    third = pickle.loads(pickle.dumps(first))
    wanted = first.losses(step, 2)
    assert second.losses(second.step, 2) == pytest.approx(wanted) == third.losses(third.step, 2)


def test_the_safetensors_library_reads_what_is_saved(tmp_path):
    library = pytest.importorskip("safetensors.numpy")
    tensors = {"a": X, "b": LABELS > 0, "c": np.float16(2), "empty": np.zeros((0, 2), np.uint8), "é": LABELS}
    nn.save_safetensors(tensors, tmp_path / "saved", {"epoch": 3})
    np.testing.assert_equal(library.load_file(tmp_path / "saved"), tensors)


def test_dropout():
    layer, ones = nn.Dropout(0.25), Tensor.ones(4000).requires_grad_()

    @sprat.jit(device="cpu")
    def step():
        y = layer(ones)
        return y, y.sum().gradient(ones)[0]

    assert set(step()[0].tolist()) == {1}
    layer.train()
    (first, gradient), (second, _) = ([each.numpy() for each in step()] for _ in range(2))
    assert set(first) == {0, np.float32(4 / 3)} and np.mean(first == 0) == pytest.approx(0.25, abs=0.04)
    assert np.array_equal(first, gradient) and np.mean(first != second) == pytest.approx(0.375, abs=0.04)
    planes = nn.Dropout2d().train()(Tensor.ones(8, 8, 2, 2)).sum((2, 3)).numpy()
    assert set(planes.flat) == {0, 8}


def test_an_imported_model_is_trained(tmp_path):
    weights = {"w": np.zeros((4, 3), np.float32), "b": np.zeros(3, np.float32), "half": np.float32(0.5)}
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["z"]), helper.make_node("Mul", ["z", "half"], ["y"])]
    onnx.save(make_model(nodes, {"x": X}, {"y": X[:, :3]}, weights), tmp_path / "model.onnx")
    model = nn.Onnx(tmp_path / "model.onnx")
    assert list(model.weights) == ["w", "b"]
    optimiser = nn.optim.SGD([model.weights["w"]], 1)
    sprat.jit(lambda x: (model(x=x)["y"].sum().backward(), optimiser.step()))(X)
    np.testing.assert_allclose(model.weights["w"].numpy(), np.tile(X.sum(0)[:, None] / -2, 3), rtol=1e-5)
    assert model.weights["b"].grad is None


def test_long_sums_in_gradients(device):
    """Targets cut these into pieces, and read their left operands down the columns."""
    x, w = rng.standard_normal((8, 16, 32, 32), np.float32), rng.standard_normal((16, 8, 3, 3), np.float32)

    def gradients(x, w):
        w, norm = Tensor(w, requires_grad=True), nn.BatchNorm2d(16).train()
        rows, odd = x.flatten()[: 2300 * 37].reshape(-1, 37), w.flatten()[: 19 * 37].reshape(19, 37)
        image = norm(x.conv2d(w, padding=1, groups=2)).sin() * x
        return (image.sum() + rows.linear(odd).sin().sum()).gradient(w, norm.weight, norm.bias)

    for got, want in zip(sprat.jit(gradients, device=device)(x, w), sprat.jit(gradients)(x, w)):
        np.testing.assert_allclose(got.numpy(), want.numpy(), atol=1e-4 * abs(want.numpy()).max())
