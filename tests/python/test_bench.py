"""bench/compare.py, on a tiny case. Nothing here depends on how fast anything is."""

import json
import subprocess
import sys

import onnx
import pytest
from helpers import ROOT


def compare(case, tmp_path, *flags):
    brief = ["--threads", "1", "--rounds", "2", "--seconds", "0.01", "--json", tmp_path / "figures.json"]
    result = subprocess.run(
        [sys.executable, ROOT / "bench/compare.py", case.folder, *brief, *flags], capture_output=True, text=True
    )
    return result, json.loads((tmp_path / "figures.json").read_text())["results"]


def test_the_table_has_the_ratio(affine, tmp_path):
    result, figures = compare(affine, tmp_path, "--rate", "0", "500", "--peers", "onnxruntime", "torch")
    assert result.returncode == 0 and "skipping torch.compile" in result.stderr and "Paced at 500 Hz" in result.stdout
    assert [(row["engine"], row["rate"]) for row in figures] == [
        (e, r) for r in (0, 500) for e in ("sprat", "onnxruntime")
    ]
    ratio = next(line for line in result.stdout.splitlines() if line.startswith("| affine")).split("|")[-2]
    assert float(ratio) == pytest.approx(figures[1]["p50_us"] / figures[0]["p50_us"], abs=0.006)


def test_a_wrong_answer_or_a_failure_shows(affine, tmp_path):
    onnx.save_tensor(onnx.numpy_helper.from_array(affine.y * 1.001), affine.data / "output_0.pb")
    result, _ = compare(affine, tmp_path, "--peers")
    assert result.returncode == 1 and "(wrong)" in result.stdout
    result, figures = compare(affine, tmp_path, "--set", "colour=red", "--peers")
    assert result.returncode == 1 and "colour" in figures[0]["failure"]
