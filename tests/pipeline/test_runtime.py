"""--runtime: loading, judging and timing in the user's own library. No test rests on a time."""

import json
import subprocess

import numpy as np
import onnx
import pytest
from support import oracle
from support.builder import Builder
from support.library import LIBRARY
from support.networks import perceptron, residual_cnn
from support.quantized import Quantized
from support.reports import by_name, compare, read_report

IN_RUNTIME = ["--runtime", LIBRARY]


def test_the_report_has_its_results_and_the_bytes_stay(qtool):
    net = residual_cnn()
    model, feeds, others = net.model(), net.feeds(8), net.feeds(8)
    options = ["--eval", qtool.save_feeds(others)]
    result = Quantized(qtool, model, feeds, "minmax", *options, *IN_RUNTIME)
    report = read_report(result.path)
    trial = report["runtime"]
    assert trial["version"] == oracle.ort.__version__ and trial["gave_outputs"]
    ratio = trial["float_ms"] / trial["quantized_ms"]
    assert report["speed"]["measured_speed_up"] == pytest.approx(ratio, rel=0.01)
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(result.sqnr(others), abs=0.02)
    plain = qtool.quantize(model, feeds, "minmax", *options)
    assert plain.read_bytes() == result.path.read_bytes() and not read_report(plain)["runtime"]


def test_the_verdict_is_of_what_the_runtime_computes(qtool):
    """Its QLinearConv takes scales along the wrong axis for those of the output channels."""
    net = Builder()
    scales = np.geomspace(0.001, 0.05, 8, dtype=np.float32)
    codes = net.random.integers(-60, 60, (8, 8, 1, 1), np.int8)
    net.output(net.Conv(net.input("x", [1, 8, 4, 4]), codes * scales[:, None, None]), 4)
    model, feeds = net.model(), net.feeds(8)

    def rounded(value, scale, **options):
        pair = np.float32(scale), np.uint8(128)
        return other.DequantizeLinear(other.QuantizeLinear(value, *pair), *pair, **options)

    other = Builder()
    weight = other.DequantizeLinear(codes, scales, np.zeros(8, np.int8), axis=1)
    result = other.Conv(rounded(other.input("x", [1, 8, 4, 4]), 0.03), weight)
    other.output(rounded(result, 0.08, outputs=[model.graph.output[0].name]), 4)
    assert compare(qtool, model, other.model(), feeds)["verdict"] == "good"
    assert compare(qtool, model, other.model(), feeds, *IN_RUNTIME)["verdict"] == "poor"


def test_a_file_that_it_refuses_is_a_failure_with_its_message(qtool):
    net = perceptron(16, 1)
    quantized = onnx.load(qtool.quantize(net.model(), None, "w8"))
    quantized.opset_import[0].version = 29
    report = compare(qtool, net.model(), quantized, net.feeds(4), *IN_RUNTIME, status=1)
    assert "29" in report["runtime"]["refusal"] and report["verdict"] == "poor"
    assert not by_name(report["gates"], "gate")["runtime"]["passed"]


def test_integer_inputs_and_outputs_are_converted(qtool):
    net = residual_cnn()
    qconfig = "extends: minmax\nio: {inputs: uint8, outputs: int8}"
    report = read_report(qtool.quantize(net.model(), net.feeds(8), qconfig, *IN_RUNTIME))
    assert report["runtime"]["gave_outputs"] and report["outputs"][0]["sqnr_db"] > 25


def test_the_gate_on_speed_takes_the_measured_figure(qtool):
    net = perceptron(16, 1)
    quantized, options = (
        qtool.quantize(net.model(), None, "w8"),
        [*IN_RUNTIME, "--min-speed-up=999"],
    )
    report = compare(qtool, net.model(), quantized, net.feeds(4), *options, status=1)
    gate = by_name(report["gates"], "gate")["min-speed-up"]
    assert gate["value"] == pytest.approx(report["speed"]["measured_speed_up"], rel=0.01)


def test_bench_times_two_models(qtool):
    model = qtool.save_model(perceptron(16, 1).model())
    paths = [model, qtool.quantize(model, None, "w8")]
    found = json.loads(qtool("bench", *paths, *IN_RUNTIME, "--json").stdout)
    first, second = (each["least_ms"] for each in found["models"])
    assert found["measured_speed_up"] == pytest.approx(first / second, rel=0.01)


OLD_LIBRARY = """
#include <stdlib.h>
static const void *get_api(unsigned version) { return NULL; }
static const char *get_version(void) { return getenv("ORT_DISABLE_TELEMETRY") ? "1.12.0" : "spy"; }
static const void *base[] = {get_api, get_version};
const void *OrtGetApiBase(void) { return base; }
"""


@pytest.mark.parametrize(
    "source, status, message",
    [
        (None, 3, "give a libonnxruntime.so"),
        ("int other;", 3, "is not ONNX Runtime"),
        (OLD_LIBRARY, 4, "is ONNX Runtime 1.12.0, and qtool needs 1.17"),
    ],
    ids=["missing", "another", "old"],
)
def test_a_wrong_library_is_named_before_any_work(qtool, monkeypatch, source, status, message):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")  # which qtool must set itself
    if source:
        compiler = ["cc", "-shared", "-fPIC", qtool.save_text(source, ".c"), "-o", "wrong.so"]
        subprocess.run(compiler, cwd=qtool.folder, check=True)
    words = [qtool.save_model(perceptron(16, 1).model()), "-c", "w8", "-o", "q.onnx"]
    assert message in qtool("quantize", *words, "--runtime", "wrong.so", status=status).stderr
    assert not (qtool.folder / "q.onnx").exists()
