"""Recipes for Piper's voices, which are published as ONNX."""

import json
import re
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import samples
import writing
from oracle import Tensors
from piper.phoneme_ids import phonemes_to_ids
from piper.phonemize_espeak import EspeakPhonemizer

CALIBRATION_SENTENCES = 32
EVALUATION_SENTENCES = 320
# Two or three seconds, without the numbers and names that a recognizer spells in its own way.
PLAIN_SENTENCE = re.compile(r"[A-Z][a-z]*( [a-z]+){6,9}\.")


def plain_sentences(data: Path, part: str) -> list[str]:
    found = (text for pair, _ in samples.read_pairs(data, part) for text in pair)
    return list(dict.fromkeys(filter(PLAIN_SENTENCE.fullmatch, found)))


def voice(name: str, data: Path, folder: Path) -> None:
    """Each feed is a sentence of STS-B, with the voice's own default scales."""
    stem = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    model, description = (
        Path(huggingface_hub.hf_hub_download("rhasspy/piper-voices", file))
        for file in (stem, f"{stem}.json")
    )
    shutil.copyfile(model, folder / "model.onnx")
    settings = json.loads(description.read_text(encoding="utf-8"))
    scales = [settings["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]
    phonemizer = EspeakPhonemizer()

    def feed(text: str) -> Tensors:
        (phonemes,) = phonemizer.phonemize(settings["espeak"]["voice"], text)
        ids = phonemes_to_ids(phonemes, settings["phoneme_id_map"])
        return {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(scales, np.float32),
        }

    calibration = samples.spread(plain_sentences(data, "dev"), CALIBRATION_SENTENCES)
    others = [text for text in plain_sentences(data, "test") if text not in calibration]
    evaluation = samples.spread(others, min(len(others), EVALUATION_SENTENCES))
    writing.write_parts(folder, list(map(feed, calibration + evaluation)), len(calibration))
    writing.write_labels(folder, evaluation)


def piper_ljspeech(data: Path, folder: Path) -> None:
    voice("ljspeech", data, folder)


def piper_john(data: Path, folder: Path) -> None:
    voice("john", data, folder)
