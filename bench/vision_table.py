"""qtool's presets beside ONNX Runtime's and NNCF's recipes on two ResNets, in Markdown."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import table
from commands import race
from rows import Bench, Recipe, Subject, onnxruntime, preset
from table import Goal, Timing, best_peer, figure
from tasks import CLASSES, Figures

ALGORITHMS = ["equalize", "range_search", "gptq", "bias_correction", "finetune"]
RACE_ROUNDS = 3
W4_QCONFIG = str(Path(__file__).resolve().with_name("resnet18-w4.yaml"))


def plain(algorithms: list[str], base: str = "int8") -> dict[str, Any]:
    """The base with just these algorithms and no tuning."""
    return {"extends": base, "algorithms": algorithms, "tune": None}


PERCENTILE, INT8 = onnxruntime("Percentile"), preset("int8")
NNCF = Recipe("nncf", "NNCF", "peer_nncf.py")
PRESETS = [preset("minmax"), INT8, preset("int8-best")]
STEPS = [Recipe("no-algorithms", "`int8` without algorithms or tuning", qconfig=plain([]))] + [
    Recipe(f"with-{name}", f"and `{name}`", qconfig=plain(ALGORITHMS[: count + 1]))
    for count, name in enumerate(ALGORITHMS)
]
FOUR_BITS = [
    Recipe("w4-nearest", "qtool, 4-bit weights rounded to nearest", qconfig=plain([], W4_QCONFIG)),
    Recipe("w4-groups", "qtool, 4-bit weights in groups of 64", qconfig={"extends": W4_QCONFIG}),
]
MINMAX, ENTROPY = onnxruntime("MinMax"), onnxruntime("Entropy")
RESNET18 = Subject(
    "resnet18",
    "timm/resnet18.a1_in1k",
    CLASSES,
    [MINMAX, PERCENTILE, ENTROPY, NNCF, *PRESETS, *STEPS, *FOUR_BITS],
)
RESNET50 = Subject("resnet50", "microsoft/resnet-50", CLASSES, [PERCENTILE, NNCF, *PRESETS])


def race_percentile(bench: Bench, subject: Subject) -> Figures:
    (folder,), output = bench.folders(subject), bench.place(subject, "race") / "model.onnx"
    commands = {r.name: bench.command(subject, r, folder, output) for r in (INT8, PERCENTILE)}
    return {name: cost.seconds for name, cost in race(commands, RACE_ROUNDS).items()}


def goals(bench: Bench) -> Iterator[Goal]:
    for subject in (RESNET18, RESNET50):
        peer = 100 - best_peer(bench, subject, "agreement")
        for row, relation, share in (("int8", "under", 1), ("int8-best", "at most", 0.7)):
            text = f"{subject.name}: `{row}` disagrees (%), against {share} of the best peer"
            yield Goal(text, 100 - figure(bench, subject, row, "agreement"), relation, share * peer)
    exact, tuned = (figure(bench, RESNET18, row, "metric") for row in ("float", "w4-groups"))
    yield Goal("resnet18: top-1 lost with 4 bits", exact - tuned, "at most", 1.5)
    agreement = figure(bench, RESNET18, "w4-groups", "agreement")
    yield Goal("resnet18: agreement with 4 bits", agreement, "at least", 94)
    ours, theirs = (figure(bench, RESNET18, "race", r.name) for r in (INT8, PERCENTILE))
    yield Goal("resnet18: seconds that `int8` takes, against Percentile", ours, "at most", theirs)
    yield table.time_goal(bench, RESNET18, "int8-best")


if __name__ == "__main__":
    timings = [Timing(RESNET18, "race", race_percentile)]
    sys.exit(table.main(__doc__, [RESNET18, RESNET50], timings, goals))
