"""Check the verdicts of `qtool compare` against each task's own measure in ONNX Runtime.

The quantized files and their scores are kept in CACHE/verdicts, so a later run repeats only
`compare`. Delete a model's folder there to make them again. Exits 1 if a goal is missed.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from commands import CommandError, Word, call
from goals import Goal, conclude
from verdict_files import Store, open_store, store_parser
from verdict_models import DEVELOPMENT, SETS, Model

LABELS = ["sound", "between", "ruined"]
VERDICTS = ["good", "poor", "unknown"]
OUTPUT_KEYS = ["name", "kind", "fidelity", "fidelity_low", "fidelity_high", "min_fidelity"]

Row = dict[str, Any]


def scored(store: Store, model: Model, recipe: str) -> Row:
    figures = store.score(model, recipe)
    loss = model.criterion.loss(figures["metric"], store.float_score(model)["metric"])
    label = model.criterion.label(loss)
    return {"model": model.name, "file": recipe, "figures": figures, "loss": loss, "label": label}


def judged(store: Store, model: Model, recipe: str) -> Row:
    """qtool is told how state is fed back, and nothing else about the model."""
    folder, file = store.folder(model), store.file(model, recipe)
    path = file.with_name("compare.json")
    words: list[Word] = ["-d", folder / "judge", "--report", path, "-j", str(store.threads)]
    start = time.perf_counter()
    with tempfile.NamedTemporaryFile(suffix=".json") as qconfig:
        if model.stream:
            Path(qconfig.name).write_text(json.dumps(model.stream.qconfig()))
            words += ["-c", qconfig.name]
        try:
            call(store.qtool, "compare", folder / "model.onnx", file, *words)
            report = json.loads(path.read_text())
        except CommandError as error:
            report = {"verdict_reason": str(error)}
    return {
        "verdict": report.get("verdict"),
        "verdict_reason": report.get("verdict_reason"),
        "outputs": [{key: o.get(key) for key in OUTPUT_KEYS} for o in report.get("outputs", [])],
        "seconds": time.perf_counter() - start,
    }


def is_wrong(row: Row) -> bool:
    return (row["label"], row.get("verdict")) in {("ruined", "good"), ("sound", "poor")}


def fidelity(output: Row) -> str:
    found, low, high, bound = (
        "?" if output[key] is None else f"{output[key]:.4f}" for key in OUTPUT_KEYS[2:]
    )
    return f"{output['kind']} {found} ({low} to {high}), bound {bound}"


def print_line(*cells: object) -> None:
    print("|", " | ".join(" ".join(str(cell).split()) for cell in cells), "|", flush=True)


def print_heading(store: Store, model: Model) -> None:
    criterion, score = model.criterion, store.float_score(model)["metric"]
    print(f"\n### {model.name} ({model.kind})\n\nFloat scores {score:.2f}.", end=" ")
    print(f"A loss of up to {criterion.sound}{criterion.unit} is sound,", end=" ")
    print(f"and one of {criterion.ruined}{criterion.unit} is ruined.\n")
    print_line("File", criterion.task.metric, "Loss", "Label", "Verdict", "Fidelity", "Reason")
    print("|---|--:|--:|---|---|---|---|")


def print_row(row: Row) -> None:
    verdict = f"**{row['verdict']}**" if is_wrong(row) else row.get("verdict") or ""
    measured = [output for output in row.get("outputs", []) if output["fidelity"] is not None]
    figures = f"{row['figures']['metric']:.2f}", f"{row['loss']:.2f}"
    evidence = "; ".join(map(fidelity, measured)), row.get("verdict_reason") or ""
    print_line(row["file"], *figures, row["label"], verdict, *evidence)


def print_totals(rows: list[Row]) -> None:
    counts = Counter((row["label"], row.get("verdict")) for row in rows)
    print("\n### Totals\n")
    print_line("Label", "Files", *VERDICTS, "No verdict")
    print("|---|--:|--:|--:|--:|--:|")
    for label in LABELS:
        cells = [counts[label, verdict] for verdict in [*VERDICTS, None]]
        print_line(label, sum(cells), *cells)


def goals(name: str, rows: list[Row]) -> list[Goal]:
    sound, ruined = ([row for row in rows if row["label"] == kind] for kind in ("sound", "ruined"))
    failed, passed = sum(map(is_wrong, sound)), sum(map(is_wrong, ruined))
    missing = sum(row["verdict"] not in VERDICTS for row in rows)
    return [
        (not passed, f"{name}: {passed} of {len(ruined)} ruined files are good (none may be)"),
        (
            10 * failed <= len(sound),
            f"{name}: {failed} of {len(sound)} sound files are poor (1 in 10)",
        ),
        (not missing, f"{name}: {missing} of {len(rows)} files have no verdict (none may)"),
    ]


def parse_options() -> argparse.Namespace:
    parser = store_parser(__doc__)
    parser.add_argument("names", nargs="*", help="MODEL or MODEL/FILE; default: the whole set")
    parser.add_argument("--set", choices=[*SETS, "all"], default=DEVELOPMENT)
    parser.add_argument("--scores-only", action="store_true", help="ask for no verdicts")
    return parser.parse_args()


def measure(store: Store, models: list[Model], options: argparse.Namespace) -> list[Row]:
    rows = []
    for model in models:
        recipes = model.recipes.split()
        if options.names and model.name not in options.names:
            recipes = [recipe for recipe in recipes if f"{model.name}/{recipe}" in options.names]
        if recipes:
            print_heading(store, model)
        for recipe in recipes:
            row = scored(store, model, recipe)
            rows.append(row if options.scores_only else row | judged(store, model, recipe))
            print_row(rows[-1])
    return rows


def main() -> int:
    options = parse_options()
    store = open_store(options)
    python = options.torch / "bin" / "python"
    sets = {name: make(python) for name, make in SETS.items() if options.set in (name, "all")}
    known = {f"{m.name}/{r}" for models in sets.values() for m in models for r in m.recipes.split()}
    if unknown := set(options.names) - known - {name.split("/")[0] for name in known}:
        sys.exit(f"not in the set {options.set}: {', '.join(sorted(unknown))}")
    results: list[Goal] = []
    for name, models in sets.items():
        print(f"\n## The {name} set")
        rows = measure(store, models, options)
        print_totals(rows)
        if rows and not options.scores_only:
            part = "-part" if options.names else ""
            (store.root / f"{name}{part}.json").write_text(json.dumps(rows, indent=1))
            results += goals(name, rows)
    print()
    return conclude(results)


if __name__ == "__main__":
    sys.exit(main())
