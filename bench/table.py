"""The command behind an accuracy table: measure the rows that are missing, then print them all."""

import argparse
import math
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import oracle
from rows import FLOAT, Bench, Recipe, Subject
from tasks import Figures

RELATIONS = {
    "at most": operator.le,
    "under": operator.lt,
    "at least": operator.ge,
    "over": operator.gt,
}
COLUMNS = {
    "agreement": "Agrees with float (%)",
    "sqnr": "SQNR (dB)",
    "integer": "Integer weights (%)",
    "megabytes": "File (MB)",
}
MAX_SECONDS = 15 * 60


@dataclass
class Goal:
    """A figure that rests on a row which was not measured is NaN."""

    text: str
    figure: float
    relation: str
    bound: float

    @property
    def verdict(self) -> str:
        if math.isnan(self.figure) or math.isnan(self.bound):
            return "not measured"
        return "met" if RELATIONS[self.relation](self.figure, self.bound) else "**missed**"


@dataclass
class Timing:
    """A row that needs a quiet machine."""

    subject: Subject
    name: str
    work: Callable[[Bench, Subject], Figures]


def figure(bench: Bench, subject: Subject, row: str, name: str) -> float:
    return bench.read(subject, row).get(name, math.nan)


def peers(subject: Subject) -> list[str]:
    return [recipe.name for recipe in subject.recipes if recipe.script]


def best_peer(bench: Bench, subject: Subject, name: str) -> float:
    """The highest figure, once every peer has one."""
    figures = [figure(bench, subject, row, name) for row in peers(subject)]
    return math.nan if any(map(math.isnan, figures)) else max(figures)


def time_goal(bench: Bench, subject: Subject, row: str) -> Goal:
    seconds = figure(bench, subject, row, "seconds")
    return Goal(f"{subject.name}: seconds that `{row}` takes", seconds, "under", MAX_SECONDS)


def number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.2f}"


def cell(figures: Figures, name: str) -> str:
    margin = figures.get(f"{name}_margin")
    return number(figures.get(name, math.nan)) + (f" ± {margin:.1f}" if margin else "")


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|")


def print_subject(bench: Bench, subject: Subject) -> None:
    rows = [(recipe, bench.read(subject, recipe.name)) for recipe in [FLOAT, *subject.recipes]]
    columns = {"metric": subject.task.metric} | COLUMNS
    names = [name for name in columns if any(figures.get(name) for _, figures in rows)]
    print_row(subject.title, *(columns[name] for name in names))
    print("|---|" + "--:|" * len(names))
    for recipe, figures in rows:
        note = " (another build)" if figures.get("stale") else "" if figures else " (not measured)"
        if recipe is FLOAT:
            figures.pop("sqnr", None)
        print_row(recipe.title + note, *(cell(figures, name) for name in names))
    print()


def print_goals(goals: list[Goal]) -> None:
    print("| Goal | Figure | Bound | |\n|---|--:|---|---|")
    for goal in goals:
        print_row(
            goal.text, number(goal.figure), f"{goal.relation} {number(goal.bound)}", goal.verdict
        )


def parse(description: str | None, known: Iterable[str]) -> argparse.Namespace:
    names = list(dict.fromkeys(known))
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"models and rows to measure: {' '.join(names)}")
    parser.add_argument("--only", choices=["peers", "qtool", "timing", "nothing"], help="measure")
    parser.add_argument("--fresh", action="store_true", help="measure the chosen rows again")
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("--cache", type=Path, default=Path("build/bench"))
    parser.add_argument("--nncf", type=Path, default=Path("build/bench-nncf"), help="environment")
    parser.add_argument("--torch", type=Path, default=Path("build/bench-env"), help="environment")
    parser.add_argument("-j", "--threads", type=int, default=0, help="default: every core")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in names]:
        parser.error(f"no such model or row: {', '.join(unknown)}")
    if not options.qtool.is_file():
        parser.error(f"{options.qtool} is missing: run make")
    return options


Job = tuple[Subject, str, str, Callable[[], Figures]]  # with the row's name and group


def all_jobs(bench: Bench, subjects: list[Subject], timings: list[Timing]) -> Iterator[Job]:
    for subject in subjects:
        recipes: list[Recipe] = [FLOAT, *subject.recipes]
        for recipe in recipes:
            yield subject, recipe.name, recipe.group, partial(bench.assess, subject, recipe)
    for timing in timings:
        yield timing.subject, timing.name, "timing", partial(timing.work, bench, timing.subject)


def measure_rows(bench: Bench, jobs: list[Job], options: argparse.Namespace) -> bool:
    """Whether all went well. A row that fails does not stop the others."""
    models = {subject.name for subject, *_ in jobs} & set(options.names)
    rows = set(options.names) - models
    succeeded = True
    for subject, row, group, work in jobs:
        if (models and subject.name not in models) or (rows and row not in rows):
            continue
        if options.only not in (None, group):
            continue
        try:
            if row != FLOAT.name and not bench.is_current(subject, FLOAT.name):
                bench.record(subject, FLOAT.name, False, partial(bench.assess, subject, FLOAT))
            if options.fresh or not bench.is_current(subject, row):
                bench.record(subject, row, group != "peers", work)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            print(f"{subject.name}: {row} failed: {str(error)[-1000:]}", file=sys.stderr)
            succeeded = False
    return succeeded


def main(
    description: str | None,
    subjects: list[Subject],
    timings: list[Timing],
    find_goals: Callable[[Bench], Iterable[Goal]],
) -> int:
    """The exit code: 1 if a row failed or a goal was missed."""
    rows = [FLOAT, *(recipe for subject in subjects for recipe in subject.recipes)]
    named: list[Subject | Recipe | Timing] = [*subjects, *rows, *timings]
    options = parse(description, (item.name for item in named))
    if options.threads:
        os.environ["OMP_NUM_THREADS"] = str(options.threads)
        oracle.limit_threads(options.threads)
    environments = {"peer_nncf.py": options.nncf, "peer_nbits.py": options.torch}
    pythons = {script: folder / "bin/python" for script, folder in environments.items()}
    bench = Bench(options.qtool.resolve(), options.cache, pythons, options.threads)
    succeeded = measure_rows(bench, list(all_jobs(bench, subjects, timings)), options)
    for subject in subjects:
        print_subject(bench, subject)
    goals = list(find_goals(bench))
    print_goals(goals)
    return int(not succeeded or any("missed" in goal.verdict for goal in goals))
