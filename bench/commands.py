"""Run the programs under test, and measure their wall time and peak memory."""

import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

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
