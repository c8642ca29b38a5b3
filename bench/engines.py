"""Load a model in one of the runtimes. Each imports its package only when it is asked for."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oracle import Tensors, open_session, ort

QNN = "QNNExecutionProvider"
# A Snapdragon 8 Gen 2, which also quantizes the inputs and dequantizes the outputs.
HTP = {"htp_arch": "73", "soc_model": "43", "offload_graph_io_quantization": "0"}
OPENVINO_PRODUCTS = {"Convolution", "Deconvolution", "FullyConnected", "MatMul", "RNNSeq"}

Kernel = tuple[str, bool]  # the runtime's name for a product, and whether it multiplies integers


@dataclass
class Loaded:
    run: Callable[[Tensors], Tensors]
    kernels: list[Kernel] = field(default_factory=list)  # in OpenVINO and TVM
    refused: dict[str, str] = field(default_factory=dict)  # QNN's: operators by their nodes' names


def by_name(session: Any) -> Callable[[Tensors], Tensors]:
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def load_onnxruntime(model: Path) -> Loaded:
    return Loaded(by_name(open_session(model, threads=1)))


@functools.cache
def qnn_devices() -> list[Any]:
    import onnxruntime_qnn

    ort.register_execution_provider_library(QNN, onnxruntime_qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == QNN]


def open_on_htp(model: Path, may_fall_back: bool) -> Any:
    import onnxruntime_qnn

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(not may_fall_back)))
    backend = {"backend_path": onnxruntime_qnn.get_qnn_htp_path()}
    options.add_provider_for_devices(qnn_devices(), HTP | backend)
    # Or Python's wrapper answers an error by starting again on the CPU alone.
    return ort.InferenceSession(model, options, enable_fallback=False)


def load_qnn(model: Path) -> Loaded:
    """If the simulator does not take the whole graph, a second session shows what it refuses."""
    try:
        return Loaded(by_name(open_on_htp(model, may_fall_back=False)))
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        if "fallback to CPU EP" not in str(error):
            raise
        session = open_on_htp(model, may_fall_back=True)
        refused = {
            node.name: node.op_type
            for part in session.get_provider_graph_assignment_info()
            if part.ep_name != QNN
            for node in part.get_nodes()
        }
        if not refused:
            raise
        return Loaded(by_name(session), refused=refused)


def load_openvino(model: Path) -> Loaded:
    import openvino

    # Or it computes what is not quantized in bfloat16, on CPUs that have that.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(model, "CPU", settings)

    def run(feed: Tensors) -> Tensors:
        results = compiled(feed)
        return {name: results[port] for port in compiled.outputs for name in port.names}

    kernels = []
    for node in compiled.get_runtime_model().get_ordered_ops():
        facts = node.get_rt_info()
        if facts["layerType"].astype(str) in OPENVINO_PRODUCTS:
            types = {port.get_element_type().get_type_name() for port in node.inputs()[:2]}
            is_integer = types <= {"u8", "i8"}
            kernels.append((facts["originalLayersNames"].astype(str), is_integer))
    return Loaded(run, kernels)


def load_tvm(model: Path) -> Loaded:
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    proto = onnx.load(model)
    stored = {tensor.name for tensor in proto.graph.initializer}
    inputs = [value.name for value in proto.graph.input if value.name not in stored]
    outputs = [value.name for value in proto.graph.output]
    module = from_onnx(proto)
    machine = tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
    kernels = []

    def note_product(call: Any) -> None:
        """The default pipeline compiles each operator for the types that it was imported with."""
        name = getattr(call.op, "name", "") if isinstance(call, tvm.relax.Call) else ""
        if name.startswith(("relax.matmul", "relax.nn.conv")):
            kernels.append((name, "int" in str(call.args[0].ty.dtype)))

    tvm.relax.analysis.post_order_visit(module["main"], note_product)

    def run(feed: Tensors) -> Tensors:
        results = machine["main"](*(tvm.runtime.tensor(feed[name]) for name in inputs))
        results = results if len(outputs) > 1 else [results]
        return {name: result.numpy() for name, result in zip(outputs, results, strict=True)}

    return Loaded(run, kernels)


ENGINES = {
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "qnn": load_qnn,
    "tvm": load_tvm,
}
PACKAGES = {
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
    "qnn": "onnxruntime-qnn",
    "tvm": "apache-tvm",
}
