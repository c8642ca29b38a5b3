"""The report's estimate of speed, its gate, and its hints. Nothing here is timed."""

import json
import re

import onnx
import pytest
import yaml
from support.builder import Builder
from support.networks import branching, conv, perceptron, recurrent, wide_cnn
from support.reports import by_name, compare, read_report
from support.tool import ROOT


def report_of(qtool, net, qconfig, *options, feeds=4):
    return read_report(qtool.quantize(net.model(), net.feeds(feeds), qconfig, *options))


def with_costs(**terms):
    """A target on which only these terms take time."""
    known = yaml.safe_load((ROOT / "configs/targets/onnxruntime.yaml").read_text())["costs"]["vnni"]
    costs = dict.fromkeys(set(known) - {"measured", "block", "alignment"}, 0) | terms
    return (
        f"cpu: vnni\ntarget: {json.dumps({'extends': 'onnxruntime', 'costs': {'vnni': costs}})}\n"
    )


def test_the_estimate_is_the_sum_of_the_terms(qtool):
    costs = with_costs(gemm_mac=4, qgemm_mac=1, quantize=64)
    speed = report_of(qtool, perceptron(), costs + "extends: minmax")["speed"]
    macs = 3 * 4 * 128 * 128
    assert speed["estimated_speed_up"] == pytest.approx(4 * macs / (macs + 64 * 4 * 128), rel=1e-2)


def test_a_float_layer_in_a_region_pays_for_its_edges(qtool):
    costs = with_costs(run=1000, quantize=1) + "extends: minmax\n"
    whole = report_of(qtool, perceptron(), costs)["speed"]
    split = report_of(qtool, perceptron(), costs + "modules: {linear1: null}")["speed"]
    assert whole["estimated_speed_up"] == pytest.approx(1000 / 1512, rel=1e-2)
    assert split["estimated_speed_up"] == pytest.approx(1000 / 2024, rel=1e-2)


@pytest.mark.parametrize(("bits", "term"), [(4, "qnbits4_mac"), (8, "qnbits8_mac")])
def test_matmulnbits_has_its_own_terms(qtool, bits, term):
    rule = f'extends: w4g128\nmodules: {{"": {{activation: null, weight: {{bits: {bits}}}}}}}'
    speed = report_of(qtool, perceptron(), with_costs(gemm_mac=6, **{term: 2}) + rule)["speed"]
    assert speed["estimated_speed_up"] == 3


def test_any_cpu_gives_the_least_and_says_which_were_measured(qtool):
    speed = report_of(qtool, wide_cnn(), "minmax")["speed"]
    assert speed["estimated_speed_up"] == min(speed["by_cpu"].values()) > 1.2
    assert list(speed["by_cpu"]) == ["avx2", "vnni", "arm"]
    assert speed["measured_cpus"] == ["avx2", "vnni"] and not speed["assumes_sizes"]
    one = report_of(qtool, wide_cnn(), "extends: minmax\ncpu: vnni")["speed"]
    assert one["by_cpu"] == {"vnni": speed["by_cpu"]["vnni"]}


def test_open_sizes_come_from_the_data_or_are_said_to_be_assumed(qtool):
    net = Builder()
    net.output(net.MatMul(net.input("x", [1, "rows", 64]), net.weight(64, 64)), 3)
    text = with_costs(run=64 * 64 * 10, gemm_mac=1) + "extends: dynamic"
    speeds = [
        read_report(qtool.quantize(net.model(), feeds, text))["speed"]
        for feeds in ([{"x": net.normal(1, 30, 64)}], [])
    ]
    assert speeds[0]["estimated_speed_up"] == 4
    assert [speed["assumes_sizes"] for speed in speeds] == [False, True]


def test_branches_are_traced_on_the_data(qtool):
    assert not report_of(qtool, branching(), "minmax")["speed"]["assumes_sizes"]
    assert report_of(qtool, branching(), "w8", feeds=0)["speed"]["assumes_sizes"]


