"""A budget of size mixes 2, 4 and 8 bits. Judged by the file, in ONNX Runtime."""

import json

import numpy as np
import pytest
from support.builder import Builder
from support.quantized import Quantized
from support.transformers import VOCABULARY, language_model

WIDTH = 128
GAINS = {"loud": 300, "middling": 10, "plain": 10, "quiet": 0.3, "faint": 0.3}


def branches():
    """Layers of one size, whose results count for very different shares of their sum."""
    net = Builder()
    x = net.input("x", [8, WIDTH])
    terms = [
        net.MatMul(x, gain * net.weight(WIDTH, WIDTH), name=name) for name, gain in GAINS.items()
    ]
    net.output(net.Sum(*terms), 2)
    return net


def budget(bounds, preset="w4g128", more=""):
    return f"extends: {preset}\ncalibration: {{keep_feeds: 8}}\ntune: {{{bounds}}}\n{more}"


def widths(result):
    return {
        name: next(each.i for each in node.attribute if each.name == "bits")
        for name, node in result.nodes.items()
        if node.op_type == "MatMulNBits"
    }


def bits_per_weight(result):
    stored = sum(len(tensor.raw_data) for tensor in result.model.graph.initializer)
    return 8 * stored / (len(GAINS) * WIDTH * WIDTH)


@pytest.mark.parametrize("preset", ["w4g128", "w4-best", "w8g128"])
def test_widths_go_where_they_matter(qtool, preset):
    net = branches()
    feeds = net.feeds(16)
    more = "modules: {'': {weight: {group_size: 128}}}"
    mixed = Quantized(qtool, net.model(), feeds[:8], budget("bits_per_weight: 4.3", preset, more))
    assert widths(mixed) == {"loud": 8, "middling": 4, "plain": 4, "quiet": 2, "faint": 2}
    assert mixed.report["tuning"]["met"] and 4 < bits_per_weight(mixed) <= 4.3
    even = Quantized(qtool, net.model(), feeds[:8], "w4g128")
    assert mixed.sqnr(feeds[8:]) > even.sqnr(feeds[8:]) + 12


@pytest.mark.parametrize("share", [0.3, 0.45, 0.7, 1.5])
def test_max_size_is_reached_from_either_side(qtool, share):
    net = branches()
    feeds = net.feeds(8)
    limit = int(share * Quantized(qtool, net.model(), feeds, "w8g128").path.stat().st_size)
    result = Quantized(qtool, net.model(), feeds, budget(f"max_size: {limit}", "w8g128"))
    assert 0.65 * limit < result.path.stat().st_size <= limit
    assert result.report["tuning"]["met"]


def test_a_size_out_of_reach_gives_the_smallest_model(qtool):
    net = branches()
    result = Quantized(qtool, net.model(), net.feeds(8), budget("bits_per_weight: 2"))
    assert set(widths(result).values()) == {2}
    assert "of bits_per_weight 2" in result.report["tuning"]["shortfall"]


def test_named_layers_and_the_runtime_are_respected(qtool):
    net = branches()
    feeds = net.feeds(8)
    more = "modules: {faint: {weight: {bits: 4}}}"
    named = Quantized(qtool, net.model(), feeds, budget("bits_per_weight: 3.5", more=more))
    assert (widths(named)["faint"], widths(named)["quiet"]) == (4, 2)
    more = "runtime_version: '1.17'"
    old = Quantized(qtool, net.model(), feeds, budget("bits_per_weight: 3.5", more=more))
    assert set(widths(old).values()) == {4} and not old.report["tuning"]["met"]


def test_a_tied_table_follows_its_output_layer(qtool):
    model = language_model(width=64)
    ids = np.random.default_rng(0).integers(0, VOCABULARY, (8, 1, 8))
    feeds = [{"input_ids": row, "attention_mask": np.ones_like(row)} for row in ids]
    result = Quantized(qtool, model, feeds, budget("bits_per_weight: 4.5"))
    assert widths(result) == {"head": 4} and result.report["tuning"]["met"]
    assert result.path.stat().st_size < 0.7 * VOCABULARY * 64 and result.sqnr() > 15


def test_tune_writes_the_mix_and_its_log_serves_another_budget(qtool):
    net = branches()
    model, data = qtool.save_model(net.model()), qtool.save_feeds(net.feeds(8))
    words = ["tune", model, "-d", data, "-c", qtool.save_text(budget("max_size: 38000"))]
    words += ["--log", "log.jsonl"]
    qtool(*words, "-o", "tuned.yaml")
    qtool("quantize", model, "-d", data, "-c", "tuned.yaml", "-o", "tuned.onnx")
    last = json.loads((qtool.folder / "log.jsonl").read_text().splitlines()[-1])
    assert "weights_2" in {change["to"] for change in last["raised"]}
    assert (qtool.folder / "tuned.onnx").stat().st_size == last["bytes"] <= 38000
    qtool(*words, "-o", "exact.yaml", "--min-sqnr", 30)
    assert "bits: 2" not in (qtool.folder / "exact.yaml").read_text()
