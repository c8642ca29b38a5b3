"""The verdict, the evidence behind it, and the budgets and gates on fidelity."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from support import oracle
from support.builder import Builder
from support.reports import by_name, compare, dense_chain, read_report, small_cnn
from support.results import confident_logits, judge, noisy, output_of


def thermometer():
    """A regression around 290, whose first layer takes readings on very different scales."""
    net = Builder()
    scales = np.float32([1000, 1, 0.01, 5, 1, 1, 1, 1])
    x = net.Gemm(net.input("x", [1, 8]), net.weight(8, 32) / scales[:, None], name="stem")
    x = net.Relu(net.Gemm(net.Relu(x), net.weight(32, 32), name="hidden"))
    net.output(net.Gemm(x, net.weight(1, 32).T.copy(), np.float32([290]), outputs=["y"]), 2)
    return net, lambda count: [{"x": feed["x"] * scales} for feed in net.feeds(count)]


def explained_variance(model, quantized, feeds):
    want, got = (
        np.array([oracle.session(m).run(None, f)[0] for f in feeds]) for m in (model, quantized)
    )
    return 1 - ((want - got) ** 2).mean() / want.var()


def test_the_default_holds_the_fidelity_and_blames_by_it(qtool):
    net, feeds = thermometer()
    plain = "extends: int8\nalgorithms: null\n"
    ruined = qtool.quantize(net.model(), feeds(64), plain + "tune: {min_sqnr: 20}")
    report = read_report(ruined)
    assert report["outputs"][0]["sqnr_db"] > 40 and report["verdict"] == "poor"
    assert "the budget of 'tune' asks for less" in report["verdict_reason"]
    assert by_name(report["layers"])["stem"]["error_rank"] == 1
    tuned = qtool.quantize(net.model(), feeds(64), plain, "--strict")
    assert "stem" in by_name(read_report(tuned)["tuning"]["raised"], "layer")
    held_out = feeds(100)
    assert explained_variance(net.model(), ruined, held_out) < 0.8
    assert explained_variance(net.model(), tuned, held_out) > 0.98


@pytest.mark.parametrize(
    "budget, key", [("min_fidelity: 0.997", "fidelity"), ("max_kl: 1e-5", "kl_divergence")]
)
def test_a_budget_of_ones_own(qtool, budget, key):
    net = dense_chain(["a", "b", "c", "d"])
    qconfig = "extends: minmax\ncalibration: {keep_feeds: 32}\noutputs: {y: classes}\n"
    qconfig += f"tune: {{{budget}}}"
    report = read_report(qtool.quantize(net.model(), net.feeds(32), qconfig))
    tuning, bound = report["tuning"], float(budget.split()[1])
    assert tuning["met"] and tuning["raised"] and report["data"]["held_out"]
    assert (tuning["before"][key] - bound) * (report["outputs"][0][key] - bound) < 0


def test_a_budget_with_nothing_to_measure_is_not_met(qtool):
    net = dense_chain(["a", "b"])
    net.outputs.clear()
    net.output(net.ArgMax("y", axis=1), 2, np.int64)
    for budget in ["min_sqnr: 20", "max_kl: 1"]:
        report = read_report(qtool.quantize(net.model(), net.feeds(16), f"tune: {{{budget}}}"))
        assert "needs an output" in report["tuning"]["shortfall"]


def test_a_gate_of_20_db_still_passes_where_fidelity_asks_for_less(qtool):
    net = Builder()
    x = net.Gemm(net.input("x", [1, 64]), net.weight(64, 64), name="first")
    net.output(net.Gemm(x, net.weight(64, 64), name="second", outputs=["y"]), 2)
    qconfig = (
        "extends: int8\noutputs: {y: {min_fidelity: 0.9}}\nalgorithms: null\n"
        "modules: {'': {weight: {bits: 4}}}"
    )
    feeds = net.feeds(32)
    assert read_report(qtool.quantize(net.model(), feeds, qconfig))["outputs"][0]["sqnr_db"] < 19
    qtool.quantize(net.model(), feeds, qconfig, "--min-sqnr", 20)


def test_every_form_opens_with_the_verdict(qtool):
    net = small_cnn()
    files = [word for form in ["md", "xml", "csv", "json"] for word in ("--report", f"r.{form}")]
    model, data = qtool.save_model(net.model()), qtool.save_feeds(net.feeds(16))
    summary = qtool("quantize", model, "-d", data, "-o", "o.onnx", *files).stdout
    report = read_report(qtool.folder / "r.json")
    assert list(report)[1:3] == ["verdict", "verdict_reason"] and report["verdict"] == "good"
    assert " ".join(summary.split()).startswith(f"Verdict good: {report['verdict_reason']} Model")
    assert (qtool.folder / "r.md").read_text().splitlines()[2].startswith("- **Verdict:** good: ")
    first = ElementTree.parse(qtool.folder / "r.xml").find("testsuite")[0][0]
    assert first.attrib == {"name": "verdict", "value": "good"}
    assert f'"good","{report["verdict_reason"]}"' in (qtool.folder / "r.csv").read_text()


@pytest.mark.parametrize("noise, verdict", [(0.02, "good"), (0.17, "unknown"), (0.5, "poor")])
def test_strict_passes_only_good(qtool, noise, verdict):
    random = np.random.default_rng(0)
    rows = random.standard_normal((16, 50, 1))
    report = judge(
        qtool, rows, noisy(random, rows, noise), "--strict", status=int(verdict != "good")
    )
    assert report["verdict"] == verdict
    assert any("POOR ACCURACY" in text for text in report["warnings"]) == (verdict == "poor")


def test_gates_turn_at_the_figures(qtool):
    random = np.random.default_rng(0)
    logits = [confident_logits(random, 4, 10) for _ in range(8)]
    spoilt = noisy(random, logits, 0.2)
    output = output_of(judge(qtool, logits, spoilt))
    for option, figure, step in [
        ("--min-fidelity", "fidelity", 1e-4),
        ("--max-kl", "kl_divergence", -1e-5),
    ]:
        judge(qtool, logits, spoilt, option, output[figure] - step)
        judge(qtool, logits, spoilt, option, output[figure] + step, status=1)
    rows = random.standard_normal((8, 4, 1))
    assert (
        "no output scores classes"
        in judge(qtool, rows, rows, "--max-kl=1", status=1)["gates"][0]["message"]
    )


def test_a_baseline_holds_the_fidelity(qtool):
    random = np.random.default_rng(0)
    rows = random.standard_normal((16, 8, 2)) * [1000, 0.1]
    large = rows + random.standard_normal(rows.shape) * [1, 0]
    (qtool.folder / "old.json").write_text(json.dumps(judge(qtool, rows, large)))
    report = judge(qtool, rows, large + [0, 0.05], "--baseline", "old.json", status=1)
    assert [gate["subject"] for gate in report["gates"] if not gate["passed"]] == [
        "fidelity of 'y'"
    ]


def test_the_interval_covers_the_truth_about_nine_times_in_ten(qtool):
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(30):
        rows = random.standard_normal((8, 200, 1))
        sizes = 0.1 * np.sqrt(random.gamma(4, 1 / 4, (8, 1, 1)))
        output = output_of(judge(qtool, rows, rows + sizes * random.standard_normal(rows.shape)))
        covered += output["fidelity_low"] < 0.99 < output["fidelity_high"]
        assert output["fidelity_high"] - output["fidelity_low"] < 0.02
    assert covered >= 23


@pytest.mark.parametrize(
    "spoil, reason",
    [
        (lambda xs: xs[:3], "too few"),
        (lambda xs: [xs[0]] * 32, "too few"),
        (lambda xs: [np.full_like(x, index) for index, x in enumerate(xs)], "constant"),
        (lambda xs: [0 * x for x in xs], "feeds are constant"),
        (lambda xs: [np.where(x > 0, np.nan, x) for x in xs], "not finite"),
    ],
)
def test_thin_evidence_gives_no_verdict(qtool, spoil, reason):
    net = dense_chain(["a", "b"])
    feeds = [{"x": x} for x in spoil([feed["x"] for feed in net.feeds(32)])]
    quantized = qtool.quantize(net.model(), feeds, "int8")
    for report in [read_report(quantized), compare(qtool, net.model(), quantized, feeds)]:
        assert report["verdict"] == "unknown" and reason in report["verdict_reason"]


def test_feeds_that_set_the_ranges_cannot_show_a_model_good(qtool):
    net = dense_chain(["a", "b"])
    feeds = net.feeds(200)
    report = read_report(qtool.quantize(net.model(), feeds, "minmax"))
    assert report["verdict"] == "unknown" and "--eval" in report["verdict_reason"]
    qtool.quantize(net.model(), feeds, "w8", "--strict")
    qtool.quantize(
        net.model(), feeds, "minmax", "--strict", "--eval", qtool.save_feeds(net.feeds(32))
    )


@pytest.mark.parametrize("qconfig", ["int8", "int8-best", "extends: int8\nalgorithms: null"])
def test_validation_feeds_are_in_no_range(qtool, qconfig):
    """Every fourth feed is for validation. Theirs are 3 times too large, which is no outlier."""
    net = small_cnn()
    feeds = net.feeds(16)
    loud = [{"x": feed["x"] * (3 if index % 4 == 3 else 1)} for index, feed in enumerate(feeds)]
    text = (qconfig if ":" in qconfig else f"extends: {qconfig}") + "\ntune: null"
    report = read_report(qtool.quantize(net.model(), loud, text))
    assert report["data"]["feeds"] == 4 and report["verdict"] == "poor"
    stem = by_name(report["layers"])["stem"]["activation"]
    assert stem["max"] < 0.7 * stem["seen_max"]


@pytest.mark.parametrize("factor", [255, 1 / 255])
@pytest.mark.parametrize("count, place", [(32, 3), (32, 6), (200, 150)])
def test_an_outlier_is_named_and_spoils_nothing(qtool, factor, count, place):
    net = small_cnn()
    model = qtool.save_model(net.model())
    stack = np.array([feed["x"] for feed in net.feeds(count)])
    stack[place] *= factor
    np.save(qtool.folder / "d.npy", stack)
    qtool("prepare", model, "-o", "p.onnx")
    qtool("calibrate", "p.onnx", "-d", "d.npy", "-o", "s.stats")
    runs = [
        qtool("quantize", model, "-d", "d.npy", "-o", "q.onnx", "--strict"),
        qtool("convert", "p.onnx", "-s", "s.stats", "-o", "c.onnx", "--strict"),
        qtool("compare", model, "q.onnx", "-d", "d.npy", "--strict"),
    ]
    assert all(re.search(rf"out of line.*: d.npy, sample {place + 1};", run.stderr) for run in runs)
    assert (qtool.folder / "q.onnx").read_bytes() == (qtool.folder / "c.onnx").read_bytes()
    assert not read_report(qtool.folder / "q.onnx")["tuning"]["raised"]
    assert explained_variance(model, qtool.folder / "q.onnx", net.feeds(8)) > 0.99


def test_feeds_are_no_outliers_if_each_is_out_of_line_in_another_input(qtool):
    net = Builder()
    parts = [net.input(f"x{index}", [1, 4]) for index in range(8)]
    net.output(net.MatMul(net.Concat(*parts, axis=1), net.weight(32, 32)), 2)
    feeds = net.feeds(8)
    for name, feed in zip(parts, feeds, strict=True):
        feed[name] *= 1000
    quantized = qtool.quantize(net.model(), feeds, "int8")
    for report in [read_report(quantized), compare(qtool, net.model(), quantized, feeds)]:
        assert report["data"]["feeds"] == 8 and "out of line" not in str(report["warnings"])


def test_minmax_keeps_an_outlier_in_its_ranges_and_says_so(qtool):
    net = small_cnn()
    feeds = net.feeds(32)
    feeds[5]["x"] *= 255
    report = read_report(
        qtool.quantize(net.model(), feeds, "extends: minmax\ncalibration: {keep_feeds: 8}")
    )
    assert report["verdict"] == "poor" and "still in the ranges" in report["warnings"][0]


def integrator(bias):
    """Its state forgets slowly, so that a small bias in each step builds up."""
    net = Builder()
    x, before = net.input("x", [1, 16]), net.input("memory", [1, 8])
    step = net.Gemm(x, net.weight(8, 16), np.full(8, bias, np.float32), transB=1)
    after = net.Add(net.Mul(before, np.float32(0.97)), step, outputs=["carried"])
    net.output(net.Gemm(after, net.weight(8, 8), outputs=["y"]), 2)
    net.output(after, 2)
    return net


@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_stream_is_judged_on_its_own_state(qtool, is_streamed):
    net, drifting = integrator(0), integrator(0.05)
    xs = net.normal(200, 1, 16)

    def stream(model):
        state, steps = np.zeros((1, 8), np.float32), []
        for x in xs:
            feed = {"x": x, "memory": state}
            y, state = oracle.session(model).run(None, feed)
            steps.append((feed, y))
        return [feed for feed, _ in steps], np.array([y for _, y in steps])

    (feeds, want), (_, got) = stream(net.model()), stream(drifting.model())
    np.savez(qtool.folder / "stream.npz", x=xs)
    options = ["-c", qtool.save_text("data: {state: {memory: carried}}")] * is_streamed
    data = qtool.folder / "stream.npz" if is_streamed else feeds
    report = compare(qtool, net.model(), drifting.model(), data, *options)
    output = output_of(report)
    assert output_of(report, "carried")["kind"] == "state" and output["sqnr_db"] > 28
    assert output["fidelity"] == pytest.approx(
        1 - ((want - got) ** 2).mean() / want.var(0).mean(), abs=0.02
    )
    assert report["verdict"] == "poor"


def test_quantize_judges_on_its_own_state_too(qtool):
    net = integrator(0)
    report = read_report(qtool.quantize(net.model(), net.feeds(32), "extends: int8\ntune: null"))
    apart = "extends: int8\ntune: null\noutputs: {carried: ignore}"
    each_step = read_report(qtool.quantize(net.model(), net.feeds(32), apart))
    assert 1 - output_of(report)["fidelity"] > 3 * (1 - output_of(each_step)["fidelity"])


def test_the_rules_for_outputs_stay_with_a_prepared_model(qtool):
    net = dense_chain(["a", "b"])
    qconfig = qtool.save_text("outputs: {y: {kind: embedding, min_fidelity: 0.5}}")
    qtool("prepare", qtool.save_model(net.model()), "-c", qconfig, "-o", "p.onnx")
    qtool("calibrate", "p.onnx", "-d", qtool.save_feeds(net.feeds(16)), "-o", "s.stats")
    qtool("convert", "p.onnx", "-s", "s.stats", "-o", "o.onnx")
    output = read_report(qtool.folder / "o.onnx")["outputs"][0]
    assert (output["kind"], output["min_fidelity"]) == ("embedding", 0.5)
