"""A process that keeps one runtime loaded and runs models in it, so a crash costs one model.

`Worker` starts this file with the runtime's own Python. They exchange lines of JSON.
"""

import json
import os
import re
import select
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import oracle
from engines import ENGINES, PACKAGES

PATIENCE_SECONDS = 900
LOGGED_ERROR = re.compile(r"\[E:onnxruntime:[^\]]*\] ([^\x1b\n]*)")


class RuntimeRefusalError(Exception):
    """The runtime gave an error, crashed or hung."""


class Worker:
    def __init__(self, python: Path, engine: str) -> None:
        self.command = [str(python), __file__, engine]
        self.process: subprocess.Popen[str] | None = None
        self.log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self.version: str = self.ask("version")

    def ask(self, task: str, *paths: Path) -> Any:
        """The result of the function of that name in `serve`."""
        pipe, environment = subprocess.PIPE, os.environ | {"TVM_NUM_THREADS": "1"}
        self.process = process = self.process or subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, stderr=self.log, text=True, env=environment
        )
        assert process.stdin and process.stdout
        self.log.truncate(0)
        print(json.dumps([task, *map(str, paths)]), file=process.stdin, flush=True)
        has_answered = select.select([process.stdout], [], [], PATIENCE_SECONDS)[0]
        line = process.stdout.readline() if has_answered else ""
        self.log.seek(0)
        if not line:
            self.stop()
            what = f"crashed with {process.returncode}" if has_answered else "hung"
            raise RuntimeRefusalError(f"{what}: {' '.join(self.log.read()[-300:].split())}")
        answer = json.loads(line)
        if "error" in answer:
            logged = LOGGED_ERROR.findall(self.log.read())[:1]
            parts = [answer["error"], *(part for part in logged if part not in answer["error"])]
            raise RuntimeRefusalError(" ".join("; ".join(parts).split()))
        return answer["result"]

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None


def serve(engine: str) -> None:
    def run(model: Path, feeds: Path, outputs: Path) -> Any:
        loaded = ENGINES[engine](model)
        for file in oracle.feed_files(feeds):
            oracle.write_tensors(outputs / file.name, loaded.run(oracle.read_tensors(file)))
        return {"kernels": loaded.kernels, "refused": loaded.refused}

    def optimize(model: Path, optimized: Path) -> None:
        oracle.open_session(model, threads=1, optimized=optimized)

    tasks: dict[str, Any] = {
        "version": lambda: version(PACKAGES[engine]),
        "run": run,
        "optimize": optimize,
    }
    # The runtimes print too, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        task, *paths = json.loads(line)
        try:
            answer = {"result": tasks[task](*map(Path, paths))}
        except Exception as error:  # the runtimes' errors share no narrower base class
            answer = {"error": str(error) or repr(error)}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
