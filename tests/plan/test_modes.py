"""Dynamic and weight-only layers, mixed modes, formats, trained Q and DQ, and --debug."""

import numpy as np
import pytest
from support import oracle
from support.builder import Builder
from support.networks import conv, linear, perceptron, residual_cnn
from support.quantized import Quantized, pooled

FLOAT_KERNELS = {"Conv", "FusedConv", "NhwcFusedConv", "Gemm", "FusedGemm", "MatMul"}


def weights_only(spec):
    return f'modules:\n  "":\n    activation: null\n    weight: {spec}\n'


def test_w4g128_is_under_a_fifth_and_needs_no_data(qtool):
    net = perceptron()
    result = Quantized(qtool, net.model(), [], "w4g128")
    assert result.path.stat().st_size < net.model().ByteSize() / 5
    assert result.kernels()["MatMulNBits"] == 3
    assert result.sqnr(net.feeds(4)) > 13


def test_absmax_follows_paddles_formula(qtool):
    net = perceptron()
    feeds = net.feeds(16)
    result = Quantized(qtool, net.model(), feeds, "absmax")
    weight = np.frombuffer(net.initializers[0].raw_data, np.float32).reshape(128, 128)
    codes, _, zero_point = result.operand("/linear0/Gemm", 1)
    assert (codes.dtype, zero_point) == (np.uint8, 128)
    assert np.abs(codes - 128.0 - weight / np.abs(weight).max() * 127).max() < 0.501
    _, scale, zero_point = result.operand("/linear0/Gemm", 0)
    assert scale == pytest.approx(max(np.abs(feed["x"]).max() for feed in feeds) / 127)
    assert (zero_point.dtype, zero_point) == (np.int8, 0)
    assert result.sqnr() > 25


@pytest.mark.parametrize("target", ["onnxruntime", "{extends: openvino, whole_blocks: false}"])
@pytest.mark.parametrize("layer", ["MatMul", "Gemm"])
@pytest.mark.parametrize(
    "bits, group, width", [(4, 16, 64), (4, 32, 75), (4, 256, 300), (8, 64, 100)]
)
def test_groups_follow_the_formula(qtool, target, layer, bits, group, width):
    net = Builder()
    weight = net.normal(width, 5) * np.logspace(0, -2, width, dtype=np.float32)[:, None]
    x = net.input("x", [width, width])
    product = net.MatMul(x, weight) if layer == "MatMul" else net.Gemm(x, weight.T.copy(), transB=1)
    net.output(product, 2)
    spec = f"{{observer: groupwise, bits: {bits}, group_size: {group}, symmetric: true}}"
    result = Quantized(qtool, net.model(), [], f"target: {target}\n" + weights_only(spec))
    expected = np.empty_like(weight)
    for start in range(0, width, group):
        rows = weight[start : start + group]
        scale = np.abs(rows).max(axis=0) / (2 ** (bits - 1) - 1)
        expected[start : start + group] = np.round(rows / scale) * scale
    identity = {"x": np.eye(width, dtype=np.float32)}
    actual = oracle.run(result.path, identity, optimize=target == "onnxruntime")[product]
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)
    assert result.operators["MatMulNBits"] == (target == "onnxruntime")


@pytest.mark.parametrize(
    "spec, floor",
    [
        ("{dtype: int8, granularity: per_channel}", 40),
        ("{dtype: uint8, granularity: per_channel, symmetric: false}", 40),
        ("{dtype: int8, granularity: per_tensor}", 35),
        ("{observer: groupwise, bits: 4, group_size: 32}", 18),
        ("{observer: groupwise, dtype: uint4, group_size: 32, symmetric: false}", 18),
        ("{observer: groupwise, bits: 8, group_size: 32}", 40),
    ],
)
@pytest.mark.parametrize("width", [64, 75])
def test_embedding_table(qtool, spec, floor, width):
    net = Builder()
    net.output(net.Gather(net.normal(200, width), net.input("ids", [2, 9], np.int64)), 3)
    feeds = [{"ids": net.random.integers(-200, 200, size=(2, 9))}]
    result = Quantized(qtool, net.model(), feeds, weights_only(spec))
    assert result.path.stat().st_size < net.model().ByteSize() / 2.5
    assert result.sqnr() > floor
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(result.sqnr(), abs=0.1)


