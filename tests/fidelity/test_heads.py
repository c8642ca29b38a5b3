"""Whole models with heads as exporters write them: what each output is taken for."""

import numpy as np
import pytest
from support import oracle
from support.builder import Builder
from support.reports import by_name, compare, read_report


def ints(*numbers):
    return np.array(numbers, np.int64)


def dense(net, x, width, count, gain=1.0):
    return net.MatMul(x, (gain * net.weight(count, width).T).astype(net.dtype))


def conv(net, x, width, count, gain=1.0, bias=0.0):
    weight = net.weight(count, width, 3, 3)
    weight -= weight.mean((1, 2, 3), keepdims=True)
    return net.Conv(x, net.dtype(gain) * weight, np.full(count, bias, net.dtype), pads=[1] * 4)


def give(net, name, value, rank, dtype=None):
    net.output(net.Identity(value, outputs=[name]), rank, dtype)


def kinds_of(report):
    """Those without a say of their own are in brackets."""
    return {
        row["name"]: row["kind"] if row["min_fidelity"] else f"({row['kind']})"
        for row in report["outputs"]
    }


def kinds(qtool, net, feeds=None):
    return kinds_of(compare(qtool, net.model(), net.model(), feeds or net.feeds(8)))


def quantized(qtool, net, count=32):
    """The report of a model that the default leaves good, and all on integers."""
    path = qtool.quantize(net.model(), net.feeds(count), "int8", "--strict", "-j", 1)
    oracle.session(path).run(None, net.feeds(1)[0])
    report = read_report(path)
    assert not report["tuning"]["raised"] and not report["warnings"]
    return report


def detector(batch=1, classes=3, dtype=np.float32, bias=-4.0):
    """Features, centres and sizes, and scores, each with a column for each of 144 cells."""
    net = Builder(dtype=dtype)
    x = net.Relu(conv(net, net.input("images", [batch, 3, 12, 12]), 3, 16))
    cells = np.mgrid[:12, :12].astype(dtype)[None] * dtype(32)
    centres = net.Add(net.Mul(net.Sigmoid(conv(net, x, 16, 2)), dtype(32)), cells)
    sizes = net.Add(net.Mul(net.Sigmoid(conv(net, x, 16, 2)), dtype(40)), dtype(30))
    scores = net.Sigmoid(conv(net, x, 16, classes, 2.5, bias))
    return net, [net.Reshape(one, ints(batch, -1, 144)) for one in (x, centres, sizes, scores)]


def rows_of(net, value):
    return net.Transpose(value, perm=[0, 2, 1])


@pytest.mark.parametrize(
    "batch, classes, dtype", [(1, 3, np.float32), (3, 1, np.float32), (2, 3, np.float16)]
)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_joined_head(qtool, batch, classes, dtype, is_transposed):
    net, (_, *parts) = detector(batch, classes, dtype)
    head = net.Concat(*parts, axis=1)
    give(net, "y", rows_of(net, head) if is_transposed else head, 3)
    assert kinds(qtool, net) == {"y": "detections"}


def suppressed(threshold=0.3):
    net, (x, centres, sizes, scores) = detector(classes=1)
    half = net.Mul(sizes, np.float32(0.5))
    boxes = rows_of(net, net.Concat(net.Sub(centres, half), net.Add(centres, half), axis=1))
    limits = ints(50), np.float32([0.5]), np.float32([threshold])
    return net, rows_of(net, x), boxes, scores, net.NonMaxSuppression(boxes, scores, *limits)


def test_the_indices_of_nms_have_no_say_beside_all_boxes_and_scores(qtool):
    net, _, boxes, scores, picks = suppressed()
    give(net, "boxes", boxes, 3)
    give(net, "scores", scores, 3)
    give(net, "picks", picks, 2, np.int64)
    found = kinds_of(quantized(qtool, net))
    assert found == {"boxes": "detections", "scores": "(detections)", "picks": "(detections)"}


@pytest.mark.parametrize("threshold", [0.05, 0.45])
def test_a_head_after_nms_has_any_number_of_rows_even_none(qtool, threshold):
    net, x, boxes, scores, picks = suppressed(threshold)
    picks = net.Gather(picks, np.int64(2), axis=1)

    def picked(value, *shape):
        return net.Gather(net.Reshape(value, ints(144, *shape)), picks)

    give(net, "boxes", picked(boxes, 4), 2)
    give(net, "scores", picked(scores), 1)
    masks = net.Sigmoid(dense(net, picked(x, 16), 16, 64, 8))
    give(net, "masks", net.Reshape(masks, ints(-1, 1, 8, 8)), 4)
    feeds = net.feeds(24)
    counts = {len(oracle.session(net.model()).run(None, feed)[0]) for feed in feeds}
    assert len(counts) > 1 and (0 in counts) == (threshold > 0.1)
    report = compare(qtool, net.model(), qtool.quantize(net.model(), net.feeds(32)), feeds)
    assert kinds_of(report) == {"boxes": "detections", "scores": "(detections)", "masks": "values"}
    assert report["outputs"][2]["fidelity"] > 0.85 and report["verdict"] != "poor"


