"""Fills in the output shapes that an ONNX file leaves open, by importing it at a few sizes. Nothing is compiled."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from sprat import _core
from sprat.errors import Error
from sprat.model import Options, Port, _port, _shape_options, make_options

Size = int | str | None
_Sizes = dict[int | str, int]  # by the name of an open size, or by its axis if it has none


def _trial_sizes(inputs: Sequence[Port], fixed: dict[str, int]) -> list[_Sizes]:
    """Two sets with no size in common, then ones. Strided networks want multiples of 32 on all but the first axis."""
    axes = {
        size or axis: axis for port in inputs for axis, size in enumerate(port.shape or ()) if not isinstance(size, int)
    }
    trials = [
        {key: (32 if axis else 1) * (start + i) for i, (key, axis) in enumerate(axes.items())} for start in (2, 9)
    ]
    return [{**sizes, **fixed} for sizes in [*trials, dict.fromkeys(axes, 1)]]  # type: ignore[dict-item]


def _import_at(source: Path | bytes, inputs: Sequence[Port], sizes: _Sizes, options: Options) -> list[Port]:
    shapes = {
        port.name: [size if isinstance(size, int) else sizes[size or axis] for axis, size in enumerate(port.shape)]
        for port in inputs
        if port.shape is not None
    }
    handle = _core.open(
        bytes(source), isinstance(source, Path), [*make_options(device="ref"), *options, *_shape_options(shapes)]
    )
    return [_port(*port) for port in _core.describe(handle)["outputs"]]


def _merge(declared: Size, seen: list[Size], trials: list[_Sizes]) -> Size:
    if isinstance(seen[0], int) and seen.count(seen[0]) == len(seen):
        return seen[0]
    followed = (key for key in trials[0] if isinstance(key, str) and seen == [sizes[key] for sizes in trials])
    return next(followed, None) if declared is None else declared


def infer_outputs(
    source: Path | bytes, inputs: Sequence[Port], outputs: Sequence[Port], fixed: dict[str, int], options: Options
) -> list[Port]:
    """A size that is the same in every trial is a number, and one that follows an input's takes its name."""
    trials, results = [], []
    for sizes in _trial_sizes(inputs, fixed):
        with contextlib.suppress(Error):  # the model may not take these sizes
            results.append(_import_at(source, inputs, sizes, options))
            trials.append(sizes)
    if len(results) < 2:
        return list(outputs)
    inferred = []
    for port, *found in zip(outputs, *results):
        shapes = [each.shape for each in found]
        if None not in shapes and len({len(shape) for shape in shapes}) == 1:
            declared = port.shape if port.shape and len(port.shape) == len(shapes[0]) else [None] * len(shapes[0])
            port = port._replace(shape=tuple(_merge(size, seen, trials) for size, *seen in zip(declared, *shapes)))
        inferred.append(port._replace(dtype=found[0].dtype))
    return inferred