@pytest.mark.parametrize(
    "spec",
    ["{granularity: per_channel}", "{granularity: per_tensor}", "{dtype: uint8, symmetric: false}"],
)
def test_dynamic_products(qtool, spec):
    net = Builder()
    x = net.input("x", [16, 16])
    net.output(linear(net, x, 16, 8), 2)
    net.output(net.Gemm(x, net.normal(16, 8), net.normal(16, 1), transA=1, alpha=0.5, beta=2.0), 2)
    net.output(net.Add(net.MatMul(x, net.normal(16, 8)), net.normal(8)), 2)
    net.output(net.MatMul(x, net.normal(3, 16, 8)), 3)
    net.output(net.MatMul(x, net.normal(16)), 1)
    qconfig = f'extends: dynamic\nmodules:\n  "": {{weight: {spec}}}'
    result = Quantized(qtool, net.model(), [], qconfig)
    assert result.statuses() == {"dynamic"}
    assert not FLOAT_KERNELS & set(result.kernels())
    assert result.sqnr(net.feeds(4)) > 28


@pytest.mark.parametrize("granularity", ["per_channel", "per_tensor"])
@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize(
    "op_type, gates, preset, status",
    [
        ("LSTM", 4, "dynamic", "dynamic"),
        ("LSTM", 4, "w8", "weight_only"),
        ("GRU", 3, "dynamic", "weight_only"),
    ],
)
def test_recurrent_layers(qtool, granularity, directions, op_type, gates, preset, status):
    net = Builder()
    weights = [net.normal(directions, gates * 8, width) / 4 for width in (12, 8)]
    direction = "bidirectional" if directions == 2 else "forward"
    x = net.input("x", [5, 2, 12])
    bias = net.normal(directions, gates * 16) / 4
    net.output(net.node(op_type, x, *weights, bias, hidden_size=8, direction=direction), 4)
    qconfig = f'extends: {preset}\nmodules:\n  "": {{weight: {{granularity: {granularity}}}}}'
    result = Quantized(qtool, net.model(), net.feeds(4), qconfig)
    assert result.statuses() == {status}
    assert result.sqnr() > 28
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(result.sqnr(), abs=1.5)


def with_unknown_operators():
    net = Builder()
    x = linear(net, net.input("x", [4, 32]), 32, 32)
    x = net.Second(net.First(x, domain="vendor"), domain="vendor")
    net.output(linear(net, x, 32, 32), 2)
    return net


@pytest.mark.parametrize("preset", ["dynamic", "w8", "w4g128"])
@pytest.mark.parametrize("feeds", [0, 2])
def test_modes_that_run_nothing_pass_through_unknown_operators(qtool, preset, feeds):
    net = with_unknown_operators()
    result = Quantized(qtool, net.model(), net.feeds(feeds), preset)
    assert (result.operators["First"], result.operators["Second"]) == (1, 1)
    assert "float" not in result.statuses()
    assert result.report["outputs"][0]["sqnr_db"] is None


def test_static_mode_lists_all_unknown_operators_at_once(qtool):
    model = qtool.save_model(with_unknown_operators().model())
    done = qtool("prepare", model, "-o", "prepared.onnx", status=4)
    assert "vendor.First" in done.stderr and "vendor.Second" in done.stderr
    assert not (qtool.folder / "prepared.onnx").exists()


@pytest.mark.parametrize("output_format", ["qdq", "qoperator"])
def test_modes_mix_and_the_runtime_adds_no_quantization(qtool, output_format):
    net = residual_cnn()
    qconfig = f"""extends: minmax
format: {output_format}
modules:
  block.conv1: null
  left: {{activation: null}}
  head: {{activation: dynamic}}
"""
    result = Quantized(qtool, net.model(), net.feeds(16), qconfig)
    assert {name: (layer["status"], layer["rule"]) for name, layer in result.layers.items()} == {
        "/stem/Conv": ("static", '""'),
        "/block/conv1/Conv": ("float", "block.conv1"),
        "/block/conv2/Conv": ("static", '""'),
        "/left/Conv": ("weight_only", "left"),
        "/right/Conv": ("static", '""'),
        "/head/Gemm": ("dynamic", "head"),
    }
    assert result.kernels()["QLinearConv"] == 3
    assert result.sqnr() > 28


@pytest.mark.parametrize("rule", ["null", "{activation: null}"])
def test_float_conv_between_integer_ones_stays_float(qtool, rule):
    net = Builder()
    x = net.MaxPool(conv(net, net.input("x", [1, 3, 8, 8]), 3, 8), kernel_shape=[2, 2])
    net.output(conv(net, conv(net, x, 8, 8, "middle"), 8, 8), 4)
    result = Quantized(
        qtool, net.model(), net.feeds(8), f"extends: minmax\nmodules:\n  middle: {rule}"
    )
    assert result.kernels()["QLinearConv"] == 2


