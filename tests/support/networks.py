"""Small networks that several test files quantize."""

import numpy as np

from support.builder import Builder


def conv(net, x, inputs, outputs, name=None, size=3, **attributes):
    weight = net.weight(outputs, inputs // attributes.get("group", 1), size, size)
    return net.Conv(
        x, weight, net.normal(outputs) / 4, pads=[size // 2] * 4, name=name, **attributes
    )


def linear(net, x, inputs, outputs, name=None):
    return net.Gemm(x, net.weight(outputs, inputs), net.normal(outputs) / 4, transB=1, name=name)


def residual_cnn(opset=17, dtype=np.float32):
    """A stem, a residual block with a depthwise Conv, a Concat, and a Linear head."""
    net = Builder(opset, dtype=dtype)
    x = net.input("x", [1, 3, 12, 12])
    x = net.Relu(conv(net, x, 3, 16, "/stem/Conv"), name="/stem/Relu")
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], name="/pool/MaxPool")
    y = net.Relu(conv(net, x, 16, 16, "/block/conv1/Conv", group=16), name="/block/Relu")
    y = conv(net, y, 16, 16, "/block/conv2/Conv", size=1)
    x = net.Relu(net.Add(x, y, name="/block/Add"), name="/block/Relu_1")
    sides = [net.Relu(conv(net, x, 16, 16, f"/{side}/Conv")) for side in ("left", "right")]
    x = net.Flatten(net.GlobalAveragePool(net.Concat(*sides, axis=1)))
    net.output(linear(net, x, 32, 10, "/head/Gemm"), 2)
    return net


def perceptron(width=128, depth=3, dtype=np.float32):
    net = Builder(dtype=dtype)
    x = net.input("x", [4, width])
    for index in range(depth):
        x = linear(net, net.Relu(x) if index else x, width, width, f"/linear{index}/Gemm")
    net.output(x, 2)
    return net


def branching():
    """An If with a layer in each branch, one of which reads its weight from outside."""
    net = Builder()
    shared = net.constant(net.weight(16, 8))
    hidden = net.Relu(linear(net, net.input("x", [4, 16]), 16, 16, "outer"))
    taken, other = net.subgraph(), net.subgraph()
    taken.output(taken.MatMul(hidden, shared, name="then"), 2)
    other.output(linear(other, other.Tanh(hidden), 16, 8, "else"), 2)
    condition = net.input("condition", [], bool)
    net.output(net.If(condition, then_branch=taken.graph(), else_branch=other.graph()), 2)
    return net


def wide_cnn():
    """Large enough for integer kernels to pay."""
    net = Builder()
    x = net.input("x", [1, 64, 14, 14])
    for index in range(3):
        x = conv(net, net.Relu(x) if index else x, 64, 64, f"conv{index}")
    net.output(x, 4)
    return net


def recurrent(kind):
    net = Builder()
    gates = {"LSTM": 4, "GRU": 3}[kind]
    weights = [net.weight(1, gates * 128, width) * 16 for width in (64, 128)]
    x = net.node(kind, net.input("x", [8, 1, 64]), *weights, hidden_size=128, name="cell")
    net.output(linear(net, net.Reshape(x, np.array([8, 128])), 128, 8, "head"), 2)
    return net
