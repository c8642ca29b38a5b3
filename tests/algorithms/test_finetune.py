"""Training block by block, judged in ONNX Runtime on feeds that it has not seen."""

import re

import numpy as np
import pytest
from support import transformers
from support.builder import Builder
from support.networks import conv, linear, perceptron, residual_cnn
from support.quantized import Quantized

FOUR_BITS = "weight: {bits: 4, granularity: per_channel}"


def recipe(algorithms, rule=FOUR_BITS):
    return (
        f'extends: minmax\nmodules:\n  "": {{{rule}}}\n'
        f"calibration: {{keep_feeds: 48}}\nalgorithms: [{algorithms}]\n"
    )


def correlated_feeds(net, count):
    """White noise leaves one weight no way to make up for another."""
    return [
        {name: (x.cumsum(axis=-1) / 4).astype(x.dtype) for name, x in feed.items()}
        for feed in net.feeds(count)
    ]


def gain(qtool, net, rule=FOUR_BITS, before=""):
    feeds = correlated_feeds(net, 80)
    plain, trained = (
        Quantized(qtool, net.model(), feeds[:48], recipe(algorithms, rule))
        for algorithms in (before, f"{before}{before and ', '}finetune")
    )
    return trained.sqnr(feeds[48:], optimize=False) - plain.sqnr(feeds[48:], optimize=False)


def tokens():
    """MatMuls with added biases, on widths that groups do not divide."""
    net = Builder(20)
    x = net.input("x", [2, 12, 40])
    y = net.Gelu(net.Add(net.MatMul(x, net.weight(40, 24)), net.normal(24)))
    net.output(net.Add(x, net.Add(net.normal(40), net.MatMul(y, net.weight(24, 40)))), 3)
    return net


def upsampler():
    net = Builder()
    x = net.Conv(net.input("x", [1, 4, 64]), net.weight(16, 4, 5), strides=[2], dilations=[2])
    x = net.ConvTranspose(net.LeakyRelu(x), net.weight(16, 4, 4), strides=[2], group=2)
    net.output(net.Tanh(x), 3)
    return net


def interrupted():
    """No gradient passes Sin, and the first layer's result is read on both sides of it."""
    net = Builder()
    x = linear(net, net.input("x", [8, 32]), 32, 32)
    net.output(net.Add(x, linear(net, net.Sin(x), 32, 32)), 2)
    return net


@pytest.mark.parametrize(
    "build",
    [residual_cnn, lambda: residual_cnn(dtype=np.float16), tokens, upsampler, interrupted],
    ids=["cnn", "float16", "tokens", "upsampler", "interrupted"],
)
def test_four_bits_beat_rounding_to_nearest(qtool, build):
    assert gain(qtool, build()) > 2


@pytest.mark.parametrize("build", [tokens, upsampler])
@pytest.mark.parametrize(
    "weight",
    [
        "{bits: 4, granularity: per_tensor}",
        "{dtype: uint4, symmetric: false, granularity: per_channel}",
        "{observer: groupwise, bits: 4, group_size: 16}",
        "{observer: groupwise, dtype: uint4, group_size: 16, symmetric: false}",
        "{bits: 8, granularity: per_channel}",
    ],
)
def test_weight_only_layers_of_every_kind(qtool, build, weight):
    assert gain(qtool, build(), f"activation: null, weight: {weight}") > 1


def test_a_transformer_layer_is_one_block_and_learns_as_one(qtool):
    model, _ = transformers.encoder()
    random = np.random.default_rng(0)
    mask = (np.arange(12) < np.array([[12], [8]])).astype(np.int64)
    feeds = [
        {"input_ids": random.integers(1, 12, mask.shape) * mask, "attention_mask": mask}
        for _ in range(40)
    ]
    rule = "activation: null, " + FOUR_BITS
    plain, trained = (
        Quantized(qtool, model, feeds[:24], recipe(name, rule)) for name in ("", "finetune")
    )
    whole = [
        feed | {"attention_mask": mask[:1], "input_ids": feed["input_ids"][:1]} for feed in feeds
    ]
    assert trained.sqnr(whole[24:], optimize=False) > plain.sqnr(whole[24:], optimize=False) + 3
    for layer in "q", "k":  # which only the gradient of the Softmax reaches
        assert trained.layers[layer]["weight"] != plain.layers[layer]["weight"]
    words = [qtool.save_model(model), "-d", qtool.save_feeds(feeds[:4]), "-o", qtool.fresh(".onnx")]
    config = qtool.save_text(recipe("{name: finetune, steps: 1}", rule))
    log = qtool("quantize", *words, "-c", config, "-v").stderr
    assert len(re.findall("finetune blocks: '", log)) == 1


