"""What the benchmark models compile to: no more kernels, scratch or bytes than tests/data/budgets.tsv records.

Runs if $SPRAT_BUDGETS is set. The models are the shared ones, and those that bench/make.py wrote to $SPRAT_WORKLOADS.
SPRAT_BUDGETS=record writes today's figures in place of checking them.
"""

import json
import os
from pathlib import Path

import pytest
from helpers import BUILD, ROOT, SHARED, run_sprat

TABLE = ROOT / "tests/data/budgets.tsv"
HEADER, *ROWS = [line.split("\t") for line in TABLE.read_text().splitlines()]
CODE_SLACK = 1.25  # machine code differs between compilers


def model_path(name):
    for folder in Path(os.environ.get("SPRAT_WORKLOADS", BUILD / "workloads")), SHARED / "models":
        if (folder / name / "model.onnx").exists():
            return folder / name
    pytest.skip(f"{name} is not there")


@pytest.mark.skipif(not os.environ.get("SPRAT_BUDGETS"), reason="$SPRAT_BUDGETS is not set")
@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row[0]}-{row[1]}")
def test_budget(row, tmp_path):
    case, artifact = model_path(row[0]), tmp_path / "model.sprat"
    flags = ["--device", row[1], "--no-verify", *row[2].split()]
    result = run_sprat("compile", case / "model.onnx", "-o", artifact, *flags, status=None)
    if "NVRTC" in result.stderr:
        pytest.skip("there is no NVRTC")
    assert result.returncode == 0, result.stderr
    (plan,) = json.loads(run_sprat("info", artifact, "--json").stdout)["targets"]
    found = [plan["kernels"], plan["scratch_bytes"], plan["weight_bytes"], artifact.stat().st_size]
    if os.environ["SPRAT_BUDGETS"] == "record":
        row[3:] = map(str, found)
        TABLE.write_text("".join("\t".join(each) + "\n" for each in [HEADER, *ROWS]))
    kernels, scratch, weights, size = map(int, row[3:])
    budgets = [kernels, scratch, weights, weights + (size - weights) * CODE_SLACK]
    assert {name: got for name, got, most in zip(HEADER[3:], found, budgets, strict=True) if got > most} == {}
