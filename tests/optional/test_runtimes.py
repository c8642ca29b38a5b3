"""A short form of bench/runtimes.py: each target's output, run in its runtime."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.builder import Builder, declare
from support.networks import conv, linear, perceptron, residual_cnn
from support.tool import ROOT

ENVIRONMENTS = os.environ.get("QTOOL_RUNTIMES")
PRESETS = ["minmax", "int8", "auto", "dynamic", "w8", "w4g128", "a16w8"]
TARGETS = ["onnxruntime-1.17", "onnxruntime-1.24", "onnxruntime-1.32", "openvino", "qnn", "tvm"]


def old_export():
    """Opset 11, with its weights among its inputs."""
    net = Builder(opset=11)
    net.output(conv(net, net.input("x", [1, 3, 16, 16]), 3, 8), 4)
    feeds = net.feeds(20)
    net.inputs += [declare(t.name, np.float32, t.dims) for t in net.initializers]
    return net.model(), feeds


def unfoldable():
    """A BatchNormalization after a Relu, a Clip above zero, and a ConvTranspose."""
    net = Builder()
    x = net.Relu(conv(net, net.input("x", [1, 8, 6, 6]), 8, 8))
    x = net.BatchNormalization(x, *(net.normal(8) for _ in range(3)), np.abs(net.normal(8)) + 1)
    x = net.Clip(conv(net, x, 8, 8), np.float32(0.5), np.float32(2))
    x = net.Flatten(net.ConvTranspose(x, net.weight(8, 1, 2, 2), group=8))
    net.output(linear(net, x, 8 * 7 * 7, 16), 2)
    return net.model(), net.feeds(20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("runtimes")
    nets = {"cnn": residual_cnn(), "width_576": perceptron(576, 2)}
    models = {name: (net.model(), net.feeds(20)) for name, net in nets.items()}
    for name, (model, feeds) in (models | {"old": old_export(), "odd": unfoldable()}).items():
        for index, feed in enumerate(feeds):
            part = root / "models" / name / ("eval" if index < 4 else "calib")
            part.mkdir(parents=True, exist_ok=True)
            np.savez(part / f"{index:03}.npz", **feed)
        onnx.save(model, root / "models" / name / "model.onnx")
    return root


@pytest.mark.skipif(not ENVIRONMENTS, reason="for make test-optional")
@pytest.mark.parametrize("target", TARGETS)
def test_the_runtime_gives_what_the_report_says(qtool, folder, target):
    command = [sys.executable, ROOT / "bench/runtimes.py", folder / "models", "-t", target]
    command += ["--qtool", qtool.binary, "--environments", ENVIRONMENTS, "--cache", folder]
    done = subprocess.run([*command, *(f"-c{each}" for each in PRESETS)], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    agreeing, warned, _, unrunnable, _ = map(int, done.stdout.split(b"|")[-6:-1])
    assert agreeing >= 15 and not warned and not unrunnable
