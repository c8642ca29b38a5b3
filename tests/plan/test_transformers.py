"""Placement, padding, tied embeddings and perplexity, on small generated transformers."""

import json

import numpy as np
import onnx
import pytest
from support import oracle
from support.builder import Builder
from support.quantized import Quantized, operators
from support.transformers import (
    HEADS,
    LENGTH,
    VOCABULARY,
    WIDTH,
    encoder,
    ints,
    language_model,
    linear,
)


def sentences(count, padded=True, batch=1):
    random = np.random.default_rng(1)
    feeds = []
    for _ in range(count):
        lengths = random.integers(2, LENGTH + 1, (batch, 1)) if padded else [[LENGTH]] * batch
        mask = (np.arange(LENGTH) < lengths).astype(np.int64)
        ids = random.integers(1, VOCABULARY, mask.shape) * mask
        feeds.append({"input_ids": ids, "attention_mask": mask})
    return feeds


def halved(net, x, curve):
    return net.Mul(net.Mul(x, net.Add(curve, np.float32(1))), np.float32(0.5))


ACTIVATIONS = {
    "gelu": lambda net, x: net.Gelu(x),
    "erf gelu": lambda net, x: halved(net, x, net.Erf(net.Div(x, np.float32(2**0.5)))),
    "tanh gelu": lambda net, x: halved(net, x, net.Tanh(net.Mul(x, np.float32(0.85)))),
    "reshaped gelu": lambda net, x: net.Reshape(net.Gelu(x), ints(-1, WIDTH)),
    "softplus": lambda net, x: net.Softplus(x),
}


@pytest.mark.parametrize("clips", [False, True])
@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_the_default_keeps_a_rare_large_activation(qtool, kind, clips):
    net = Builder(opset=20)
    inner = ACTIVATIONS[kind](net, net.input("x", [4096, WIDTH]))
    net.output(linear(net, inner, WIDTH, 4, "down"), 2)
    feeds = net.feeds(8)
    feeds[3]["x"][5, 6] = 10
    rule = "modules: {'': {activation: {clip_gelu: true}}}" if clips else ""
    result = Quantized(qtool, net.model(), feeds, f"extends: int8\nalgorithms: []\n{rule}")
    _, scale, zero = result.operand("down", 0)
    assert ((255 - int(zero)) * scale > 9.9) == (not clips)


@pytest.mark.parametrize("products", [False, True])
def test_only_products_are_quantized(qtool, products):
    qconfig = f"{{extends: minmax, activation_products: {str(products).lower()}}}"
    result = Quantized(qtool, encoder()[0], sentences(32, padded=False), qconfig)
    for node in result.nodes.values():
        sources = [result.producers.get(name) for name in node.input]
        rounded = [
            source.op_type == "DequantizeLinear" and source.input[0] not in result.constants
            for source in sources
            if source
        ]
        if node.name in ("scores", "mix"):
            assert rounded == [products, products]
        elif node.op_type in ("LayerNormalization", "Softmax", "Gelu", "Where", "Add", "Mul"):
            assert not any(rounded), node.name
    kernels = result.kernels()
    assert kernels["MatMulIntegerToFloat"] + kernels["QLinearMatMul"] == 6 + 2 * products
    assert result.sqnr() > 25


def test_padding_sets_no_range_and_counts_for_no_error(qtool):
    model, table = encoder()
    feeds = sentences(4, batch=3)
    qconfig = "{extends: minmax, calibration: {batch_size: 3}}"
    result = Quantized(qtool, model, feeds, qconfig)
    real = np.concatenate([table[feed["input_ids"][feed["attention_mask"] == 1]] for feed in feeds])
    activation = result.layers["q"]["activation"]
    assert (activation["min"], activation["max"]) == pytest.approx((real.min(), real.max()))

    def real_outputs(source):
        running = oracle.session(source)
        return np.concatenate([running.run(None, f)[0][f["attention_mask"] == 1] for f in feeds])

    sqnr = oracle.sqnr(real_outputs(model), real_outputs(result.path))
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(sqnr, abs=0.5)
    qtool("prepare", qtool.save_model(model), "-c", qtool.save_text(qconfig), "-o", "p.onnx")
    qtool("calibrate", "p.onnx", "-d", qtool.save_feeds(feeds), "-o", "stats")
    qtool("convert", "p.onnx", "-s", "stats", "-o", "q.onnx")
    assert (qtool.folder / "q.onnx").read_bytes() == result.path.read_bytes()


def test_algorithms_ignore_what_padding_holds(qtool):
    (feed,) = sentences(1, batch=12)
    other = feed | {"input_ids": np.where(feed["attention_mask"], feed["input_ids"], 9)}
    qconfig = """{extends: minmax, calibration: {batch_size: 12},
        algorithms: [{name: gptq, always: true}, {name: bias_correction, always: true}]}"""
    first, second = (Quantized(qtool, encoder()[0], [f], qconfig) for f in (feed, other))
    assert first.report["algorithms"]
    assert first.model == second.model
    assert first.layers == second.layers


