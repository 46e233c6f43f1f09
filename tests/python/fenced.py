"""Running a model with each port against a page that cannot be touched, so that an overrun is a crash."""

import ctypes
import mmap
import multiprocessing

import numpy as np

import sprat


def fenced(array, at_end):
    """A copy that has a forbidden page just after its last byte, or just before its first."""
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (0, mmap.PAGESIZE + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + fence), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (room - array.nbytes) * at_end
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def spoilt(array):
    return np.full_like(array, np.nan if array.dtype.kind == "f" else 99)


def step_between_fences(path, device, inputs):
    model = sprat.compile(path, device)
    plain = model(inputs)
    for at_end in (False, True):
        model({name: spoilt(x) for name, x in inputs.items()})
        model.bind({name: fenced(spoilt(y), at_end) for name, y in plain.items()})
        results = model({name: fenced(x, at_end) for name, x in inputs.items()})
        assert all(results[name].tobytes() == y.tobytes() for name, y in plain.items())


def gives_the_same_bits(path, device, inputs):
    """Whether it does so between fences, in buffers aligned only to their elements, and after a step on NaNs."""
    process = multiprocessing.get_context("spawn").Process(target=step_between_fences, args=(path, device, inputs))
    process.start()
    process.join()
    return process.exitcode == 0
