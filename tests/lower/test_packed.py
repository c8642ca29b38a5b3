"""MatMulNBits: its widths, groups and scales, and a table that shares its codes."""

import numpy as np
import pytest
from onnx import helper
from support import oracle
from support.builder import Builder
from support.networks import perceptron, residual_cnn
from support.quantized import Quantized, constants, graphs

VOCABULARY, WIDTH = 96, 192
TWO_BITS = "{extends: w4g128, modules: {'': {weight: {bits: 2%s}}}%s}"


def products(model):
    nodes = (node for graph in graphs(model.graph) for node in graph.node)
    return [node for node in nodes if node.op_type == "MatMulNBits"]


def settings(node):
    found = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return found["bits"], found["block_size"], found.get("accuracy_level")


def check_as_reported(result):
    """The runtime packs a weight ahead only if all its operands are constant once it has loaded."""
    loaded = oracle.optimized(result.path)
    assert all(set(node.input[1:]) - {""} <= set(constants(loaded)) for node in products(loaded))
    reported = min(output["sqnr_db"] for output in result.report["outputs"])
    assert result.sqnr() == pytest.approx(reported, abs=1.5)
    assert result.sqnr(optimize=False) > reported - 1.5


def one_layer(depth, factor=1.0):
    net = Builder()
    weight = net.weight(depth, 24) * np.float32(factor)
    net.output(net.MatMul(net.input("x", [3, depth]), weight, name="layer"), 2)
    return net.model(), net.feeds(4)


def decoder(dtype=np.float32, merged=False, cache="present.0.key"):
    """A lookup, a layer and a tied output layer; if merged, in both branches of an If."""
    net = Builder(dtype=dtype)
    table, weight = (net.constant(net.weight(rows, WIDTH)) for rows in (VOCABULARY, WIDTH))
    net.input("input_ids", [1, 5], np.int64)

    def add_layers(part):
        hidden = part.Tanh(part.MatMul(part.Gather(table, "input_ids"), weight))
        return part.MatMul(hidden, part.Transpose(table, perm=[1, 0])), hidden

    feeds = [{"input_ids": net.random.integers(0, VOCABULARY, (1, 5))} for _ in range(4)]
    if merged:
        bodies = {"then_branch": net.subgraph(), "else_branch": net.subgraph()}
        for body in bodies.values():
            for value in add_layers(body):
                body.output(value, 3)
        branches = {name: body.graph() for name, body in bodies.items()}
        results = net.If(net.input("flag", [], bool), outputs=2, **branches)
        feeds = [feed | {"flag": np.array(index < 2)} for index, feed in enumerate(feeds)]
    else:
        results = add_layers(net)
    for value, name in zip(results, ("scores", cache), strict=True):
        net.output(net.Identity(value, outputs=[name]), 3)
    return net.model(), feeds


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize(
    ("qconfig", "bits"),
    [("w8", 8), ("w8g128", 8), ("w4g128", 4), (TWO_BITS % ("", ""), 2)],
)
def test_a_decoder_runs_on_the_integer_kernel_with_one_table(qtool, qconfig, bits, merged):
    result = Quantized(qtool, *decoder(merged=merged), qconfig)
    expected = [(bits, 64, 4), (8, 64, 4)] * (1 + merged)
    assert [settings(node) for node in products(result.model)] == expected
    stored = sum(array.nbytes for array in result.constants.values())
    codes = WIDTH * (VOCABULARY + WIDTH * bits / 8)
    assert codes < stored < codes + 2.5 * WIDTH * 3 + 6 * VOCABULARY + 300
    check_as_reported(result)


def test_w8_stays_exact_without_a_cache_or_if_asked(qtool):
    for model, qconfig in (
        (decoder(cache="hidden"), "w8"),
        (decoder(), "{extends: w8, integer_nbits: false}"),
        (decoder(), "{extends: w8, runtime_version: '1.17'}"),
    ):
        assert not products(Quantized(qtool, *model, qconfig).model)


