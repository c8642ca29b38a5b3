"""qtool's presets beside ONNX Runtime's and NNCF's recipes on transformers, in Markdown."""

import math
import sys
from collections.abc import Iterator

import numpy as np
import oracle
import table
import tasks
from rows import FLOAT, Bench, Recipe, Subject, onnxruntime, preset
from table import Goal, Timing, best_peer, figure

SAME_SIZE = 1.05  # a peer's file may be this much larger than qtool's

INT8 = preset("int8")
STATIC_BEST = [
    onnxruntime("Percentile", layers=True),
    Recipe("nncf", "NNCF, transformer type", "peer_nncf.py", ("--transformer",)),
    INT8,
]
STATIC = [
    onnxruntime("MinMax"),
    onnxruntime("MinMax", layers=True),
    onnxruntime("Entropy", layers=True),
    *STATIC_BEST,
]
AWQ = ("--four-bits", "--awq")
FOUR_BITS = [
    Recipe("ort-rtn", "ONNX Runtime RTN", "peer_nbits.py", ("--embeddings",)),
    Recipe("ort-hqq", "ONNX Runtime HQQ", "peer_nbits.py", ("--embeddings", "--hqq")),
    Recipe("nncf-awq", "NNCF AWQ and scale estimation", "peer_nncf.py", (*AWQ, "--embeddings")),
    Recipe("nncf-awq-8", "The same, 8-bit embeddings and last layer", "peer_nncf.py", AWQ),
    preset("w4g128"),
    preset("w4-best"),
]

TEXT_MODELS = [
    Subject("distilbert", "DistilBERT on SST-2", tasks.CLASSES, STATIC),
    Subject("minilm", "all-MiniLM-L6-v2 on STS-B", tasks.SIMILARITY, STATIC),
]
VIT = Subject("vit", "ViT-B/16 on 300 photos", tasks.CLASSES, STATIC_BEST)
LANGUAGE_MODELS = [
    Subject("distilgpt2-plain", "distilgpt2 on WikiText-2", tasks.PERPLEXITY, FOUR_BITS),
    Subject("smollm2", "SmolLM2-135M-Instruct on WikiText-2", tasks.PERPLEXITY, FOUR_BITS),
]
WHISPER = Subject(
    "whisper",
    "whisper-tiny on LJ Speech",
    tasks.TRANSCRIPTION,
    [INT8],
    ["whisper-encoder", "whisper-decoder"],
)


def speed(bench: Bench, subject: Subject) -> tasks.Figures:
    """Of the model that the row `int8` left, on the middle feed and one thread."""
    files = oracle.feed_files(bench.folders(subject)[0] / "eval")
    models = bench.models(subject, FLOAT) + bench.models(subject, INT8)
    exact, quantized = oracle.latencies(models, oracle.read_tensors(files[len(files) // 2]))
    return {"speedup": exact / quantized}


def rise(bench: Bench, subject: Subject, row: str) -> float:
    return figure(bench, subject, row, "metric") - figure(bench, subject, FLOAT.name, "metric")


def static_goals(bench: Bench, subject: Subject) -> Iterator[Goal]:
    def ours(name: str) -> float:
        return figure(bench, subject, "int8", name)

    start = f"{subject.name}: `int8`"
    yield Goal(f"{start}, integer weights (%)", ours("integer"), "at least", 90)
    peer = best_peer(bench, subject, "sqnr")
    yield Goal(f"{start}, SQNR against the best peer's", ours("sqnr"), "over", peer)
    if subject is VIT:
        yield Goal(f"{start}, agreement with float (%)", ours("agreement"), "at least", 97)
    else:
        yield Goal(f"{start}, points lost", -rise(bench, subject, "int8"), "at most", 0.5)
        speedup = figure(bench, subject, "speed", "speedup")
        yield Goal(f"{start}, speed against float", speedup, "at least", 1.3)


def rival_rise(bench: Bench, subject: Subject) -> float:
    """The best of the peers whose file is no larger than `w4-best`'s, or else of the smallest."""
    sizes = {row: figure(bench, subject, row, "megabytes") for row in table.peers(subject)}
    ours = figure(bench, subject, "w4-best", "megabytes")
    if any(map(math.isnan, [ours, *sizes.values()])):
        return math.nan
    largest = SAME_SIZE * max(ours, min(sizes.values()))
    return min(rise(bench, subject, row) for row, size in sizes.items() if size <= largest)


def goals(bench: Bench) -> Iterator[Goal]:
    for subject in [*TEXT_MODELS, VIT]:
        yield from static_goals(bench, subject)
    for subject in LANGUAGE_MODELS:
        text, ours = (
            f"{subject.name}: perplexity that `w4-best` adds",
            rise(bench, subject, "w4-best"),
        )
        # Zero points alone gain much, so rounding to nearest is taken at its better form.
        nearest = float(np.min([rise(bench, subject, row) for row in ("w4g128", "ort-rtn")]))
        yield Goal(f"{text}, against 0.6 of RTN's", ours, "at most", 0.6 * nearest)
        yield Goal(f"{text}, against peers of its size", ours, "under", rival_rise(bench, subject))
        yield table.time_goal(bench, subject, "w4-best")
    yield Goal("whisper: word errors that `int8` adds", rise(bench, WHISPER, "int8"), "at most", 1)


if __name__ == "__main__":
    timings = [Timing(subject, "speed", speed) for subject in TEXT_MODELS]
    sys.exit(table.main(__doc__, [*TEXT_MODELS, VIT, *LANGUAGE_MODELS, WHISPER], timings, goals))
