"""gptq, range search and bias correction, judged in ONNX Runtime on feeds that they never saw."""

import numpy as np
import pytest
from support import oracle
from support.builder import Builder
from support.networks import conv, linear, residual_cnn
from support.quantized import Quantized, pooled

FOUR_BITS = '"": {activation: null, weight: {observer: minmax, bits: 4, granularity: per_channel}}'
GROUPS = '"": {activation: null, weight: {observer: groupwise, bits: 4, group_size: 16}}'


def qconfig(algorithms, rule='"": {}', keep=32):
    return (
        f"extends: minmax\nmodules:\n  {rule}\nalgorithms: {algorithms}\n"
        f"calibration: {{keep_feeds: {keep}}}\n"
    )


def gain(qtool, net, feeds, algorithms, rule='"": {}'):
    """In dB on the last quarter of the feeds, after calibrating on the others."""
    model, split = net.model(), 3 * len(feeds) // 4
    without, with_them = (
        Quantized(qtool, model, feeds[:split], qconfig(listed, rule)).sqnr(feeds[split:])
        for listed in ("[]", algorithms)
    )
    return with_them - without


def correlated(net, count):
    """Feeds near a plane, as real activations are; rounding errors can then cancel."""
    (example,) = net.feeds(1)[0].values()
    basis = net.normal(2, *example.shape)
    return [
        {"x": np.tensordot(net.normal(2), basis, 1) + net.normal(*example.shape) / 50}
        for _ in range(count)
    ]


LAYERS = {
    "conv": ([1, 8, 4, 4], lambda net, x: conv(net, x, 8, 12)),
    "grouped": ([1, 8, 4, 4], lambda net, x: conv(net, x, 8, 12, group=2, strides=[2, 1])),
    "dilated": ([1, 12, 6], lambda net, x: net.Conv(x, net.weight(6, 12, 3), dilations=[2])),
    "volume": ([1, 4, 3, 3, 3], lambda net, x: net.Conv(x, net.weight(6, 4, 2, 2, 2))),
    "gemm": ([2, 40], lambda net, x: linear(net, x, 40, 12)),
    "transposed": ([40, 2], lambda net, x: net.Gemm(x, net.normal(40, 12), transA=1)),
    "matmul": ([1, 2, 40], lambda net, x: net.MatMul(x, net.normal(40, 12))),
    "added": (
        [1, 2, 40],
        lambda net, x: net.Add(net.MatMul(x, net.normal(40, 12)), net.normal(12)),
    ),
}


@pytest.mark.parametrize("rule", [FOUR_BITS, GROUPS], ids=["channels", "groups"])
@pytest.mark.parametrize("kind", LAYERS)
def test_gptq_cancels_rounding_errors(qtool, kind, rule):
    net = Builder()
    shape, build = LAYERS[kind]
    net.output(build(net, net.input("x", shape)), len(shape))
    assert gain(qtool, net, correlated(net, 44), "[gptq]", rule) > 5


@pytest.mark.parametrize("symmetric", ["true", "false"])
@pytest.mark.parametrize("options", ["", ", block: 20"], ids=["whole", "blocks"])
def test_gptq_searches_the_scales_of_groups(qtool, symmetric, options):
    """Independent inputs leave error feedback nothing to gain, and the last group is short."""
    net = Builder()
    net.output(net.MatMul(net.input("x", [256, 72]), net.normal(72, 80)), 2)
    rule = GROUPS.replace("16}", f"16, symmetric: {symmetric}}}")
    assert gain(qtool, net, net.feeds(12), f"[{{name: gptq{options}}}]", rule) > 0.3


@pytest.mark.parametrize("bits", [2, 4])
def test_gptq_searches_signed_float16_scales(qtool, bits):
    """So much damping leaves no error feedback, and the gain is the search's."""
    net = Builder()
    net.output(net.MatMul(net.input("x", [256, 64]), net.normal(64, 80)), 2)
    feeds, base = net.feeds(12), f"extends: w4g128\nmodules: {{'': {{weight: {{bits: {bits}}}}}}}\n"
    before, after = (
        Quantized(qtool, net.model(), feeds[:9], base + more).sqnr(feeds[9:])
        for more in ("", "algorithms: [{name: gptq, damping: 100}]")
    )
    assert after > before + 0.3


def test_awq_rescales_less_ahead_of_gptq(qtool):
    net = Builder()
    net.output(net.MatMul(net.input("x", [64, 32]), net.normal(32, 32)), 2)
    sizes = np.float32([100] + [1] * 15 + [100] + [1] * 15)
    feeds = [{"x": feed["x"] * sizes} for feed in net.feeds(8)]

    def alpha(rest):
        listed = f"[{{name: awq, always: true}}{rest}]"
        result = Quantized(qtool, net.model(), feeds, qconfig(listed, GROUPS))
        (factors,) = (value for name, value in result.constants.items() if "factors" in name)
        return np.log(np.median(factors) / factors[0]) / np.log(100)

    assert alpha(", gptq") == pytest.approx(0.3, abs=0.03)
    assert alpha("") > 0.37


