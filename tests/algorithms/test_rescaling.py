"""equalize, smoothquant and awq: the float result is kept, and uneven channels gain."""

import json

import numpy as np
import onnx
import pytest
from support import oracle
from support.builder import Builder
from support.random_graph import integers, random_model

CHANNELS = 16
WIDTH = 64
# With 16-bit weights and float values, all that shows is whether the rescaling itself is right.
NEARLY_FLOAT = """
modules:
  "": {activation: null, weight: {dtype: int16, granularity: per_tensor}}
algorithms:
  - {name: equalize, strength: 0.5, multiply: true, always: true}
  - {name: awq, strength: 0.5, always: true}
"""


def qconfig(algorithms, base="minmax", rest=""):
    return f"extends: {base}\ntune: null\nalgorithms: [{algorithms}]\n{rest}"


def uneven(net, count=CHANNELS):
    return net.random.permutation(np.geomspace(1 / 30, 1, count)).astype(net.dtype)


def widen(net, x, sizes, depth=4):
    weight = net.weight(len(sizes), depth, 3, 3) * sizes[:, None, None, None]
    return net.Conv(x, weight, net.normal(len(sizes)) * sizes / 4, pads=[1] * 4)


def narrow(net, x, sizes):
    return net.Conv(x, net.weight(8, len(sizes), 1, 1) / sizes[:, None, None], name="last")


def rectified(net, x, sizes):
    x = net.MaxPool(net.Relu(widen(net, x, sizes)), kernel_shape=[2, 2])
    return narrow(net, net.Pad(x, integers(0, 0, 1, 0, 0, 0, 0, 1)), sizes)


def depthwise(net, x, sizes):
    x, later = net.LeakyRelu(widen(net, x, sizes)), uneven(net)
    weight = net.weight(CHANNELS, 1, 3, 3) * (later / sizes)[:, None, None, None]
    return narrow(net, net.Relu(net.Conv(x, weight, group=CHANNELS)), later)


def residual(net, x, sizes):
    x = net.Add(widen(net, x, sizes), net.Relu(widen(net, x, sizes)))
    return narrow(net, net.Resize(x, "", np.float32([1, 1, 2, 2])), sizes)


def shuffled(net, x, sizes):
    x = net.Concat(*(net.Relu(widen(net, x, half)) for half in np.split(sizes, 2)), axis=1)
    x = net.Transpose(net.Reshape(x, integers(0, 2, -1, 8, 8)), perm=[0, 2, 1, 3, 4])
    halves = net.Split(net.Reshape(x, integers(0, -1, 8, 8)), axis=1, outputs=2)
    mixed = np.split(sizes.reshape(2, -1).T.ravel(), 2)
    weights = [net.weight(8, 8, 1, 1) / half[:, None, None] for half in mixed]
    return net.Add(*map(net.Conv, halves, weights))


