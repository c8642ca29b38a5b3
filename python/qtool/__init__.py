"""Quantize ONNX models by running the qtool binary.

Each function is the command of the same name. Further keywords are its options: `min_sqnr=20` is
`--min-sqnr 20`, `strict=True` is `--strict`, and a list repeats an option. `eval` takes what `data`
takes, `input_shape` a dict of shapes, and `runtime=True` means the installed onnxruntime.
"""

from typing import Any

from qtool._batches import Data, PathName
from qtool._command import Config, Report, run, run_for_report
from qtool._locate import binary, runtime_library
from qtool._process import Error, GateError

__all__ = [
    "Error",
    "GateError",
    "binary",
    "calibrate",
    "compare",
    "convert",
    "prepare",
    "quantize",
    "runtime_library",
]


def quantize(
    model: PathName,
    output: PathName,
    data: Data | None = None,
    config: Config | None = None,
    **options: Any,
) -> Report:
    """Prepares, calibrates and converts in one. Writes the model, and returns its report."""
    return run_for_report("quantize", [model], output=output, data=data, config=config, **options)


def prepare(
    model: PathName, output: PathName, config: Config | None = None, **options: Any
) -> None:
    """Writes a fused float model that carries the qconfig."""
    run("prepare", [model], output=output, config=config, **options)


def calibrate(prepared: PathName, output: PathName, data: Data, **options: Any) -> None:
    """Writes the statistics of a prepared model on the data."""
    run("calibrate", [prepared], output=output, data=data, **options)


def convert(
    prepared: PathName,
    output: PathName,
    stats: PathName | list[PathName] | None = None,
    config: Config | None = None,
    **options: Any,
) -> Report:
    """Writes the quantized model from a prepared one and its statistics, and returns the report."""
    options |= {"output": output, "stats": stats, "config": config}
    return run_for_report("convert", [prepared], **options)


def compare(model: PathName, quantized: PathName, data: Data, **options: Any) -> Report:
    """Measures a quantized model, from any tool, against the float one."""
    return run_for_report("compare", [model, quantized], data=data, **options)
