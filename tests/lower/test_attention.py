"""`fuse_attention` changes no result, and leaves alone what MultiHeadAttention cannot say."""

import numpy as np
import onnx
import pytest
from support import oracle
from support.builder import Builder

HEADS, WIDTH = 2, 4


def attention(keys=512, key_perms=((0, 2, 3, 1),), mask=False, axis=-1, value_factor=None):
    net = Builder()
    x = net.input("x", ["batch", keys, HEADS * WIDTH])

    def heads(*perms):
        value = net.MatMul(x, net.weight(HEADS * WIDTH, HEADS * WIDTH))
        value = net.Reshape(value, np.array([0, -1, HEADS, WIDTH]))
        for perm in perms:
            value = net.Transpose(value, perm=perm)
        return value

    query = net.Mul(np.float32(1.5), heads((0, 2, 1, 3)))
    scores = net.Div(net.MatMul(query, net.Mul(heads(*key_perms), np.float32(0.7))), np.float32(3))
    scores = net.Add(scores, net.normal(keys)) if mask else scores
    values = heads((0, 2, 1, 3))
    values = net.Mul(values, np.float32(value_factor)) if value_factor else values
    mixed = net.Transpose(net.MatMul(net.Softmax(scores, axis=axis), values), perm=(0, 2, 1, 3))
    net.output(net.Reshape(mixed, np.array([0, keys, HEADS * WIDTH])), 3)
    return net.model(), {"x": net.normal(2, keys, HEADS * WIDTH)}


@pytest.mark.parametrize(
    "options, qconfig, is_fused",
    [
        ({}, "", True),
        ({"key_perms": ((0, 2, 1, 3), (0, 1, 3, 2))}, "", True),
        ({"keys": 64}, "", False),
        ({"mask": True}, "", False),
        ({"axis": 2}, "", False),
        ({"value_factor": 2}, "", False),
        ({}, "target: openvino\n", False),
    ],
)
def test_only_plain_long_attention_is_fused(qtool, options, qconfig, is_fused):
    model, feed = attention(**options)
    plain, fused = (
        qtool.quantize(model, None, f"extends: w8\n{qconfig}fuse_attention: {flag}")
        for flag in ("false", "true")
    )
    operators = {node.op_type for node in onnx.load(fused).graph.node}
    assert ("MultiHeadAttention" in operators) == is_fused == ("Softmax" not in operators)
    expected = oracle.run(plain, feed, optimize=False)
    assert oracle.worst_sqnr(expected, oracle.run(fused, feed, optimize=False)) > 90
    assert oracle.worst_sqnr(expected, qtool.run(fused, feed)) > 90
