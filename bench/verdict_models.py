"""The models of verdicts.py, and the files that are made of each."""

from dataclasses import dataclass
from pathlib import Path

import streams
import verdict_feeds as feeds
import verdict_tasks as criteria

DEVELOPMENT, HELD_BACK = "development", "held-back"


@dataclass(frozen=True)
class Model:
    name: str
    kind: str  # for the reader alone: qtool is never told
    layout: feeds.Layout
    criterion: criteria.Criterion
    recipes: str
    stream: streams.Stream | None = None


def development(python: Path) -> list[Model]:
    """The models on which the default bounds of fidelity are set."""
    return [
        Model(
            "resnet18",
            "classes",
            feeds.exported("resnet18", 840),
            criteria.TOP_1,
            "int8 minmax percentile ort-static clipped data-x4 data-x255 w4g128",
        ),
        Model(
            "yolox-decoded",
            "detections",
            feeds.yolox_decoded,
            criteria.YOLOX,
            "w8 a16w8 int8 minmax percentile ort-per-channel data-div255",
        ),
        Model(
            "minilm",
            "embedding",
            feeds.exported("minilm", 700),
            criteria.SPEARMAN,
            "dynamic ort-dynamic minmax w4g128 ort-static clipped w4-per-tensor",
        ),
        Model(
            "smollm2",
            "tokens",
            feeds.decoder("smollm2"),
            criteria.PERPLEXITY,
            "w8 w4g32 w4g128 dynamic minmax",
        ),
        Model(
            "ppocr-v3-det",
            "mask",
            feeds.text_detector,
            criteria.TEXT_LINES,
            "w8 int8 minmax percentile ort-per-channel w4 clipped data-div4 data-x255",
        ),
        Model(
            "super-resolution",
            "values",
            feeds.super_resolution,
            criteria.PSNR,
            "w8 int8 minmax ort-static w4 data-x4 data-div4",
        ),
        Model(
            "fastenhancer-s",
            "state",
            feeds.streamed("fastenhancer-s", streams.FASTENHANCER, 1.5, 0.5),
            criteria.SI_SDR,
            "w8 dynamic int8 minmax ort-per-channel w4 data-x255",
            streams.FASTENHANCER,
        ),
        Model(
            "piper-ljspeech",
            "audio",
            feeds.exported("piper-ljspeech", 96),
            criteria.word_errors(python),
            "w8 minmax w4 w4-per-tensor",
        ),
    ]


def held_back(python: Path) -> list[Model]:
    """The models that test those bounds. A bound that is set by their verdicts spoils the test."""
    return [
        Model(
            "distilbert",
            "classes",
            feeds.distilbert,
            criteria.TOP_1,
            "dynamic ort-dynamic ort-static clipped",
        ),
        Model(
            "mobilenetv2",
            "classes",
            feeds.exported("mobilenetv2", 840),
            criteria.TOP_1,
            "w8 int8 minmax ort-static w4 data-div4",
        ),
        Model(
            "detr",
            "detections",
            feeds.exported("detr", 160, labelled=False),
            criteria.DETR,
            "w8 minmax data-x255",
        ),
        Model(
            "distilgpt2",
            "tokens",
            feeds.decoder("distilgpt2-plain"),
            criteria.PERPLEXITY,
            "w8 w4g128 minmax",
        ),
        Model(
            "dinov2-small",
            "embedding",
            feeds.dinov2,
            criteria.RETRIEVAL,
            "dynamic minmax clipped",
        ),
        Model(
            "silero-vad",
            "state",
            feeds.streamed("silero-vad", streams.SILERO, 3, 1.5),
            criteria.ACTIVITY,
            "w8 minmax w4 w4-per-tensor data-x255",
            streams.SILERO,
        ),
        Model(
            "piper-john",
            "audio",
            feeds.exported("piper-john", 64),
            criteria.word_errors(python),
            "minmax clipped",
        ),
    ]


SETS = {DEVELOPMENT: development, HELD_BACK: held_back}
