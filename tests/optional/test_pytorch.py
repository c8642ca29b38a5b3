"""qtool's scales against those of PyTorch's own observers on the same tensors."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.builder import Builder

torch = pytest.importorskip("torch")
quantization = pytest.importorskip("torch.ao.quantization")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

SHAPE = (16, 64, 64)  # feeds, rows, channels
DISTRIBUTIONS = {
    "normal": lambda random: random.standard_normal(SHAPE),
    "rectified": lambda random: np.maximum(random.standard_normal(SHAPE), 0),
    "laplace": lambda random: random.laplace(0.5, 2, SHAPE),
    "heavy tails": lambda random: random.standard_t(3, SHAPE),
    "lognormal": lambda random: random.lognormal(0, 1, SHAPE),
    "uniform": lambda random: random.uniform(-1, 3, SHAPE),
    "negative": lambda random: -random.gamma(2, 1, SHAPE),
    "far from zero": lambda random: random.normal(10, 1, SHAPE),
    "swish": lambda random: (x := random.normal(0, 3, SHAPE)) / (1 + np.exp(-x)),
    "pixels": lambda random: random.integers(0, 256, SHAPE) / 255,
    "growing": lambda random: random.standard_normal(SHAPE) * np.arange(1, 17)[:, None, None],
}


@pytest.fixture(params=DISTRIBUTIONS)
def samples(request):
    return DISTRIBUTIONS[request.param](np.random.default_rng(0)).astype(np.float32)


def quantize(qtool, samples, qconfig):
    """The weight, the scale and zero point of the layer's input, and the weight's scales."""
    net = Builder()
    weight = net.weight(24, SHAPE[2])
    net.output(net.Gemm(net.input("x", SHAPE[1:]), weight, transB=1), 2)
    graph = onnx.load(qtool.quantize(net.model(), [{"x": x} for x in samples], qconfig)).graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}
    (layer,) = (node for node in graph.node if node.op_type == "Gemm")
    data, weights = (makers[name].input for name in layer.input[:2])
    return weight, stored[data[1]], int(stored[data[2]]), stored[weights[1]]


def observe(observer, tensors):
    for tensor in tensors:
        observer(torch.from_numpy(tensor))
    return [found.numpy() for found in observer.calculate_qparams()]


@pytest.mark.parametrize(("preset", "highest"), [("fbgemm", 127), ("qnnpack", 255)])
def test_the_default_qconfigs(qtool, samples, preset, highest):
    weight, scale, zero_point, weight_scales = quantize(qtool, samples, preset)
    qconfig = quantization.get_default_qconfig(preset)
    np.testing.assert_allclose(weight_scales, observe(qconfig.weight(), [weight])[0], rtol=1e-6)

    def squared_error(scale, zero_point):
        codes = np.clip(np.rint(samples / scale) + zero_point, 0, highest)
        return np.square((codes - zero_point) * scale.astype(float) - samples).sum()

    assert squared_error(scale, zero_point) <= squared_error(
        *observe(qconfig.activation(), samples)
    )


@pytest.mark.parametrize(
    ("fields", "name", "options"),
    [
        ("minmax", "MinMaxObserver", {}),
        ("minmax, reduce_range: true", "MinMaxObserver", {"reduce_range": True}),
        ("moving_average", "MovingAverageMinMaxObserver", {}),
        (
            "moving_average, averaging_constant: 0.3",
            "MovingAverageMinMaxObserver",
            {"averaging_constant": 0.3},
        ),
    ],
)
def test_the_observers_of_extremes(qtool, samples, fields, name, options):
    qconfig = f'modules: {{"": {{activation: {{observer: {fields}}}}}}}'
    _, scale, zero_point, _ = quantize(qtool, samples, qconfig)
    expected_scale, expected_zero_point = observe(getattr(quantization, name)(**options), samples)
    np.testing.assert_allclose(scale, expected_scale, rtol=2e-6)
    assert zero_point == expected_zero_point
