"""The opset and IR version of the written file, and runtime_version."""

import numpy as np
import pytest
from support import transformers
from support.builder import Builder
from support.networks import linear, perceptron
from support.quantized import Quantized


def versions(result):
    (opset,) = (each.version for each in result.model.opset_import if not each.domain)
    return opset, result.model.ir_version


def dense(opset, **options):
    net = Builder(opset)
    net.output(linear(net, net.input("x", [4, 128]), 128, 128), 2)
    return net.model(**options), net.feeds(4)


@pytest.mark.parametrize(
    "preset, expected", [("minmax", (13, 7)), ("w4g128", (13, 7)), ("a16w8", (21, 10))]
)
def test_versions_are_no_higher_than_the_nodes_need(qtool, preset, expected):
    assert versions(Quantized(qtool, *dense(13, ir_version=10), preset)) == expected


@pytest.mark.parametrize("version", ['"1.17"', "1.17", "1.17.3", "v1.17", "1.20"])
def test_a_newer_model_is_lowered_for_an_older_runtime(qtool, version):
    result = Quantized(qtool, *dense(23), f"extends: w4g128\nruntime_version: {version}")
    assert versions(result) == (20, 9) and result.operators["MatMulNBits"] and result.sqnr() > 15


def test_an_older_runtime_gets_only_the_operators_that_it_has(qtool):
    ids = np.random.default_rng(0).integers(1, transformers.VOCABULARY, (4, 1, 7))
    feeds = [{"input_ids": row, "attention_mask": np.ones_like(row)} for row in ids]
    model = transformers.language_model(width=128)
    result = Quantized(qtool, model, feeds, "extends: w4g128\nruntime_version: 1.17")
    assert "GatherBlockQuantized" not in result.operators and versions(result)[0] <= 20
    assert result.statuses() == {"weight_only"} and result.sqnr() > 15


@pytest.mark.parametrize(
    "qconfig, message",
    [
        ("runtime_version: 1.9", "known from version 1.17 on"),
        ("runtime_version: latest", "a version such as"),
        ("runtime_version: 2026.1\ntarget: openvino", "lists no releases"),
        ("runtime_version: 1.17\nextends: a16w8", "1.17"),
    ],
)
def test_what_a_version_cannot_have_is_refused(qtool, qconfig, message):
    net = perceptron(16, 1)
    words = [qtool.save_model(net.model()), "-d", qtool.save_feeds(net.feeds(2))]
    done = qtool("quantize", *words, "-c", qtool.save_text(qconfig), "-o", "q.onnx", status=2)
    assert message in done.stderr and not (qtool.folder / "q.onnx").exists()
