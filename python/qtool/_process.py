"""Running the binary, and its failures as exceptions."""

import contextlib
import signal
import subprocess
import sys
from typing import Any

from qtool._locate import binary

ERROR_PREFIX = "qtool: error: "


class Error(Exception):
    """qtool failed. `status` is its exit code, or minus the signal that ended it."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, status)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])


class GateError(Error):
    """A gate was not met. There is no `report` only if the runtime refused the model."""

    report: dict[str, Any] | None = None


def execute(words: list[str], text: str = "", stdout: Any = subprocess.DEVNULL) -> None:
    """Gives `text` as standard input. Warnings go through sys.stderr, which a notebook shows."""
    errors = []
    with subprocess.Popen(
        [binary(), *words],
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdin and process.stderr
        try:
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(text)
            for line in process.stderr:
                if line.startswith(ERROR_PREFIX):
                    errors.append(line.removeprefix(ERROR_PREFIX).rstrip())
                else:
                    sys.stderr.write(line)
        except BaseException:
            # Unlike a kill, this lets it remove unfinished files and write a checkpoint.
            process.terminate()
            process.wait()
            raise
    status = process.returncode
    if status:
        cause = signal.strsignal(-status) if status < 0 else f"exit code {status}"
        message = "\n".join(errors) or f"qtool ended: {cause}"
        raise (GateError if status == 1 else Error)(message, status)
