"""Running a model on the CPU with each port against a page that cannot be touched, so that an overrun is a crash."""

import ctypes
import mmap
import multiprocessing

import numpy as np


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


def step_between_fences(path, inputs):
    import sprat  # the tests of other devices need only the program

    model = sprat.compile(path, "cpu")
    plain = model(inputs)
    for at_end in (False, True):
        model.bind({name: fenced(np.ones_like(y), at_end) for name, y in plain.items()})
        results = model({name: fenced(x, at_end) for name, x in inputs.items()})
        assert all(results[name].tobytes() == y.tobytes() for name, y in plain.items())


def stays_inside_its_ports(path, inputs):
    """Whether a step gives the same bits between fences, where buffers are aligned only to their elements."""
    process = multiprocessing.get_context("fork").Process(target=step_between_fences, args=(path, inputs))
    process.start()
    process.join()
    return process.exitcode == 0
