"""What each runtime needs from the graph."""

import platform
import subprocess
import sys

import numpy as np
import pytest
from support import oracle
from support.builder import Builder
from support.networks import linear, perceptron, recurrent, residual_cnn
from support.quantized import Quantized, saturating_kernels
from support.reports import by_name, read_report
from support.tool import ROOT

PRESETS = [
    "minmax",
    "percentile",
    "int8",
    "dynamic",
    "w8",
    "w4g128",
    "a16w8",
    "fp8",
    "fbgemm",
    "qnnpack",
    "absmax",
]


def for_target(qtool, net, target, rest=""):
    qconfig = f"extends: minmax\ntarget: {target}\n{rest}"
    return Quantized(qtool, net.model(), net.feeds(16), qconfig)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_runs_and_reports_truly(qtool, preset):
    net = residual_cnn()
    result = Quantized(qtool, net.model(), net.feeds(4), preset)
    measured = result.sqnr(optimize=preset != "fp8")
    assert measured > {"w4g128": 12, "fp8": 20}.get(preset, 25)
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(measured, abs=1.5)


def test_only_kernels_that_could_saturate_give_up_a_bit(qtool):
    def largest(result, layer):
        return np.abs(result.operand(layer, 1)[0]).max()

    default = for_target(qtool, residual_cnn(), "onnxruntime")
    assert largest(default, "/stem/Conv") == largest(default, "/head/Gemm") == 64
    assert largest(default, "/block/conv1/Conv") == 127
    assert largest(for_target(qtool, residual_cnn(), "onnxruntime-vnni"), "/stem/Conv") == 127


def large_products():
    """Every kind of layer, with inputs and weights near the top of their ranges."""
    net = Builder()
    x = net.input("x", [1, 16, 6, 6])

    def large(*shape):
        return net.random.uniform(0.8, 1, shape).astype(np.float32)

    net.output(net.Conv(x, large(16, 16, 3, 3)), 4)
    net.output(net.Conv(x, large(16, 1, 3, 3), group=16), 4)
    net.output(net.Conv(x, large(32, 1, 3, 3), group=16), 4)
    net.output(net.MatMul(x, large(6, 8)), 4)
    net.output(net.MatMul(large(8, 6), x), 4)
    net.output(net.Gemm(net.Flatten(x), large(576, 8)), 2)
    return net.model(), [{"x": large(1, 16, 6, 6)}]


@pytest.mark.parametrize(
    "preset, full_range",
    [
        ("minmax", {"QLinearConv", "MatMulIntegerToFloat", "QGemm"}),
        ("dynamic", {"DynamicQuantizeMatMul"}),
    ],
)
def test_the_stored_codes_cannot_saturate(qtool, preset, full_range):
    def found(target):
        qconfig = f"extends: {preset}\ntarget: {target}"
        return set(saturating_kernels(qtool.quantize(*large_products(), qconfig)))

    assert not found("onnxruntime")
    assert found("onnxruntime-vnni") == full_range


