"""What gets more out of few feeds: augmenting them, and weighing channels by gradients."""

import numpy as np
from support.builder import Builder
from support.networks import conv
from support.quantized import Quantized


def gain(qtool, net, feeds, count, rule, algorithms):
    before, after = (
        Quantized(
            qtool,
            net.model(),
            feeds[:count],
            f'extends: minmax\nmodules: {{"": {{{rule}}}}}\n'
            f"calibration: {{keep_feeds: {count}}}\nalgorithms: [{each}]",
        ).sqnr(feeds[count:], optimize=False)
        for each in algorithms
    )
    return after - before


def test_gptq_overfits_less_on_augmented_images(qtool):
    """The last layer has more inputs than the images have positions."""
    net = Builder()
    x = net.Relu(conv(net, net.input("x", [1, 3, 16, 16]), 3, 32, strides=[4, 4]))
    net.output(conv(net, x, 32, 32), 4)
    feeds = [{"x": feed["x"].cumsum(2).cumsum(3) / 8} for feed in net.feeds(40)]
    rule = "activation: null, weight: {bits: 4, granularity: per_channel}"
    assert gain(qtool, net, feeds, 4, rule, ["gptq", "{name: gptq, augment: 64}"]) > 1


def test_equalize_spreads_out_a_narrow_channel_that_the_output_depends_on(qtool):
    net = Builder()
    sizes = np.array([1 / 100] + [1] * 15, np.float32)[:, None, None]
    x = net.Conv(net.input("x", [1, 8, 16, 16]), net.weight(16, 8, 1, 1) * sizes[:, None])
    x = net.Conv(net.Relu(x), net.weight(16, 1, 3, 3) / sizes[:, None], group=16)
    net.output(conv(net, x, 16, 8), 4)
    algorithms = ["equalize", "{name: equalize, gradients: true}"]
    rule = "weight: {granularity: per_channel}"
    assert gain(qtool, net, net.feeds(24), 16, rule, algorithms) > 3
