"""Having qtool judge results that a test makes up, through two models that only pass them on."""

import numpy as np

from support.builder import Builder
from support.reports import by_name, compare


def passing_on(examples, side, last, others):
    """The results come in flat, with their shapes, so that no input looks like state."""
    net = Builder()
    for name, array in others.items():
        net.input(name, [None] * array.ndim, array.dtype)
    for number, (name, array) in enumerate(examples.items()):
        for own in ("expected", "actual"):
            net.input(f"{own}{number}", [None], array.dtype)
            net.input(f"{own}{number}_shape", [array.ndim], np.int64)
        value = net.Reshape(f"{side}{number}", f"{side}{number}_shape", allowzero=1)
        net.output(net.node(last, value, outputs=[name]), array.ndim, array.dtype)
    return net.model()


def narrowed(result):
    named = result if isinstance(result, dict) else {"y": result}
    return {k: v.astype(np.float32) if v.dtype == np.float64 else v for k, v in named.items()}


def judge(qtool, expected, actual, *options, qconfig=None, last="Identity", inputs=None, status=0):
    """The report on two lists of results, each an array or a dict of them by output."""
    expected, actual = [narrowed(item) for item in expected], [narrowed(item) for item in actual]
    feeds = [dict(given) for given in inputs or [{}] * len(expected)]
    others = dict(feeds[0])
    for side, results in [("expected", expected), ("actual", actual)]:
        for feed, result in zip(feeds, results, strict=True):
            for number, array in enumerate(result.values()):
                feed[f"{side}{number}"] = array.ravel()
                feed[f"{side}{number}_shape"] = np.array(array.shape, np.int64)
    models = [passing_on(expected[0], side, last, others) for side in ("expected", "actual")]
    text = "calibration: {batch_size: 1000000}\n" + (qconfig or "")
    if status > 1:
        models = map(qtool.save_model, models)
        words = ["-d", qtool.save_feeds(feeds), "-c", qtool.save_text(text)]
        return qtool("compare", *models, *words, status=status).stderr
    return compare(qtool, *models, feeds, "-c", qtool.save_text(text), *options, status=status)


def output_of(report, name="y"):
    return by_name(report["outputs"])[name]


def noisy(random, arrays, size):
    return [array + size * random.standard_normal(array.shape) for array in arrays]


def softmax(logits, axis=-1):
    weights = np.exp(logits - logits.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def confident_logits(random, *shape):
    """As a trained classifier gives them: one class of each row stands out."""
    logits = random.standard_normal(shape)
    winners = random.integers(shape[-1], size=(*shape[:-1], 1))
    np.put_along_axis(logits, winners, random.uniform(3, 7, winners.shape), -1)
    return logits


def speech(random, length, stretch=1.0, phase=0.0):
    """Harmonics whose pitch and loudness move. The same seed gives the same words."""
    way = np.linspace(0, 1, int(length * stretch))
    pitch = np.interp(way, np.linspace(0, 1, 6), random.uniform(0.04, 0.08, 6))
    loudness = np.interp(way, np.linspace(0, 1, 9), random.uniform(0, 1, 9) ** 3)
    turns = np.cumsum(pitch)
    return (0.3 * loudness * sum(np.sin(k * turns + k * k * phase) / k for k in range(1, 9)))[None]


def scene(random, rows=84, classes=3):
    """Centres and sizes in a picture of 64 pixels, and class scores with three objects."""
    boxes = np.c_[random.uniform(8, 56, (rows, 2)), random.uniform(6, 14, (rows, 2))]
    scores = random.uniform(0, 0.01, (rows, classes))
    for place, row in enumerate(random.choice(rows, 3, replace=False)):
        boxes[row, 0] = 12 + 20 * place
        scores[row, random.integers(classes)] = random.uniform(0.6, 0.9)
    return boxes, scores
