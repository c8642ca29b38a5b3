"""Keywords to a command line."""

import functools
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qtool._batches import BatchWriter, PathName
from qtool._locate import runtime_library
from qtool._process import GateError, execute

Config = PathName | Mapping[str, Any]
Report = dict[str, Any]


def file_name(path: PathName) -> str:
    """So that no name is taken for an option, or for standard output."""
    name = os.fspath(path)
    return f"./{name}" if name.startswith("-") else name


def listed(value: Any) -> list[Any]:
    if value is None or value is False:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def option_words(options: Mapping[str, Any]) -> list[str]:
    words = []
    for name, values in options.items():
        flag = "--" + name.replace("_", "-")
        for value in listed(values):
            text = file_name(value) if isinstance(value, os.PathLike) else value
            words.append(flag if value is True else f"{flag}={text}")
    return words


def for_json(value: Any) -> Any:
    """Paths, NumPy's numbers and other mappings, which a qconfig may well hold."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def input_names(model: PathName) -> list[str]:
    with tempfile.TemporaryFile() as outline:
        execute(["inspect", file_name(model), "--json", "--quiet"], stdout=outline)
        outline.seek(0)
        return [entry["name"] for entry in json.load(outline)["inputs"]]


def run(command: str, models: list[PathName], **options: Any) -> None:
    qconfig = ""
    if isinstance(options.get("config"), Mapping):
        # Through a pipe, so that its relative paths start from the working folder.
        qconfig = json.dumps(options["config"], ensure_ascii=False, default=for_json)
        options["config"] = "/dev/stdin"
    if isinstance(shapes := options.get("input_shape"), Mapping):
        options["input_shape"] = [f"{name}={'x'.join(map(str, shapes[name]))}" for name in shapes]
    if options.get("runtime") is True:
        options["runtime"] = runtime_library()
    if "output" in options:
        options["output"] = file_name(options["output"])
    writer = BatchWriter(functools.cache(lambda: input_names(models[0])))
    with tempfile.TemporaryDirectory(prefix="qtool-") as folder:
        # A batch is one feed or more, so `max_feeds` also ends an endless iterable.
        for name, limit in [("data", options.get("max_feeds")), ("eval", None)]:
            if options.get(name) is not None:
                options[name] = writer.paths(options[name], Path(folder, name), limit)
        execute([command, *map(file_name, models), *option_words(options)], qconfig)


def run_for_report(command: str, models: list[PathName], **options: Any) -> Report:
    with tempfile.TemporaryDirectory(prefix="qtool-") as folder:
        path = Path(folder, "report.json")
        options["report"] = [*listed(options.get("report")), path]
        try:
            run(command, models, **options)
        except GateError as error:
            error.report = json.loads(path.read_bytes()) if path.exists() else None
            raise
        return dict(json.loads(path.read_bytes()))
