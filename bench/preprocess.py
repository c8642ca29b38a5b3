"""What the peers need done to a model by hand: a newer opset, folded constants and shapes."""

import argparse
from pathlib import Path

import onnx
from onnx import helper, version_converter
from onnxruntime.quantization import quant_pre_process

PER_CHANNEL_OPSET = 13


def split_gemms(graph: onnx.GraphProto) -> None:
    """The 4-bit quantizers pass over Gemm, which is what GPT-2's layers are exported as."""
    nodes = []
    for node in graph.node:
        settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        plain = settings.items() <= {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}.items()
        if node.op_type == "Gemm" and plain and len(node.input) == 3:
            product = f"{node.output[0]}_product"
            nodes.append(helper.make_node("MatMul", node.input[:2], [product], node.name))
            nodes.append(helper.make_node("Add", [product, node.input[2]], node.output, product))
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--split-gemms", action="store_true", help="into MatMul and Add")
    options = parser.parse_args()
    model = onnx.load(options.model)
    if any(not o.domain and o.version < PER_CHANNEL_OPSET for o in model.opset_import):
        model = version_converter.convert_version(model, PER_CHANNEL_OPSET)
    partial = options.output.with_suffix(".partial.onnx")
    onnx.save(model, partial)
    # Symbolic shape inference gives up on several of the transformers.
    quant_pre_process(partial, partial, skip_symbolic_shape=True)
    if options.split_gemms:
        model = onnx.load(partial)
        split_gemms(model.graph)
        onnx.save(model, partial)
    partial.rename(options.output)


if __name__ == "__main__":
    main()
