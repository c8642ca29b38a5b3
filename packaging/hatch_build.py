"""The wheel's build hook: make builds the binary and gathers its libraries."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def make(root: str, *words: str) -> subprocess.CompletedProcess[str]:
    command = ["make", "--no-print-directory", *words]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def build(root: str) -> None:
    """Exits rather than raises, so that pip shows the cause and no traceback."""
    if not shutil.which("make"):
        sys.exit("Not installed: make. With it, the build can name whatever else it lacks.")
    done = make(root, "--silent", f"--jobs={len(os.sched_getaffinity(0))}", "wheel-files")
    sys.stderr.write(done.stderr)
    if "Not installed:" in done.stderr:
        # An install from a URL leaves no folder in which to run `make deps`.
        _, *packages = make(root, "--dry-run", "deps").stdout.splitlines()[0].split()
        sys.exit(f"On Debian or Ubuntu: sudo apt-get install {' '.join(packages)}")
    if done.returncode:
        sys.exit("qtool did not build")


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build(self.root)
        files = Path(self.root, os.environ.get("BUILD", "build"), "wheel")
        build_data["shared_scripts"] = {str(files / "qtool"): "qtool"}
        if (files / "LICENSES").exists():
            build_data["extra_metadata"] = {str(files / "LICENSES"): "LICENSES"}
        system = "linux"
        if (files / "libraries").exists():
            # Where the binary looks. `pip install --target` would drop a folder under lib.
            build_data["shared_data"] = {str(files / "libraries"): "libexec/qtool"}
            system = "manylinux_" + platform.libc_ver()[1].replace(".", "_")
        build_data["tag"] = f"py3-none-{system}_{platform.machine()}"
        build_data["pure_python"] = False
