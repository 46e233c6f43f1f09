"""The `onnx.backend` interface. This module needs the package onnx."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from sprat._providers import Provider
from sprat.errors import InvalidError, UnavailableError
from sprat.inference_session import InferenceSession
from sprat.model import devices


def _split(device: str) -> tuple[str, str]:
    kind, _, index = device.upper().partition(":")
    return kind, index or "0"


class SpratRep(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping by name, a list in the graph's order, or the only array."""
        if not isinstance(inputs, Mapping):
            names = [port.name for port in self.session.get_inputs()]
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) > len(names):
                raise InvalidError(f"got {len(values)} inputs; the model has {names}")
            inputs = dict(zip(names, values))
        outputs = namedtupledict("Outputs", [port.name for port in self.session.get_outputs()])
        return outputs(*self.session.run(None, inputs))


class SpratBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind, index = _split(device)
        return kind == "CPU" or (kind == "CUDA" and any(here.name == f"cuda:{index}" for here in devices()))

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> SpratRep:
        if not cls.supports_device(device):
            raise UnavailableError(f"there is no device {device}")
        kind, index = _split(device)
        provider: Provider = (f"{kind}ExecutionProvider", {"device_id": index})
        return SpratRep(InferenceSession(model, providers=[provider]))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:  # fmt: skip
        given = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        opsets = [opset, helper.make_opsetid(node.domain, 1)] if node.domain else [opset]
        return cls.prepare(helper.make_model(graph, opset_imports=opsets), device).run(arrays)


is_compatible = SpratBackend.is_compatible
prepare = SpratBackend.prepare
run_model = SpratBackend.run_model
run_node = SpratBackend.run_node
supports_device = SpratBackend.supports_device