def test_gptq_fits_a_narrow_tied_table_to_its_output_layer(qtool):
    net = Builder()
    table = net.constant(net.normal(80, 32))
    hidden = net.Gather(table, net.input("ids", [16], np.int64))
    hidden = net.Add(net.Mul(hidden, np.float32(0.01)), net.input("x", [16, 32]))
    net.output(net.Gemm(hidden, table, transB=1), 2)
    plane = net.normal(2, 32)
    feeds = [
        {"ids": net.random.integers(0, 80, 16), "x": net.normal(16, 2) @ plane} for _ in range(16)
    ]
    assert gain(qtool, net, feeds, "[gptq]", GROUPS) > 5


def test_gptq_holds_back_where_it_has_seen_few_rows(qtool):
    net = Builder()
    net.output(net.MatMul(net.input("x", [8, 128]), net.normal(128, 64)), 2)
    mixing = net.normal(128, 128) / np.arange(1, 129, dtype=np.float32)[:, None] ** 0.5
    feeds = [{"x": net.normal(8, 128) @ mixing} for _ in range(112)]
    held_back, eager = (
        Quantized(qtool, net.model(), feeds[:12], qconfig(listed, FOUR_BITS)).sqnr(feeds[12:])
        for listed in (
            "[{name: gptq, always: true}]",
            "[{name: gptq, always: true, damping: 0.01}]",
        )
    )
    assert held_back > eager + 0.5


def test_gptq_chooses_the_codes_of_the_published_method(qtool):
    net = Builder()
    weight = net.normal(24, 6)
    net.output(net.MatMul(net.input("x", [200, 24]), weight, name="layer"), 2)
    x = net.normal(200, 24) @ net.normal(24, 24)
    listed = "[{name: gptq, damping: 0.01}]"
    result = Quantized(qtool, net.model(), [{"x": x}], qconfig(listed, '"": {activation: null}'))
    rows, scales, _ = result.operand("layer", 1)
    codes = rows.T  # weights alone are stored with a row for each channel

    hessian = x.T.astype(float) @ x
    order = np.argsort(-np.diag(hessian))
    hessian = (hessian + 0.01 * np.diag(hessian).mean() * np.eye(24))[order][:, order]
    spread = np.linalg.cholesky(np.linalg.inv(hessian)).T
    rest, expected = weight[order].astype(float), np.empty_like(codes)
    for step, row in enumerate(order):
        expected[row] = np.clip(np.round(rest[step] / scales), -127, 127)
        rest -= np.outer(spread[step], (rest[step] - expected[row] * scales) / spread[step, step])
    np.testing.assert_array_equal(codes, expected)


def test_gptq_wins_back_the_bit_given_up_against_saturation(qtool):
    net = Builder()
    net.output(linear(net, net.input("x", [2, 40]), 40, 12, "layer"), 2)
    model, feeds = net.model(), correlated(net, 44)
    seven = Quantized(qtool, model, feeds[:32], qconfig("[gptq]"))
    eight = Quantized(qtool, model, feeds[:32], qconfig("[]") + "target: onnxruntime-vnni")
    assert np.abs(seven.operand("layer", 1)[0]).max() <= 64
    assert seven.sqnr(feeds[32:]) > eight.sqnr(feeds[32:])


@pytest.mark.parametrize("rule", ['"": {}', FOUR_BITS], ids=["static", "weights"])
@pytest.mark.parametrize("kind", ["conv", "dilated", "gemm", "added", "upsampling"])
def test_bias_correction_removes_the_mean_error(qtool, kind, rule):
    net = Builder()
    upsampling = [1, 12, 3, 3], lambda net, x: net.ConvTranspose(x, net.normal(12, 6, 1, 1))
    shape, build = LAYERS.get(kind, upsampling)
    net.output(net.Neg(build(net, net.input("x", shape))), len(shape))
    feeds = [{"x": 1 + feed["x"] / 20} for feed in net.feeds(44)]
    assert gain(qtool, net, feeds, "[bias_correction]", rule) > (0.5 if kind == "conv" else 1.5)


