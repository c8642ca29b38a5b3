"""Small seeded graphs that the cost model is fitted on: a few layers, and what lies between."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MICROSOFT = "com.microsoft"
MOST_MULTIPLY_ADDS = 2.5e8  # keeps a run to a few milliseconds
CHANNELS = [8, 12, 16, 16, 24, 32, 32, 40, 48, 58, 64, 64, 72, 96, 116, 128, 144, 200, 256, 512]
SIDES = [1, 3, 6, 7, 10, 14, 20, 28, 40, 56, 80, 112, 160]
WIDTHS = [16, 32, 48, 64, 100, 128, 256, 320, 512, 640, 1024, 1280, 2048]
ROWS = [1, 1, 1, 2, 4, 9, 16, 30, 50, 100, 200, 500]


class TooLargeError(Exception):
    pass


class Net:
    """A chain of nodes. `x` is its last value, of `shape`."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.layers: list[str] = []
        self.multiply_adds = 0.0
        self.x, self.shape, self.first = "x", [0], [0]

    def pick(self, choices: Sequence[Any]) -> Any:
        return choices[int(self.random.integers(len(choices)))]

    def start(self, *shape: int) -> None:
        self.shape, self.first = list(shape), list(shape)

    def spend(self, multiply_adds: float) -> None:
        self.multiply_adds += multiply_adds + 20 * np.prod(self.shape, dtype=float)
        if self.multiply_adds > MOST_MULTIPLY_ADDS:
            raise TooLargeError

    def weight(self, *shape: int, depth: int = 1) -> Any:
        return (self.random.random(shape, np.float32) - 0.5) * np.float32((12 / depth) ** 0.5)

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Reads `x` unless inputs are given, and gives the next `x`."""
        self.spend(0)
        names = []
        for item in inputs or [self.x]:
            if not isinstance(item, str):
                name = f"c{len(self.constants)}"
                self.constants.append(numpy_helper.from_array(np.asarray(item), name))
            names.append(item if isinstance(item, str) else name)
        self.x = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [self.x], self.x, **attributes))
        return self.x

    def reshape(self, *shape: int) -> str:
        self.shape = list(shape)
        return self.op("Reshape", self.x, np.array(shape))

    def transpose(self, *order: int) -> str:
        self.shape = [self.shape[axis] for axis in order]
        return self.op("Transpose", perm=order)

    def conv(self, filters: int, size: Any = 1, stride: int = 1, groups: int = 1) -> str:
        samples, channels, *sides = self.shape
        window = [size] * len(sides) if isinstance(size, int) else list(size)
        depth = channels // groups * int(np.prod(window))
        self.shape = [samples, filters, *(-(-side // stride) for side in sides)]
        self.spend(depth * np.prod(self.shape, dtype=float))
        weight = self.weight(filters, channels // groups, *window, depth=depth)
        layout = {"pads": [n // 2 for n in window] * 2, "strides": [stride] * len(sides)}
        self.layers.append(
            self.op("Conv", self.x, weight, self.weight(filters), group=groups, **layout)
        )
        return self.x

    def dense(self, width: int) -> str:
        depth, self.shape[-1] = self.shape[-1], width
        self.spend(depth * np.prod(self.shape, dtype=float))
        weight, bias = self.weight(depth, width, depth=depth), self.weight(width)
        if len(self.shape) == 2:
            self.layers.append(self.op("Gemm", self.x, weight, bias))
            return self.x
        self.layers.append(self.op("MatMul", self.x, weight))
        return self.op("Add", self.x, bias)

    def model(self) -> onnx.ModelProto:
        # Some sizes stay open, as exporters leave them, which rules out a few fusions.
        first = ["n", *self.first[1:]] if self.first[0] == 1 and self.pick([0, 1]) else self.first
        shapes: list[tuple[str, Any]] = [("x", first), (self.x, [None] * len(self.shape))]
        ends = [
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
            for name, shape in shapes
        ]
        graph = helper.make_graph(self.nodes, "generated", ends[0], ends[1], self.constants)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def activate(net: Net, kind: str) -> None:
    if kind == "SiLU":
        net.op("Mul", net.x, net.op("Sigmoid"))
    elif kind == "Clip":
        net.op("Clip", net.x, np.float32(0), np.float32(6))
    elif kind:
        net.op(kind)


def start_image(net: Net, channels: Sequence[int] = CHANNELS) -> None:
    side = net.pick(SIDES)
    net.start(1, net.pick(channels), side, net.pick([side, side, 2 * side]))


def plain_convs(net: Net) -> None:
    start_image(net, [*CHANNELS, 6, 18, 1024])
    size, activation = net.pick([1, 1, 1, 3, 3, 3, 5, (1, 7)]), net.pick(["", "Relu"])
    widths = [net.pick([*CHANNELS, 3, 10, 1000]), net.shape[1]]
    for index in range(net.pick([1, 2, 4, 6])):
        net.conv(widths[index % 2], size)
        activate(net, activation)


def stem(net: Net) -> None:
    side = net.pick([24, 48, 96, 160, 256])
    net.start(1, net.pick([1, 1, 3, 3, 3, 4, 8]), side, side)
    size = net.pick([3, 3, 5, 7, (1, 31)])
    net.conv(net.pick([1, 4, 8, 16, 24, 32, 48, 64]), size, net.pick([1, 2, 2]))
    if net.pick([0, 1]):
        net.op("GlobalAveragePool")


def narrow_conv(net: Net) -> None:
    side = net.pick(SIDES[5:])
    net.start(1, net.pick([1, 2, 4, 6, 12, 16, 24, 40]), side, side)
    net.conv(net.pick([1, 1, 2, 4, 6, 12]), net.pick([3, 5, 9, (1, 15), (5, 21), (1, 101)]))


def large_image(net: Net) -> None:
    """Values past the caches."""
    side = net.pick([128, 192, 288])
    net.start(1, net.pick([1, 3]), side, side)
    net.multiply_adds = -4 * MOST_MULTIPLY_ADDS
    net.conv(net.pick([16, 32, 48]), 3)
    activate(net, net.pick(["Relu", "Relu", "HardSwish", "SiLU"]))
    net.conv(net.pick([16, 32]))
    net.op("Relu")
    net.conv(16, 1, 2)


def grouped_convs(net: Net) -> None:
    start_image(net, [*CHANNELS, 88, 384, 960])
    channels, size = net.shape[1], net.pick([3, 3, 5])
    groups = net.pick([channels] * 5 + [2, 4])
    if channels % groups:
        raise TooLargeError
    for _ in range(net.pick([2, 4, 6])):
        net.conv(channels, size, groups=groups)
    if groups == channels and net.pick([0, 0, 1]):
        net.conv(2 * channels, size, groups=groups)


def signal_convs(net: Net) -> None:
    net.start(1, net.pick([*CHANNELS, 1, 2, 129]), net.pick([2, 5, 16, 60, 200, 1000, 5000]))
    width, size = net.pick(CHANNELS), net.pick([1, 3, 3, 5, 7, 11])
    activation = net.pick(["", "Relu", "LeakyRelu", "SiLU"])
    for index in range(net.pick([1, 3, 5])):
        net.conv(width, size, groups=net.pick([1, 1, 1, 1, width]) if index else 1)
        activate(net, activation)


def transposed_conv(net: Net) -> None:
    start_image(net) if net.pick([0, 1]) else net.start(1, net.pick(CHANNELS), net.pick(ROWS))
    channels, filters, size = net.shape[1], net.pick([1, *CHANNELS]), net.pick([2, 2, 4])
    window = [size] * (len(net.shape) - 2)
    net.spend(np.prod([*net.shape, filters, *window], dtype=float))
    weight = net.weight(channels, filters, *window, depth=channels)
    net.layers.append(net.op("ConvTranspose", net.x, weight, strides=[2] * len(window)))


def excite(net: Net) -> None:
    x, shape = net.x, net.shape
    net.op("GlobalAveragePool")
    net.shape = [*shape[:2], 1, 1]
    net.conv(max(shape[1] // 4, 2))
    net.op("Relu")
    net.conv(shape[1])
    net.op("Mul", x, net.op(net.pick(["Sigmoid", "HardSigmoid"])))
    net.shape = shape


def join(net: Net, op_type: str) -> None:
    x, channels = net.x, net.shape[1]
    net.op(op_type, x, net.conv(channels), **({"axis": 1} if op_type == "Concat" else {}))
    net.shape[1] *= 2 if op_type == "Concat" else 1


def shuffle(net: Net) -> None:
    shape = net.shape
    net.reshape(1, 2, shape[1] // 2, *shape[2:])
    net.transpose(0, 2, 1, 3, 4)
    net.reshape(*shape)


def halve(net: Net) -> None:
    net.shape[1] //= 2
    net.op("Slice", net.x, *(np.array([number]) for number in (0, net.shape[1], 1)))


def upsample(net: Net) -> None:
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    net.op("Resize", net.x, "", np.array([1, 1, 2, 2], np.float32), **net.pick([modes, modes, {}]))
    net.shape[2:] = [2 * side for side in net.shape[2:]]
    net.conv(net.shape[1], 1, 2)


def pool(net: Net, op_type: str) -> None:
    size = net.pick([3, 3, 5])
    net.op(op_type, kernel_shape=[size] * 2, pads=[size // 2] * 4)


BETWEEN: list[Callable[[Net], object]] = [
    *(
        lambda net, kind=kind: activate(net, kind)
        for kind in ["Clip", "SiLU", "SiLU", "HardSwish", "HardSwish", "LeakyRelu", "Sigmoid"]
    ),
    lambda net: activate(net, net.pick(["Gelu", "Tanh", "Elu"])),
    lambda net: join(net, "Add"),
    lambda net: join(net, net.pick(["Add", "Mul"])),
    lambda net: join(net, "Concat"),
    lambda net: pool(net, "MaxPool"),
    lambda net: pool(net, net.pick(["MaxPool", "AveragePool"])),
    lambda net: net.op("Softmax", axis=1),
    excite,
    excite,
    shuffle,
    halve,
    upsample,
]


def conv_blocks(net: Net) -> None:
    start_image(net, CHANNELS[:-2])
    channels, between = net.shape[1], net.pick(BETWEEN)
    is_separable = net.pick([0, 1])
    for _ in range(net.pick([2, 3, 5])):
        net.conv(channels)
        if is_separable:
            net.op("Relu")
            net.conv(channels, 3, groups=channels)
        between(net)
    net.conv(channels)


def perceptron(net: Net) -> None:
    rows, widths = net.pick(ROWS), [net.pick(WIDTHS), net.pick(WIDTHS)]
    net.start(*net.pick([(rows,), (1, rows), (1, rows)]), widths[1])
    activation = net.pick(["", "Relu", "Gelu", "SiLU"])
    for index in range(net.pick([1, 2, 4, 6])):
        net.dense(widths[index % 2])
        activate(net, activation)


def large_perceptron(net: Net) -> None:
    """Past the caches."""
    net.start(1, net.pick([1, 1, 8, 24]), net.pick([768, 1152]))
    for _ in range(net.pick([6, 12, 24, 48])):
        net.multiply_adds = 0
        net.dense(net.shape[-1])


def attention(net: Net) -> None:
    rows, heads, size = net.pick(ROWS[3:]), net.pick([2, 4, 8]), net.pick([16, 32, 64])
    net.start(1, rows, heads * size)
    x = net.op("LayerNormalization", net.x, net.weight(heads * size))
    parts = []
    for order in [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)]:
        net.x, net.shape = x, list(net.first)
        net.dense(heads * size)
        net.reshape(1, rows, heads, size)
        parts.append(net.transpose(*order))
    net.spend(4 * rows * rows * heads * size)
    net.op("MatMul", net.op("Softmax", net.op("MatMul", *parts[:2])), parts[2])
    net.transpose(0, 2, 1, 3)
    net.reshape(*net.first)
    net.op("Add", x, net.dense(heads * size))


def fused_operators(net: Net) -> None:
    heads, size = net.pick([2, 4, 8]), net.pick([32, 64])
    net.start(net.pick([1, 1, 3]), net.pick(ROWS[2:-1]), heads * size)
    is_attention = net.pick([0, 1])
    for _ in range(net.pick([2, 4])):
        if is_attention:
            net.spend(2 * net.shape[1] * np.prod(net.shape, dtype=float))
            net.op("MultiHeadAttention", net.x, "x", "x", num_heads=heads, domain=MICROSOFT)
        else:
            gains = [net.weight(heads * size) for _ in range(2)]
            net.op("SkipLayerNormalization", net.x, "x", *gains, domain=MICROSOFT)


def recurrent(net: Net) -> None:
    kind, gates = net.pick([("LSTM", 4), ("LSTM", 4), ("GRU", 3)])
    steps, samples, size = net.pick([1, 1, 4, 30]), net.pick([1, 1, 8]), net.pick(WIDTHS[1:9])
    net.start(steps, samples, net.pick(WIDTHS[1:9]))
    for _ in range(net.pick([1, 2])):
        weights = [net.weight(1, gates * size, n, depth=n) for n in (net.shape[2], size)]
        net.spend(steps * samples * sum(weight.size for weight in weights))
        net.layers.append(net.op(kind, net.x, *weights, hidden_size=size))
        net.reshape(steps, samples, size)


def branch(net: Net) -> None:
    x = net.x
    sides = {
        side: helper.make_graph(
            [helper.make_node(op_type, [x], [x + side], x + side)],
            side,
            [],
            [helper.make_tensor_value_info(x + side, TensorProto.FLOAT, None)],
        )
        for side, op_type in [("then_branch", "Neg"), ("else_branch", "Abs")]
    }
    net.op("Gather", net.op("Reshape", x, np.array([-1])), np.array(0))
    net.op("If", net.op("Less", net.x, np.float32(0)), **sides)


def turn(net: Net) -> None:
    """The Reshape keeps the runtime from cancelling one Transpose with the next."""
    net.transpose(0, 2, 1)
    net.op("Neg", net.reshape(*net.first))


FLOAT_STEPS: list[Callable[[Net], object]] = [
    lambda net: net.op(net.pick(["Add", "Mul"]), net.x, "x"),
    lambda net: net.op("Mul", net.x, 1 + net.weight(net.shape[-1]) / 9),
    lambda net: net.op("Sub", net.x, net.op("ReduceMean", net.x, np.array([-1]))),
    lambda net: net.op("LayerNormalization", net.x, net.weight(net.shape[-1])),
    lambda net: net.op(net.pick(["Sin", "Softplus", "Elu"])),
    lambda net: net.op("Softmax"),
    lambda net: net.op("Tanh"),
    lambda net: net.op("Relu", net.op("Neg")),
    turn,
    turn,
    lambda net: net.op("Neg", net.reshape(*net.shape[::-1])),
    lambda net: net.op("Gather", net.x, np.arange(net.shape[1])[::-1], axis=1),
    lambda net: net.op("Neg", net.op("Pad", net.x, np.array([0, 0, 1, 0, 0, 1]))),
    branch,
]


def operators(net: Net) -> None:
    net.start(1, net.pick(ROWS), net.pick(WIDTHS))
    step = net.pick(FLOAT_STEPS)
    for _ in range(net.pick([1, 4, 12])):
        step(net)


# How many of each, and which ways of quantizing to time beside float.
FAMILIES: list[tuple[Callable[[Net], None], int, list[str]]] = [
    (plain_convs, 220, ["static", "mixed", "w8"]),
    (stem, 70, ["static"]),
    (grouped_convs, 110, ["static", "w8"]),
    (signal_convs, 90, ["static"]),
    (transposed_conv, 25, []),
    (conv_blocks, 260, ["static", "mixed"]),
    (perceptron, 110, ["static", "dynamic", "w8", "nbits4", "nbits8", "qnbits4", "qnbits8"]),
    (large_perceptron, 10, ["dynamic", "qnbits4", "qnbits8"]),
    (attention, 30, ["static", "dynamic"]),
    (recurrent, 50, ["dynamic"]),
    (operators, 130, []),
    (narrow_conv, 70, ["static"]),
    (large_image, 30, ["static", "mixed"]),
    (fused_operators, 40, []),
]


def graphs() -> Iterator[tuple[str, Net, list[str]]]:
    for number, (build, count, forms) in enumerate(FAMILIES):
        seeds = itertools.count(100_000 * number)
        for index in range(count):
            while True:
                net = Net(next(seeds))
                try:
                    build(net)
                    break
                except TooLargeError:
                    continue
            yield f"{build.__name__}-{index}", net, forms
