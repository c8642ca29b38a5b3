"""`io`: models that take and give codes."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper
from support import oracle
from support.builder import Builder
from support.networks import perceptron, residual_cnn
from support.quantized import Quantized
from support.reports import compare, read_report


def run_on_codes(result, feed, floats=np.float32):
    """As a user would, from the metadata alone."""
    io = json.loads({p.key: p.value for p in result.model.metadata_props}["qtool.io"])
    assert io == read_report(result.path)["io"]
    feed = dict(feed)
    for name, end in io["inputs"].items():
        limits = np.iinfo(end["dtype"])
        codes = np.rint(feed[name].astype(np.float32) / end["scale"]) + end["zero_point"]
        feed[name] = codes.clip(limits.min, limits.max).astype(end["dtype"])
    outputs = oracle.run(result.path, feed, full_range=True)
    for name, end in io["outputs"].items():
        assert outputs[name].dtype == end["dtype"]
        numbers = (outputs[name].astype(np.float32) - end["zero_point"]) * end["scale"]
        outputs[name] = numbers.astype(floats)
    return outputs


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("qconfig", "floats"),
    [
        ("extends: int8", np.float32),
        ("extends: auto", np.float32),
        ("extends: w8", np.float32),
        ("extends: minmax\nformat: qoperator", np.float32),
        ("extends: minmax\nfloat_type: float16", np.float32),
        ("extends: minmax", np.float16),
    ],
)
def test_codes_go_in_and_come_out(qtool, qconfig, floats, dtype):
    net = residual_cnn(dtype=floats)
    feeds = net.feeds(16)
    text = f"{qconfig}\nio: {{inputs: {dtype}, outputs: {dtype}}}"
    result = Quantized(qtool, net.model(), feeds, text)
    ends = [*result.model.graph.input, *result.model.graph.output]
    assert [end.name for end in ends] == ["x", net.outputs[0].name]
    wanted = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    assert {end.type.tensor_type.elem_type for end in ends} == {wanted}
    actual = run_on_codes(result, feeds[0], floats)
    measured = oracle.worst_sqnr(oracle.run(net.model(), feeds[0]), actual)
    assert measured > 25
    compared = compare(qtool, net.model(), result.path, feeds[:1])
    assert compared["outputs"][0]["sqnr_db"] == pytest.approx(measured, abs=3)


def test_a_static_layer_reads_the_input_without_a_second_rounding(qtool):
    net = perceptron()
    text = "extends: minmax\nio: {inputs: uint8, outputs: uint8}"
    result = Quantized(qtool, net.model(), net.feeds(8), text)
    assert result.kernels() == {"QGemm": 3}


def test_other_inputs_and_readers_are_kept_right(qtool):
    net = Builder()
    x, picks = net.input("x", [4, 32]), net.input("picks", [2], np.int64)
    y = net.output(net.Add(net.Abs(x), net.MatMul(x, net.weight(32, 32))), 2)
    net.output(net.Gather(y, picks), 2)
    feeds = [feed | {"picks": np.array([3, 0])} for feed in net.feeds(8)]
    text = "extends: minmax\nio: {inputs: uint8, outputs: int8}"
    result = Quantized(qtool, net.model(), feeds, text)
    assert list(result.report["io"]["inputs"]) == ["x"]
    assert oracle.worst_sqnr(oracle.run(net.model(), feeds[0]), run_on_codes(result, feeds[0])) > 25


def test_what_cannot_be_done_is_refused(qtool):
    net = perceptron()
    words = ["quantize", qtool.save_model(net.model()), "-o", "out.onnx", "-c"]
    said = qtool(*words, qtool.save_text("target: tensorrt\nio: {inputs: uint8}"), status=2).stderr
    assert ":2:" in said and "cannot run uint8" in said
    for preset in ["w8", "auto"]:
        qconfig = qtool.save_text(f"extends: {preset}\nio: {{inputs: uint8}}")
        assert "-d" in qtool(*words, qconfig, status=2).stderr
    net.output("x", 2)
    words[1] = qtool.save_model(net.model())
    assert "'io' cannot make 'x' uint8" in qtool(*words, qconfig, status=4).stderr


@pytest.mark.parametrize("damage", ["{", '{"inputs": {"x": {"scale": 0}}, "outputs": {}}'])
def test_compare_refuses_damaged_scales(qtool, damage):
    net = perceptron()
    result = Quantized(qtool, net.model(), net.feeds(4), "extends: minmax\nio: {inputs: uint8}")
    onnx.helper.set_model_props(result.model, {"qtool.io": damage})
    models = [qtool.save_model(model) for model in (net.model(), result.model)]
    said = qtool("compare", *models, "-d", qtool.save_feeds(net.feeds(1)), status=3).stderr
    assert "qtool.io" in said
