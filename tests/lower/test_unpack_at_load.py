"""`unpack_at_load`, `cpu`, and a rule's own `integer_nbits`."""

import numpy as np
import pytest
from support import oracle
from support.builder import Builder
from support.networks import branching, conv, perceptron, residual_cnn
from support.quantized import Quantized, can_saturate, pooled
from support.reports import by_name, compare

UNPACKED = "extends: w8\nunpack_at_load: true\n"
WEIGHTS = [
    "{bits: 8}",
    "{granularity: per_tensor}",
    "{symmetric: false}",
    "{bits: 8, group_size: 16}",
    "{dtype: uint4, symmetric: false, group_size: 32}",
]


def every_layer(dtype=np.float32):
    net = Builder(dtype=dtype)
    x = conv(net, net.input("x", [1, 4, 6, 6]), 4, 8, "conv")
    x = net.ConvTranspose(x, net.weight(8, 5, 2, 2), group=2, name="up")
    x = net.MatMul(net.Reshape(x, np.array([7, 1, 70])), net.weight(70, 24), name="matmul")
    for kind, gates in [("LSTM", 4), ("GRU", 3)]:
        weights = [net.weight(1, gates * 24, 24) for _ in range(2)]
        x = net.node(kind, x, *weights, hidden_size=24, name=kind)
        x = net.Reshape(x, np.array([7, 1, 24]))
    net.output(net.Gemm(net.Flatten(x), net.weight(5, 24), transB=1, name="gemm"), 2)
    return net


@pytest.mark.parametrize("weight", WEIGHTS)
def test_the_runtime_is_left_with_the_float_graph_and_the_same_numbers(qtool, weight):
    net = every_layer()
    feeds, rule = net.feeds(2), f'modules: {{"": {{activation: null, weight: {weight}}}}}'
    packed = Quantized(qtool, net.model(), [], "extends: w8\nscale_type: float32\n" + rule)
    result = Quantized(qtool, net.model(), [], UNPACKED + rule)
    assert result.statuses() == {"weight_only"}
    assert not {"Cast", "Mul", "DequantizeLinear", "MatMulNBits"} & set(result.kernels())
    assert oracle.worst_sqnr(pooled(packed.path, feeds, False), pooled(result.path, feeds)) > 90


@pytest.mark.parametrize("weight", WEIGHTS)
def test_compare_reads_the_codes(qtool, weight):
    net = every_layer()
    rule = f'modules: {{"": {{activation: null, weight: {weight}}}}}'
    result = Quantized(qtool, net.model(), [], UNPACKED + rule)
    layers = by_name(compare(qtool, net.model(), result.path, net.feeds(2))["layers"])
    assert {layer["status"] for layer in layers.values()} == {"weight_only"}
    for name in ["conv", "matmul", "gemm", "LSTM"]:
        assert 15 < layers[name]["weight"]["sqnr_db"] < 60
        assert layers[name]["bytes"] == result.layers[name]["bytes"] < layers[name]["float_bytes"]


@pytest.mark.parametrize("net", [every_layer(np.float16), branching()], ids=["half", "branches"])
def test_half_precision_and_branches(qtool, net):
    result = Quantized(qtool, net.model(), [], UNPACKED)
    assert result.statuses() == {"weight_only"} and not result.operators["DequantizeLinear"]
    assert result.sqnr(net.feeds(4)) > 25


def test_a_rule_overrules_the_key_both_ways(qtool):
    model = perceptron().model()
    one = Quantized(qtool, model, [], "extends: w8\nmodules: {linear1: {unpack_at_load: true}}")
    two = Quantized(qtool, model, [], UNPACKED + "modules: {linear1: {unpack_at_load: false}}")
    assert (one.operators["Cast"], two.operators["Cast"]) == (1, 2)


@pytest.mark.parametrize("layer", ["stem", "block.conv1", "block.conv2", "left", "head"])
def test_an_unpacked_layer_among_static_ones_stays_in_float(qtool, layer):
    net = residual_cnn()
    rule = f"extends: minmax\nmodules: {{{layer}: {{activation: null, unpack_at_load: true}}}}"
    result = Quantized(qtool, net.model(), net.feeds(8), rule)
    kernels = result.kernels()
    assert kernels["QLinearConv"] + kernels["QGemm"] == 5
    assert result.sqnr() > 25


@pytest.mark.parametrize("cpu", ["any", "avx2", "vnni", "arm"])
def test_the_cpu_sets_the_range_of_weights(qtool, cpu):
    result = Quantized(qtool, perceptron().model(), [], f"extends: dynamic\ncpu: {cpu}")
    assert any(map(can_saturate, result.constants.values())) == (cpu in ("vnni", "arm"))


def test_a_rule_puts_8_bit_groups_on_the_integer_kernel(qtool):
    text = "extends: w8g128\ninteger_nbits: false\nmodules: {"
    result = Quantized(qtool, perceptron().model(), [], text + "linear1: {integer_nbits: true}}")
    rounding = [
        name
        for name, node in result.nodes.items()
        if any(attribute.name == "accuracy_level" for attribute in node.attribute)
    ]
    assert rounding == ["/linear1/Gemm"] and result.operators["MatMulNBits"] == 3
