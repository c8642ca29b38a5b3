"""The output for TensorRT, which no test can run, against its documented rules."""

import numpy as np
import pytest
from support import transformers
from support.builder import Builder
from support.networks import perceptron, recurrent, residual_cnn
from support.quantized import Quantized
from support.tensorrt import violations


def with_feeds(net):
    return net.model(), net.feeds(4)


def language_model():
    ids = np.random.default_rng(0).integers(1, transformers.VOCABULARY, (4, 1, 7))
    feeds = [{"input_ids": row, "attention_mask": np.ones_like(row)} for row in ids]
    return transformers.language_model(width=128), feeds


def upsampler():
    net = Builder()
    x = net.ConvTranspose(net.input("x", [1, 8, 6, 6]), net.weight(8, 4, 2, 2), net.normal(4))
    net.output(net.ConvTranspose(net.Relu(x), net.weight(4, 1, 2, 2), group=4), 4)
    return with_feeds(net)


MODELS = {
    "cnn": lambda: with_feeds(residual_cnn()),
    "half_cnn": lambda: with_feeds(residual_cnn(dtype=np.float16)),
    "width_192": lambda: with_feeds(perceptron(192)),
    "half_width_128": lambda: with_feeds(perceptron(dtype=np.float16)),
    "width_100": lambda: with_feeds(perceptron(100)),
    "lstm": lambda: with_feeds(recurrent("LSTM")),
    "language_model": language_model,
    "upsampler": upsampler,
}


def lint(qtool, model, preset, target="tensorrt"):
    source, feeds = MODELS[model]()
    result = Quantized(qtool, source, feeds, f"extends: {preset}\ntarget: {target}")
    return result, violations(result.model, source)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("preset", ["int8", "auto", "fp8", "w4g128"])
def test_the_output_holds_the_rules(qtool, preset, model):
    result, found = lint(qtool, model, preset)
    assert not found
    assert preset == "w4g128" or "static" in result.statuses()


@pytest.mark.parametrize("model, status", [("width_192", "weight_only"), ("width_100", "float")])
def test_groups_divide_their_axis_or_the_layer_stays_in_float(qtool, model, status):
    assert lint(qtool, model, "w4g128")[0].statuses() == {status}


@pytest.mark.parametrize(
    "model, preset, target, expected",
    [
        ("cnn", "minmax", "onnxruntime", {"UINT8 codes", "INT32 codes", "a zero point"}),
        ("half_cnn", "minmax", "tvm", {"Casts added to a float16 model"}),
        ("cnn", "w8", "tvm", {"weights alone that are not in blocks on a matrix product"}),
        ("width_192", "w4g128", "onnxruntime", {"MatMulNBits"}),
        ("width_192", "w4g128", "openvino", {"blocks of 96 in [192, 192]"}),
    ],
)
def test_the_lint_finds_what_other_targets_get(qtool, model, preset, target, expected):
    assert lint(qtool, model, preset, target)[1] >= expected
