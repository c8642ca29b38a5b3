"""TensorRT's documented rules for explicit quantization, as a lint."""

import onnx
from onnx import TensorProto, numpy_helper

from support.quantized import graphs

LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
CODES = {TensorProto.INT8, TensorProto.FLOAT8E4M3FN, TensorProto.INT4}


def attribute(node, name, default):
    return next((each.i for each in node.attribute if each.name == name), default)


def pair_violations(node, stored):
    codes, scale, zero_point = (stored.get(name) for name in [*node.input, ""][:3])
    if scale is None:
        yield "a computed scale"
        return
    dtype = next((each.data_type for each in (codes, zero_point) if each), TensorProto.UINT8)
    block, axis = attribute(node, "block_size", 0), attribute(node, "axis", 1)
    if node.op_type == "DequantizeLinear" and dtype not in CODES:
        yield f"{TensorProto.DataType.Name(dtype)} codes"
    if zero_point and numpy_helper.to_array(zero_point).astype(float).any():
        yield "a zero point"
    if not (numpy_helper.to_array(scale) > 0).all():
        yield "a scale that is not positive"
    if codes is None and numpy_helper.to_array(scale).size > 1:
        yield "an activation with several scales"
    if bool(block) != (dtype == TensorProto.INT4):
        yield "int4 without blocks, or blocks of another type"
    if block and (block not in (64, 128) or len(codes.dims) != 2 or codes.dims[axis] % block):
        yield f"blocks of {block} in {list(codes.dims)}"


def layer_violations(node, stored, sources):
    def decoder(name):
        source = sources.get(name)
        while source and source.op_type in ("Transpose", "Reshape", "Flatten"):
            source = sources.get(source.input[0])
        return source if source and source.op_type == "DequantizeLinear" else None

    decoders = [each for each in map(decoder, node.input[:2]) if each]
    if len(decoders) != 1 or decoders[0].input[0] not in stored:
        return
    if node.op_type.startswith("Conv") or not attribute(decoders[0], "block_size", 0):
        yield "weights alone that are not in blocks on a matrix product"


def violations(model, source):
    """`source` is the float model."""
    nodes = [node for graph in graphs(model.graph) for node in graph.node]
    stored = {each.name: each for graph in graphs(model.graph) for each in graph.initializer}
    sources = {name: node for node in nodes for name in node.output}
    original = [node for graph in graphs(source.graph) for node in graph.node]
    is_half = any(each.data_type == TensorProto.FLOAT16 for each in source.graph.initializer)
    found = set()
    for node in nodes:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            found |= set(pair_violations(node, stored))
            scale = stored.get(node.input[1])
            if is_half and scale and scale.data_type != TensorProto.FLOAT16:
                found.add("a float32 scale in a float16 model")
        elif node.op_type in LAYERS:
            found |= set(layer_violations(node, stored, sources))
        elif any(word in node.op_type for word in ("QLinear", "Integer", "Quantize", "NBits")):
            found.add(node.op_type)
    casts = [sum(node.op_type == "Cast" for node in part) for part in (nodes, original)]
    if is_half and casts[0] > casts[1]:
        found.add("Casts added to a float16 model")
    onnx.checker.check_model(model, full_check=True)
    return found
