"""What QNN's HTP needs from the graph. tests/optional runs such files on its simulator."""

import numpy as np
import pytest
from support import transformers
from support.builder import Builder
from support.networks import branching, conv, linear, recurrent, residual_cnn
from support.quantized import Quantized
from support.reports import by_name, read_report

ENCODER_SHAPES = ["--input-shape", "input_ids=1x7", "--input-shape", "attention_mask=1x7"]


def for_qnn(qtool, net, rest=""):
    return Quantized(qtool, net.model(), net.feeds(16), f"extends: minmax\ntarget: qnn\n{rest}")


def type_of_output(result, name):
    output = result.nodes[name].output[0]
    (reader,) = (node for node in result.nodes.values() if output in node.input)
    return result.constants[reader.input[2]].dtype


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_every_operator_lies_between_pairs(qtool, dtype):
    net = Builder()
    x = linear(net, net.input("x", [4, 16]), 16, 16)
    gates = net.Sigmoid(x, name="sigmoid"), net.Tanh(x, name="tanh")
    x = net.Sub(net.Mul(*gates, name="gate"), net.normal(16) / 4)
    net.output(net.MatMul(x, net.weight(16, 8), name="product"), 2)
    net.output(net.Add(x, net.Mul(x, np.float32(1e-9))), 2)
    result = for_qnn(qtool, net, f'modules:\n  "": {{activation: {{dtype: {dtype}}}}}')
    for node in result.nodes.values():
        if node.op_type == "QuantizeLinear":
            scale, zero_point = (result.constants[name] for name in node.input[1:])
            assert zero_point.dtype == dtype and scale * np.iinfo(dtype).max > 0.999e-4
        elif node.op_type != "DequantizeLinear":
            assert {result.producers[name].op_type for name in node.input} == {"DequantizeLinear"}
            readers = {n.op_type for n in result.nodes.values() if node.output[0] in n.input}
            assert readers == {"QuantizeLinear"}
    assert result.operand("product", 1)[1].shape == (8,)
    if dtype == "uint16":
        assert result.operand("gate", 0)[1:] == (1 / 65536, 0)
        assert result.operand("gate", 1)[1:] == (1 / 32768, 32768)
    assert result.sqnr() > 25


def test_shapes_must_be_fixed(qtool):
    net = Builder()
    net.output(linear(net, net.input("x", ["batch", 16]), 16, 16), 2)
    words = ["prepare", qtool.save_model(net.model()), "-c", qtool.save_text("target: qnn")]
    assert "--input-shape x=" in qtool(*words, "-o", "prepared.onnx", status=2).stderr
    result = Quantized(qtool, net.model(), net.feeds(8), "target: qnn", "--input-shape", "x=1x16")
    dims = result.model.graph.input[0].type.tensor_type.shape.dim
    assert [dim.dim_value for dim in dims] == [1, 16]


@pytest.mark.parametrize("raised", ["stem", "block.conv2", "left", "head"])
def test_a_layer_gives_the_type_that_it_takes(qtool, raised):
    result = for_qnn(qtool, residual_cnn(), f"modules: {{{raised}: {{activation: {{bits: 16}}}}}}")
    for name in result.layers:
        wanted = np.uint16 if name.startswith("/" + raised.replace(".", "/")) else np.uint8
        assert result.operand(name, 0)[2].dtype == type_of_output(result, name) == wanted
    assert result.sqnr() > 25


def test_the_tuner_widens_the_layer_that_makes_a_coarse_value(qtool):
    """The second channel dwarfs the first, and the operators after the last layer drop it."""
    net = Builder()
    weight = net.weight(2, 8, 1, 1) * np.float32([1, 300]).reshape(2, 1, 1, 1)
    x = net.Conv(net.Relu(conv(net, net.input("x", [1, 8, 8, 8]), 8, 8)), weight, name="last")
    net.output(net.Tanh(net.Slice(net.Neg(x), *(np.array([n]) for n in (0, 1, 1)))), 4)
    result = Quantized(qtool, net.model(), net.feeds(32), "target: qnn")
    assert by_name(result.report["tuning"]["raised"], "layer")["last"]["to"] == "activations_16"
    assert result.sqnr() > 25


def test_a_transformer_gets_16_bits_and_signed_right_factors(qtool):
    ids = np.random.default_rng(0).integers(1, transformers.VOCABULARY, (16, 1, 7))
    feeds = [{"input_ids": row, "attention_mask": np.ones_like(row)} for row in ids]
    model = transformers.encoder()[0]
    result = Quantized(qtool, model, feeds, "extends: minmax\ntarget: qnn", *ENCODER_SHAPES)
    assert result.operand("up", 0)[2].dtype == np.uint16
    left, right = (result.operand("mix", side)[2] for side in (0, 1))
    assert left.dtype == np.uint16 and right.dtype == np.int16 and right == 0
    assert result.sqnr(optimize=False) > 30


def test_a_transposed_convolution_with_groups_has_one_scale(qtool):
    net = Builder()
    x = net.input("x", [1, 4, 6, 6])
    net.output(net.ConvTranspose(x, net.weight(4, 1, 2, 2), group=4, name="depthwise"), 4)
    net.output(net.ConvTranspose(x, net.weight(4, 6, 2, 2), name="dense"), 4)
    result = for_qnn(qtool, net)
    assert [result.operand(name, 1)[1].size for name in ("depthwise", "dense")] == [1, 6]


def test_nodes_that_fall_back_to_the_cpu_are_named(qtool):
    def fallbacks(net):
        report = read_report(qtool.quantize(net.model(), net.feeds(4), "target: qnn"))
        found = by_name(report["findings"], "kind").get("cpu_fallback", {"layers": []})
        assert bool(found["layers"]) == ("to the CPU" in str(report["warnings"]))
        return found["layers"]

    assert fallbacks(recurrent("LSTM")) == ["cell"]
    assert fallbacks(residual_cnn()) == []


def test_a_weight_on_the_left_has_one_scale(qtool):
    net = Builder()
    net.output(net.MatMul(net.weight(6, 8), net.input("x", [8, 16]), name="left"), 2)
    assert for_qnn(qtool, net).operand("left", 0)[1].size == 1


def test_branches_load_on_the_cpu_that_they_fall_back_to(qtool):
    net = branching()
    feeds = [feed | {"condition": np.array(i % 2 == 0)} for i, feed in enumerate(net.feeds(8))]
    assert Quantized(qtool, net.model(), feeds, "extends: a16w8\ntarget: qnn").sqnr() > 30
