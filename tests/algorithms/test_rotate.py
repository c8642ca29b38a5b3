"""`rotate`. With 16-bit weights what is left of a mistake stands out, in ONNX Runtime's results."""

import numpy as np
import pytest
from support.builder import Builder
from support.networks import residual_cnn
from support.quantized import Quantized
from support.transformers import ints

WIDTH, HEADS, HEAD, TOKENS, VOCABULARY = 24, 2, 12, 6, 40
MICROSOFT = {"domain": "com.microsoft"}
ROTATE = "algorithms: [{name: rotate, always: true}]\n"
FINE = "extends: w8\nmodules: {'': {weight: {bits: 16}}}\n"


def scale(net):
    return 1 + net.normal(WIDTH) / 3


def project(net, x, outputs, name, inputs=WIDTH):
    """Key projections often lack a bias."""
    x = net.MatMul(x, net.weight(outputs, inputs).T.copy(), name=name)
    return x if name == "key" else net.Add(net.normal(outputs) / 4, x)


def spelled_rms(net, x):
    mean = net.ReduceMean(net.Pow(x, net.dtype(2)), axes=[-1])
    return net.Mul(scale(net), net.Mul(x, net.Reciprocal(net.Sqrt(mean))))


def spelled_layer(net, x):
    x = net.Sub(x, net.ReduceMean(x, axes=[-1]))
    x = net.Div(x, net.ReduceL2(x, axes=[2]))
    return net.Add(net.Mul(x, 5 * scale(net)), net.normal(WIDTH) / 4)


def layer(net, x):
    return net.LayerNormalization(x, scale(net), net.normal(WIDTH) / 4)


def plain(norm):
    def add_and_normalize(net, x, branch):
        x = net.Add(x, branch)
        return x, norm(net, x)

    return add_and_normalize


def skipping(op_type, vectors):
    def add_and_normalize(net, x, branch):
        others = [net.normal(WIDTH) / 4 for _ in range(vectors)]
        name = f"skip{next(net.numbers)}"
        outputs = [f"{name}_normal", "", "", f"{name}_sum"]
        net.node(op_type, x, branch, scale(net), *others, outputs=outputs, **MICROSOFT)
        return outputs[3], outputs[0]

    return add_and_normalize


def mix(net, *parts):
    query, key, value = (
        net.Transpose(net.Reshape(part, ints(1, -1, HEADS, HEAD)), perm=order)
        for part, order in zip(parts, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    mixed = net.MatMul(net.Softmax(net.Div(net.MatMul(query, key), net.dtype(8))), value)
    return net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), ints(1, -1, WIDTH))


def separate(net, x):
    return mix(net, *(project(net, x, WIDTH, name) for name in ("query", "key", "value"))), WIDTH


def split(net, x):
    rows = net.Reshape(x, ints(-1, WIDTH))
    rows = net.Gemm(rows, net.weight(3 * WIDTH, WIDTH), net.normal(3 * WIDTH), transB=1)
    packed = net.Reshape(rows, ints(1, -1, 3 * WIDTH))
    return mix(net, *net.Split(packed, axis=2, outputs=3)), WIDTH


def multi_head(net, x):
    parts = (project(net, x, WIDTH, name) for name in ("query", "key", "value"))
    bias = net.normal(3 * WIDTH)
    return net.MultiHeadAttention(*parts, bias, num_heads=HEADS, **MICROSOFT), WIDTH


def group_query(net, x, shows_cache=False):
    inputs = [project(net, x, 4 * 16, "packed"), "", "", "", ""]
    inputs += [np.array([TOKENS - 1], np.int32), np.int32(TOKENS)]
    mixed, *cache = net.GroupQueryAttention(
        *inputs, num_heads=2, kv_num_heads=1, outputs=3, **MICROSOFT
    )
    for part in cache if shows_cache else []:
        net.output(part, 4)
    return mixed, 2 * 16


