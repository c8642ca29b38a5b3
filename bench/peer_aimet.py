"""AIMET as a command: equalization and TF-enhanced ranges, with every layer on 8-bit integers."""

import oracle  # isort: skip (turns ONNX Runtime's telemetry off)

from collections import Counter

import aimet_onnx
import onnx
from aimet_onnx.cross_layer_equalization import equalize_model
from aimet_onnx.quantsim import _apply_constraints, op_outputs_to_ignore
from peer import peer_parser
from weights import FLOAT_LAYERS


def layer_activations(graph: onnx.GraphProto) -> set[str]:
    """The layers' inputs, and the outputs that an integer kernel rounds, after a Relu if any."""
    readers = Counter(name for node in graph.node for name in node.input)
    rectified = {
        node.input[0]: node.output[0]
        for node in graph.node
        if node.op_type == "Relu" and readers[node.input[0]] == 1
    }
    layers = [node for node in graph.node if node.op_type in FLOAT_LAYERS]
    outputs = [node.output[0] for node in layers if node.op_type != "ConvTranspose"]
    inputs = {name for node in layers for name in node.input[:2]}
    return inputs | {rectified.get(name, name) for name in outputs}


def drop_stored_inputs(model: onnx.ModelProto) -> None:
    """Old models list their weights as inputs, which AIMET's export would leave to be fed."""
    stored = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in stored]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, onnx.IR_VERSION_2019_1_22)


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--recipe", choices=["plain", "adaround"], default="plain")
    parser.add_argument("--iterations", type=int, default=10_000, help="of learning, for a layer")
    options = parser.parse_args()
    feeds = list(oracle.read_feeds(options.data))
    model = onnx.load(options.model)
    drop_stored_inputs(model)
    equalize_model(model)
    wanted = layer_activations(model.graph)
    op_outputs_to_ignore.clear()  # or a layer after a Reshape or Gather reads floats
    with _apply_constraints(False):  # or tensors share quantizers, and are switched off together
        sim = aimet_onnx.QuantizationSimModel(
            model,
            quant_scheme="tf_enhanced",
            dummy_input=feeds[0],
            session_options_kwargs={"intra_op_num_threads": options.threads},
        )
    for name in sim.activation_names:
        sim.qc_quantize_op_dict[name].enabled = name in wanted
    sim._export_data_movement_op_output_quantizers = False  # or the export adds others
    sim.compute_encodings(feeds)
    if options.recipe == "adaround":
        aimet_onnx.apply_adaround(sim, feeds, options.iterations)
        sim.compute_encodings(feeds)
    onnx.save(sim.to_onnx_qdq(prequantize_constants=True), options.output)


if __name__ == "__main__":
    main()
