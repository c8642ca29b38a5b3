"""Compare qtool's photo tensors with Pillow's resize and centre crop, in levels of 255."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from PIL import Image, ImageOps

FILTERS = {
    name: Image.Resampling[name.upper()] for name in ("bilinear", "bicubic", "nearest", "lanczos")
}
ENDINGS = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm")
# Photos that are stored at a short side of 256 are shrunk, left alone and enlarged.
SHORT_SIDES = (232, 256, 342)
CROP = 224


def save_copying_model(path: Path) -> None:
    pixels, copy = (
        helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, [1, CROP, CROP, 3])
        for name in ("pixels", "copy")
    )
    node = helper.make_node("Identity", ["pixels"], ["copy"])
    graph = helper.make_graph([node], "copy", [pixels], [copy])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def difference(photo: Path, output: Path, side: int, interpolation: str) -> int:
    with Image.open(photo) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    width, height = (length * side // min(image.size) for length in image.size)
    resized = np.asarray(image.resize((width, height), FILTERS[interpolation]), int)
    top, left = (height - CROP) // 2, (width - CROP) // 2
    expected = resized[top : top + CROP, left : left + CROP]
    return int(np.abs(np.load(output)["copy"][0] - expected).max())


def compare(qtool: Path, folder: Path, side: int, interpolation: str) -> list[int]:
    """The largest difference in each photo."""
    photos = sorted(p for p in folder.rglob("*") if p.suffix.lower() in ENDINGS)
    with tempfile.TemporaryDirectory() as scratch:
        model, config, outputs = (Path(scratch, name) for name in ("m.onnx", "c.yaml", "out"))
        save_copying_model(model)
        image = {"resize": side, "crop": CROP, "interpolation": interpolation}
        config.write_text(json.dumps({"data": {"image": image}}))
        outputs.mkdir()
        subprocess.run(
            [qtool, "run", model, "-q", "-c", config, "-d", folder, "-o", outputs], check=True
        )
        pairs = zip(photos, sorted(outputs.iterdir()), strict=True)
        return [difference(photo, output, side, interpolation) for photo, output in pairs]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="photos, at any depth")
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    arguments = parser.parse_args()
    print("| Filter | Short side | Photos | Identical | Largest difference |\n" + "|---" * 5 + "|")
    worst = 0
    for interpolation in FILTERS:
        for side in SHORT_SIDES:
            found = compare(arguments.qtool, arguments.folder, side, interpolation)
            print(f"| {interpolation} | {side} | {len(found)} | {found.count(0)} | {max(found)} |")
            worst = max(worst, *found)
    return int(worst > 1)


if __name__ == "__main__":
    sys.exit(main())
