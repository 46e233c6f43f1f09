"""Writes seeds for artifact.c into the folder given: the kept artifact, and small ones with each kind of record."""

import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import numpy as np
import onnx
from helpers import ROOT, make_model, run_sprat, save_counter
from onnx import TensorProto, helper

corpus = Path(sys.argv[1])
source = corpus / "source.onnx"


def compile_seed(name: str, *flags: str) -> None:
    run_sprat("compile", source, "-o", corpus / f"{name}.sprat", "--device", "opencl:gpu", "--no-verify", *flags)


shutil.copy(ROOT / "tests/data/version-1.sprat", corpus)

x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"]) for name in "xy")
onnx.save(make_model([helper.make_node("Neg", ["x"], ["y"])], [x], [y]), source)
compile_seed("variants", "--variant", "--dim", "n=2", "--variant", "--dim", "n=3")

compile_seed("ranges", "--dim", "n=0..9")

save_counter(source)
compile_seed("state", "--state", "next=total")
compile_seed("stages", "--state", "next=total", "--device", "opencl:gpu+opencl:gpu", "--cut", "next")

model = make_model([helper.make_node("NonZero", ["x"], ["y"])], {"x": np.ones(3, bool)}, {"y": np.ones((1, 3), int)})
helper.set_model_props(model, {"key": "value"})
onnx.save(model, source)
compile_seed("sized-at-run-time")
source.unlink()
