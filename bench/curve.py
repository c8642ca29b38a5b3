"""A language model's size against its quality, from 2 to 8 bits, in Markdown.

Each row is judged in ONNX Runtime on the folder's evaluation windows. Exits 1 if a goal is missed.
"""

import argparse
import functools
import math
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import oracle
from commands import measure
from goals import Goal, conclude
from oracle import Array
from tasks import margin

BEST = "extends: w4-best\n"
TWO_BITS = BEST + "modules: {'': {weight: {bits: 2}}}\n"
ROWS = {
    "2-bit-gptq": TWO_BITS + "algorithms: [gptq]",
    "2-bit-finetune": TWO_BITS + "algorithms: [gptq, {name: finetune, steps: 150}]",
    "3-bits-per-weight": BEST + "tune: {bits_per_weight: 3}",
    "w4g128": "extends: w4g128",
    "w4-best": BEST,
    "105-MB": BEST + "tune: {max_size: 105 MB}",
    "w8g128": "extends: w8g128",
}
# For SmolLM2-135M-Instruct: the most megabytes, and the highest perplexity.
SMOLLM2_GOALS = {"w4-best": (91, 31.4), "105-MB": (105, 30.9)}
MOST_MINUTES = 20
MOST_LEFT_BY_FINETUNE = 0.5  # of the KL divergence at 2 bits


@dataclass
class Quality:
    """By window."""

    losses: Array
    float_losses: Array
    divergences: Array

    @property
    def perplexity(self) -> float:
        return math.exp(self.losses.mean())

    def interval(self) -> str:
        """Of the perplexity, from the spread of its differences to float's."""
        factor = math.exp(margin(self.losses - self.float_losses))
        return f"{self.perplexity / factor:.2f} to {self.perplexity * factor:.2f}"


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def predictions(folder: Path, model: Path, threads: int) -> Iterator[Array]:
    session = oracle.open_session(model, threads)
    for feed in oracle.read_feeds(folder / "eval"):
        yield log_softmax(session.run(["logits"], feed)[0][0])


@functools.cache
def float_predictions(folder: Path, threads: int) -> list[Array]:
    return list(predictions(folder, folder / "model.onnx", threads))


def judge(folder: Path, model: Path, threads: int) -> Quality:
    windows = []
    for feed, ours, exact in zip(
        oracle.read_feeds(folder / "eval"),
        predictions(folder, model, threads),
        float_predictions(folder, threads),
        strict=True,
    ):
        following = feed["input_ids"][0, 1:]
        losses = [-scores[np.arange(len(following)), following].mean() for scores in (ours, exact)]
        windows.append([*losses, (np.exp(exact) * (exact - ours)).sum(axis=-1).mean()])
    return Quality(*np.array(windows, np.float64).T)


def run_row(qtool: Path, folder: Path, row: str, threads: int) -> tuple[Quality, list[Goal]]:
    with tempfile.TemporaryDirectory() as scratch:
        qconfig, model = Path(scratch, "qconfig.yaml"), Path(scratch, "model.onnx")
        qconfig.write_text(ROWS[row])
        files = [folder / "model.onnx", "-d", folder / "calib", "-c", qconfig, "-o", model]
        options = ["-j", str(threads)] if threads else []
        minutes = measure(qtool, "quantize", *map(str, files), *options).seconds / 60
        megabytes = sum(path.stat().st_size for path in Path(scratch).glob("model.onnx*")) / 1e6
        quality = judge(folder, model, threads)
    print(
        f"| {row} | {megabytes:.1f} | {quality.divergences.mean():.4f} | {quality.perplexity:.2f} "
        f"| {quality.interval()} | {math.exp(quality.float_losses.mean()):.2f} | {minutes:.1f} |",
        flush=True,
    )
    if folder.name != "smollm2" or row not in SMOLLM2_GOALS:
        return quality, []
    figures = {"MB": megabytes, "perplexity": quality.perplexity, "minutes": minutes}
    bounds = (*SMOLLM2_GOALS[row], MOST_MINUTES)
    return quality, [
        (figure <= bound, f"{row}, {name}: {figure:.2f} (at most {bound})")
        for (name, figure), bound in zip(figures.items(), bounds, strict=True)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with model.onnx, calib/ and eval/")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("-j", "--threads", type=int, default=0, help="default: all")
    options = parser.parse_args()
    print(f"| {options.folder.name} | MB | KL | Perplexity | 90% interval | Float's | Minutes |")
    print("|---|--:|--:|--:|--:|--:|--:|", flush=True)
    goals: list[Goal] = []
    divergences = {}
    for row in options.rows:
        quality, own_goals = run_row(options.qtool, options.folder, row, options.threads)
        divergences[row] = quality.divergences.mean()
        goals += own_goals
    if {"2-bit-gptq", "2-bit-finetune"} <= divergences.keys():
        left = divergences["2-bit-finetune"] / divergences["2-bit-gptq"]
        text = f"finetune leaves {left:.2f} of gptq's KL (at most {MOST_LEFT_BY_FINETUNE})"
        goals.append((left <= MOST_LEFT_BY_FINETUNE, text))
    return conclude(goals)


if __name__ == "__main__":
    sys.exit(main())