def shrunken(net, kind):
    """Four bits round nearly all its weights down, and few of its results pass the Relu."""
    weight = np.full((32, 8), 1.1, np.float32)
    weight[0] = 7
    x, bias = net.input("x", [64, 32]), np.full(8, -33, np.float32)
    if kind == "residual":
        residual = net.Add(net.Slice(x, *np.int64([[0], [8], [1]])), bias)
        x = net.Add(net.Gemm(x, weight), residual)
    else:
        x = net.Gemm(x, weight, bias) if kind == "plain" else net.Add(net.MatMul(x, weight), bias)
    net.output(net.Relu(x), 2)
    return [
        {"x": np.float32(net.random.random((64, 1)) + net.normal(64, 32) / 50)} for _ in range(44)
    ]


@pytest.mark.parametrize("kind", ["plain", "added", "residual"])
def test_bias_correction_heeds_only_what_passes_the_rectifier(qtool, kind):
    net = Builder()
    feeds = shrunken(net, kind)
    assert gain(qtool, net, feeds, "[bias_correction]", FOUR_BITS) > 12


def test_gptq_corrects_biases_as_it_goes_if_they_are_to_be_corrected(qtool):
    net = Builder()
    net.output(net.ConvTranspose(net.input("x", [1, 12, 3, 3]), net.normal(12, 6, 1, 1)), 4)
    feeds = [{"x": 1 + feed["x"] / 20} for feed in net.feeds(16)]
    alone, together = (
        Quantized(qtool, net.model(), feeds, qconfig(listed, FOUR_BITS)).report["algorithms"]
        for listed in ("[gptq]", "[gptq, bias_correction]")
    )
    assert not alone[0]["kept"] and together[0]["name"] == "gptq" and together[0]["kept"]


def test_range_search_gives_up_what_a_residual_relu_drops(qtool):
    net = Builder()
    x = net.input("x", [1, 8, 8, 8])
    bias = np.float32([-60] + [0] * 7)
    branch = net.Conv(x, net.weight(8, 8, 1, 1), bias)
    net.output(conv(net, net.Relu(net.Add(branch, x)), 8, 8), 4)
    assert gain(qtool, net, net.feeds(44), "[range_search]") > 6


def test_range_search_clips_what_the_layer_ignores(qtool):
    net = Builder()
    weight = net.normal(16, 8)
    weight[0] = 0
    net.output(net.MatMul(net.input("x", [32, 16]), weight), 2)
    feeds = net.feeds(44)
    for feed in feeds:
        feed["x"][:, 0] *= 30
    assert gain(qtool, net, feeds, "[range_search]") > 6


@pytest.mark.parametrize("rule", [FOUR_BITS, GROUPS], ids=["channels", "groups"])
def test_range_search_clips_weights_that_meet_no_signal(qtool, rule):
    net = Builder()
    weight = net.normal(32, 8)
    weight[::16] = 6
    net.output(net.MatMul(net.input("x", [32, 32]), weight), 2)
    feeds = net.feeds(44)
    for feed in feeds:
        feed["x"][:, ::16] /= 100
    assert gain(qtool, net, feeds, "[range_search]", rule) > 2


KEEPS_PEAKS = '"": {activation: {observer: histogram, clip_peaks: false}}'


def test_range_search_narrows_what_a_logarithm_reads(qtool):
    """A spectrogram of loud and quiet frames."""
    net = Builder()
    x = net.input("x", [1, 1, 2048])
    parts = [net.Conv(x, net.weight(16, 1, 32), strides=[32]) for _ in range(2)]
    power = net.Add(*(net.Mul(part, part) for part in parts))
    net.output(net.Log(net.Add(power, np.float32(1e-10))), 3)
    loudness = np.float32([30] + [1] * 63).repeat(32)
    feeds = [{"x": feed["x"] * loudness} for feed in net.feeds(44)]
    assert gain(qtool, net, feeds, "[range_search]") > 3


def test_range_search_leaves_room_where_rounding_costs_little(qtool):
    net = Builder()
    x = net.input("x", [256, 16])
    branches = []
    for name, size in (("loud", 1), ("quiet", 0.01)):
        hidden = net.Tanh(net.MatMul(x, net.weight(16, 16) / 8))
        branches.append(net.MatMul(hidden, net.weight(16, 8) * size, name=name))
    net.output(net.Add(*branches), 2)
    feeds = net.feeds(16)
    plain, searched = (
        Quantized(qtool, net.model(), feeds, qconfig(listed, KEEPS_PEAKS))
        for listed in ("[]", "[range_search]")
    )
    loud, quiet = (
        searched.operand(name, 0)[1] / plain.operand(name, 0)[1] for name in ("loud", "quiet")
    )
    assert loud < 1.2
    assert quiet > 1.5


