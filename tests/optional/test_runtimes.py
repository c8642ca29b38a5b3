"""The output for other runtimes, run in them. QTOOL_RESNET18 may name bench/export.py's folder."""

import importlib.util
import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import oracle
from support.builder import Builder, declare

CLOSE_DB = 2
CALIBRATION_FEEDS = 8
EVALUATION_FEEDS = 4


def compile_with_openvino(path):
    openvino = pytest.importorskip("openvino")
    # Or it computes what is not quantized in bfloat16, on CPUs that have that.
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda x: compiled(x)[0]


def compile_with_tvm(path):
    tvm = pytest.importorskip("tvm")
    from tvm.relax.frontend.onnx import from_onnx

    executable = tvm.compile(from_onnx(onnx.load(path)), target="llvm")
    machine = tvm.relax.VirtualMachine(executable, tvm.cpu())
    return lambda x: machine["main"](tvm.runtime.tensor(x)).numpy()


RUNTIMES = {"openvino": compile_with_openvino, "tvm": compile_with_tvm}


def one_conv():
    net = Builder(opset=11)
    x = net.input("x", [1, 3, 16, 16])
    net.output(net.Conv(x, net.weight(8, 3, 3, 3), net.normal(8), pads=[1] * 4), 4)
    feeds = net.feeds(CALIBRATION_FEEDS + EVALUATION_FEEDS)
    net.inputs += [declare(t.name, np.float32, t.dims) for t in net.initializers]
    return net.model(), feeds


def generated_resnet18():
    net = Builder()

    def conv(x, before, after, size, stride):
        weight = net.weight(after, before, size, size)
        return net.Conv(
            x, weight, net.normal(after) / 8, pads=[size // 2] * 4, strides=[stride] * 2
        )

    x = net.Relu(conv(net.input("x", ["batch", 3, 64, 64]), 3, 64, 7, 2))
    x, before = net.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]), 64
    for after in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = after // before
        branch = conv(net.Relu(conv(x, before, after, 3, stride)), after, after, 3, 1)
        shortcut = conv(x, before, after, 1, stride) if stride > 1 else x
        x, before = net.Relu(net.Add(branch, shortcut)), after
    pooled = net.Flatten(net.GlobalAveragePool(x))
    net.output(net.Gemm(pooled, net.weight(1000, 512), net.normal(1000), transB=1), 2)
    return net.model(), net.feeds(CALIBRATION_FEEDS + EVALUATION_FEEDS)


def resnet18():
    if not os.environ.get("QTOOL_RESNET18"):
        return generated_resnet18()
    folder = Path(os.environ["QTOOL_RESNET18"]).resolve()
    files = sorted(folder.glob("calib/*.npz"))[:CALIBRATION_FEEDS]
    files += sorted(folder.glob("eval/*.npz"))[:EVALUATION_FEEDS]
    return folder / "model.onnx", [dict(np.load(file)) for file in files]


@pytest.mark.parametrize("preset", ["minmax", "int8"])
@pytest.mark.parametrize("make_model", [one_conv, resnet18])
@pytest.mark.parametrize("target", RUNTIMES)
def test_the_runtime_gives_what_the_report_says(qtool, target, make_model, preset):
    if not importlib.util.find_spec(target):
        pytest.skip(f"{target} is not installed")
    model, feeds = make_model()
    calibration, evaluation = feeds[:CALIBRATION_FEEDS], feeds[CALIBRATION_FEEDS:]
    ((name, example),) = feeds[0].items()
    options = ["--input-shape", f"{name}={'x'.join(map(str, example.shape))}"]
    options += ["--eval", qtool.save_feeds(evaluation)]
    path = qtool.quantize(model, calibration, f"extends: {preset}\ntarget: {target}", *options)
    report = json.loads(path.with_suffix(".report.json").read_text())
    assert "static" in {layer["status"] for layer in report["layers"]}

    exact, run = oracle.session(model), RUNTIMES[target](path)
    expected = np.concatenate([exact.run(None, feed)[0] for feed in evaluation])
    actual = np.concatenate([run(feed[name]) for feed in evaluation])
    reported = report["outputs"][0]["sqnr_db"]
    assert oracle.sqnr(expected, actual) == pytest.approx(reported, abs=CLOSE_DB)