# Importing the oracle, and so onnx, would take long in emulation.
JUDGE_ON_ANOTHER_CPU = """
import sys, numpy, support, onnxruntime
feed = dict(numpy.load(sys.argv[1]))
for path in sys.argv[2:]:
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    numpy.savez(path + ".npz", **dict(zip(names, session.run(names, feed))))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates an older x86 CPU")
def test_nothing_saturates_on_a_cpu_without_vnni(qtool):
    model, feeds = large_products()
    qconfigs = ["minmax", "dynamic", "fbgemm", "qnnpack", "absmax", "target: onnxruntime-vnni"]
    paths = [qtool.quantize(model, feeds, qconfig) for qconfig in qconfigs]
    data = qtool.save_feeds(feeds) / "0000.npz"
    emulator = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", JUDGE_ON_ANOTHER_CPU]
    subprocess.run([*emulator, data, *paths], cwd=ROOT / "tests", check=True)
    *safe, full_range = (
        oracle.worst_sqnr(oracle.run(path, feeds[0], optimize=False), np.load(f"{path}.npz"))
        for path in paths
    )
    assert min(safe) > 45
    assert full_range < 15  # which shows that this CPU does saturate


def test_tensorrt_rules(qtool):
    result = for_target(qtool, residual_cnn(), "tensorrt")
    pairs = [n for n in result.nodes.values() if n.op_type.endswith("uantizeLinear")]
    for node in pairs:
        scale, zero_point = (result.constants[name] for name in node.input[1:])
        assert zero_point.dtype == np.int8 and not zero_point.any() and (scale > 0).all()
        assert node.input[0] in result.constants or scale.ndim == 0
    quantized = {node.input[0] for node in pairs if node.op_type == "QuantizeLinear"}
    for name in result.layers:
        node = result.nodes[name]
        assert result.operand(name, 0)[0] is None and result.operand(name, 1)[0] is not None
        assert result.constants[node.input[2]].dtype == np.float32
        assert node.output[0] not in quantized
    assert result.operand("/block/Add", 0)[0] is None  # the residual branch
    assert not any("QLinear" in kind or "Integer" in kind for kind in result.operators)
    assert result.sqnr(optimize=False) > 25


@pytest.mark.parametrize("width, block", [(576, 96), (256, 128), (13, None), (392, None)])
def test_openvino_gets_groups_that_divide_their_axis(qtool, width, block):
    net = perceptron(width, 1)
    result = Quantized(qtool, net.model(), net.feeds(4), "extends: w4g128\ntarget: openvino")
    scales = result.operand("/linear0/Gemm", 1)[1]
    assert scales.size == width * width // (block or width) and result.sqnr() > (
        15 if block else 35
    )


@pytest.mark.parametrize(
    "target, preset", [("openvino", "dynamic"), ("openvino", "qnnpack"), ("tvm", "minmax")]
)
def test_no_kernel_is_claimed_that_the_runtime_does_not_use(qtool, target, preset):
    net = perceptron()
    result = Quantized(qtool, net.model(), net.feeds(4), f"extends: {preset}\ntarget: {target}")
    for layer in result.layers.values():
        assert not layer["has_integer_kernel"] and "the target" in layer["kernel_reason"]


def test_webgpu_takes_weights_alone(qtool):
    net = perceptron()
    result = Quantized(qtool, net.model(), net.feeds(4), "extends: w4g128\ntarget: webgpu")
    assert result.operators["MatMulNBits"] == 3 and result.sqnr() > 12
    assert "cpu_fallback" not in {finding["kind"] for finding in result.report["findings"]}
    words = [qtool.save_model(net.model()), "-c", qtool.save_text("target: webgpu")]
    assert "weights alone" in qtool("prepare", *words, "-o", "p.onnx", status=2).stderr


@pytest.mark.parametrize("transposed", [False, True])
def test_16_bit_activations_are_not_rounded_again_by_the_runtime(qtool, transposed):
    """ONNX Runtime 1.32 would make it a MatMulNBits, which rounds its input to 8 bits."""
    net = Builder()
    x = net.Exp(net.input("x", [4, 128]))
    net.output(net.Gemm(x, net.weight(128, 128), transB=int(transposed)), 2)
    net.output(net.MatMul(x, net.weight(128, 128)), 2)
    result = Quantized(qtool, net.model(), net.feeds(4), "a16w8")
    assert "MatMulNBits" not in result.kernels()
    assert result.sqnr() == pytest.approx(result.sqnr(optimize=False), abs=0.1)


@pytest.mark.parametrize("lowest", [0.5, -1])
def test_the_kernel_before_a_clip_is_reported_truly(qtool, lowest):
    net = Builder()
    x = linear(net, net.input("x", [4, 16]), 16, 16)
    net.output(linear(net, net.Clip(x, np.float32(lowest), np.float32(1.5)), 16, 8), 2)
    result = for_target(qtool, net, "onnxruntime")
    claimed = sum(layer["has_integer_kernel"] for layer in result.layers.values())
    assert claimed == result.kernels()["QGemm"] == (1 if lowest > 0 else 2)


@pytest.mark.parametrize("shape, is_named", [([1, 4, "h", "w"], True), (["n", 4, 6, 6], False)])
def test_openvino_is_not_trusted_with_open_sides(qtool, shape, is_named):
    net = Builder()
    net.output(net.Conv(net.input("x", shape), net.weight(4, 4, 1, 1), name="conv"), 4)
    findings = by_name(read_report(for_target(qtool, net, "openvino").path)["findings"], "kind")
    assert findings.get("open_shapes", {}).get("layers") == (["conv"] if is_named else None)


def test_openvino_gets_none_of_the_forms_that_it_miscomputes(qtool):
    net = Builder()
    x = net.Conv(net.input("x", [1, 8, 6, 6]), net.weight(8, 8, 1, 1), name="first")
    x = net.Conv(net.Relu(x), net.weight(8, 8, 1, 1), name="last")
    net.output(net.Transpose(x, perm=[0, 3, 2, 1]), 4)
    layers = Quantized(qtool, net.model(), [], "extends: w8\ntarget: openvino").layers
    assert [layers[name]["status"] for name in ("first", "last")] == ["weight_only", "float"]
    symmetric = Quantized(qtool, net.model(), net.feeds(4), "extends: absmax\ntarget: openvino")
    assert symmetric.operand("first", 0)[2] == np.uint8(128)


def test_openvino_gets_recurrent_layers_in_float(qtool):
    net = recurrent("LSTM")
    layers = Quantized(qtool, net.model(), net.feeds(4), "extends: auto\ntarget: openvino").layers
    assert [layers[name]["status"] for name in ("cell", "head")] == ["float", "static"]
