"""The rows of the accuracy tables: a recipe on a model, measured once and kept on disk."""

import hashlib
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tasks
from commands import Word, call, measure
from tasks import Figures
from weights import count_weights

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Recipe:
    """A peer's script with its flags, or qtool with a qconfig: by default the preset `name`."""

    name: str
    title: str
    script: str | None = None
    flags: tuple[str, ...] = ()
    qconfig: dict[str, Any] | None = None

    @property
    def group(self) -> str:
        return "peers" if self.script or self is FLOAT else "qtool"


FLOAT = Recipe("float", "Float")


def preset(name: str) -> Recipe:
    return Recipe(name, f"qtool `{name}`")


def onnxruntime(method: str, layers: bool = False) -> Recipe:
    name, title, flags = f"ort-{method.lower()}", f"ONNX Runtime {method}", ("--method", method)
    if layers:
        return Recipe(f"{name}-layers", f"{title}, layers only", "peer.py", (*flags, "--layers"))
    return Recipe(name, title, "peer.py", flags)


@dataclass(frozen=True)
class Subject:
    """A model, or several that do one task together, with the recipes to try on it."""

    name: str
    title: str
    task: tasks.Task
    recipes: list[Recipe]
    parts: list[str] = field(default_factory=list)


@dataclass
class Bench:
    """Results are kept in CACHE/results/SUBJECT/ROW, beside the models that they describe."""

    qtool: Path
    cache: Path
    pythons: dict[str, Path]  # for the scripts that need an environment of their own
    threads: int

    @cached_property
    def binary(self) -> str:
        return hashlib.sha256(self.qtool.read_bytes()).hexdigest()

    def folders(self, subject: Subject) -> list[Path]:
        return [self.cache / part for part in subject.parts or [subject.name]]

    def place(self, subject: Subject, row: str) -> Path:
        return self.cache / "results" / subject.name / row

    def models(self, subject: Subject, recipe: Recipe) -> list[Path]:
        if recipe is FLOAT:
            return [folder / "model.onnx" for folder in self.folders(subject)]
        place = self.place(subject, recipe.name)
        return [place / f"{folder.name}.onnx" for folder in self.folders(subject)]

    def read(self, subject: Subject, row: str) -> Figures:
        """Nothing if the row was never measured; `stale` if with another build of qtool."""
        path = self.place(subject, row) / "figures.json"
        if not path.exists():
            return {}
        figures = json.loads(path.read_text())
        return dict(figures, stale=figures.pop("binary") not in (None, self.binary))

    def is_current(self, subject: Subject, row: str) -> bool:
        return not self.read(subject, row).get("stale", True)

    def record(self, subject: Subject, row: str, ours: bool, work: Callable[[], Figures]) -> None:
        print(f"{subject.name}: {row}", file=sys.stderr, flush=True)
        place = self.place(subject, row)
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir(parents=True)
        binary = self.binary if ours else None
        (place / "figures.json").write_text(json.dumps({**work(), "binary": binary}))

    def preprocessed(self, subject: Subject, folder: Path) -> Path:
        model = self.place(subject, f"{folder.name}-preprocessed.onnx")
        if not model.exists():
            flags = ["--four-bits"] if subject.task is tasks.PERPLEXITY else []
            call(sys.executable, HERE / "preprocess.py", folder / "model.onnx", "-o", model, *flags)
        return model

    def command(self, subject: Subject, recipe: Recipe, folder: Path, output: Path) -> list[Word]:
        rest: list[Word] = ["-d", folder / "calib", "-o", output]
        rest += ["-j", str(self.threads)] if self.threads else []
        if recipe.script:
            python, model = self.pythons.get(recipe.script), self.preprocessed(subject, folder)
            return [python or sys.executable, HERE / recipe.script, model, *rest, *recipe.flags]
        qconfig: Word = recipe.name
        if recipe.qconfig:
            qconfig = output.with_name("qconfig.json")
            qconfig.write_text(json.dumps(recipe.qconfig))
        return [self.qtool, "quantize", folder / "model.onnx", "-c", qconfig, *rest]

    def assess(self, subject: Subject, recipe: Recipe) -> Figures:
        """Needs the float row, unless it is that."""
        folders, models = self.folders(subject), self.models(subject, recipe)
        figures: Figures = {}
        if recipe is not FLOAT:
            jobs = zip(folders, models, strict=True)
            costs = [measure(*self.command(subject, recipe, *job)) for job in jobs]
            figures["seconds"] = sum(cost.seconds for cost in costs)
        answers = subject.task.answer(models, folders)
        np.save(self.place(subject, recipe.name) / "answers.npy", answers)
        expected = np.load(self.place(subject, FLOAT.name) / "answers.npy")
        integer, total = np.sum([count_weights(model) for model in models], axis=0)
        files = [file for model in models for file in model.parent.glob(f"{model.name}*")]
        figures["integer"] = 100 * float(integer / total)
        figures["megabytes"] = sum(file.stat().st_size for file in files) / 1e6
        return figures | subject.task.score(answers, expected, folders[-1])
