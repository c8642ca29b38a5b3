"""Finding the binary, and the library of ONNX Runtime."""

import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path


def binary() -> Path:
    """The qtool binary: $QTOOL, or the one installed with this module, or the one on the PATH."""
    # From PREFIX/lib/pythonX.Y/site-packages/qtool, or from TARGET/qtool after `pip --target`.
    folders = [str(parent / "bin") for parent in Path(__file__).parents[1:5]]
    folders.append(sysconfig.get_path("scripts"))  # after `pip --editable`
    name = os.environ.get("QTOOL") or "qtool"
    found = shutil.which(name, path=os.pathsep.join(folders + os.get_exec_path()))
    if not found:
        raise FileNotFoundError(
            f"no program '{name}'; install qtool again, or set QTOOL to its path"
        )
    return Path(found).absolute()


def runtime_library() -> Path:
    """The library in the installed onnxruntime package, which is not imported for this."""
    package = importlib.util.find_spec("onnxruntime")
    for folder in (package and package.submodule_search_locations) or []:
        for library in Path(folder).glob("capi/libonnxruntime.so*"):
            return library
    raise FileNotFoundError(
        "no onnxruntime package with a libonnxruntime.so; run `pip install --upgrade onnxruntime`, "
        "or give `runtime` a library's path"
    )
