"""Slices by tensors, and writing through indices and views, beside NumPy."""

import itertools

import numpy as np
import pytest
from test_tensor import assert_same, normal

import sprat
from sprat import Tensor

POSITIONS = [-(2**62), -9, -6, -2, -1, 0, 1, 4, 5, 6, 9, 2**62]


def check_reads(device, function, *positions):
    step, c = sprat.jit(function, device=device), normal(6, 3)
    for given in itertools.product(*positions):
        for number, (got, want) in enumerate(zip(step(c, *map(np.array, given)), function(c, *given), strict=True)):
            assert_same(got, want, f"result {number} at {given}")


def test_slices_by_a_tensor(any_device):
    def slices(c, p):
        return c[:p], c[p:], c[p : p + 1], c[p - 2 : p] * 2, c[p::-1], c[1:p:2], c[p : p - 1 : -1], c[:, :p].sum(1)

    check_reads(any_device, slices, POSITIONS)


def test_slices_by_two_tensors(any_device):
    check_reads(any_device, lambda c, p, q: (c[p:q], c[p:q:-2], c[p:, :q] + 1), POSITIONS, POSITIONS)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_one_row_combines_with_others(any_device, dtype):
    def combine(c, p):
        row = c[p : p + 1]
        return row + c[:1], row * c, row - c[: p + 1], row @ c.T, row.reshape(3), row.squeeze(0)

    check_reads(any_device, combine, [dtype(p) for p in range(6)])
    (plan,) = (
        sprat.jit(lambda c, p: c[p : p + 1], device=any_device).compile(normal(10**5, 3), np.array(0, dtype)).plans
    )
    assert plan.scratch_bytes < 10**4


def test_slices_outside_jit():
    array = normal(6, 3)
    c, p = Tensor(array), Tensor(2)
    assert (c[:p].shape, c[p : p + 1].shape, c[-(10**12) :].shape) == ((2, 3), (1, 3), (6, 3))
    c[p : p + 1] = 7
    c[4:].assign(c[:2])
    view = c[1]
    view += 1
    array[2:3], array[4:] = 7, array[:2]
    array[1] += 1
    assert_same(c, array)


KEYS = [np.s_[1:3], np.s_[-2:99], np.s_[3:1], -1, np.s_[2, 1:], np.s_[..., 0], np.s_[None, 1, :, None], np.s_[::2]]
KEYS += [np.s_[::-1, 1::2], [3, 0, -2], np.s_[1:, [[0], [2]]], np.s_[0, [2, 1]], np.s_[...]]


def test_writing_at_a_key(any_device):
    def write(c, copy, key):
        whole, number, added, row = copy(c), copy(c), copy(c), copy(c)
        whole[key] = (c * 2)[key]
        number[key] = 5
        added[key] += 1
        row[key] = c[0, : c[key].shape[-1]] if c[key].shape[-1] <= 3 else c[:1, 0]
        return [whole, number, added, row]

    c = normal(6, 3)
    results = sprat.jit(lambda c: [write(c, Tensor, key) for key in KEYS], device=any_device)(c)
    for key, got in zip(KEYS, results):
        for ours, theirs in zip(got, write(c, np.copy, key)):
            assert_same(ours, theirs, str(key))


def test_writing_at_a_tensor(any_device):
    def write(c, p):
        one, rest, stepped, added = c * 1, c * 1, c * 1, c * 1
        one[p : p + 1] = c[:1] * 2
        rest[p:, 1:] = 0
        stepped[:p:2] = c[0]
        added[p - 1 : p + 1] += 1
        return one, rest, stepped, added

    def write_row(c, p):
        c = c * 1
        c[p] = c[0]
        c[p, 1:] *= 2
        return (c,)

    check_reads(any_device, write, POSITIONS)
    check_reads(any_device, write_row, range(-6, 6))


def test_views_write_through_and_follow(any_device):
    def edit(c):
        c = c * 1
        rows, flat, turned = c[1:3], c.reshape(-1), c.T
        rows += 1
        flat[::5] = 0
        turned[0][4:] = 9
        corner = rows[1:, None, :2]
        corner *= 3
        c += 1
        rows -= 2
        return c, rows, flat, turned, corner

    for got, want in zip(sprat.jit(edit, device=any_device)(c := normal(6, 3)), edit(c)):
        assert_same(got, want)


def test_a_view_of_a_state_or_an_argument(any_device):
    c = Tensor.zeros(4)
    tail = c[2:]
    read = sprat.jit(lambda: tail * 1, device=any_device)
    assert read().tolist() == [0, 0]
    step = sprat.jit(lambda x: c[1:3].assign(c[1:3] + x), device=any_device)
    assert [step(np.float32([1, 2])).tolist() for _ in range(2)] == [[1, 2], [2, 4]]
    assert (c.tolist(), tail.tolist(), read().tolist()) == ([0, 2, 4, 0], [4, 0], [4, 0])

    clear = sprat.jit(lambda x: x[1:3].assign(0).sum(), device=any_device)
    for x in (Tensor.ones(4), np.ones(4, np.float32)):
        clear(x)
        assert x.tolist() == [1, 0, 0, 1]
    with pytest.raises(sprat.InvalidError, match="assigns to 'x'"):
        clear(np.broadcast_to(np.float32(1), 4))


def test_assigning_a_whole_tensor_leaves_earlier_slices():
    queue = Tensor([1.0, 2.0]).reshape(2, 1)

    @sprat.jit(device="ref")
    def push(x):
        oldest = queue[0]
        queue.assign(queue[1:].cat(x[None]))
        return oldest

    assert [push(np.float32([n])).item() for n in (3, 4, 5)] == [1, 2, 3]
    assert push.compile(np.float32([0])).state["state.0"].shape == (2, 1)


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda c, p: c[: p * 0.5], "not one integer"),
        (lambda c, p: c[: p.expand(2)], "not one integer"),
        (lambda c, p: c[::p], "step"),
        (lambda c, p: len(c[:p]), "needs its number"),
        (lambda c, p: (c * 1).__setitem__(slice(1, 3), c[:3]), "does not broadcast"),
        (lambda c, p: (c * 1).__setitem__(True, 0), "bool"),
        (lambda c, p: (c * 1)[:p].assign(c[:3]), "3 and 2"),
    ],
)
def test_what_cannot_work_is_an_error(action, words):
    with pytest.raises(sprat.Error, match=words):
        sprat.jit(action, device="ref")(normal(6, 3), np.array(2))
