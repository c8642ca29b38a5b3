"""The Python module with PyTorch's own DataLoader."""

import numpy as np
import pytest
from support.tool import ROOT

import qtool as module

torch = pytest.importorskip("torch")

MODEL = ROOT / "examples/fashion-mnist/model.onnx"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "sample",
    [
        lambda image: image,
        lambda image: (image, 3),
        lambda image: {"image": image, "file": "a.jpg"},
        lambda image: ({"image": image}, "shirt"),
    ],
)
def test_a_loader_gives_the_model_that_a_file_does(qtool, tmp_path, monkeypatch, sample, dtype):
    monkeypatch.setenv("QTOOL", str(qtool.binary))
    random = torch.Generator().manual_seed(0)
    images = torch.rand(20, 1, 28, 28, generator=random, requires_grad=True).to(dtype)
    np.save(tmp_path / "images.npy", images.detach().float().numpy())
    qtool("quantize", MODEL, "-d", "images.npy", "-o", "file.onnx")
    loader = torch.utils.data.DataLoader(list(map(sample, images)), batch_size=8)
    module.quantize(MODEL, tmp_path / "loader.onnx", loader)
    assert (tmp_path / "loader.onnx").read_bytes() == (tmp_path / "file.onnx").read_bytes()
