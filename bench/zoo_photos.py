"""More evaluation batches for the zoo's models of photos, made as their own were."""

import functools
from pathlib import Path

import numpy as np
import oracle
from oracle import Array
from PIL import Image, ImageOps

CAFFE_MEAN = np.array([104, 117, 123], np.float32)


def for_squeezenet(photo: Image.Image) -> Array:
    square = ImageOps.fit(photo, (256, 256), Image.Resampling.BILINEAR)
    return np.asarray(ImageOps.crop(square, 16), np.float32)[..., ::-1] - CAFFE_MEAN


def for_fastestdet(photo: Image.Image) -> Array:
    return np.asarray(photo.resize((352, 352), Image.Resampling.BOX), np.float32)[..., ::-1] / 255


# With the number of photos: FastestDet's output is large, and varies less.
PREPROCESSORS = {"squeezenet": (for_squeezenet, 200), "fastestdet": (for_fastestdet, 48)}


@functools.cache
def feeds(folder: Path, photos: Path) -> list[oracle.Tensors]:
    """None for other models. The photos that the model's samples.tsv names are left out."""
    if folder.name not in PREPROCESSORS:
        return []
    preprocess, count = PREPROCESSORS[folder.name]
    (name,) = next(oracle.read_feeds(folder / "eval"))
    used = (folder / "samples.tsv").read_text()
    files = [file for file in sorted(photos.rglob("*.JPEG")) if file.name not in used]
    spread = files[:: max(len(files) // count, 1)][:count]
    arrays = (preprocess(Image.open(file).convert("RGB")) for file in spread)
    return [{name: np.ascontiguousarray(array.transpose(2, 0, 1)[None])} for array in arrays]