def test_one_rule_quantizes_tables_under_static(qtool):
    qconfig = "extends: minmax\nop_types: {Embedding: {activation: null}}"
    result = Quantized(qtool, encoder()[0], sentences(32, padded=False), qconfig)
    assert [result.layers[name]["status"] for name in ("embed", "q")] == ["weight_only", "static"]
    assert result.sqnr() > 25


def tables_in(model):
    return [t for t in model.graph.initializer if np.prod(t.dims) >= VOCABULARY * WIDTH / 2]


@pytest.mark.parametrize("head", ["transpose", "gemm", "copy"])
def test_prepared_model_keeps_one_table(qtool, head):
    model, path = language_model(head=head), qtool.fresh(".onnx")
    qtool("prepare", qtool.save_model(model), "-o", path)
    prepared = onnx.load(path)
    onnx.checker.check_model(prepared, full_check=True)
    assert len(tables_in(prepared)) == 1
    (feed,) = sentences(1, batch=2)
    assert oracle.worst_sqnr(oracle.run(model, feed), oracle.run(path, feed)) > 100


def grouped(bits, symmetric):
    spec = f"{{observer: groupwise, bits: {bits}, group_size: 32, symmetric: {symmetric}}}"
    return f'modules: {{"": {{activation: null, weight: {spec}}}}}'


@pytest.mark.parametrize("width, dtype", [(64, np.float32), (80, np.float32), (96, np.float16)])
@pytest.mark.parametrize(
    "qconfig, kernel, floor",
    [
        ("minmax", "QGemm", 30),
        ("absmax", "Gemm", 30),
        ("{extends: minmax, format: qoperator}", "QGemm", 30),
        ("dynamic", "DynamicQuantizeMatMul", 30),
        ("w8", "Gemm", 38),
        ("w4g128", "MatMulNBits", 38),
        (grouped(8, "false"), "MatMulNBits", 38),
        (grouped(4, "true"), "MatMulNBits", 17),
        (grouped(4, "false"), "MatMulNBits", 18),
    ],
)
def test_tied_table_is_stored_once(qtool, width, dtype, qconfig, kernel, floor):
    feeds = sentences(4, padded=False)
    result = Quantized(qtool, language_model(width, dtype=dtype), feeds, qconfig)
    (table,) = tables_in(result.model)
    assert table.data_type in (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
    assert any(kernel in name for name in result.kernels())
    assert result.sqnr() > floor
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(result.sqnr(), abs=0.3)
    assert all(layer["sqnr_db"] > floor for layer in result.layers.values())


def test_a_table_left_in_float_stays_so(qtool):
    qconfig = "extends: w8\nop_types: {Embedding: null}"
    result = Quantized(qtool, language_model(), [], qconfig)
    assert [result.layers[name]["status"] for name in ("embed", "head")] == ["float", "weight_only"]


def test_w4g128_gives_tables_8_bits_and_products_an_integer_kernel(qtool):
    result = Quantized(qtool, encoder()[0], sentences(4, padded=False), "w4g128")
    assert [result.layers[name]["weight"]["dtype"] for name in ("embed", "q")] == ["int8", "int4"]
    assert {a.name: a.i for a in result.nodes["q"].attribute}["accuracy_level"] == 4
    (feed,) = sentences(1, padded=False)
    assert oracle.worst_sqnr(oracle.run(result.path, feed), qtool.run(result.path, feed)) > 60


def test_w8_products_have_a_row_for_each_channel(qtool):
    result = Quantized(qtool, encoder()[0], sentences(4, padded=False), "w8")
    assert result.operand("up", 1)[0].shape == (64, WIDTH)
    assert result.sqnr() > 35
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(result.sqnr(), abs=0.1)


def test_search_of_affine_groups_nears_the_best(qtool):
    net = Builder()
    weight = net.random.standard_t(5, (32, 64)).astype(np.float32)
    net.output(net.MatMul(net.input("x", [32, 32]), weight), 2)
    spec = "{observer: mse, bits: 4, granularity: per_group, group_size: 32, symmetric: false}"
    path = qtool.quantize(net.model(), [], f'{{extends: w8, modules: {{"": {{weight: {spec}}}}}}}')
    (decoded,) = oracle.run(path, {"x": np.eye(32, dtype=np.float32)}).values()
    scales = np.ptp(weight, axis=0) / 15 * np.linspace(0.6, 1.05, 200)[:, None, None, None]
    zeros = np.arange(16)[:, None, None]
    tried = np.clip(np.round(weight / scales), -zeros, 15 - zeros) * scales
    best = np.square(tried - weight).sum(axis=2).min(axis=(0, 1)).sum()
    assert np.square(decoded - weight).sum() < 1.02 * best


def test_attention_that_stays_fused_is_reported(qtool):
    net = Builder()
    x = linear(net, net.input("x", [1, 4, WIDTH]), WIDTH, WIDTH, "in")
    weights = net.normal(WIDTH, 6 * WIDTH), net.normal(6 * WIDTH)
    net.output(net.Attention(x, *weights, num_heads=HEADS, do_rotary=1, domain="com.microsoft"), 3)
    result = Quantized(qtool, net.model(), [], "dynamic")
    assert operators(result.model)["Attention"] == 1
    [listed] = result.report["float_constants"]
    assert listed["bytes"] == weights[0].nbytes and "(Attention)" in listed["reason"]


def log_probabilities(model, feed):
    logits = oracle.run(model, feed)["logits"].astype(float)
    return logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))


