"""Write a model with qtool and run it in a runtime, keeping the results of both on disk."""

import functools
import hashlib
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import oracle
from commands import Word, read_report
from runtime_kernels import onnxruntime_kernels
from runtime_models import Shapes, open_shapes, write_fixed
from runtime_worker import RuntimeRefusalError, Worker


@dataclass(frozen=True)
class Runtime:
    engine: str
    qconfig: dict[str, str]
    environment: str  # the name of the Python that has it
    release: str = ""  # how its version must begin
    needs_fixed_shapes: bool = False
    close_db: float = 1.5


DEFAULT = {"target": "onnxruntime"}
RUNTIMES = {
    "onnxruntime-1.17": Runtime(
        "onnxruntime", DEFAULT | {"runtime_version": "1.17"}, "onnxruntime-1.17", "1.17."
    ),
    "onnxruntime-1.24": Runtime("onnxruntime", DEFAULT, "onnxruntime-1.24", "1.24."),
    "onnxruntime-1.32": Runtime("onnxruntime", DEFAULT, "newest", "1.32."),
    "onnxruntime-vnni": Runtime("onnxruntime", {"target": "onnxruntime-vnni"}, "newest"),
    "openvino": Runtime("openvino", {"target": "openvino"}, "newest"),
    "qnn": Runtime("qnn", {"target": "qnn"}, "qnn", needs_fixed_shapes=True, close_db=3),
    "tvm": Runtime("tvm", {"target": "tvm"}, "newest", needs_fixed_shapes=True),
}


def has_vnni() -> bool:
    """Or is an Arm, whose kernels do not saturate either."""
    return os.uname().machine == "aarch64" or "vnni" in Path("/proc/cpuinfo").read_text()


def digest(*parts: Any) -> str:
    """Of JSON values, and of the contents of files."""
    total = hashlib.sha256()
    for part in parts:
        total.update(part.read_bytes() if isinstance(part, Path) else json.dumps(part).encode())
    return total.hexdigest()[:16]


@dataclass
class Subject:
    """A folder with model.onnx, calib and eval, and the shapes that qtool is told to fix."""

    folder: Path
    shapes: Shapes = field(default_factory=dict)

    @property
    def float_model(self) -> Path:
        return self.folder / ("fixed.onnx" if self.shapes else "model.onnx")

    @functools.cached_property
    def key(self) -> str:
        return digest(self.shapes, *sorted(p for p in self.folder.rglob("*") if p.is_file()))

    @functools.cached_property
    def expected(self) -> list[oracle.Tensors]:
        return oracle.run(self.folder / "model.onnx", oracle.read_feeds(self.folder / "eval"))


@dataclass
class Written:
    status: int
    message: str
    model: Path

    @functools.cached_property
    def report(self) -> Any:
        return read_report(self.model)


@dataclass
class Ran:
    error: str = ""
    sqnr_db: dict[str, float] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)  # of the outputs that have no figure
    kernels: list[Any] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)


class Trials:
    """qtool's results are kept by its hash, and a runtime's by the hash of the file that it ran."""

    def __init__(self, qtool: Path, environments: Path, cache: Path, fresh: bool = False) -> None:
        self.qtool, self.environments, self.cache, self.fresh = qtool, environments, cache, fresh
        self.build = digest(qtool)
        self.workers: dict[str, Worker] = {}

    def close(self) -> None:
        for worker in self.workers.values():
            worker.stop()

    def worker(self, name: str) -> Worker:
        runtime = RUNTIMES[name]
        if name not in self.workers:
            python = self.environments / runtime.environment / "bin/python"
            self.workers[name] = Worker(python, runtime.engine)
        if not (found := self.workers[name].version).startswith(runtime.release):
            raise ValueError(f"the environment for {name} has {found}")
        return self.workers[name]

    def kept(self, folder: Path, work: Callable[[], Any]) -> Any:
        file = folder / "result.json"
        if self.fresh or not file.exists():
            folder.mkdir(parents=True, exist_ok=True)
            file.with_suffix(".part").write_text(json.dumps(work()))
            file.with_suffix(".part").replace(file)
        return json.loads(file.read_text())

    def shortened(self, source: Subject, most_feeds: int) -> Subject:
        folder = self.cache / "short" / digest(source.key, most_feeds)
        self.kept(folder, lambda: write_fixed(source.folder, folder / "model", {}, most_feeds).name)
        return Subject(folder / "model")

    def fixed(self, source: Subject) -> Subject:
        if not (shapes := open_shapes(source.folder)):
            return source
        folder = self.cache / "fixed" / source.key
        self.kept(folder, lambda: write_fixed(source.folder, folder / "model", shapes).name)
        return Subject(folder / "model", shapes)

    def write(self, subject: Subject, qconfig: dict[str, str]) -> Written:
        folder = self.cache / self.build / digest(subject.key, qconfig)
        model, file = folder / "model.onnx", folder / "qconfig.json"

        def work() -> tuple[int, str]:
            file.write_text(json.dumps(qconfig))
            command: list[Word] = [self.qtool, "quantize", subject.folder / "model.onnx"]
            command += ["-c", file, "-o", model, "-q", "-j", "1"]
            command += ["-d", subject.folder / "calib", "--eval", subject.folder / "eval"]
            for name, shape in subject.shapes.items():
                command += ["--input-shape", f"{name}={'x'.join(map(str, shape))}"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            return done.returncode, done.stderr.strip().replace(f"{file}:", "")

        status, message = self.kept(folder, work)
        return Written(status, message, model)

    def run(self, subject: Subject, model: Path, name: str) -> Ran:
        worker, engine = self.worker(name), RUNTIMES[name].engine

        def measure(scratch: Path) -> Ran:
            ran = Ran(**worker.ask("run", model, subject.folder / "eval", scratch))
            actual = list(oracle.read_feeds(scratch))
            for output in subject.expected[0]:
                try:
                    ran.sqnr_db[output] = oracle.output_sqnr(output, subject.expected, actual)
                except ValueError as problem:
                    ran.problems[output] = str(problem)
            if engine == "onnxruntime":
                ran.kernels = onnxruntime_kernels(worker, model, scratch)
            return ran

        def work() -> dict[str, Any]:
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    return vars(measure(Path(scratch)))
                except RuntimeRefusalError as refusal:
                    return {"error": str(refusal)}

        key = digest(subject.key, *sorted(model.parent.glob(f"{model.name}*")))
        return Ran(**self.kept(self.cache / f"{engine}-{worker.version}" / key, work))