@pytest.mark.parametrize("algorithm", ["range_search", "finetune"])
def test_a_small_tensor_keeps_room_for_new_data(qtool, algorithm):
    net = Builder()
    hidden = net.Abs(net.MatMul(net.input("x", [1, 16]), net.weight(16, 8)))
    net.output(net.MatMul(hidden, net.weight(8, 8)), 2)
    feeds = net.feeds(416)
    plain, searched = (
        Quantized(qtool, net.model(), feeds[:16], qconfig(listed, KEEPS_PEAKS)).sqnr(feeds[16:])
        for listed in ("[]", f"[{{name: {algorithm}, always: true}}]")
    )
    assert searched > plain - 1


def test_an_algorithm_that_does_harm_is_undone(qtool):
    """The layer is better for dropping a small channel; what follows it is not."""
    net = Builder()
    weight = np.eye(16, dtype=np.float32)
    weight[0, 0] = 1e-4
    gains = np.ones(16, np.float32)
    gains[0] = 1e4
    net.output(net.Mul(net.Sin(net.MatMul(net.input("x", [32, 16]), weight / 100)), gains), 2)
    model, feeds = net.model(), net.feeds(16)
    for feed in feeds:
        feed["x"][:, 0] *= 30
    plain, guarded, forced = (
        Quantized(qtool, model, feeds, qconfig(listed))
        for listed in ("[]", "[range_search]", "[{name: range_search, always: true}]")
    )
    assert guarded.path.read_bytes() == plain.path.read_bytes()
    assert forced.sqnr() < plain.sqnr() - 6


def test_a_wrong_shape_is_no_gain(qtool):
    """Nearest codes are exact for the first column, which gives a length; clipped ones are not."""
    net = Builder()
    weight = net.normal(32, 8)
    weight[:, 0] = np.round(weight[:, 0])
    weight[0] = 7
    value = net.MatMul(net.input("x", [32, 32]), weight)
    first = net.ReduceMax(net.Gather(value, np.int64(0), axis=1), keepdims=0)
    net.output(net.Range(np.float32(0), net.Mul(first, np.float32(100)), np.float32(1)), 1)
    net.output(value, 2)
    feeds = net.feeds(16)
    for feed in feeds:
        feed["x"][:, 0] /= 100
    rule = FOUR_BITS.replace("per_channel", "per_tensor")
    result = Quantized(qtool, net.model(), feeds, qconfig("[range_search]", rule))
    assert [effect["kept"] for effect in result.report["algorithms"]] == [False]


@pytest.mark.parametrize("rule", ['"": {}', GROUPS], ids=["static", "groups"])
def test_same_bytes_on_any_threads_and_kernels(qtool, rule):
    net = residual_cnn()
    model, data = qtool.save_model(net.model()), qtool.save_feeds(net.feeds(16))
    listed = ", ".join(
        f"{{name: {n}, always: true}}" for n in ("range_search", "gptq", "bias_correction")
    )
    words = ["quantize", model, "-d", data, "-c", qtool.save_text(qconfig(f"[{listed}]", rule))]
    qtool(*words, "-o", "a.onnx", "-j", 1, env={"QTOOL_ISA": "portable"})
    qtool(*words, "-o", "b.onnx", "-j", 3)
    assert (qtool.folder / "a.onnx").read_bytes() == (qtool.folder / "b.onnx").read_bytes()


def test_evaluation_data_changes_nothing(qtool):
    net = residual_cnn()
    model, feeds = net.model(), net.feeds(16)
    other = qtool.save_feeds(net.feeds(4))
    paths = [qtool.quantize(model, feeds, "int8", *extra) for extra in ([], ["--eval", other])]
    assert paths[0].read_bytes() == paths[1].read_bytes()


@pytest.mark.parametrize("count", [1, 2, 5])
def test_very_few_feeds(qtool, count):
    net = residual_cnn()
    model, feeds = net.model(), net.feeds(count)
    path = qtool.quantize(model, feeds, qconfig("[range_search, gptq, bias_correction]"))
    unseen = net.feeds(8)
    assert oracle.worst_sqnr(pooled(model, unseen), pooled(path, unseen)) > 20


def test_algorithms_say_when_they_lack_feeds(qtool):
    net = residual_cnn()
    model, data = qtool.save_model(net.model()), qtool.save_feeds(net.feeds(8))
    asking = qtool.save_text(qconfig("[gptq]", FOUR_BITS))
    assert "-d" in qtool("quantize", model, "-c", asking, "-o", "out.onnx", status=2).stderr
    qtool("prepare", model, "-c", qtool.save_text(qconfig("[]", keep=0)), "-o", "prepared.onnx")
    qtool("calibrate", "prepared.onnx", "-d", data, "-o", "stats")
    words = ["convert", "prepared.onnx", "-s", "stats", "-o", "out.onnx", "-c"]
    assert "keep_feeds" in qtool(*words, asking, status=3).stderr
    assert "keep_feeds" in qtool(*words, "int8").stderr