def test_pixels_do_not_swamp_the_scores_of_a_detector_that_finds_nothing(qtool):
    def levels(bias):
        net, (_, *parts) = detector(classes=40, bias=bias)
        head = rows_of(net, net.Concat(*parts, axis=1))
        give(net, "y", net.Concat(head, head, axis=1), 3)
        return net

    net = levels(-14)
    report = compare(qtool, net.model(), levels(-12).model(), net.feeds(8))
    assert kinds_of(report) == {"y": "values"} and report["verdict"] == "poor"


def test_what_a_concat_joins_is_judged_by_part_after_a_transpose(qtool):
    def joined(error):
        net = Builder()
        x = net.input("x", [1, 40, 50])
        small = net.Mul(net.Add(x, np.float32(error)), np.float32(0.01))
        give(net, "y", rows_of(net, net.Concat(net.Mul(x, np.float32(100)), small, axis=-2)), 3)
        return net

    report = compare(qtool, joined(0).model(), joined(0.5).model(), joined(0).feeds(8))
    assert report["outputs"][0]["fidelity"] == pytest.approx(0.75, abs=0.02)


def test_two_heads_of_a_tagger_are_no_detector(qtool):
    net = Builder()
    x = net.input("x", [1, 30, 16])
    give(net, "a", net.Softmax(dense(net, x, 16, 4, 3)), 3)
    give(net, "b", net.Softmax(dense(net, x, 16, 9, 3)), 3)
    assert kinds(qtool, net) == {"a": "tokens", "b": "tokens"}


def test_picked_rows_of_a_batch_may_change_their_order(qtool):
    net = Builder()
    x = net.Relu(dense(net, net.input("x", [2, 100, 16]), 16, 32))
    _, picks = net.TopK(dense(net, x, 32, 1), ints(30), axis=1, outputs=2)
    give(
        net,
        "y",
        net.GatherElements(dense(net, x, 32, 16), net.Tile(picks, ints(1, 1, 16)), axis=1),
        3,
    )
    assert quantized(qtool, net)["outputs"][0]["sqnr_db"] < 15


def test_the_best_five_of_a_classifier(qtool):
    net = Builder()
    x = net.Relu(dense(net, net.input("x", [4, 16]), 16, 32))
    best, picks = net.TopK(net.Softmax(dense(net, x, 32, 50, 6)), ints(5), outputs=2)
    give(net, "best", best, 2)
    give(net, "picks", picks, 2, np.int64)
    assert kinds_of(quantized(qtool, net)) == {"best": "classes", "picks": "classes"}


def test_a_label_goes_by_its_own_scores_and_by_no_others(qtool):
    def heads(sign):
        net = Builder()
        x = net.Relu(dense(net, net.input("x", [8, 16]), 16, 32))
        logits = dense(net, x, 32, 5, 3)
        give(net, "scores", net.Softmax(logits), 2)
        give(net, "own", net.Gather(ints(9, 7, 5, 3, 1), net.ArgMax(logits, axis=1)), 2, np.int64)
        give(net, "other", net.ArgMax(dense(net, x, 32, 5, sign), axis=1), 2, np.int64)
        return net

    report = compare(qtool, heads(1).model(), heads(-1).model(), heads(1).feeds(8))
    assert kinds_of(report) == {"scores": "classes", "own": "(classes)", "other": "classes"}
    assert report["verdict"] == "poor"


def test_a_length_beside_the_results_has_no_say(qtool):
    net = Builder()
    x = dense(net, net.input("x", [1, 20, 16]), 16, 32)
    give(net, "hidden", x, 3)
    give(net, "length", net.Shape(x, start=1, end=2), 1, np.int64)
    assert kinds_of(quantized(qtool, net)) == {"hidden": "embedding", "length": "(ignore)"}


def test_a_rounded_amount_is_no_label(qtool):
    net = Builder()
    amount = net.Round(dense(net, net.input("x", [8, 16]), 16, 1, 1000))
    give(net, "y", net.Cast(amount, to=7), 2, np.int64)
    assert kinds_of(quantized(qtool, net)) == {"y": "values"}


def test_positions_that_nonzero_counts_are_no_picks(qtool):
    net = Builder()
    x = net.input("x", [1, "length", 32])
    ones = net.Expand(np.float32(1), net.Shape(x, start=1, end=2))
    places = net.Gather(net.normal(8, 32), net.NonZero(ones))
    give(net, "hidden", net.Add(dense(net, x, 32, 32), places), 3)
    feeds = [{"x": net.normal(1, 6, 32)} for _ in range(8)]
    assert kinds(qtool, net, feeds) == {"hidden": "embedding"}


