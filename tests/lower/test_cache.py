"""`kv_cache: int8`."""

import json

import numpy as np
import onnx
import pytest
from support import oracle, transformers
from support.builder import Builder
from support.library import LIBRARY
from support.networks import perceptron
from support.quantized import Quantized

HEADS, SHARED, SIZE, TOKENS, POSITIONS = 4, 2, 16, 6, 512
PAST = ["past_key_values.0.key", "past_key_values.0.value"]
PRESENT = ["present.0.key", "present.0.value"]
ALONE = "{extends: w8, kv_cache: int8, integer_nbits: false%s}"


def decoder(dtype=np.float32, rereads=False):
    """Each key has a large element that does not vary, in the pair that turns most slowly."""
    net, width = Builder(21, dtype=dtype), HEADS * SIZE
    ids = net.input("input_ids", [1, "tokens"], np.int64)
    mask = net.input("attention_mask", [1, "total"], np.int64)
    past = [net.input(name, [1, SHARED, "past", SIZE]) for name in PAST]
    total = net.Cast(net.ReduceSum(mask, keepdims=0), to=onnx.TensorProto.INT32)
    counts = net.Sub(total, np.ones(1, np.int32)), total
    x = net.Gather(net.normal(50, width), ids)
    bias = np.zeros((HEADS + 2 * SHARED, SIZE), dtype)
    bias[HEADS : HEADS + SHARED, SIZE // 2 - 1] = 30
    packed = net.Add(net.MatMul(x, net.weight(bias.size, width).T), bias.ravel())
    angles = np.outer(np.arange(POSITIONS), 0.45 ** np.arange(SIZE // 2))
    tables = np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)
    options = {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": 1, "name": "attention"}
    options |= {"domain": "com.microsoft", "outputs": ["y", *PRESENT]}
    net.GroupQueryAttention(packed, "", "", *past, *counts, *tables, **options)
    net.output(net.MatMul("y", net.weight(50, width).T, outputs=["logits"]), 3)
    for name in PRESENT + [net.Neg(PRESENT[0])] * rereads:
        net.output(name, 4)
    feeds = [{"input_ids": ids} for ids in net.random.integers(0, 50, (16, 1, TOKENS))]
    return net.model(), feeds


def last_logits(model, dtype, ids):
    """A prompt, and then some tokens on its cache."""
    cache = dict.fromkeys(PAST, np.zeros((1, SHARED, 0, SIZE), dtype))
    for first, end in (0, ids.shape[1] - 4), (ids.shape[1] - 4, ids.shape[1]):
        feed = {"input_ids": ids[:, first:end], "attention_mask": np.ones((1, end), np.int64)}
        results = oracle.run(model, feed | cache)
        cache = {past: results[present] for past, present in zip(PAST, PRESENT, strict=True)}
    return results["logits"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_cache_is_int8_and_holds_far_beyond_the_calibrated_positions(qtool, dtype):
    model, feeds = decoder(dtype)
    result = Quantized(qtool, model, feeds, ALONE % "")
    ends = [*result.model.graph.input, *result.model.graph.output]
    coded = {end.name for end in ends if end.type.tensor_type.elem_type == onnx.TensorProto.INT8}
    assert coded == {*PAST, *PRESENT}
    ids = np.random.default_rng(1).integers(0, 50, (1, 400))
    expected, actual = last_logits(model, dtype, ids), last_logits(result.path, np.int8, ids)
    assert oracle.sqnr(expected, actual) > 22


def test_the_report_and_compare_measure_what_the_runtime_gives(qtool):
    model, feeds = decoder()
    data, source = qtool.save_feeds(feeds[:4]), qtool.save_model(model)
    result = Quantized(qtool, model, feeds, ALONE % "", "--eval", data, "--runtime", LIBRARY)

    def logits(path, dtype):
        cache = dict.fromkeys(PAST, np.zeros((1, SHARED, 0, SIZE), dtype))
        rest = cache | {"attention_mask": np.ones((1, TOKENS), np.int64)}
        return np.array([oracle.run(path, feed | rest)["logits"] for feed in feeds[:4]])

    measured = oracle.sqnr(logits(source, np.float32), logits(result.path, np.int8))
    qtool("compare", source, result.path, "-d", data, "--report", "compared.json")
    for report in result.report, json.loads((qtool.folder / "compared.json").read_text()):
        assert report["outputs"][0]["sqnr_db"] == pytest.approx(measured, abs=0.2)
        assert all(25 < output["sqnr_db"] < 55 for output in report["outputs"])


def without_attention():
    model = transformers.language_model(cache=True)
    model.graph.node[-1].output[0] = model.graph.output[-1].name = PRESENT[0]
    return model


@pytest.mark.parametrize(
    ("model", "more", "status", "message"),
    [
        (without_attention(), "", 4, "needs GroupQueryAttention"),
        (decoder(rereads=True)[0], "", 4, "unlike that of 'attention'"),
        (decoder()[0], ", target: openvino", 2, "the target openvino cannot run"),
        (decoder()[0], ", runtime_version: '1.24'", 2, "version 1.24"),
        (decoder()[0], ", io: {outputs: int8}", 2, "leave one out"),
    ],
)
def test_refusals(qtool, model, more, status, message):
    words = qtool.save_model(model), "-c", qtool.save_text(ALONE % more), "-o", "out.onnx"
    assert message in qtool("quantize", *words, status=status).stderr


def test_without_data_the_scales_come_from_the_models_own_text(qtool):
    model, _ = decoder()
    path = qtool.quantize(model, [], ALONE % "", "--max-feeds", 8)
    ids = np.random.default_rng(1).integers(0, 50, (1, 40))
    assert oracle.sqnr(last_logits(model, np.float32, ids), last_logits(path, np.int8, ids)) > 22


def test_a_model_without_a_cache_gets_a_note(qtool):
    words = qtool.save_model(perceptron().model()), "-c", qtool.save_text(ALONE % "")
    assert "'kv_cache' has no effect" in qtool("quantize", *words, "-o", "out.onnx").stderr
