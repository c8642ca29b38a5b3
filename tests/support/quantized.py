"""Quantizing a built model and looking at the result from outside."""

import json
from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper

from support import oracle


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def operators(model):
    return Counter(node.op_type for graph in graphs(model.graph) for node in graph.node)


def pooled(model, feeds, optimize=True):
    """Each output over all the feeds, flattened."""
    running = oracle.session(model, optimize)
    results = zip(*(running.run(None, feed) for feed in feeds), strict=True)
    return {
        output.name: np.concatenate([array.ravel() for array in arrays])
        for output, arrays in zip(running.get_outputs(), results, strict=True)
    }


class Quantized:
    """Runs `qtool quantize` and checks that the file is valid ONNX."""

    def __init__(self, qtool, source, feeds, qconfig="minmax", *options):
        self.source, self.feeds = source, feeds
        self.path = qtool.quantize(source, feeds, qconfig, *options)
        self.model = onnx.load(self.path)
        onnx.checker.check_model(self.model, full_check=True)
        self.report = json.loads(self.path.with_suffix(".report.json").read_text())
        self.layers = {layer["name"]: layer for layer in self.report["layers"]}
        parts = list(graphs(self.model.graph))
        self.nodes = {node.name: node for graph in parts for node in graph.node}
        self.producers = {name: node for node in self.nodes.values() for name in node.output}
        self.constants = {
            tensor.name: numpy_helper.to_array(tensor)
            for graph in parts
            for tensor in graph.initializer
        }
        self.operators = operators(self.model)

    def sqnr(self, feeds=None, optimize=True):
        """Of the worst output in ONNX Runtime, against the float model."""
        feeds = feeds or self.feeds
        expected = pooled(self.source, feeds, optimize=False)
        return oracle.worst_sqnr(expected, pooled(self.path, feeds, optimize))

    def statuses(self):
        return {layer["status"] for layer in self.report["layers"]}

    def kernels(self):
        """The operators that ONNX Runtime really runs."""
        return operators(oracle.optimized(self.path))

    def operand(self, layer, index):
        """Codes (None if computed), scale and zero point of a layer's dequantized input."""
        source = self.producers[self.nodes[layer].input[index]]
        assert source.op_type == "DequantizeLinear"
        return tuple(self.constants.get(name) for name in source.input)
