"""Ways to quantize a model, good and bad, that people really take."""

import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import oracle
from commands import Word, call
from verdict_feeds import write

BENCH = Path(__file__).parent


@dataclass(frozen=True)
class Job:
    qtool: Path
    threads: int
    model: Path
    data: Path
    output: Path


Recipe = Callable[[Job], None]


def qtool(preset: str, **rule: Any) -> Recipe:
    """A preset, with a rule for the whole model."""

    def make(job: Job) -> None:
        qconfig = job.output.with_name("qconfig.json")
        qconfig.write_text(
            json.dumps({"extends": preset} | ({"modules": {"": rule}} if rule else {}))
        )
        words: list[Word] = ["-c", qconfig, "-d", job.data, "-j", str(job.threads)]
        call(job.qtool, "quantize", job.model, *words, "-o", job.output)

    return make


def peer(script: str, *flags: str, preprocess: bool = True) -> Recipe:
    def make(job: Job) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch, "model.onnx") if preprocess else job.model
            if preprocess:
                call(sys.executable, BENCH / "preprocess.py", job.model, "-o", model)
            words: list[Word] = ["-d", job.data, "-j", str(job.threads), *flags]
            call(sys.executable, BENCH / script, model, *words, "-o", job.output)

    return make


def miscalibrated(factor: float) -> Recipe:
    """`minmax` on feeds whose floats are multiplied by `factor`."""

    def scaled(feed: oracle.Tensors) -> oracle.Tensors:
        return {k: v * factor if v.dtype == np.float32 else v for k, v in feed.items()}

    def make(job: Job) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch), map(scaled, oracle.read_feeds(job.data)))
            qtool("minmax")(Job(job.qtool, job.threads, job.model, Path(scratch), job.output))

    return make


PRESETS = ["int8", "minmax", "percentile", "a16w8", "dynamic", "w8", "w4g128"]
RECIPES: dict[str, Recipe] = {preset: qtool(preset) for preset in PRESETS} | {
    "clipped": qtool("percentile", activation={"observer": "percentile", "percentile": 99}),
    "w4g32": qtool("w4g128", weight={"group_size": 32}),
    "w4": qtool("w8", weight={"bits": 4}),
    "w4-per-tensor": qtool("w8", weight={"bits": 4, "granularity": "per_tensor"}),
    "data-x255": miscalibrated(255),
    "data-x4": miscalibrated(4),
    "data-div4": miscalibrated(1 / 4),
    "data-div255": miscalibrated(1 / 255),
    "ort-per-channel": peer("peer.py"),
    "ort-static": peer("peer_defaults.py"),
    "ort-dynamic": peer("peer_defaults.py", "--dynamic", preprocess=False),
}
