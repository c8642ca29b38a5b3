"""Seeded random small models, with the structures that trouble rewrites and quantizers.

Every step is continuous and keeps values near unit size, so rounding errors stay small.
"""

from dataclasses import dataclass

import numpy as np
from onnx import numpy_helper

from support.builder import Builder

OPSETS = (9, 10, 11, 12, 13, 14, 17, 18, 21)


@dataclass(frozen=True)
class Value:
    """Images have the shape [batch, *shape] with three more axes, and rows with one."""

    name: str
    shape: tuple

    @property
    def channels(self):
        return self.shape[0]

    def renamed(self, name):
        return Value(name, self.shape)


def integers(*values):
    return np.array(values, np.int64)


class Grower:
    """Each step adds nodes that read a value, and returns their result."""

    def __init__(self, net, values=(), weights=None, depth=0):
        self.net, self.depth = net, depth
        self.values = list(values)
        self.weights = dict(weights or {})  # by shape, for sharing

    def pick(self, *options):
        return options[self.net.random.integers(len(options))]

    def chance(self, probability):
        return self.net.random.random() < probability

    def uniform(self, low, high, *shape):
        return self.net.random.uniform(low, high, shape).astype(np.float32)

    def stored(self, array):
        """A constant, in one of the forms that exporters give it."""
        net, form = self.net, self.net.random.integers(10)
        if form == 0:
            return net.Constant(value=numpy_helper.from_array(array))
        if form == 1:
            return net.Identity(array)
        if form == 2:
            return net.Cast(array.astype(np.float16), to=1)
        if form == 3 and array.ndim:
            return net.Reshape(array.ravel(), integers(*array.shape))
        if form == 4 and array.ndim:
            return net.Transpose(array.T)
        return net.constant(array)

    def weight(self, *shape, fan_in=16):
        if shape not in self.weights or self.chance(0.5):
            self.weights[shape] = self.stored(self.net.normal(*shape) / np.float32(fan_in**0.5))
        return self.weights[shape]

    def bias(self, channels):
        return [self.weight(channels)] if self.chance(0.7) else []

    def convolution(self, x):
        groups = self.pick(1, 1, 2, x.channels)
        channels = x.channels if groups > 2 else self.pick(4, 8)
        kernel, stride = self.pick(1, 3, 3), self.pick(1, 1, 1, 2)
        depth = x.channels // groups
        weight = self.weight(channels, depth, kernel, kernel, fan_in=depth * kernel**2)
        source, pads = x.name, [kernel // 2] * 4
        if kernel == 3 and self.chance(0.3):
            amounts, pads = [0, 0, 1, 0, 0, 0, 1, 1], [0, 1, 0, 0]
            source = self.moved("Pad", 11, source, pads=amounts)
        options = {"group": groups, "pads": pads, "strides": [stride] * 2}
        name = self.net.Conv(source, weight, *self.bias(channels), **options)
        return self.finish(Value(name, (channels, *((n - 1) // stride + 1 for n in x.shape[1:]))))

    def transposed_convolution(self, x):
        groups, channels = self.pick(1, 2), self.pick(4, 8)
        size = 2 if x.shape[1] < 8 else 1
        weight = self.weight(x.channels, channels // groups, size, size, fan_in=x.channels)
        options = {"group": groups, "strides": [size] * 2}
        name = self.net.ConvTranspose(x.name, weight, *self.bias(channels), **options)
        return self.finish(Value(name, (channels, *(n * size for n in x.shape[1:]))))

    def gemm(self, x):
        width, transposed = self.pick(8, 16), self.pick(0, 1)
        shape = (width, x.channels) if transposed else (x.channels, width)
        weight = self.weight(*shape, fan_in=x.channels)
        bias = self.weight(*self.pick((width,), (width,), (1, width), (1,)))
        factors = {"alpha": self.pick(1.0, 1.0, 0.5), "beta": self.pick(1.0, 1.0, 2.0)}
        name = self.net.Gemm(x.name, weight, bias, transB=transposed, **factors)
        return self.finish(Value(name, (width,)))

    def matmul(self, x):
        width = self.pick(8, 16)
        name = self.net.MatMul(x.name, self.weight(x.channels, width, fan_in=x.channels))
        for bias in self.bias(width):
            name = self.net.Add(*self.pick((name, bias), (bias, name)))
        return self.finish(Value(name, (width,)))

    def finish(self, x):
        """What follows a layer. Its parts may gain other readers later."""
        for step, probability in [(self.batch_norm, 0.5), (self.affine, 0.2), (self.activate, 0.6)]:
            if self.chance(probability):
                if self.chance(0.2):
                    self.values.append(x)
                x = step(x)
        return x

    def batch_norm(self, x):
        scale, variance = (self.stored(self.uniform(0.5, 1.5, x.channels)) for _ in range(2))
        shift, mean = self.weight(x.channels), self.weight(x.channels)
        return x.renamed(self.net.BatchNormalization(x.name, scale, shift, mean, variance))

    def affine(self, x):
        per_channel = (x.channels, *[1] * (len(x.shape) - 1))
        shape = self.pick((), per_channel, (1, *per_channel), x.shape[-1:])
        operands = [x.name, self.stored(self.uniform(0.5, 1.5, *shape))]
        op_type = self.pick("Add", "Sub", "Mul", "Div")
        if op_type != "Div" and self.chance(0.3):
            operands.reverse()
        return x.renamed(self.net.node(op_type, *operands))

    def moved(self, op_type, opset, source, **arguments):
        """A node whose arguments were attributes before that opset and are inputs since."""
        if self.net.opset < opset:
            return self.net.node(op_type, source, **arguments)
        inputs = [
            integers(*value) if isinstance(value, list) else np.array(value, np.float32)
            for value in arguments.values()
        ]
        return self.net.node(op_type, source, *inputs)

    def activate(self, x):
        op_type = self.pick("Relu", "Relu", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh")
        if op_type == "Clip":
            return x.renamed(self.moved("Clip", 11, x.name, min=self.pick(0.0, -1.0), max=6.0))
        return x.renamed(self.net.node(op_type, x.name))

    def pass_through(self, x):
        return x.renamed(self.net.node(self.pick("Identity", "Dropout"), x.name))

    def residual(self, x):
        other = self.pick(*[value for value in self.values if value.shape == x.shape], x)
        if self.chance(0.25):
            return x.renamed(self.net.Mul(x.name, self.net.Sigmoid(other.name)))
        return x.renamed(self.net.Add(x.name, other.name))

    def concat(self, x):
        other = self.pick(*[value for value in self.values if value.shape[1:] == x.shape[1:]], x)
        if x.channels + other.channels > 64:
            return x
        name = self.net.Concat(x.name, other.name, axis=1)
        return Value(name, (x.channels + other.channels, *x.shape[1:]))

    def pool(self, x):
        options = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]}
        name = self.net.node(self.pick("MaxPool", "AveragePool"), x.name, **options)
        return Value(name, (x.channels, *((n + 1) // 2 for n in x.shape[1:])))

    def rearrange(self, x):
        channels, height, width = x.shape
        if self.chance(0.5):
            return Value(self.net.Transpose(x.name, perm=[0, 1, 3, 2]), (channels, width, height))
        halves = self.net.Reshape(x.name, integers(0, 2, channels // 2, height, width))
        shuffled = self.net.Transpose(halves, perm=[0, 2, 1, 3, 4])
        return x.renamed(self.net.Reshape(shuffled, self.net.Shape(x.name)))

    def flatten(self, x):
        if np.prod(x.shape) <= 128:
            return Value(self.net.Flatten(x.name), (int(np.prod(x.shape)),))
        pooled = self.net.GlobalAveragePool(x.name)
        return Value(self.moved("Squeeze", 13, pooled, axes=[2, 3]), (x.channels,))

    def branch(self, x):
        inner = Grower(self.net.subgraph(), self.values, self.weights, self.depth + 1)
        ones = [1] * (len(x.shape) - 1)
        weight = inner.weight(x.channels, x.channels, *ones, fan_in=x.channels)
        result = x.renamed(inner.net.node("Conv" if ones else "MatMul", x.name, weight))
        result = inner.finish(result)
        if inner.chance(0.2):
            result = inner.choose(result)
        inner.net.output(result.name, len(x.shape) + 1)
        return inner.net.graph()

    def choose(self, x):
        """A condition on the data looks at the model's input, which no rounding can tip."""
        if self.depth == 2:
            return x
        condition = np.array(self.chance(0.5))
        if self.chance(0.6):
            mean = self.net.ReduceMean("x", keepdims=0)
            condition = self.net.Greater(mean, np.array(0, np.float32))
        branches = {"then_branch": self.branch(x), "else_branch": self.branch(x)}
        return x.renamed(self.net.If(condition, **branches))

    def grow(self, x, layers, others, count):
        for index in range(count):
            self.values.append(x)
            x = self.pick(*(others if index and self.chance(0.55) else layers))(x)
        return x


def random_model(seed, feed_count=4):
    """A float32 model with the input `x` and one or two outputs, and feeds for it."""
    net = Builder(OPSETS[seed % len(OPSETS)], seed)
    grower = Grower(net)
    x = Value("x", (4, 8, 6))
    net.input(x.name, [grower.pick("batch", 2), *x.shape])
    common = [grower.residual, grower.residual, grower.concat, grower.activate, grower.batch_norm]
    common += [grower.affine, grower.pass_through, grower.choose]
    layers = [grower.convolution] * 3 + [grower.transposed_convolution]
    x = grower.grow(x, layers, [*common, grower.pool, grower.rearrange], grower.pick(2, 4, 6))
    if grower.chance(0.7):
        x = grower.grow(grower.flatten(x), [grower.gemm, grower.matmul], common, grower.pick(1, 3))
    if grower.chance(0.2):
        x = x.renamed(net.Softmax(x.name, axis=1))
    extra = grower.pick(*grower.values[1:], x) if grower.chance(0.4) else x
    for value in dict.fromkeys([x, extra]):
        net.output(value.name, len(value.shape) + 1)
    return net.model(), net.feeds(feed_count)
