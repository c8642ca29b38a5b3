"""Run the programs under test, and measure their wall time and peak memory."""

import json
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Word = str | Path


class CommandError(Exception):
    """A program ended with an exit code other than 0."""


@dataclass
class Cost:
    seconds: float
    peak_megabytes: float


def call(*command: Word) -> str:
    """Gives what it printed."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise CommandError(f"exit {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def measure(*command: Word) -> Cost:
    """GNU time takes the peak, because a direct child's would count this process's memory too."""
    with tempfile.NamedTemporaryFile("r") as kibibytes:
        start = time.perf_counter()
        call("time", "--format=%M", f"--output={kibibytes.name}", *command)
        seconds = time.perf_counter() - start
        return Cost(seconds, int(kibibytes.read()) * 1024 / 1e6)


def typical(costs: list[Cost]) -> Cost:
    """The median time and the highest peak."""
    seconds = statistics.median(cost.seconds for cost in costs)
    return Cost(seconds, max(cost.peak_megabytes for cost in costs))


def race(commands: dict[str, list[Word]], rounds: int) -> dict[str, Cost]:
    """The typical cost of each. Taking turns spreads any drift of the machine over all."""
    for command in commands.values():
        call(*command)  # fills the page cache
    turns = [{name: measure(*command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: typical([turn[name] for turn in turns]) for name in commands}


def read_report(model: Path) -> Any:
    """The report that qtool wrote beside a model."""
    return json.loads(model.with_suffix(".report.json").read_text())