def decoder(norm, attention, head="tied", dtype=np.float32):
    """Three channels of its residual stream stand out."""
    net = Builder(dtype=dtype)
    numbers = net.normal(VOCABULARY, WIDTH)
    numbers[:, :3] *= 6
    table = net.constant(numbers, "table")
    x = net.Gather(table, net.input("ids", [1, TOKENS], np.int64))
    places = net.Unsqueeze(net.Mod("ids", np.int64(TOKENS)), ints(2))
    x, normal = norm(net, x, net.GatherND(net.normal(TOKENS, WIDTH), places))
    mixed, width = attention(net, normal)
    x, normal = norm(net, x, project(net, mixed, WIDTH, "output", width))
    hidden = net.Relu(project(net, normal, 32, "up"))
    _, normal = norm(net, x, project(net, hidden, WIDTH, "down", 32))
    heads = {
        "tied": lambda: net.MatMul(normal, net.Transpose(table)),
        "own": lambda: project(net, normal, VOCABULARY, "head"),
        "none": lambda: normal,
    }
    net.output(heads[head](), 3)
    return net.model(), [{"ids": net.random.integers(0, VOCABULARY, (1, TOKENS))} for _ in range(8)]


def notes(result):
    return [note for note in result.report["notes"] if note.startswith("rotate")]


CASES = {
    "spelled-rms": (plain(spelled_rms), separate, "tied"),
    "spelled-layer": (plain(spelled_layer), split, "tied"),
    "layer-tied": (plain(layer), split, "tied"),
    "layer-own": (plain(layer), separate, "own"),
    "layer-none": (plain(layer), multi_head, "none"),
    "skip-rms": (skipping("SkipSimplifiedLayerNormalization", 1), group_query, "tied"),
    "skip-layer": (skipping("SkipLayerNormalization", 2), multi_head, "own"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_float_result_stays_the_same(qtool, case):
    model, feeds = decoder(*CASES[case])
    before, after = (Quantized(qtool, model, feeds, FINE + more) for more in ("", ROTATE))
    assert after.sqnr() > 70
    assert notes(after) == []
    assert after.layers.keys() == before.layers.keys()
    assert after.operators["MatMul"] - before.operators["MatMul"] == (CASES[case][2] != "own")
    (old,), (new,) = (
        [each for name, each in result.constants.items() if name.startswith("table_quantized")]
        for result in (before, after)
    )
    assert old[:, :3].std() > 3 * old[:, 3:].std()
    assert new[:, :3].std() < 1.5 * new[:, 3:].std()


def test_in_float16_and_after_rescaling(qtool):
    model, feeds = decoder(plain(layer), separate, dtype=np.float16)
    listed = ", ".join(f"{{name: {name}, always: true}}" for name in ("awq", "rotate", "awq"))
    result = Quantized(qtool, model, feeds, f"extends: w8\nalgorithms: [{listed}]")
    assert [effect["name"] for effect in result.report["algorithms"]][:2] == ["awq", "rotate"]
    assert result.sqnr() > 35


@pytest.mark.parametrize("preset", ["minmax", "dynamic"])
def test_outlier_channels_cost_activations_less(qtool, preset):
    model, feeds = decoder(plain(layer), separate, "own")
    before, after = (
        Quantized(qtool, model, feeds, f"extends: {preset}\n{more}")
        for more in ("", "algorithms: [rotate]")
    )
    assert after.sqnr() > before.sqnr() + 1


def test_a_cache_keeps_its_meaning(qtool):
    model, feeds = decoder(plain(layer), lambda net, x: group_query(net, x, shows_cache=True))
    result = Quantized(qtool, model, feeds, FINE + ROTATE)
    assert result.sqnr() > 70
    (note,) = notes(result)
    assert "attention's values" in note and "is an output of the model" in note


def test_a_norm_inside_the_residual_stream_is_named(qtool):
    def after_the_sum(net, x, branch):
        x = layer(net, net.Add(x, branch))
        return x, x

    model, feeds = decoder(after_the_sum, separate, "own")
    result = Quantized(qtool, model, feeds, FINE + ROTATE)
    assert result.sqnr() > 70
    (note,) = notes(result)
    assert "residual stream" in note and "more than layers read the result of 'layernorm" in note


def test_a_model_with_nothing_to_rotate(qtool):
    net = residual_cnn()
    result = Quantized(qtool, net.model(), net.feeds(4), FINE + ROTATE)
    assert notes(result) == ["rotate finds no residual stream and no attention between layers"]


def test_same_bytes_on_any_threads_and_kernels(qtool):
    model, feeds = decoder(plain(layer), split)
    words = ["quantize", qtool.save_model(model), "-d", qtool.save_feeds(feeds)]
    words += ["-c", qtool.save_text(FINE + ROTATE)]
    qtool(*words, "-o", "a.onnx", "-j", 1, env={"QTOOL_ISA": "portable"})
    qtool(*words, "-o", "b.onnx", "-j", 3)
    assert (qtool.folder / "a.onnx").read_bytes() == (qtool.folder / "b.onnx").read_bytes()
