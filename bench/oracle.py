"""ONNX Runtime as the reference: sessions, feeds, signal-to-noise ratios and latencies."""

import math
import os
import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Read when ONNX Runtime loads, so every script here imports this module before it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

ort = onnxruntime

Array = NDArray[Any]
Tensors = dict[str, Array]

VERSION: str = ort.__version__
EXACT_DB = 200.0  # what qtool's report gives for an exact result
LATENCY_ROUNDS = 20
RUNS_IN_ROUND = 5


def open_session(
    model: Path | bytes, threads: int = 0, optimized: Path | None = None, optimize: bool = True
) -> Any:
    """Load a model, saving what the default optimizations make of it to `optimized` if given."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if optimized:
        options.optimized_model_filepath = str(optimized)
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def limit_threads(threads: int) -> None:
    """For every later session of this process: the peers open theirs with no way to say so."""
    start = ort.InferenceSession.__init__

    def limited(
        session: Any, model: Any, sess_options: Any = None, *more: Any, **named: Any
    ) -> None:
        options = sess_options or ort.SessionOptions()
        options.intra_op_num_threads = options.intra_op_num_threads or threads
        start(session, model, options, *more, **named)

    ort.InferenceSession.__init__ = limited


def cpu_class() -> str:
    """As the qconfig key `cpu` names it."""
    flags = Path("/proc/cpuinfo").read_text()
    return "vnni" if "vnni" in flags else "avx2" if "avx2" in flags else "arm"


def feed_files(folder: Path) -> list[Path]:
    files = sorted(folder.glob("*.npz"))
    if not files:
        raise FileNotFoundError(f"{folder} holds no .npz feeds")
    return files


def write_tensors(path: Path, tensors: dict[str, Any]) -> None:
    np.savez(path, **tensors)


def read_tensors(path: Path) -> Tensors:
    with np.load(path) as archive:
        return dict(archive)


def read_feeds(folder: Path) -> Iterator[Tensors]:
    return map(read_tensors, feed_files(folder))


def run(model: Path, feeds: Iterable[Tensors], optimize: bool = True) -> list[Tensors]:
    """The model's outputs by name, for each feed."""
    session = open_session(model, optimize=optimize)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, feed), strict=True)) for feed in feeds]


def output_sqnr(name: str, expected: list[Tensors], actual: list[Tensors]) -> float:
    """The signal-to-noise ratio of one output in dB, pooled over the feeds."""
    signal = noise = 0.0
    for wanted, found in zip(expected, actual, strict=True):
        if name not in found:
            raise ValueError(f"output {name} is missing")
        want, got = wanted[name], found[name]
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise ValueError(f"{name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        exact = want.astype(np.float64)
        signal += float(np.square(exact).sum())
        noise += float(np.square(exact - got).sum())
    if not math.isfinite(noise):
        raise ValueError(f"output {name} is not finite")
    if noise == 0:
        return EXACT_DB
    return 10 * math.log10(signal / noise) if signal else -math.inf


def worst_sqnr(expected: list[Tensors], actual: list[Tensors]) -> float:
    return min(output_sqnr(name, expected, actual) for name in expected[0])


def latencies(models: list[Path], feed: Tensors, rounds: int = LATENCY_ROUNDS) -> list[float]:
    """Median seconds for one feed on one thread, with the models taking turns."""
    sessions = [open_session(model, threads=1) for model in models]
    times: list[list[float]] = [[] for _ in models]
    for _ in range(rounds):
        for session, seconds in zip(sessions, times, strict=True):
            for _ in range(RUNS_IN_ROUND):
                start = time.perf_counter()
                session.run(None, feed)
                seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds) for seconds in times]
