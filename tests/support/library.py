"""The ONNX Runtime library in the tests' own Python package."""

from pathlib import Path

from support import oracle

(LIBRARY,) = (Path(oracle.ort.__file__).parent / "capi").glob("libonnxruntime.so.*")
