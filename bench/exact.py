"""The reference for quantised models."""

from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray


def run_exactly(model: onnx.ModelProto, feed: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """ONNX Runtime's unoptimised run. The model's int8 weights become uint8, whose products never saturate."""
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.INT8:
            raised = onnx.numpy_helper.to_array(weight).view(np.uint8) ^ np.uint8(128)
            weight.CopyFrom(onnx.numpy_helper.from_array(raised, weight.name))
    del model.graph.value_info[:]
    return list(ort.InferenceSession(model.SerializeToString(), options).run(None, feed))