@pytest.mark.parametrize(
    "name, tail, kind, axis",
    [
        ("y", lambda net, x: net.LogSoftmax(x, axis=1), "tokens", 1),
        ("logits", lambda net, x: x, "tokens", 1),
        ("y", lambda net, x: net.LogSoftmax(net.Transpose(x, perm=[2, 0, 1])), "tokens", 2),
        ("logits", lambda net, x: net.Reshape(rows_of(net, x), ints(2, 6, 6, 12)), "mask", 3),
    ],
    ids=["[B, C, T]", "logits of a Conv", "[T, B, C]", "channels last"],
)
def test_classes_along_any_axis(qtool, name, tail, kind, axis):
    net = Builder()
    x = net.Conv(net.input("x", [2, 36, 36]), 2 * net.weight(12, 36, 1))
    give(net, name, tail(net, x), 3 + (kind == "mask"))
    feeds = net.feeds(8)
    path = qtool.quantize(net.model(), feeds, "modules: {'': {weight: {bits: 4}}}")
    (row,) = compare(qtool, net.model(), path, feeds)["outputs"]
    want, got = (
        np.array([oracle.session(model).run(None, feed)[0].argmax(axis) for feed in feeds])
        for model in (net.model(), path)
    )
    assert row["kind"] == kind
    assert row["agreement"] == pytest.approx((want == got).mean(), abs=0.01)


def test_one_map_of_logits_without_a_name_shows_the_line_for_a_mask(qtool):
    net = Builder()
    give(net, "y", conv(net, net.input("x", [1, 3, 16, 16]), 3, 1, 20), 4)
    (row,) = compare(qtool, net.model(), net.model(), net.feeds(8))["outputs"]
    assert (row["kind"], row["kind_qconfig"]) == ("values", 'outputs: {"y": mask}')


def gate(net, x, h):
    return net.Add(dense(net, x, 16, 8), dense(net, h, 8, 8))


def plain_cell(net, x):
    return {"p": net.Tanh(gate(net, x, net.input("a", [1, 8])))}


def lstm_cell(net, x):
    h, c = net.input("a", [1, 8]), net.input("b", [1, 8])
    c = net.Add(net.Mul(net.Sigmoid(gate(net, x, h)), c), net.Tanh(gate(net, x, h)))
    return {"q": c, "p": net.Mul(net.Sigmoid(gate(net, x, h)), net.Tanh(c))}


def lstm_layer(net, x):
    h, c = net.input("a", [1, 1, 8]), net.input("b", [1, 1, 8])
    weights = net.weight(32, 16)[None], net.weight(32, 8)[None]
    _, h, c = net.LSTM(net.Unsqueeze(x, ints(0)), *weights, "", "", h, c, hidden_size=8, outputs=3)
    return {"q": c, "p": h}


@pytest.mark.parametrize("cell", [plain_cell, lstm_cell, lstm_layer])
def test_state_of_any_name_and_order_goes_back_to_its_own_input(qtool, cell):
    net = Builder()
    states = cell(net, net.input("x", [1, 16]))
    give(net, "y", dense(net, net.Flatten(states["p"]), 8, 1), 2)
    for name, value in states.items():
        give(net, name, value, 2 + (cell is lstm_layer))
    model, session = net.model(), oracle.session(net.model())
    path = qtool.quantize(model, [], "w8")
    pairs = dict(zip("ab", sorted(states), strict=False))
    feeds = [{name: 0 * array for name, array in net.feeds(1)[0].items()}]
    for _ in range(24):
        feeds[-1]["x"] = net.normal(1, 16)
        results = dict(zip(["y", *states], session.run(None, feeds[-1]), strict=True))
        feeds.append({name: results[output] for name, output in pairs.items()})
    found = compare(qtool, model, path, feeds[:-1])
    np.savez(qtool.folder / "stream.npz", x=[feed["x"] for feed in feeds[:-1]])
    qconfig = qtool.save_text(f"data: {{state: {pairs}}}")
    told = compare(qtool, model, path, qtool.folder / "stream.npz", "-c", qconfig)
    assert kinds_of(found) == {"y": "values"} | dict.fromkeys(states, "(state)")
    losses = [1 - by_name(report["outputs"])["y"]["fidelity"] for report in (found, told)]
    assert losses[0] == pytest.approx(losses[1], 0.05)


def test_state_may_be_the_first_input(qtool):
    net = Builder()
    before, x = net.input("state_in", [1, 8]), net.input("audio_in", [1, 16])
    after = gate(net, x, before)
    give(net, "state_out", after, 2)
    give(net, "audio_out", dense(net, after, 8, 16), 2)
    assert kinds(qtool, net) == {"state_out": "(state)", "audio_out": "values"}


def test_a_second_picture_is_no_state(qtool):
    net = Builder()
    first, second = (net.input(name, [1, 3, 8, 8]) for name in ("before", "after"))
    give(net, "flow", conv(net, first, 3, 2), 4)
    give(net, "between", net.Add(conv(net, first, 3, 3), second), 4)
    assert kinds(qtool, net) == {"flow": "values", "between": "values"}
