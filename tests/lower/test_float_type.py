"""`float_type: float16`."""

import numpy as np
import pytest
from onnx import TensorProto
from support.builder import Builder
from support.networks import branching, perceptron, residual_cnn
from support.quantized import Quantized

HALF = "float_type: float16\n"


def float32_numbers(result):
    return sum(array.size for array in result.constants.values() if array.dtype == np.float32)


@pytest.mark.parametrize(
    "qconfig",
    [
        "extends: w8",
        "extends: w4g128",
        "extends: w8\nunpack_at_load: true",
        "extends: minmax\ntarget: tensorrt",
        'modules: {"": null}',
    ],
)
@pytest.mark.parametrize("build", [residual_cnn, perceptron, branching])
def test_nothing_is_left_in_float32_but_the_ends(qtool, build, qconfig):
    net = build()
    feeds = net.feeds(8)
    result = Quantized(qtool, net.model(), feeds, HALF + qconfig)
    assert float32_numbers(result) == 0
    assert result.model.graph.input == net.model().graph.input
    assert result.model.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT
    measured = result.sqnr(optimize="tensorrt" not in qconfig)
    assert measured > (12 if "w4" in qconfig else 25)
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(measured, abs=1, rel=0.15)


def test_tensorrt_gets_casts_at_the_ends_alone(qtool):
    for dtype, casts in [(np.float32, 2), (np.float16, 0)]:
        net = residual_cnn(dtype=dtype)
        result = Quantized(qtool, net.model(), net.feeds(8), HALF + "target: tensorrt")
        assert result.operators["Cast"] == casts


@pytest.mark.parametrize(("preset", "kernel"), [("minmax", "QGemm"), ("dynamic", "Dynamic")])
def test_integer_kernels_keep_float32_for_their_sums(qtool, preset, kernel):
    net = perceptron(width=512)
    result = Quantized(qtool, net.model(), net.feeds(8), HALF + f"extends: {preset}")
    assert sum(count for name, count in result.kernels().items() if kernel in name) == 3
    assert result.sqnr() > 25


def test_masks_epsilons_and_squares_survive(qtool):
    net = Builder()
    x = net.MatMul(net.input("x", [4, 32]), 300 * net.weight(32, 32))
    power = net.ReduceMean(net.Pow(x, np.float32(2)), axes=[-1])
    x = net.Div(x, net.Sqrt(net.Add(power, np.float32(1e-12))))
    mask = np.where(np.arange(32) < 16, 0, np.finfo(np.float32).min).astype(np.float32)
    net.output(net.Softmax(net.Add(x, net.Mul(net.Sign(net.Abs("x")), mask))), 2)
    result = Quantized(qtool, net.model(), net.feeds(4), HALF + "extends: w8")
    assert result.report["outputs"][0]["sqnr_db"] > 30 and result.sqnr() > 30