@pytest.mark.parametrize("past", [None, 0, 3])
def test_perplexity_matches_numpy(qtool, past):
    model = language_model(cache=past is not None)
    quantized = qtool.quantize(model, [], grouped(4, "true"))
    feeds = sentences(3, batch=2)
    feeds[0] = {name: array[:, ::-1] for name, array in feeds[0].items()}  # padded on the left
    terms = []
    for feed in feeds:
        ids, mask = feed["input_ids"], feed["attention_mask"]
        if past is not None:
            feed["past_key_values.0.key"] = np.zeros((2, 1, past, WIDTH), np.float32)
            feed["attention_mask"] = np.pad(mask, [(0, 0), (past, 0)], constant_values=1)
        counted = mask[:, 1:] * mask[:, :-1] == 1
        p, q = (log_probabilities(m, feed)[:, :-1][counted] for m in (model, quantized))
        picked = np.arange(len(p)), ids[:, 1:][counted]
        terms.append([-p[picked], -q[picked], (np.exp(p) * (p - q)).sum(axis=-1)])
        if past == 0:
            del feed["past_key_values.0.key"]
    terms = np.concatenate(terms, axis=1)
    means = terms.mean(axis=1)
    words = ["compare", qtool.save_model(model), quantized, "-d", qtool.save_feeds(feeds)]
    reports = [f"--report=r.{ending}" for ending in ("json", "md", "xml")]
    done = qtool(*words, "--metric", "perplexity", *reports)
    found = json.loads((qtool.folder / "r.json").read_text())["perplexity"]
    expected = {"float": np.exp(means[0]), "quantized": np.exp(means[1]), "kl_divergence": means[2]}
    assert found == pytest.approx(expected | {"tokens": terms.shape[1]}, rel=1e-3)
    for text in [done.stdout, *((qtool.folder / name).read_text() for name in ("r.md", "r.xml"))]:
        assert f"perplexity {found['quantized']:.5g} quantized" in text


def test_perplexity_refuses_what_it_cannot_measure(qtool):
    def refusal(model, feeds, metric, status):
        path = qtool.save_model(model)
        words = ["compare", path, path, "-d", qtool.save_feeds(feeds), "--metric", metric]
        return qtool(*words, status=status).stderr

    assert "the metrics are: perplexity" in refusal(language_model(), sentences(1), "bleu", 2)
    single = [{"input_ids": ints(5)[None]}]
    assert "at least two tokens" in refusal(language_model(), single, "perplexity", 3)
    negative = [{"input_ids": ints(5, -1)[None]}]
    assert "token id -1 is outside" in refusal(language_model(), negative, "perplexity", 3)
    net = Builder()
    net.output(net.Relu(net.input("x", [1, 2, 3])), 3)
    assert "no integer input 'input_ids'" in refusal(net.model(), net.feeds(1), "perplexity", 3)


@pytest.mark.parametrize("preset", ["int8", "w4-best"])
def test_algorithms_keep_the_tie_in_three_steps_too(qtool, preset):
    source, feeds = qtool.save_model(language_model()), sentences(8)
    path = qtool.quantize(source, feeds, preset)
    assert len(tables_in(onnx.load(path))) == 1
    qtool("prepare", source, "-c", preset, "-o", "p.onnx")
    qtool("calibrate", "p.onnx", "-d", qtool.save_feeds(feeds), "-o", "stats")
    qtool("convert", "p.onnx", "-s", "stats", "-o", "q.onnx")
    assert (qtool.folder / "q.onnx").read_bytes() == path.read_bytes()


def test_compare_finds_the_layers_of_w8(qtool):
    source, feeds = qtool.save_model(encoder()[0]), sentences(4, padded=False)
    result = Quantized(qtool, source, feeds, "w8")
    qtool("compare", source, result.path, "-d", qtool.save_feeds(feeds), "--report", "r.json")
    for layer in json.loads((qtool.folder / "r.json").read_text())["layers"][1:]:
        planned = result.layers[layer["name"]]
        assert layer["status"] == "weight_only"
        assert layer["weight"]["sqnr_db"] == pytest.approx(planned["weight"]["sqnr_db"], abs=0.1)
        assert layer["own_sqnr_db"] == pytest.approx(planned["own_sqnr_db"], abs=1)
        assert layer["own_sqnr_db"] < 60