def test_each_layer_reads_its_input_as_its_rule_says(qtool):
    net = Builder()
    x = net.Relu(conv(net, net.input("x", [1, 3, 8, 8]), 3, 8))
    net.output(conv(net, x, 8, 8, "narrow"), 4)
    net.output(conv(net, x, 8, 8, "wide"), 4)
    qconfig = "extends: minmax\nmodules:\n  wide: {activation: {dtype: uint16}}"
    result = Quantized(qtool, net.model(), net.feeds(8), qconfig)
    assert result.operand("narrow", 0)[2].dtype == np.uint8
    assert result.operand("wide", 0)[2].dtype == np.uint16
    assert result.sqnr() > 28


@pytest.mark.parametrize("preset", ["minmax", "absmax", "qnnpack"])
def test_qoperator_computes_what_qdq_does(qtool, preset):
    net = residual_cnn()
    feeds = net.feeds(16)
    qdq = Quantized(qtool, net.model(), feeds, preset)
    fused = Quantized(qtool, net.model(), feeds, f"extends: {preset}\nformat: qoperator")
    assert not FLOAT_KERNELS & set(fused.operators)
    assert fused.operators["QLinearAdd"] == fused.operators["QLinearConcat"] == 1
    assert oracle.worst_sqnr(pooled(qdq.path, feeds), pooled(fused.path, feeds)) > 40


def test_conv_with_a_zero_point_for_each_channel_is_refused(qtool):
    model = qtool.save_model(residual_cnn().model())
    qconfig = qtool.save_text('modules:\n  "": {weight: {dtype: uint8, symmetric: false}}')
    done = qtool("prepare", model, "-c", qconfig, "-o", "prepared.onnx", status=2)
    assert "one weight zero point" in done.stderr


def trained_with_quantizers():
    """The second Conv has learned scales all round; the first and the head have none."""
    net = Builder()

    def rounded(value, scale, zero_point, **axis):
        codes = net.QuantizeLinear(value, scale, zero_point, **axis)
        return net.DequantizeLinear(codes, scale, zero_point, **axis)

    x = net.Relu(conv(net, net.input("x", [1, 3, 8, 8]), 3, 8, "first"))
    x = rounded(x, np.float32(0.0125), np.uint8(0))
    scales = np.linspace(0.002, 0.004, 8, dtype=np.float32)
    weight = rounded(net.weight(8, 8, 3, 3), scales, np.zeros(8, np.int8), axis=0)
    x = net.Relu(net.Conv(x, weight, net.normal(8), name="trained"))
    x = rounded(x, np.float32(0.02), np.uint8(0))
    net.output(linear(net, net.Flatten(net.Tanh(x)), 288, 4, "head"), 2)
    return net, scales


@pytest.mark.parametrize("output_format", ["qdq", "qoperator"])
def test_learned_scales_are_kept(qtool, output_format):
    net, scales = trained_with_quantizers()
    qconfig = f"extends: minmax\nformat: {output_format}"
    result = Quantized(qtool, net.model(), net.feeds(16), qconfig)
    assert result.statuses() == {"static"}
    assert result.layers["trained"]["activation"]["scale"] == pytest.approx(0.0125)
    assert any(np.array_equal(array, scales) for array in result.constants.values())
    assert all(array.itemsize == 1 for array in result.constants.values() if array.ndim > 1)
    assert (result.kernels()["QLinearConv"], result.kernels()["QuantizeLinear"]) == (2, 2)
    assert result.sqnr() > 28


@pytest.mark.parametrize(
    "qconfig", ["minmax", "dynamic", "w4g128", "extends: minmax\nformat: qoperator"]
)
def test_converted_model_is_refused(qtool, qconfig):
    net = perceptron()
    path = qtool.quantize(net.model(), net.feeds(4), qconfig)
    assert "already quantized" in qtool("prepare", path, "-o", "again.onnx", status=4).stderr


@pytest.mark.parametrize("preset", ["minmax", "dynamic", "{extends: w4g128, integer_nbits: false}"])
def test_debug_keeps_float_weights_and_exposes_results(qtool, preset):
    net = residual_cnn()
    feeds = net.feeds(8)
    plain = Quantized(qtool, net.model(), feeds, preset)
    debug = Quantized(qtool, net.model(), feeds, preset, "--debug")
    assert all(array.dtype == np.float32 for array in debug.constants.values() if array.ndim == 4)
    assert len(debug.model.graph.output) == len(debug.layers)
    ((name, expected),) = pooled(plain.path, feeds, optimize=False).items()
    assert oracle.sqnr(expected, pooled(debug.path, feeds, optimize=False)[name]) > 60


def test_debug_form_of_a_dynamic_lstm_is_valid(qtool):
    net = Builder()
    weights = [net.weight(2, 32, 8) * 4 for _ in range(2)]
    x = net.input("x", [5, 1, 8])
    net.output(net.LSTM(x, *weights, hidden_size=8, direction="bidirectional"), 4)
    assert Quantized(qtool, net.model(), net.feeds(4), "dynamic", "--debug").sqnr() > 30