@pytest.mark.parametrize("qconfig", ["w8g128", "w4g128"])
def test_a_float16_model_computes_in_float16(qtool, qconfig):
    result = Quantized(qtool, *decoder(np.float16), qconfig)
    large = [array for array in result.constants.values() if array.size > 4]
    assert {array.dtype.name for array in large} == {"uint8", "float16"}
    assert all(
        result.producers[node.input[0]].op_type != "Cast" for node in products(result.model)[1:]
    )
    assert result.operators["Cast"] <= 3  # of the rows that are looked up
    assert result.sqnr() > (30 if "8g" in qconfig else 15)


@pytest.mark.parametrize(
    ("depth", "weight", "expected"),
    [
        (576, "bits: 4", (4, 64)),
        (640, "bits: 4", (4, 128)),
        (1008, "bits: 4", (4, 128)),  # groups of 16 would divide it, and take more bytes
        (250, "bits: 2", (2, 128)),
        (96, "dtype: uint2, group_size: 16", (2, 32)),
        (512, "dtype: int2, group_size: 256", (2, 128)),
    ],
)
def test_groups_suit_the_kernel_and_the_weight(qtool, depth, weight, expected):
    qconfig = f"{{extends: w4g128, modules: {{'': {{weight: {{{weight}}}}}}}}}"
    result = Quantized(qtool, *one_layer(depth), qconfig)
    assert settings(*products(result.model)) == (*expected, 4)
    check_as_reported(result)


def test_two_bits_use_all_four_levels(qtool):
    result = Quantized(qtool, *one_layer(256), TWO_BITS % (", group_size: 32", ""))
    codes = max(result.constants.values(), key=np.size)
    assert set(np.unique(codes & 3)) == {0, 1, 2, 3}
    assert result.layers["layer"]["weight"]["dtype"] == "uint2" and result.sqnr() > 6


@pytest.mark.parametrize("more", ["", ", runtime_version: '1.17'", ", unpack_at_load: true"])
def test_a_layer_without_a_two_bit_kernel_gets_four_bits(qtool, more):
    net = perceptron(depth=1) if more else residual_cnn()
    result = Quantized(qtool, net.model(), net.feeds(2), TWO_BITS % ("", more))
    first = result.report["layers"][0]
    assert first["weight"]["dtype"] == "uint4" and "no 2-bit kernel" in first["reason"]
    check_as_reported(result)


def test_two_bits_can_be_debugged(qtool):
    result = Quantized(qtool, *one_layer(64), TWO_BITS % ("", ""), "--debug")
    assert result.operators["QuantizeLinear"] == 1 and 4 < result.sqnr() < 12


@pytest.mark.parametrize(
    ("factor", "more", "dtype"),
    [
        (1, "", "float16"),
        (1e-3, "", "float16"),
        (1, ", scale_type: float32", "float32"),
        (1e-8, "", "float32"),
        (1e8, "", "float32"),
    ],
)
def test_scales_are_float16_where_that_holds_them(qtool, factor, more, dtype):
    result = Quantized(qtool, *one_layer(128, factor * 10), f"{{extends: w4g128{more}}}")
    (scales,) = (array for name, array in result.constants.items() if "scale" in name)
    assert scales.dtype == dtype and result.sqnr() > 17


@pytest.mark.parametrize("observer", ["groupwise", "mse"])
def test_signed_scales_give_the_peak_the_extra_code(qtool, observer):
    rule = f"modules: {{'': {{weight: {observer}}}}}"
    signed, plain = (
        Quantized(qtool, *one_layer(512), f"{{extends: w4g128, signed_scales: {flag}, {rule}}}")
        for flag in ("true", "false")
    )
    (scales,) = (array for name, array in signed.constants.items() if "scale" in name)
    assert 0.3 < (scales < 0).mean() < 0.7
    weights = [result.layers["layer"]["weight"]["sqnr_db"] for result in (signed, plain)]
    assert weights[0] > weights[1] + 0.4
    check_as_reported(signed)
