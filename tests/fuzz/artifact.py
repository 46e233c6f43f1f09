"""Writes seeds for artifact.c into the folder given: the kept artifact, and a small one with variants."""

import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import onnx
from helpers import ROOT, make_model, run_sprat
from onnx import TensorProto, helper

corpus = Path(sys.argv[1])
shutil.copy(ROOT / "tests/data/version-1.sprat", corpus)

x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"]) for name in "xy")
source = corpus / "variants.onnx"
onnx.save(make_model([helper.make_node("Neg", ["x"], ["y"])], [x], [y]), source)
variants = ["--variant", "--dim", "n=2", "--variant", "--dim", "n=3"]
run_sprat("compile", source, "-o", corpus / "variants.sprat", "--device", "opencl:gpu", "--no-verify", *variants)
source.unlink()
