"""The forms that prepare gives to a target with `rewrites`. They must compute the same."""

import math

import numpy as np
import onnx
import pytest
from support import oracle
from support.builder import Builder
from support.networks import conv
from support.quantized import constants, operators

F = np.float32


def prepare(qtool, net, target="qnn"):
    path = qtool.fresh(".onnx")
    qconfig = qtool.save_text(f"target: {target}")
    qtool("prepare", qtool.save_model(net.model()), "-c", qconfig, "-o", path)
    model, (feed,) = onnx.load(path), net.feeds(1)
    onnx.checker.check_model(model, full_check=True)
    assert oracle.worst_sqnr(oracle.run(net.model(), feed), oracle.run(model, feed)) > 70
    return model


def after_a_layer(build, shape=(2, 3, 16)):
    net = Builder(opset=13)
    x = net.MatMul(net.input("x", shape), net.weight(16, 16))
    net.output(build(net, x), len(shape))
    return net


def erf_gate(net, x, root=2**0.5):
    return net.Add(net.Erf(net.Div(x, F(root))), F(1))


def tanh_gate(net, x, cube):
    inner = net.Mul(net.Add(x, net.Mul(cube, F(0.044715))), F(math.sqrt(2 / math.pi)))
    return net.Add(F(1), net.Tanh(inner))


GELUS = {
    "half_last": lambda net, x: net.Mul(net.Mul(x, erf_gate(net, x)), F(0.5)),
    "half_first": lambda net, x: net.Mul(net.Mul(x, F(0.5)), erf_gate(net, x)),
    "half_of_gate": lambda net, x: net.Mul(x, net.Mul(F(0.5), erf_gate(net, x))),
    "power": lambda net, x: net.Mul(net.Mul(F(0.5), x), tanh_gate(net, x, net.Pow(x, F(3)))),
    "products": lambda net, x: net.Mul(
        net.Mul(F(0.5), x), tanh_gate(net, x, net.Mul(x, net.Mul(x, x)))
    ),
}


@pytest.mark.parametrize("form", GELUS)
def test_gelu_is_fused(qtool, form):
    net = after_a_layer(GELUS[form])
    assert set(operators(prepare(qtool, net))) == {"MatMul", "Gelu"}
    assert "Gelu" not in operators(prepare(qtool, net, "onnxruntime"))


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.Mul(net.Mul(x, erf_gate(net, x, root=1.5)), F(0.5)),
        lambda net, x: net.Mul(net.Mul(x, erf_gate(net, x)), F(0.4)),
        lambda net, x: net.Mul(net.Mul(net.Relu(x), erf_gate(net, x)), F(0.5)),
    ],
)
def test_what_only_resembles_gelu_stays(qtool, build):
    assert operators(prepare(qtool, after_a_layer(build)))["Erf"] == 1


def layer_norm(net, x, axis=-1, has_bias=True):
    x = net.Sub(x, net.ReduceMean(x, axes=[axis]))
    variance = net.ReduceMean(net.Pow(x, F(2)), axes=[axis])
    x = net.Mul(net.Div(x, net.Sqrt(net.Add(variance, F(1e-3)))), net.normal(16))
    return net.Add(x, net.normal(16)) if has_bias else x


@pytest.mark.parametrize("has_bias", [True, False])
def test_layer_normalization_is_fused_and_has_a_bias(qtool, has_bias):
    model = prepare(qtool, after_a_layer(lambda net, x: layer_norm(net, x, has_bias=has_bias)))
    assert [(node.op_type, len(node.input)) for node in model.graph.node] == [
        ("MatMul", 2),
        ("LayerNormalization", 3),
    ]


def test_a_normalization_over_another_axis_stays(qtool):
    model = prepare(qtool, after_a_layer(lambda net, x: layer_norm(net, x, axis=1)))
    assert "LayerNormalization" not in operators(model)


@pytest.mark.parametrize("shape", [(2, 16), (2, 16, 16), (1, 16, 3, 16)])
def test_a_batch_normalization_that_cannot_fold_becomes_a_convolution(qtool, shape):
    def build(net, x):
        spread = np.abs(net.normal(16)) + F(0.1)
        return net.BatchNormalization(net.Relu(x), *(net.normal(16) for _ in range(3)), spread)

    found = operators(prepare(qtool, after_a_layer(build, shape)))
    assert found["Conv"] == 1 and not found["BatchNormalization"]


@pytest.mark.parametrize(
    "lowest, expected", [(0.5, {"Max", "Min"}), (None, {"Min"}), (0, {"Clip"})]
)
def test_a_clip_that_is_no_relu_is_taken_apart(qtool, lowest, expected):
    net = Builder()
    net.output(
        net.Clip(
            conv(net, net.input("x", [1, 4, 6, 6]), 4, 4), "" if lowest is None else F(lowest), F(2)
        ),
        4,
    )
    assert set(operators(prepare(qtool, net))) == {"Conv"} | expected


def test_a_bias_loses_its_leading_axes(qtool):
    model = prepare(qtool, after_a_layer(lambda net, x: net.Add(x, net.normal(1, 1, 16))))
    assert {array.shape for array in constants(model).values()} == {(16, 16), (16,)}


def test_a_model_prepared_for_another_target_is_warned_of(qtool):
    net = after_a_layer(GELUS["half_last"])
    qtool("prepare", qtool.save_model(net.model()), "-o", "p.onnx")
    qtool("calibrate", "p.onnx", "-d", qtool.save_feeds(net.feeds(4)), "-o", "stats")
    words = ["-s", "stats", "-c", qtool.save_text("target: qnn"), "-o", "q.onnx"]
    assert "Gelu" in qtool("convert", "p.onnx", *words).stderr


@pytest.mark.parametrize(
    "shape, reshapes", [((1, 16, 16), 2), ((16, 16), 2), ((2, 16, 16), 0), ((1, 8, 16), 0)]
)
def test_no_layer_normalization_has_just_16_rows(qtool, shape, reshapes):
    assert operators(prepare(qtool, after_a_layer(layer_norm, shape)))["Reshape"] == reshapes


def test_a_reciprocal_becomes_a_division(qtool):
    model = prepare(qtool, after_a_layer(lambda net, x: net.Reciprocal(net.Exp(x))))
    assert set(operators(model)) == {"MatMul", "Exp", "Div"}