def transposed(net, x, sizes):
    weight = net.weight(4, CHANNELS // 2, 2, 2) * np.repeat(sizes.reshape(2, -1, 1, 1), 2, 0)
    x = net.Relu(net.ConvTranspose(x, weight, group=2))
    return net.ConvTranspose(x, net.weight(CHANNELS, 3, 2, 2) / sizes[:, None, None, None], group=2)


def flattened(net, x, sizes):
    x = net.Flatten(net.ReduceMean(net.Relu(widen(net, x, sizes)), axes=[3], keepdims=0))
    x = net.Gemm(x, net.weight(8, CHANNELS * 8) / np.repeat(sizes, 8), transB=1)
    return net.Unsqueeze(x, integers(2, 3))


def hard_swish(net, x, sizes):
    return narrow(net, net.HardSwish(widen(net, x, sizes)), sizes)


def image_model(body, dtype=np.float32):
    net = Builder(dtype=dtype)
    net.output(body(net, net.input("x", ["batch", 4, 8, 8]), uneven(net)), 4)
    return net


def linear(net, x, sizes, outputs=WIDTH, result_sizes=1):
    weight = net.weight(outputs, len(sizes)).T / sizes[:, None] * result_sizes
    return net.Add(net.MatMul(x, weight), net.normal(outputs) * result_sizes / 4)


def outliers(net, count=WIDTH):
    return np.where(np.arange(count) % 16 == 3, 40, 1).astype(net.dtype)


def normalized(net, x):
    sizes = outliers(net)
    return linear(net, net.LayerNormalization(x, sizes, net.normal(WIDTH) / 4), sizes)


def decomposed(net, x):
    sizes = outliers(net)
    x = net.Div(x, net.Sqrt(net.ReduceMean(net.Mul(x, x), axes=[-1])))
    return linear(net, net.Add(net.Mul(sizes, x), net.normal(WIDTH) / 4), sizes)


def post_norm(net, x):
    sizes = outliers(net)
    x = net.LayerNormalization(x, sizes)
    return net.Add(net.Tanh(x), net.Add(linear(net, x, sizes), linear(net, x, sizes)))


def attention(net, x):
    sizes, even = outliers(net), np.ones(WIDTH, net.dtype)

    def heads(value, *order):
        return net.Transpose(net.Reshape(value, integers(0, 0, 4, -1)), perm=order)

    scores = net.MatMul(heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1))
    values = heads(linear(net, x, even, result_sizes=sizes), 0, 2, 1, 3)
    x = net.Transpose(net.MatMul(net.Softmax(scores), values), perm=[0, 2, 1, 3])
    return linear(net, net.Reshape(x, integers(0, 0, -1)), sizes)


def skip_normalized(net, x):
    sizes, names = outliers(net), ["normalized", "", "", "sum"]
    terms = net.normal(2, WIDTH) / 4
    x = net.SkipLayerNormalization(x, net.Tanh(x), sizes, *terms, domain="com.microsoft")
    inputs = linear(net, x, sizes), net.Tanh("x"), sizes, terms[0]
    net.SkipSimplifiedLayerNormalization(*inputs, domain="com.microsoft", outputs=names)
    return net.Add(linear(net, "normalized", sizes), "sum")


def fused_attention(net, x):
    sizes = outliers(net)
    columns = np.concatenate([np.ones(2 * WIDTH, net.dtype), sizes])
    weights = net.weight(3 * WIDTH, WIDTH).T * columns, net.normal(3 * WIDTH) * columns / 4
    return linear(net, net.Attention(x, *weights, num_heads=4, domain="com.microsoft"), sizes)


def text_model(body):
    net = Builder()
    net.output(body(net, net.input("x", ["batch", 24, WIDTH])), 3)
    return net


def unseen_sqnr(net, path):
    """On a larger batch than calibration had."""
    shape = [dim.dim_value or 8 for dim in net.inputs[0].type.tensor_type.shape.dim]
    feed = {"x": np.random.default_rng(1).standard_normal(shape).astype(net.dtype)}
    return oracle.worst_sqnr(oracle.run(net.model(), feed), oracle.run(path, feed))


def gain(qtool, net, algorithm, base="minmax", rest=""):
    """In dB, and the number of Mul nodes that it took."""
    feeds = net.feeds(48)
    paths = [
        qtool.quantize(net.model(), feeds, qconfig(name, base, rest)) for name in ("", algorithm)
    ]
    muls = [sum(node.op_type == "Mul" for node in onnx.load(path).graph.node) for path in paths]
    return unseen_sqnr(net, paths[1]) - unseen_sqnr(net, paths[0]), muls[1] - muls[0]


IMAGE_BODIES = [rectified, depthwise, residual, shuffled, transposed, flattened]
TEXT_BODIES = [normalized, decomposed, post_norm, attention, skip_normalized, fused_attention]


@pytest.mark.parametrize("body", IMAGE_BODIES)
def test_equalize_gains_without_new_nodes(qtool, body):
    decibels, muls = gain(qtool, image_model(body), "equalize")
    assert decibels > 6 and muls == 0


