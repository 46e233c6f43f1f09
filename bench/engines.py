"""How each engine runs a case: a function from the case to one step, from host memory to host memory.

Every engine gets its inputs where it reads them fastest, before the clock starts, and runs them all again each step.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports as soon as it is imported

Step = Callable[[], Iterable[Any]]


@dataclass
class Task:
    case: Path
    inputs: list[NDArray[Any]]
    device: str
    threads: int
    options: dict[str, str]  # sprat's
    kernels: int | None = None  # set by an engine that knows

    @property
    def model(self) -> Path:
        return self.case / "model.onnx"


def run_sprat(task: Task) -> Step:
    import sprat

    options: dict[str, Any] = {"threads": task.threads, **task.options}
    model = sprat.compile(task.model, task.device, **options)
    feed = dict(zip(model.inputs, task.inputs))
    model(feed)
    task.kernels = model.plans[0].kernels
    try:
        for name, buffer in model.input_buffers().items():
            buffer[...] = feed[name]
    except ValueError:  # its shapes are not fixed
        model.bind(feed)
    return lambda: model().values()


def run_onnxruntime(task: Task) -> Step:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = task.threads, 3
    session = ort.InferenceSession(task.model, options, providers=["CPUExecutionProvider"])
    feed = {port.name: x for port, x in zip(session.get_inputs(), task.inputs)}
    return lambda: session.run(None, feed)


def run_openvino(task: Task) -> Step:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # importing would report usage otherwise
    import openvino as ov

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": task.threads,
        "ENABLE_HYPER_THREADING": True,  # or else it may use fewer threads than it is given
    }
    request = ov.Core().compile_model(task.model, "CPU", settings).create_infer_request()
    request.infer(task.inputs)  # copies them to its own tensors, where they stay
    return lambda: request.infer(share_outputs=True).to_tuple()


def port_names(task: Task) -> tuple[list[str], list[str]]:
    graph = onnx.load(task.model, load_external_data=False).graph
    weights = {weight.name for weight in graph.initializer}
    return [port.name for port in graph.input if port.name not in weights], [port.name for port in graph.output]


def run_mnn(task: Task) -> Step:
    import _tools  # MNN's converter, without the Python wrapper that reports usage
    import MNN

    with tempfile.TemporaryDirectory() as folder:
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", str(task.model), "--MNNModel", f"{folder}/model.mnn"])
        interpreter = MNN.Interpreter(f"{folder}/model.mnn")
    session = interpreter.createSession({"backend": "CPU", "numThread": task.threads, "precision": "high"})
    input_names, output_names = port_names(task)

    def on_host(array: NDArray[Any]) -> Any:
        return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)

    inputs = [(interpreter.getSessionInput(session, name), on_host(x)) for name, x in zip(input_names, task.inputs)]
    outputs = [interpreter.getSessionOutput(session, name) for name in output_names]
    results = [on_host(np.zeros(output.getShape(), np.float32)) for output in outputs]

    def step() -> list[Any]:
        for tensor, values in inputs:  # a step may overwrite them
            tensor.copyFrom(values)
        interpreter.runSession(session)
        for output, result in zip(outputs, results):
            output.copyToHostTensor(result)
        return [result.getNumpyData() for result in results]

    return step


def run_ncnn(task: Task) -> Step:
    """With its default options, which store and multiply in float16. The program pnnx converts the float32 model once,
    and the result is kept beside it."""
    import ncnn

    source = task.case.with_name(task.case.name.removesuffix("-f16") + "-f32") / "model.onnx"
    converted = [source.with_suffix(".ncnn.param"), source.with_suffix(".ncnn.bin")]
    if not all(path.exists() for path in converted):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["pnnx", shutil.copy(source, folder)], cwd=folder, check=True, capture_output=True)
            for path in converted:
                shutil.copy(Path(folder, path.name), path)
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    if not ncnn.get_gpu_count() or net.load_param(str(converted[0])) or net.load_model(str(converted[1])):
        raise RuntimeError("ncnn could not load the model on Vulkan")
    arrays = [x[0].astype(np.float32) for x in task.inputs]
    inputs = [ncnn.Mat(x).clone() for x in arrays]

    def step() -> list[Any]:
        with net.create_extractor() as extractor:
            for name, x in zip(net.input_names(), inputs):
                extractor.input(name, x)
            return [np.array(extractor.extract(name)[1], task.inputs[0].dtype)[None] for name in net.output_names()]

    return step


def run_litert(task: Task) -> Step:
    """With XNNPACK. The program onnx2tf converts the model, and has it take images with their channels last."""
    from ai_edge_litert.interpreter import Interpreter

    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(task.model, folder)  # the converter rewrites its input
        subprocess.run(["onnx2tf", "-i", copy, "-o", folder, "--non_verbose"], cwd=folder, check=True)
        converted = Path(folder, "model_float32.tflite").read_bytes()
    interpreter = Interpreter(model_content=converted, num_threads=task.threads)
    interpreter.allocate_tensors()
    for port, x in zip(interpreter.get_input_details(), task.inputs):
        interpreter.set_tensor(port["index"], x if tuple(port["shape"]) == x.shape else np.moveaxis(x, 1, -1).copy())
    outputs = [port["index"] for port in interpreter.get_output_details()]

    def step() -> list[Any]:
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return step


def run_tinygrad(task: Task) -> Step:
    os.environ.setdefault("DEV", {"cpu": "CPU", "cuda": "CUDA", "opencl": "CL"}[task.device.split(":")[0]])
    os.environ["CPU_COUNT"] = str(task.threads)
    from tinygrad import Device, Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    runner = OnnxRunner(task.model)

    def forward(*inputs: Any) -> list[Any]:
        outputs = runner({name: x.to(Device.DEFAULT) for name, x in zip(runner.graph_inputs, inputs)})
        return [y.contiguous().realize() for y in outputs.values()]

    captured = TinyJit(forward, prune=True)
    inputs = [Tensor(x, device="NPY").realize() for x in task.inputs]
    return lambda: [y.numpy() for y in captured(*inputs)]


def run_torch(task: Task) -> Step:
    """torch.compile, captured as one CUDA graph together with the copies from and to pinned memory."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")  # other models are compiling beside this one
    import make
    import torch

    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = task.options.get("tf32") == "1"
    index = task.device.partition(":")[2]
    torch.cuda.set_device(int(index) if index.isdigit() else 0)
    name, _, suffix = task.case.name.rpartition("-")
    module = make.build(name)[0].to("cuda", torch.float16 if suffix == "f16" else torch.float32)
    compiled = torch.compile(module, dynamic=False)
    pinned_inputs = [torch.from_numpy(x).pin_memory() for x in task.inputs]
    inputs = [x.cuda() for x in pinned_inputs]

    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    torch.cuda.set_stream(stream)
    for _ in range(3):
        output = compiled(*inputs)
    pinned_output = torch.empty(output.shape, dtype=output.dtype, pin_memory=True)
    stream.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for on_device, pinned in zip(inputs, pinned_inputs):
            on_device.copy_(pinned, non_blocking=True)
        output = compiled(*inputs)
        pinned_output.copy_(output, non_blocking=True)
    results = [pinned_output.numpy()]

    # The graph holds addresses only, so the step keeps their owners alive.
    def step(_owners: object = (compiled, pinned_inputs, inputs, output)) -> list[Any]:
        graph.replay()
        stream.synchronize()
        return results

    return step


@dataclass
class Engine:
    title: str
    package: str
    devices: tuple[str, ...]
    prepare: Callable[[Task], Step]


ENGINES = {
    "sprat": Engine("sprat", "numpy", ("cpu", "cuda", "vulkan", "opencl"), run_sprat),
    "onnxruntime": Engine("ONNX Runtime", "onnxruntime", ("cpu",), run_onnxruntime),
    "openvino": Engine("OpenVINO", "openvino", ("cpu",), run_openvino),
    "mnn": Engine("MNN", "MNN", ("cpu",), run_mnn),
    "ncnn": Engine("ncnn", "ncnn", ("vulkan",), run_ncnn),
    "litert": Engine("LiteRT", "ai_edge_litert", ("cpu",), run_litert),
    "tinygrad": Engine("tinygrad", "tinygrad", ("cpu", "cuda", "opencl"), run_tinygrad),
    "torch": Engine("torch.compile", "torch", ("cuda",), run_torch),
}
