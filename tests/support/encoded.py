"""Models put together from encoded fields, which can be wrong or huge at little cost."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from support.builder import Builder


def small_model():
    net = Builder()
    net.output(net.MatMul(net.input("x", [1, 32]), net.constant(net.weight(32, 16), "w")), 2)
    return net.model()


def field(number, payload):
    header = bytearray([number << 3 | 2])
    size = len(payload)
    while size >= 128:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes(header) + bytes([size]) + payload


def file_with(tool, graph_fields):
    """A small model whose graph has these encoded fields too."""
    model = small_model()
    graph = model.graph.SerializeToString() + graph_fields
    model.ClearField("graph")
    path = tool.fresh(".onnx")
    path.write_bytes(model.SerializeToString() + field(7, graph))
    return path


def sparse(indices, dims=(2, 3)):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), "sparse")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), dims)


def part(number, message):
    return field(number, message.SerializeToString())


def weight(**fields):
    return part(5, TensorProto(**{"name": "bad", "data_type": 1} | fields))