@pytest.mark.parametrize("observer", ["histogram", "percentile", "moving_average"])
def test_equalize_gains_with_observers_that_need_the_kept_feeds(qtool, observer):
    rule = f'modules: {{"": {{activation: {observer}}}}}'
    assert gain(qtool, image_model(rectified), "equalize", rest=rule)[0] > 4


def test_equalize_gains_in_half_precision(qtool):
    assert gain(qtool, image_model(rectified, np.float16), "equalize")[0] > 6


def test_equalize_evens_out_weights_with_one_scale(qtool):
    rule = 'modules: {"": {activation: null, weight: {granularity: per_tensor}}}'
    assert gain(qtool, image_model(depthwise), "equalize", rest=rule)[0] > 12


def test_hard_swish_needs_leave_to_multiply(qtool):
    assert gain(qtool, image_model(hard_swish), "equalize") == (0, 0)
    decibels, muls = gain(qtool, image_model(hard_swish), "{name: equalize, multiply: true}")
    assert decibels > 6 and muls == 2


@pytest.mark.parametrize("base", ["minmax", "dynamic"])
@pytest.mark.parametrize("body", TEXT_BODIES)
def test_smoothquant_gains_and_folds_where_it_can(qtool, body, base):
    decibels, muls = gain(qtool, text_model(body), "smoothquant", base)
    assert decibels > 6 and muls == (body is post_norm)


@pytest.mark.parametrize("body", TEXT_BODIES)
def test_awq_gains(qtool, body):
    rule = 'modules: {"": {weight: {group_size: 32}}}'
    assert gain(qtool, text_model(body), "awq", "w4g128", rule)[0] > 3


def exposed(net, x, sizes):
    return narrow(net, net.output(net.Relu(widen(net, x, sizes)), 4), sizes)


def captured(net, x, sizes):
    x, branch = net.Relu(widen(net, x, sizes)), net.subgraph()
    branch.output(branch.Neg(x), 4)
    other = net.subgraph()
    other.output(other.Abs(x), 4)
    condition = net.Greater(net.ReduceSum("x", keepdims=0), np.float32(0))
    net.output(net.If(condition, then_branch=branch.graph(), else_branch=other.graph()), 4)
    return narrow(net, x, sizes)


def tied(net, x, sizes):
    weight = net.constant(net.weight(8, CHANNELS, 1, 1) / sizes[:, None, None])
    return net.Add(*(net.Conv(net.Relu(widen(net, x, sizes)), weight) for _ in range(2)))


@pytest.mark.parametrize("body", [exposed, captured, tied])
def test_what_others_depend_on_is_left_alone(qtool, body):
    assert gain(qtool, image_model(body), "{name: equalize, always: true}") == (0, 0)


def test_the_classes_of_a_last_layer_get_no_mul(qtool):
    net = image_model(lambda net, x, sizes: net.Softmax(net.Relu(widen(net, x, sizes)), axis=1))
    assert gain(qtool, net, "{name: equalize, multiply: true, always: true}") == (0, 0)


def test_features_of_which_only_the_peak_counts_get_no_mul(qtool):
    def body(net, x, sizes):
        peaks = net.GlobalMaxPool(net.Softplus(widen(net, x, sizes)))
        return net.Conv(peaks, net.weight(4, len(sizes), 1, 1))

    listed = "{name: equalize, multiply: true, always: true}"
    net = image_model(body)
    model = onnx.load(qtool.quantize(net.model(), net.feeds(48), qconfig(listed)))
    producers = {name: node.op_type for node in model.graph.node for name in node.output}
    (softplus,) = (node for node in model.graph.node if node.op_type == "Softplus")
    assert producers[softplus.input[0]] == "DequantizeLinear"


def test_a_fixed_range_is_left_alone(qtool):
    rule = "modules: {last: {activation: {observer: fixed, min: 0, max: 4}}}"
    assert gain(qtool, image_model(depthwise), "equalize", rest=rule)[0] < 3
    net = image_model(lambda net, x, sizes: narrow(net, net.Relu(widen(net, x, sizes)), sizes))
    assert gain(qtool, net, "{name: equalize, always: true}", rest=rule) == (0, 0)


