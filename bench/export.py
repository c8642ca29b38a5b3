"""Export the benchmark models as CACHE/NAME/model.onnx, with feeds in calib/ and eval/.

A model that the cache already holds is left alone: delete its folder to export it again.
"""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path

import deployed
import detr
import language
import speech
import vision
import voices

Recipe = Callable[[Path, Path], None]  # reads the data folder and fills the model's folder

RECIPES: dict[str, Recipe] = {
    "resnet18": vision.resnet18,
    "resnet18-dynamo": vision.resnet18_dynamo,
    "resnet50": vision.resnet50,
    "mobilenetv2": vision.mobilenetv2,
    "efficientnet-lite0": vision.efficientnet_lite0,
    "vit": vision.vit,
    "dinov2-small": vision.dinov2_small,
    "detr": detr.resnet50,
    "minilm": language.minilm,
    "distilbert": language.distilbert,
    "distilgpt2": language.distilgpt2,
    "distilgpt2-plain": language.distilgpt2_plain,
    "smollm2": language.smollm2,
    "smollm2-360m": language.smollm2_360m,
    "minilm-optimized": deployed.minilm_optimized,
    "smollm2-genai": deployed.smollm2_genai,
    "t5-decoder-merged": deployed.t5_decoder_merged,
    "whisper-encoder": speech.whisper_encoder,
    "whisper-decoder": speech.whisper_decoder,
    "wav2vec2": speech.wav2vec2,
    "piper-ljspeech": voices.piper_ljspeech,
    "piper-john": voices.piper_john,
}


def export(name: str, data: Path, cache: Path) -> None:
    """Work in a hidden folder, so that an interrupted export is never taken for a finished one."""
    partial = cache / f".{name}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    RECIPES[name](data, partial)
    partial.rename(cache / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(RECIPES)}")
    parser.add_argument("--cache", type=Path, default=Path("build/bench"))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in RECIPES]:
        parser.error(f"no such model: {', '.join(unknown)}")
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder; bench/README.md describes the data")
    for name in options.names or RECIPES:
        cached = (options.cache / name).exists()
        print(f"{name}: {'already exported' if cached else 'exporting'}", flush=True)
        if not cached:
            export(name, options.data, options.cache)


if __name__ == "__main__":
    main()
