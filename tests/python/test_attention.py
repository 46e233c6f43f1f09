"""Attention runs in one pass, and means what its operators mean."""

import platform

import pytest
from attention_cases import CASES, Case, assert_agree, turns

import sprat


def compiled(name, device, folder, **options):
    case = Case(name)
    dims = {key: (min(sizes), max(sizes)) for key, sizes in case.ranges.items()}
    model = sprat.compile(case.proto.SerializeToString(), device, dims=dims, dump=folder, **options)
    is_prologue = (name, device) == ("decoding_halves", "cuda")  # small attention on tensor cores joins its matmul
    assert ("  attention f" in next(folder.glob("**/*-kernels.ir")).read_text()) != is_prologue
    return model


def assert_right_at_each_size(name, model):
    for turn in turns(name):
        case = Case(name, turn)
        assert_agree(*model(case.feeds).values(), case.expected())


@pytest.mark.parametrize("name", CASES)
def test_each_spelling(name, device, tmp_path):
    device = device.replace("opencl", "opencl:gpu,group=64")  # on a processor, small attention is not fused
    device = device.replace("vulkan", "vulkan:gpu,subgroup=4")  # nor is it with cooperative matrices
    assert_right_at_each_size(name, compiled(name, device, tmp_path))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")
@pytest.mark.parametrize("target", ["cpu:x86-64", "cpu:x86-64-v3"])
@pytest.mark.parametrize("name", ["odd_sizes", "nan_guard", "varying_with_a_past"])
def test_narrower_vectors(name, target, tmp_path):
    assert_right_at_each_size(name, compiled(name, target, tmp_path))


@pytest.mark.parametrize("name", ["decoding", "padded_on_the_left"])
def test_any_number_of_threads_gives_the_same_bits(name, tmp_path):
    compiled(name, "cpu", tmp_path).save(tmp_path / "model.sprat")
    results = [sprat.load(tmp_path / "model.sprat", "cpu", threads=count)(Case(name).feeds) for count in (1, 3)]
    assert len({y.tobytes() for result in results for y in result.values()}) == 1
