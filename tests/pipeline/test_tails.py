"""Operators that qtool cannot run stop it only where a quantized layer depends on them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import oracle
from support.builder import Builder
from support.quantized import Quantized
from support.reports import compare, read_report


def dense(net, value, name, **options):
    return net.Gemm(value, net.weight(32, 32), net.normal(32), name=name, **options)


def classifier():
    """The scores go into a ZipMap, and their best into a list of strings."""
    net = Builder()
    hidden = net.Relu(dense(net, net.input("x", [4, 32]), "first"))
    scores = net.Softmax(dense(net, hidden, "second"), outputs=["scores"])
    names = net.constant(np.array([f"class {number}" for number in range(32)], object))
    net.output(net.Gather(names, net.ArgMax(scores, axis=1, outputs=["best"])), 2, object)
    table = net.ZipMap(scores, domain="ai.onnx.ml", classlabels_int64s=range(32))
    number = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    kind = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, number))
    net.outputs.append(helper.make_value_info(table, kind))
    return net


def vendor_between(layers_after=1):
    net = Builder()
    ahead = dense(net, net.input("x", [4, 32]), "ahead")
    value = net.Mystery(ahead, domain="vendor")
    net.output(dense(net, net.Relu(ahead), "beside"), 2)
    for number in range(layers_after):
        value = dense(net, value, f"after{number}")
    net.output(net.Suppress(value, domain="vendor"), 2)
    return net


@pytest.mark.parametrize("qconfig", ["int8", "int8-best", "w4-best", "dynamic"])
def test_a_tail_passes_through_and_its_inputs_are_measured(qtool, qconfig):
    net = classifier()
    model, feeds = net.model(), net.feeds(12)
    path = qtool.quantize(model, feeds, qconfig)
    written, report = onnx.load(path), read_report(path)
    assert list(written.graph.output) == list(model.graph.output)
    assert [output["name"] for output in report["outputs"]] == ["scores", "best"]
    assert "float" not in {layer["status"] for layer in report["layers"]}
    assert any("ZipMap" in note for note in report["notes"])

    def scores(source):
        rows = [row for feed in feeds for row in oracle.session(source).run(None, feed)[1]]
        return np.array([list(row.values()) for row in rows])

    measured = oracle.sqnr(scores(model), scores(path))
    assert measured > 12
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(measured, abs=1)


def test_the_stages_give_the_same_bytes_and_compare_measures_them(qtool):
    net = classifier()
    feeds = net.feeds(8)
    source, data = qtool.save_model(net.model()), qtool.save_feeds(feeds)
    qtool("quantize", source, "-d", data, "-o", "once.onnx")
    qtool("prepare", source, "-o", "prepared.onnx")
    qtool("calibrate", "prepared.onnx", "-d", data, "-o", "model.stats")
    qtool("convert", "prepared.onnx", "-s", "model.stats", "-o", "staged.onnx")
    staged = qtool.folder / "staged.onnx"
    assert staged.read_bytes() == (qtool.folder / "once.onnx").read_bytes()
    figure = compare(qtool, source, staged, feeds)["outputs"][0]["sqnr_db"]
    assert figure == pytest.approx(read_report(staged)["outputs"][0]["sqnr_db"], abs=0.1)


def test_a_debug_model_keeps_its_tail(qtool):
    net = classifier()
    path = qtool.quantize(net.model(), net.feeds(4), "minmax", "--debug")
    assert len(oracle.session(path).run(None, net.feeds(1)[0])) == 4


@pytest.mark.parametrize("qconfig", ["int8", "w4-best"])
def test_a_refusal_names_what_a_layer_depends_on_and_its_advice_works(qtool, qconfig):
    net = vendor_between(2)
    source, data = qtool.save_model(net.model()), qtool.save_feeds(net.feeds(6))
    said = qtool("quantize", source, "-c", qconfig, "-d", data, "-o", "out.onnx", status=4).stderr
    assert "vendor.Mystery" in said and "Suppress" not in said
    assert "'after0' and 1 more" in said and "dynamic, w8 or w4g128" in said
    for preset in ("dynamic", "w8", "w4g128"):
        assert "float" not in Quantized(qtool, net.model(), None, preset).statuses()
    spared = f"extends: {qconfig}\nmodules: {{'after*': null}}"
    result = Quantized(qtool, net.model(), net.feeds(6), spared)
    statuses = {name: layer["status"] == "float" for name, layer in result.layers.items()}
    assert statuses == {"ahead": False, "beside": False, "after0": True, "after1": True}
    assert min(output["sqnr_db"] for output in result.report["outputs"]) > 15


@pytest.mark.parametrize(
    ("target", "advice"), [("tensorrt", None), ("tvm", "dynamic or w8"), ("qnn", None)]
)
def test_no_preset_is_advised_that_the_target_cannot_take(qtool, target, advice):
    net = vendor_between()
    source, config = qtool.save_model(net.model()), qtool.save_text(f"target: {target}")
    said = qtool("prepare", source, "-c", config, "-o", "out.onnx", status=4).stderr.strip()
    assert said.endswith(f"runs nothing: {advice}") if advice else "a preset" not in said


def test_no_preset_is_advised_for_a_model_without_layers(qtool):
    net = Builder()
    net.output(net.Mystery(net.input("x", [4, 32]), net.weight(32, 32), domain="vendor"), 2)
    said = qtool("quantize", qtool.save_model(net.model()), "-o", "out.onnx", status=4).stderr
    assert "vendor.Mystery" in said and "a preset" not in said
