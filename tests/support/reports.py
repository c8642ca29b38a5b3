"""Models for the tests of reports, and reading what qtool says of them."""

import json

import jsonschema
import numpy as np

from support.builder import Builder
from support.tool import ROOT

EXAMPLE = ROOT / "examples/fashion-mnist"

HOSTILE_NAMES = [
    "</script><script>alert(1)</script><!--",
    '<img src=x onerror="alert(1)">&amp;]]>',
    "=HYPERLINK(1),\"x\";'y'",
    "a|b `c` ```*d* [e](f) @g #1 {{script}} \\",
    "\x1b[31m\x07red\r\nline\ttab\u202e\uffff",
    "re:(unclosed",
    "层" * 70,
    "long name " * 120,
    "%s%n",
]


def closed(schema):
    """The schema, refusing members that it does not describe."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return inner | {"additionalProperties": False} if "properties" in schema else inner


SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(closed(SCHEMA))


def read_report(path):
    """Of a report, or of the model beside one. Every report is checked against the schema."""
    path = path.with_suffix(".report.json") if path.suffix == ".onnx" else path
    report = json.loads(path.read_text(), parse_constant=lambda word: 1 / 0)
    VALIDATOR.validate(report)
    return report


def by_name(rows, key="name"):
    return {row[key]: row for row in rows}


def compare(qtool, model, quantized, feeds, *options, status=0):
    path = qtool.fresh(".json")
    models = [qtool.save_model(model), qtool.save_model(quantized)]
    data = qtool.save_feeds(feeds) if isinstance(feeds, list) else feeds
    qtool("compare", *models, "-d", data, "--report", path, *options, status=status)
    return read_report(path)


def dense_chain(names, width=16, output="y"):
    """A Gemm under each name, with a Relu between them."""
    net = Builder()
    value = net.input("x", [1, width])
    for name in names[:-1]:
        value = net.Relu(net.Gemm(value, net.weight(width, width), net.normal(width), name=name))
    net.output(net.Gemm(value, net.weight(width, width), name=names[-1], outputs=[output]), 2)
    return net


def rotations(count, rows, width):
    """A chain of MatMuls that keeps the size of its values, however long it is."""
    net = Builder()
    value = net.input("x", [rows, width])
    for index in range(count):
        rotation = np.linalg.qr(net.normal(width, width))[0].astype(np.float32)
        value = net.MatMul(value, rotation, name=f"layer{index}")
    net.output(value, 2)
    return net


def small_cnn(dtype="float32"):
    """With a folded Relu, pooling, a residual Add, a MatMul with its bias and a Gemm."""
    net = Builder(dtype=dtype)

    def conv(value, name, channels):
        return net.Conv(
            value, net.weight(8, channels, 3, 3), net.normal(8), pads=[1] * 4, name=name
        )

    stem = net.Relu(conv(net.input("x", [1, 3, 12, 12]), "stem", 3))
    pooled = net.MaxPool(stem, kernel_shape=[2, 2], strides=[2, 2])
    inner = conv(net.Relu(conv(pooled, "first", 8)), "second", 8)
    flat = net.Flatten(net.Relu(net.Add(inner, pooled)))
    hidden = net.Add(net.MatMul(flat, net.weight(32, 288).T.copy(), name="hidden"), net.normal(32))
    head = net.Gemm(net.Relu(hidden), net.weight(10, 32), transB=1, name="head", outputs=["y"])
    net.output(head, 2)
    return net


CNN_LAYERS = ["stem", "first", "second", "hidden", "head"]


def members(value, path=""):
    if isinstance(value, list):
        return set().union(*(members(item, path) for item in value))
    if isinstance(value, dict):
        return {path}.union(*(members(item, f"{path}.{key}") for key, item in value.items()))
    return {path}
