"""Asking `qtool inspect` what a qconfig does to a model."""

import json

from support.builder import Builder

MODULES = ["stem", "layer1.0.conv1", "layer1.0.conv2", "layer1.1.conv1", "layer10.0.conv1"]


def named_net():
    """Convolutions in MODULES and a Gemm in `fc`, named as TorchScript names them."""
    net = Builder()
    x = net.input("x", ["batch", 4, 6, 6])
    for module in MODULES:
        parts = module.split(".")
        scope = "/".join([parts[0], ".".join(parts[:2]), *parts[2:]] if parts[1:] else parts)
        x = net.Conv(x, net.weight(4, 4, 3, 3), pads=[1] * 4, name=f"/{scope}/Conv")
        x = net.Relu(x, name=f"/{scope}/Relu")
    x = net.Flatten(x, name="/Flatten")
    net.output(net.Gemm(x, net.weight(8, 144), net.normal(8), transB=1, name="/fc/Gemm"), 2)
    return net


def inspect(qtool, model, *options):
    return json.loads(qtool("inspect", qtool.save_model(model), "--json", *options).stdout)


def layers_under(qtool, qconfig):
    """The layers of named_net by module, under a qconfig's text or file."""
    path = qtool.save_text(qconfig) if isinstance(qconfig, str) else qconfig
    found = inspect(qtool, named_net().model(), "-c", path)
    return {layer["module"]: layer for layer in found["layers"]}
