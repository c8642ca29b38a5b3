"""How much of a written model runs on integers, read from its graph and not from a report."""

import math
from pathlib import Path

import onnx

FLOAT_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
INTEGER_LAYERS = {"ConvInteger", "MatMulInteger"}
CARRIERS = {"DequantizeLinear", "QuantizeLinear", "Identity", "Cast"}
CARRIERS |= {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "MaxPool"}
WIDE_TYPES = {onnx.TensorProto.INT16, onnx.TensorProto.UINT16}


def count_weights(model: Path) -> tuple[int, int]:
    """The layers' weights that are integers and meet an 8-bit input, and all of them."""
    graph = onnx.load(model, load_external_data=False).graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    makers = {name: node for node in graph.node for name in node.output}

    def trace(name: str) -> tuple[str, bool]:
        """Where a value comes from, and whether it has 8 bits or fewer on the way."""
        narrow = False
        while (node := makers.get(name)) and node.op_type in CARRIERS:
            if node.op_type == "DequantizeLinear":
                types = {stored[part].data_type for part in node.input if part in stored}
                narrow |= not types & WIDE_TYPES
            name = node.input[0]
        return name, narrow

    integer = total = 0
    for node in graph.node:
        if node.op_type == "MatMulNBits":
            total += math.prod(a.i for a in node.attribute if a.name in ("K", "N"))
        elif node.op_type in FLOAT_LAYERS | INTEGER_LAYERS:
            (_, narrow_input), (weight, narrow_weight) = map(trace, node.input[:2])
            count = math.prod(stored[weight].dims) if weight in stored else 0
            total += count
            integer += count * (node.op_type in INTEGER_LAYERS or (narrow_input and narrow_weight))
    return integer, total