def test_a_slow_grouped_conv_is_named(qtool):
    net = Builder()
    x = conv(net, net.input("x", [1, 48, 32, 32]), 48, 48, "first", size=1)
    net.output(conv(net, conv(net, x, 48, 96, "grouped", group=48), 96, 48, size=1), 4)
    findings = by_name(report_of(qtool, net, "int8")["findings"], "kind")
    assert findings["slower_than_float"]["layers"] == ["grouped"]
    assert findings["better_with_auto"]["qconfig"] == "extends: auto\n"
    assert not {"slower_than_float", "better_with_auto"} & set(
        by_name(report_of(qtool, wide_cnn(), "int8")["findings"], "kind")
    )


def test_int8_points_a_recurrent_model_to_auto(qtool):
    net = recurrent("LSTM")
    words = [qtool.save_model(net.model()), "-d", qtool.save_feeds(net.feeds(8)), "-o", "out.onnx"]
    said = " ".join(qtool("quantize", *words).stdout.split())
    assert re.search(r"'-c auto' would .*\d\d% smaller", said)
    assert re.search(r"Speed estimated at 1\.\d times float's on avx2", said)


def test_w8_names_the_key_that_would_make_it_faster(qtool):
    findings = by_name(report_of(qtool, wide_cnn(), "w8")["findings"], "kind")
    assert findings["faster_unpacked"]["qconfig"] == "unpack_at_load: true\n"
    unpacked = report_of(qtool, wide_cnn(), "extends: w8\nunpack_at_load: true")
    assert unpacked["speed"]["estimated_speed_up"] == 1
    assert not {"faster_unpacked", "slower_than_float"} & set(by_name(unpacked["findings"], "kind"))


def test_the_gate(qtool):
    net = wide_cnn()
    words = ["quantize", qtool.save_model(net.model()), "-d", qtool.save_feeds(net.feeds(4))]
    words += ["-o", "out.onnx", "--min-speed-up"]
    qtool(*words, 1.1, "-c", "minmax")
    assert "below 1.10" in qtool(*words, 1.1, "-c", "w8", status=1).stderr
    (gate,) = read_report(qtool.folder / "out.onnx")["gates"]
    assert gate["gate"] == "min-speed-up" and not gate["passed"]
    other = qtool.save_text("extends: minmax\ntarget: tvm")
    assert "has no costs" in qtool(*words, 1.1, "-c", other, status=1).stderr
    assert "--min-speed-up" in qtool(*words, 0, status=2).stderr


def test_a_model_from_elsewhere_has_no_estimate(qtool):
    net = perceptron()
    assert compare(qtool, net.model(), net.model(), net.feeds(1))["speed"] is None


def test_a_prepared_model_may_hold_other_terms_or_no_costs(qtool):
    net = perceptron()
    qtool("prepare", qtool.save_model(net.model()), "-c", "dynamic", "-o", "prepared.onnx")
    model = onnx.load(qtool.folder / "prepared.onnx")
    (stored,) = (entry for entry in model.metadata_props if entry.key == "qtool.qconfig")
    whole, speeds = stored.value, []
    without = re.sub(r", costs: \{.*?\}\}", "", whole)
    for stored.value in [whole, whole.replace("RUN: ", "FUTURE: 1, RUN: "), without]:
        qtool("convert", qtool.save_model(model), "-o", "out.onnx")
        speeds.append(read_report(qtool.folder / "out.onnx")["speed"])
    assert "costs" not in without and "RUN: " in whole
    assert speeds[0] and speeds == [speeds[0]] * 3


def test_a_wrong_term_is_refused(qtool):
    path = qtool.save_text("target: {extends: onnxruntime, costs: {vnni: {gemm_max: 1}}}")
    said = qtool("inspect", qtool.save_model(perceptron().model()), "-c", path, status=2).stderr
    assert "unknown key 'gemm_max'" in said
