"""Each task's own measure, and the losses at which a quantized file is sound or ruined.

The bounds were set before any verdict was seen. Do not move them to suit one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import boxes
import listening
import numpy as np
import oracle
import streams
import tasks
from oracle import Array
from tasks import Figures, Task

NEIGHBOURS = 5


def drop(found: float, expected: float) -> float:
    return expected - found


def rise(found: float, expected: float) -> float:
    return found - expected


def percent_rise(found: float, expected: float) -> float:
    return 100 * (found / expected - 1)


@dataclass(frozen=True)
class Criterion:
    task: Task
    sound: float  # users would accept a loss up to this
    ruined: float  # and nobody one from this on
    loss: Callable[[float, float], float] = drop
    unit: str = " points"

    def label(self, loss: float) -> str:
        if loss <= self.sound:
            return "sound"
        return "between" if loss < self.ruined else "ruined"  # also if it is not a number


def each_photo(decode: Callable[..., Array]) -> Callable[..., Array]:
    """Answers with the boxes of all photos, and the photo's number in a last column."""

    def answer(models: list[Path], folders: list[Path]) -> Array:
        session = oracle.open_session(models[0])
        feeds = oracle.read_feeds(folders[0] / "eval")
        found = (decode(*session.run(None, feed)) for feed in feeds)
        return np.concatenate([np.c_[rows, [i] * len(rows)] for i, rows in enumerate(found)])

    return answer


def decode_yolox(output: Array) -> Array:
    rows = output[0]
    return boxes.suppress(boxes.candidates(rows[:, :4], rows[:, 4:5] * rows[:, 5:], 0.2))


def decode_detr(logits: Array, places: Array) -> Array:
    """The last class stands for no object."""
    odds = np.exp(logits[0] - logits[0].max(axis=1, keepdims=True))
    return boxes.candidates(places[0], (odds / odds.sum(axis=1, keepdims=True))[:, :-1], 0.5)


def score_detections(threshold: float, found: Array, expected: Array, _: Path) -> Figures:
    """Boxes above `threshold` may match those a little below it, since any change moves a few
    across. Losing boxes and inventing them are equally bad."""
    wanted, claimed = (rows[rows[:, boxes.SCORE] > threshold] for rows in (expected, found))
    recall, precision = boxes.share_found(wanted, found), boxes.share_found(claimed, expected)
    figures = {"recall": recall, "precision": precision, "detections": len(wanted)}
    return {"metric": min(recall, precision), **figures}


def score_text_lines(found: Array, _: Array, folder: Path) -> Figures:
    photos = enumerate(np.load(folder / "truth.npy"))
    truth = np.array([[*box, 1, 0, photo] for photo, lines in photos for box in lines])
    recall = boxes.share_found(truth, found)
    return {"metric": 2 * recall * len(truth) / (len(truth) + len(found)), "recall": recall}


def score_pictures(found: Array, _: Array, folder: Path) -> Figures:
    errors = np.square(found[:, 0].clip(0, 1) - np.load(folder / "truth.npy") / 255)
    return {"metric": float(np.mean(-10 * np.log10(errors.mean(axis=(1, 2)))))}


def score_neighbours(found: Array, expected: Array, _: Path) -> Figures:
    def nearest(embeddings: Array) -> Array:
        units = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
        return np.argsort(2 * np.eye(len(units)) - units @ units.T)[:, :NEIGHBOURS]

    kept = (nearest(expected)[:, :, None] == nearest(found)[:, None]).any(axis=2)
    return {"metric": 100 * float(kept.mean())}


def each_stream(stream: streams.Stream, models: list[Path], folders: list[Path]) -> Array:
    session = oracle.open_session(models[0])
    stacks = oracle.read_feeds(folders[0] / "eval")
    return np.array([np.ravel([out for _, out in stream.play(session, s)]) for s in stacks])


def score_denoised(found: Array, _: Array, folder: Path) -> Figures:
    late = found[:, streams.FASTENHANCER.window - streams.FASTENHANCER.hop :]
    clean = np.load(folder / "truth.npy")[:, : late.shape[1]]
    return {"metric": float(np.mean(list(map(streams.si_sdr, late, clean))))}


def score_activity(found: Array, _: Array, folder: Path) -> Figures:
    """Over the frames that are plainly speech, and those of the added silence."""
    clean = np.load(folder / "truth.npy")[:, : found.shape[1] * streams.SILERO.hop]
    levels = clean.reshape(*found.shape, -1).std(axis=2)
    speech = levels > 0.1 * levels.max(axis=1, keepdims=True)
    right = np.r_[found[speech] > 0.5, found[levels == 0] <= 0.5]
    return {"metric": 100 * float(right.mean())}


def detections(decode: Callable[..., Array], threshold: float) -> Criterion:
    score = partial(score_detections, threshold)
    return Criterion(Task("Detections kept (%)", each_photo(decode), score), 5, 20)


def word_errors(python: Path) -> Criterion:
    def answer(models: list[Path], folders: list[Path]) -> Array:
        return listening.hear(models[0], folders[0], python)

    return Criterion(Task("Word errors (%)", answer, listening.score_speech), 2, 10, rise)


TOP_1 = Criterion(tasks.CLASSES, 1, 5)
SPEARMAN = Criterion(tasks.SIMILARITY, 1, 5)
PERPLEXITY = Criterion(tasks.PERPLEXITY, 10, 50, percent_rise, "%")
YOLOX = detections(decode_yolox, 0.3)
DETR = detections(decode_detr, 0.7)
TEXT_LINES = Criterion(
    Task(
        "F1 of lines (%)", each_photo(lambda map_: boxes.text_lines(map_[0, 0])), score_text_lines
    ),
    2,
    10,
)
# A loss of 1 dB is worse than bicubic resizing.
PSNR = Criterion(
    Task("PSNR (dB)", tasks.each_feed(lambda _, picture: picture), score_pictures),
    0.2,
    1,
    unit=" dB",
)
RETRIEVAL = Criterion(
    Task("Neighbours kept (%)", tasks.each_feed(lambda _, states: states[:, 0]), score_neighbours),
    10,
    40,
)
SI_SDR = Criterion(
    Task("SI-SDR (dB)", partial(each_stream, streams.FASTENHANCER), score_denoised),
    0.5,
    3,
    unit=" dB",
)
ACTIVITY = Criterion(
    Task("Frames right (%)", partial(each_stream, streams.SILERO), score_activity), 1, 10
)
