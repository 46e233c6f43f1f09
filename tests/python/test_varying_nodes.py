"""ONNX's node tests again, with sizes that are not known when compiling, and no input's value known either.

An operator may refuse that if fixed_operands.txt lists it. The case is then tried with less left open, and must be
right as soon as it is accepted. The CPU takes every 32nd case, unless $SPRAT_ALL_NODE_TESTS is set.
"""

import os
import re
from pathlib import Path

import onnx
import pytest
from helpers import read_pb, run_sprat
from node_cases import SUITE
from onnx_cases import run_folder
from test_node_suite import CASES, REFUSALS, judge

LISTED = Path(__file__).with_name("fixed_operands.txt").read_text().splitlines()
FIXED_OPERANDS = dict(line.split(maxsplit=1) for line in LISTED if line and not line.startswith("#"))

# These are refused whatever the sizes, once their conditions and counts are not known.
CONTROL_REFUSALS = {
    "test_if_opt": "output 'sequence' depends on a condition that varies",
    "test_if_seq": "output 'res' depends on a condition that varies",
    "test_loop11": "--const trip_count",
}

ACCEPTED = [case for case in CASES if case not in REFUSALS | CONTROL_REFUSALS]
STEP = 1 if os.environ.get("SPRAT_ALL_NODE_TESTS") else 32
RUNS = [("ref", case) for case in ACCEPTED] + [("cpu", case) for case in ACCEPTED[::STEP]]

# Which axes are left open, by the input's place, its value and the axis.
OPENINGS = [
    lambda place, x, axis: True,
    lambda place, x, axis: place == 0 or x.ndim > 1,
    lambda place, x, axis: place == 0,
    lambda place, x, axis: place == 0 and axis != 1,
    lambda place, x, axis: place == 0 and axis == 0,
    lambda place, x, axis: False,
]


def open_shapes(model, values, is_open):
    """Take the declared sizes out of a model, and return the flags that give ranges. A size of 1 stays, since it may
    be there to broadcast."""
    flags = []
    for place, x in values.items():
        declared = model.graph.input[place]
        declared.type.tensor_type.ClearField("shape")
        sizes = [f"0..{2 * n + 3}" if n != 1 and is_open(place, x, axis) else str(n) for axis, n in enumerate(x.shape)]
        if sizes:
            flags += ["--shape", f"{declared.name}={'x'.join(sizes)}"]
        else:
            declared.type.tensor_type.shape.SetInParent()
    return flags


def run_open(kind, case, folder):
    """Run a case with as much left open as it takes. Returns the operators that refused on the way."""
    model, data, refusers = onnx.load(SUITE / case / "model.onnx"), SUITE / case / "test_data_set_0", set()
    if not all(declared.type.HasField("tensor_type") for declared in model.graph.input):
        pytest.skip("a sequence or optional input has the shapes that it is given")
    names = [declared.name for declared in model.graph.input]
    values = {place: read_pb(data / f"input_{place}.pb") for place in range(len(names))}
    openings, room = list(OPENINGS), 8
    while True:
        flags = open_shapes(model, values, openings[0])
        for place, name in enumerate(names):
            flags += ["--input" if place in values else "--const", f"{name}={data}/input_{place}.pb"]
        onnx.save(model, folder / "model.onnx")
        # A model with variants is compiled at once, and does not fall back on the shapes and values that it is given.
        flags += ["--room", room, "--set", "variant=1"]
        result = run_folder(folder / "model.onnx", folder, folder, kind, *flags, status=None)
        if result.returncode == 0:
            return refusers
        if (needed := re.search(r"needs room for (\d+)", result.stderr)) and int(needed[1]) > room:
            room = int(needed[1])
            continue
        # These compute a size of 1 from the others, and a size that varies does not broadcast.
        if re.fullmatch("test_linear_attention.*_expanded", case) and "but are 1 and" in result.stderr:
            del openings[0]
            continue
        assert result.returncode == 1 and re.search("must be fixed|is fixed|--const", result.stderr), result.stderr
        refusers.add(re.findall(r"node '[^']*' \((\S+)\)", result.stderr)[-1])
        if wanted := re.search(r"--const (\S+)=FILE", result.stderr):
            del values[names.index(wanted[1])]
        else:
            del openings[0]
            assert openings, result.stderr


@pytest.mark.parametrize(("kind", "case"), RUNS)
def test_node(kind, case, tmp_path):
    refusers = run_open(kind, case, tmp_path)
    judge(case, tmp_path)
    assert refusers <= set(FIXED_OPERANDS), f"{refusers - set(FIXED_OPERANDS)} refused"


@pytest.mark.parametrize("case", CONTROL_REFUSALS)
def test_control_flow_that_needs_its_values(case, tmp_path):
    flags = "--room", 8, "--device", "cpu", "-o", tmp_path / "model.sprat"
    assert CONTROL_REFUSALS[case] in run_sprat("compile", SUITE / case / "model.onnx", *flags, status=1).stderr