def test_channels_that_fire_rarely_keep_their_room(qtool):
    """Calibration sees half of the classes, each of which has a channel to itself."""
    net = Builder()
    x = net.Relu(net.MatMul(net.input("x", [1, WIDTH]), np.eye(WIDTH, dtype=np.float32)))
    net.output(net.MatMul(x, net.weight(WIDTH, WIDTH)), 2)
    rows = np.eye(WIDTH, dtype=np.float32) * 8 + np.abs(net.normal(WIDTH, WIDTH)) / 8
    feeds = [{"x": row[None]} for row in rows]
    path = qtool.quantize(net.model(), feeds[: WIDTH // 2], qconfig("equalize, smoothquant"))
    assert oracle.worst_sqnr(oracle.run(net.model(), feeds[-1]), oracle.run(path, feeds[-1])) > 20


@pytest.mark.parametrize("body", [*IMAGE_BODIES, hard_swish, exposed, captured, *TEXT_BODIES])
def test_the_float_result_is_kept(qtool, body):
    net = text_model(body) if body in TEXT_BODIES else image_model(body)
    assert unseen_sqnr(net, qtool.quantize(net.model(), net.feeds(4), NEARLY_FLOAT)) > 55


@pytest.mark.parametrize("seed", range(40))
def test_the_float_result_of_random_graphs_is_kept(qtool, seed):
    model, feeds = random_model(seed, 5)
    path = qtool.quantize(model, feeds[:4], NEARLY_FLOAT)
    expected, actual = (oracle.run(each, feeds[4], optimize=False) for each in (model, path))
    assert oracle.worst_sqnr(expected, actual) > 55


def check_three_steps(qtool, model, feeds, text):
    whole = qtool.quantize(model, feeds, text, "-j", "1")
    qtool("prepare", qtool.save_model(model), "-c", qtool.save_text(text), "-o", "prepared.onnx")
    qtool("calibrate", "prepared.onnx", "-d", qtool.save_feeds(feeds), "-o", "stats")
    steps = ("convert", "prepared.onnx", "-s", "stats", "-o", "steps.onnx", "-j", "3")
    qtool(*steps, env={"QTOOL_ISA": "portable"})
    assert (qtool.folder / "steps.onnx").read_bytes() == whole.read_bytes()


BOTH = "{name: equalize, multiply: true, always: true}, {name: smoothquant, always: true}"


@pytest.mark.parametrize("observer", ["minmax", "histogram"])
@pytest.mark.parametrize("body", [shuffled, flattened, hard_swish, post_norm])
def test_three_steps_write_the_same_bytes(qtool, body, observer):
    net = text_model(body) if body in TEXT_BODIES else image_model(body)
    rule = f'modules: {{"": {{activation: {observer}}}}}'
    check_three_steps(qtool, net.model(), net.feeds(12), qconfig(BOTH, rest=rule))


@pytest.mark.parametrize("seed", range(12))
def test_three_steps_write_the_same_bytes_for_random_graphs(qtool, seed):
    algorithms = BOTH.replace("always", "strength: 0.5, always")
    check_three_steps(qtool, *random_model(seed, 8), qconfig(algorithms))


def test_a_rescaled_range_covers_the_feeds_that_were_not_kept(qtool):
    net = image_model(rectified)
    feeds, ranges = net.feeds(32), []
    for kept in (2, 32):
        text = qconfig("{name: equalize, strength: 1}", rest=f"calibration: {{keep_feeds: {kept}}}")
        path = qtool.quantize(net.model(), feeds, text)
        layers = json.loads(path.with_suffix(".report.json").read_text())["layers"]
        ranges.append(layers[-1]["activation"]["max"])
    assert ranges[0] == pytest.approx(ranges[1], rel=1e-4)