def test_a_range_is_narrowed_to_the_channel_that_matters(qtool):
    net = Builder()
    sizes = np.array([30] + [1] * 7, np.float32)
    x = net.Conv(
        net.input("x", [1, 4, 16, 16]), net.weight(8, 4, 1, 1) * sizes[:, None, None, None]
    )
    net.output(net.Conv(x, net.weight(8, 8, 1, 1) * (sizes == 1)[:, None, None]), 4)
    assert gain(qtool, net, rule="") > 3


def test_dynamic_layers(qtool):
    assert gain(qtool, tokens(), "activation: {observer: dynamic}") > 0.2


def test_it_goes_on_from_gptq(qtool):
    assert gain(qtool, upsampler(), before="gptq") > 1


def test_the_scales_of_two_bit_groups_learn_in_few_steps(qtool):
    rule = "activation: null, weight: {observer: groupwise, bits: 2, group_size: 16}"
    net = Builder()
    hidden = net.MatMul(net.input("x", [64, 128]), net.weight(128, 128))
    net.output(net.ReduceMean(net.Reshape(hidden, np.int64([64, 2, 64])), axes=[2]), 3)
    feeds = correlated_feeds(net, 80)
    rounded, trained = (
        Quantized(qtool, net.model(), feeds[:48], recipe(listed, rule)).sqnr(feeds[48:])
        for listed in ("gptq", "gptq, {name: finetune, steps: 30}")
    )
    assert trained > rounded + 0.5


def test_coarse_codes_that_gptq_chose_stay(qtool):
    net = perceptron(32, 2)
    feeds = correlated_feeds(net, 48)
    nearest, chosen, trained = (
        Quantized(qtool, net.model(), feeds, recipe(algorithms)).operand("/linear0/Gemm", 1)[0]
        for algorithms in ("", "gptq", "gptq, {name: finetune, always: true}")
    )
    assert (chosen != nearest).any()
    np.testing.assert_equal(trained, chosen)


def test_shared_weights_and_fixed_ranges_stay(qtool):
    net = Builder()
    shared = net.constant(net.weight(8, 8, 3, 3))
    x = net.Relu(net.Conv(net.input("x", [1, 8, 12, 12]), shared, name="first"))
    net.output(conv(net, net.Relu(net.Conv(x, shared, name="second")), 8, 8, "own"), 4)
    feeds = correlated_feeds(net, 16)
    rule = FOUR_BITS + ", activation: {observer: fixed, min: -6, max: 6}"
    plain, trained = (
        Quantized(qtool, net.model(), feeds, recipe(name, rule)) for name in ("", "finetune")
    )
    for layer, index in [("first", 1), ("second", 1), ("second", 0), ("own", 0)]:
        np.testing.assert_equal(trained.operand(layer, index), plain.operand(layer, index))
    assert (trained.operand("own", 1)[0] != plain.operand("own", 1)[0]).any()


@pytest.mark.parametrize("count", [1, 3])
def test_too_few_feeds_to_hold_any_out(qtool, count):
    net = tokens()
    feeds = correlated_feeds(net, count)
    plain, trained = (
        Quantized(qtool, net.model(), feeds, recipe(name)) for name in ("", "finetune")
    )
    assert trained.sqnr(optimize=False) > plain.sqnr(optimize=False)


@pytest.mark.parametrize("build", [residual_cnn, lambda: perceptron(384, 1)], ids=["cnn", "wide"])
def test_same_bytes_for_any_threads_and_kernels(qtool, build):
    net = build()
    config = qtool.save_text(recipe("{name: finetune, steps: 4, always: true}"))
    words = [qtool.save_model(net.model()), "-d", qtool.save_feeds(correlated_feeds(net, 8))]
    results = set()
    for threads, env in [(1, {}), (3, {}), (2, {"QTOOL_ISA": "portable"})]:
        output = qtool.fresh(".onnx")
        done = qtool("quantize", *words, "-c", config, "-o", output, "-j", threads, "-v", env=env)
        assert "finetune: " in done.stderr
        results.add(output.read_bytes())
    assert len(results) == 1
