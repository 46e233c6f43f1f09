"""einops's notation, as a reshape, a permutation and another reshape."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sprat.errors import InvalidError

if TYPE_CHECKING:
    from sprat.tensor import Tensor


def _groups(side: str) -> list[list[str]]:
    """The names within each axis. An axis of size 1 has none."""
    if not re.fullmatch(r"(\([\w.\s]*\)|[\w.\s])*", side):
        raise InvalidError(f"rearrange: cannot read {side!r}")
    axes = re.findall(r"\([^)]*\)|[\w.]+", side)
    return [[name for name in axis.strip("()").split() if name != "1"] for axis in axes]


def rearrange(x: Tensor, formula: str, given: Mapping[str, Any]) -> Tensor:
    left, _, right = formula.partition("->")
    unnamed = " ".join(f".{i}" for i in range(x.ndim - len(_groups(left)) + 1))
    before, after = (_groups(side.replace("...", f" {unnamed} ")) for side in (left, right))
    names, wanted = (list(itertools.chain(*groups)) for groups in (before, after))
    if len(before) != x.ndim:
        raise InvalidError(f"rearrange: {formula!r} does not fit shape {list(x.shape)}")
    if sorted(set(names)) != sorted(wanted) or len(names) != len(wanted) or not set(given) <= set(names):
        raise InvalidError(f"rearrange: each side of {formula!r} must have every name once")
    sizes = dict(given)
    for axis, group in reversed(list(enumerate(before))):
        if sum(name not in given for name in group) > 1:
            raise InvalidError(f"rearrange: give the sizes of all but one of {', '.join(group)}")
        x = x.unflatten(axis, [given.get(name, -1) for name in group])
        sizes.update(zip(group, x.shape[axis:]))
    return x.permute([names.index(name) for name in wanted]).reshape(
        [math.prod(map(sizes.__getitem__, group)) for group in after]
    )
