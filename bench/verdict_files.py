"""Make and score the quantized files of verdicts.py once, and keep them in the cache."""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import oracle
from tasks import Figures
from verdict_feeds import Sources
from verdict_models import Model
from verdict_recipes import RECIPES, Job


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Work in a hidden folder, so that an interrupted step is never taken for a finished one."""
    print(f"making {folder}", file=sys.stderr, flush=True)
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    partial.rename(folder)


@dataclass(frozen=True)
class Store:
    sources: Sources
    qtool: Path
    threads: int

    @property
    def root(self) -> Path:
        return self.sources.cache / "verdicts"

    def folder(self, model: Model) -> Path:
        """Holds the float model, its feeds and its answers."""
        folder = self.root / model.name
        if not folder.exists():
            with building(folder) as partial:
                model.layout(self.sources, partial)
                answers = model.criterion.task.answer([partial / "model.onnx"], [partial])
                np.save(partial / "answers.npy", answers)
        return folder

    def float_score(self, model: Model) -> Figures:
        folder = self.folder(model)
        expected = np.load(folder / "answers.npy")
        return model.criterion.task.score(expected, expected, folder)

    def file(self, model: Model, recipe: str) -> Path:
        folder = self.folder(model)
        if not (folder / recipe).exists():
            with building(folder / recipe) as partial:
                paths = folder / "model.onnx", folder / "calib", partial / "model.onnx"
                RECIPES[recipe](Job(self.qtool, self.threads, *paths))
        return folder / recipe / "model.onnx"

    def measure(self, model: Model, file: Path) -> Figures:
        folder, task = self.folder(model), model.criterion.task
        return task.score(task.answer([file], [folder]), np.load(folder / "answers.npy"), folder)

    def score(self, model: Model, recipe: str) -> Figures:
        file = self.file(model, recipe)
        kept = file.with_name("score.json")
        if not kept.exists():
            kept.write_text(json.dumps(self.measure(model, file)))
        figures: Figures = json.loads(kept.read_text())
        return figures


def store_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("--cache", type=Path, default=Path("build/bench"))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--zoo", type=Path, default=Path("../shared/zoo"))
    parser.add_argument("--detectors", type=Path, default=Path("../shared/detectors"))
    parser.add_argument("--torch", type=Path, default=Path("build/bench-env"), help="for Whisper")
    parser.add_argument("-j", "--threads", type=int, default=1)
    return parser


def open_store(options: argparse.Namespace) -> Store:
    oracle.limit_threads(options.threads)
    sources = Sources(options.cache, options.data, options.zoo, options.detectors)
    return Store(sources, options.qtool, options.threads)
