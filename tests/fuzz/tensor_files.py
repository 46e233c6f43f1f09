"""Write seeds for the fuzz target of the same name into the folder given."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

folder = Path(sys.argv[1])
sample = np.arange(6).reshape(2, 3)
for number in (1, 3, 7, 9, 10, 11, 13, 17, 22, 25):
    array = sample.astype(helper.tensor_dtype_to_np_dtype(number))
    onnx.save_tensor(numpy_helper.from_array(array, "x"), folder / f"raw{number}.pb")
    onnx.save_tensor(helper.make_tensor("x", number, array.shape, array), folder / f"typed{number}.pb")
np.save(folder / "plain.npy", sample)
np.save(folder / "fortran.npy", np.asfortranarray(sample).astype(">f4"))
np.savez(folder / "stored.npz", a=sample, b=1.0)
np.savez_compressed(folder / "deflated.npz", a=sample)

port = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [2])
node = helper.make_node("Constant", [], ["x"], value=numpy_helper.from_array(sample))
graph = helper.make_graph([node], "g", [port], [port], [numpy_helper.from_array(sample, "w")])
onnx.save(helper.make_model(graph), folder / "model.onnx")
