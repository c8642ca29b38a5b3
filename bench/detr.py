"""The recipe for DETR, a detector that answers with 100 queries and needs no NMS."""

from pathlib import Path

import numpy as np
import samples
import torch
import transformers
import vision
import writing


class Queries(torch.nn.Module):
    """Leaves out the hidden states."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        result = self.model(pixels)
        return result.logits, result.pred_boxes


def resnet50(data: Path, folder: Path) -> None:
    """On the classifiers' small photos, which keeps it quick and still finds large objects."""
    vision.link_imagenet_feeds(data, folder)
    (folder / "labels.txt").unlink()
    model = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", attn_implementation="eager"
    )
    example = {"input": np.zeros((1, 3, samples.PHOTO_SIDE, samples.PHOTO_SIDE), np.float32)}
    network = writing.Network(Queries(model), example, ["logits", "pred_boxes"], {})
    writing.export_torchscript(network, folder)
