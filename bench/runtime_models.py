"""Folders of a model and its feeds: a generated encoder, and copies with fixed shapes."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import oracle
from generated import Writer
from onnx import TensorProto, helper

Shapes = dict[str, tuple[int, ...]]

FEEDS = {"calib": 16, "eval": 4}
# Groups of 128 divide the inner width, and not the outer.
VOCABULARY, LENGTH, WIDTH, INNER, HEADS, BLOCKS = 200, 16, 96, 256, 4, 2


def write_encoder(folder: Path) -> Path:
    """A BERT as PyTorch exports it, with GELU and LayerNormalization spelled out."""
    folder.mkdir(parents=True, exist_ok=True)
    net = Writer(folder)

    def number(value: float) -> str:
        return net.constant(np.float32(value))

    def vector(size: int, mean: float = 0) -> str:
        return net.constant(net.random.normal(mean, 0.1, size).astype(np.float32))

    def linear(x: str, rows: int, columns: int) -> str:
        return net.node("Add", vector(columns), net.node("MatMul", x, net.weight(rows, columns)))

    def normalize(x: str) -> str:
        last = net.constant([-1])
        x = net.node("Sub", x, net.node("ReduceMean", x, last))
        variance = net.node("ReduceMean", net.node("Pow", x, number(2)), last)
        x = net.node("Div", x, net.node("Sqrt", net.node("Add", variance, number(1e-12))))
        return net.node("Add", net.node("Mul", x, vector(WIDTH, 1)), vector(WIDTH))

    def gelu(x: str) -> str:
        gate = net.node("Add", net.node("Erf", net.node("Div", x, number(2**0.5))), number(1))
        return net.node("Mul", net.node("Mul", x, gate), number(0.5))

    def heads(x: str, order: list[int]) -> str:
        shape = net.constant([1, LENGTH, HEADS, WIDTH // HEADS])
        return net.node(
            "Transpose", net.node("Reshape", linear(x, WIDTH, WIDTH), shape), perm=order
        )

    def attend(x: str) -> str:
        scores = net.node("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        shares = net.node("Softmax", net.node("Div", scores, number((WIDTH / HEADS) ** 0.5)))
        mixed = net.node("MatMul", shares, heads(x, [0, 2, 1, 3]))
        mixed = net.node("Transpose", mixed, perm=[0, 2, 1, 3])
        return linear(net.node("Reshape", mixed, net.constant([1, LENGTH, WIDTH])), WIDTH, WIDTH)

    x = normalize(net.node("Gather", net.weight(VOCABULARY, WIDTH, VOCABULARY), "ids"))
    for _ in range(BLOCKS):
        x = normalize(net.node("Add", x, attend(x)))
        x = normalize(net.node("Add", x, linear(gelu(linear(x, WIDTH, INNER)), INNER, WIDTH)))
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, [1, LENGTH])
    path = net.save(ids, x, [1, LENGTH, WIDTH])
    model = onnx.load(path)
    model.opset_import[0].version, model.ir_version = 18, 8  # which every runtime loads
    onnx.save(model, path)
    (folder / "model.data").unlink()
    for part, count in FEEDS.items():
        (folder / part).mkdir(exist_ok=True)
        for index in range(count):
            tokens = net.random.integers(VOCABULARY, size=(1, LENGTH))
            np.savez(folder / part / f"{index:03}.npz", ids=tokens)
    return folder


def open_shapes(folder: Path) -> Shapes:
    """For each input whose shape the model leaves open, that of the first evaluation feed."""
    feed = next(oracle.read_feeds(folder / "eval"))
    inputs = onnx.load(folder / "model.onnx", load_external_data=False).graph.input
    return {
        value.name: feed[value.name].shape
        for value in inputs
        if any(dim.dim_value <= 0 for dim in value.type.tensor_type.shape.dim)
    }


def fit(array: oracle.Array, shape: tuple[int, ...]) -> oracle.Array:
    """Cut, or padded with zeros, at the end of each axis."""
    if array.shape == shape:
        return array
    cut = array[tuple(map(slice, shape))]
    return np.pad(cut, [(0, wanted - size) for wanted, size in zip(shape, cut.shape, strict=True)])


def write_fixed(source: Path, folder: Path, shapes: Shapes, most_feeds: int | None = None) -> Path:
    """The same model with its feeds fitted to the shapes, and as fixed.onnx with those declared."""
    for part in FEEDS:
        (folder / part).mkdir(parents=True, exist_ok=True)
        for file in oracle.feed_files(source / part)[:most_feeds]:
            feed: dict[str, Any] = oracle.read_tensors(file)
            feed |= {name: fit(feed[name], shape) for name, shape in shapes.items()}
            np.savez(folder / part / file.name, **feed)
    model = onnx.load(source / "model.onnx")
    onnx.save(model, folder / "model.onnx")
    for value in model.graph.input:
        for dim, size in zip(
            value.type.tensor_type.shape.dim, shapes.get(value.name, ()), strict=False
        ):
            dim.dim_value = size
    onnx.save(model, folder / "fixed.onnx")
    return folder
