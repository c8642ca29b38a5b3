"""Small generated transformers."""

import numpy as np
import onnx

from support.builder import Builder

VOCABULARY, WIDTH, HEADS, LENGTH = 300, 32, 2, 7
PAD = 0


def ints(*numbers):
    return np.array(numbers, np.int64)


def linear(net, x, inputs, outputs, name):
    product = net.MatMul(x, net.weight(outputs, inputs).T.copy(), name=name)
    return net.Add(product, net.normal(outputs) / 4)


def normalize(net, x):
    return net.LayerNormalization(x, 1 + net.normal(WIDTH) / 8, net.normal(WIDTH) / 8)


def encoder():
    """One block. The padding token's embedding is far larger than the rest."""
    net = Builder(opset=20)
    table = net.normal(VOCABULARY, WIDTH)
    table[PAD] *= 100
    x = net.Gather(table, net.input("input_ids", ["b", "s"], np.int64), name="embed")
    mask = net.Cast(net.input("attention_mask", ["b", "s"], np.int64), to=onnx.TensorProto.BOOL)
    query, key, value = (
        net.Transpose(
            net.Reshape(linear(net, x, WIDTH, WIDTH, name), ints(0, 0, HEADS, -1)), perm=order
        )
        for name, order in [("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])]
    )
    scores = net.Mul(net.MatMul(query, key, name="scores"), np.float32(0.25))
    scores = net.Where(net.Unsqueeze(mask, ints(1, 2)), scores, np.float32(-1e9))
    mixed = net.Transpose(net.MatMul(net.Softmax(scores), value, name="mix"), perm=[0, 2, 1, 3])
    attended = linear(net, net.Reshape(mixed, ints(0, 0, -1)), WIDTH, WIDTH, "out")
    x = normalize(net, net.Add(x, attended))
    inner = net.Gelu(linear(net, x, WIDTH, 64, "up"))
    net.output(normalize(net, net.Add(x, linear(net, inner, 64, WIDTH, "down"))), 3)
    return net.model(), table


def language_model(width=WIDTH, head="transpose", cache=False, dtype=np.float32):
    net = Builder(dtype=dtype)
    weights = net.weight(VOCABULARY, width) * 2
    table = net.constant(weights)
    ids = net.input("input_ids", ["b", "s"], np.int64)
    net.input("attention_mask", ["b", "total" if cache else "s"], np.int64)
    x = net.Gather(table, ids, name="embed")
    x = net.Tanh(net.Mul(x, np.array(4, dtype)))
    if head == "gemm":
        rows = net.Gemm(net.Flatten(x, axis=2), net.Transpose(table), name="head")
        net.Reshape(rows, ints(-1, LENGTH, VOCABULARY), outputs=["logits"])
    else:
        turned = weights.T.copy() if head == "copy" else net.Transpose(table, perm=[1, 0])
        net.MatMul(x, turned, name="head", outputs=["logits"])
    net.output("logits", 3)
    if cache:
        past = net.input("past_key_values.0.key", ["b", 1, "past", width])
        net.output(net.Concat(past, net.Unsqueeze(x, ints(1)), axis=2), 4)
    return net.model()
