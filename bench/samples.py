"""Read the photos, text and speech that feeds are made from. README.md gives the layout."""

import csv
import wave
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from oracle import Array
from PIL import Image

CALIBRATION_PHOTOS = 128
PHOTO_SIDE = 224
SPEECH_RATE = 16_000

Item = TypeVar("Item")


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """`count` items at even distances."""
    return [items[i * len(items) // count] for i in range(count)]


def read_table(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as table:
        return list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))


def split_photos(data: Path) -> tuple[list[Path], dict[Path, int]]:
    """Calibration photos spread evenly over the classes, and the others with their labels."""
    folder = data / "imagenet-sample"
    rows = sorted(read_table(folder / "labels.tsv"), key=lambda row: int(row["label"]))
    labels = {folder / row["file"]: int(row["label"]) for row in rows}
    chosen = spread(list(labels), CALIBRATION_PHOTOS)
    return chosen, {path: label for path, label in labels.items() if path not in chosen}


def read_photo(path: Path, mean: list[float], std: list[float]) -> Array:
    """Short side 256, centre crop 224, normalized, as a batch of one in NCHW."""
    with Image.open(path) as file:
        image = file.convert("RGB")
    zoom = 256 / min(image.size)
    width, height = round(image.width * zoom), round(image.height * zoom)
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    top, left = (height - PHOTO_SIDE) // 2, (width - PHOTO_SIDE) // 2
    crop = pixels[top : top + PHOTO_SIDE, left : left + PHOTO_SIDE]
    normalized = (crop / 255 - mean) / std
    return np.ascontiguousarray(normalized.transpose(2, 0, 1)[None], dtype=np.float32)


def read_sentences(data: Path, part: str) -> list[tuple[str, int]]:
    """A part of SST-2, with the labels."""
    rows = read_table(data / "sst2" / f"{part}.tsv")
    return [(row["sentence"].strip(), int(row["label"])) for row in rows]


def read_pairs(data: Path, part: str) -> list[tuple[list[str], float]]:
    """A part of STS-B: two sentences, and how alike people found them."""
    with (data / "stsb" / f"{part}.csv").open(encoding="utf-8", newline="") as table:
        return [(pair, float(score)) for *pair, score in csv.reader(table)]


def read_paragraphs(data: Path, part: str) -> list[str]:
    """The long paragraphs of a part of WikiText-2, which leaves out its headings."""
    lines = (data / "wikitext-2" / f"{part}.txt").read_text(encoding="utf-8").splitlines()
    return [line.strip() for line in lines if len(line.split()) >= 100]


def read_clip(path: Path) -> Array:
    """A mono 16-bit WAV file at SPEECH_RATE, resampled by cutting its spectrum."""
    with wave.open(str(path)) as clip:
        sound = np.frombuffer(clip.readframes(clip.getnframes()), "<i2") / 32768
        length = len(sound) * SPEECH_RATE // clip.getframerate()
    resampled: Array = np.fft.irfft(np.fft.rfft(sound), length) * length / len(sound)
    return resampled.astype(np.float32)


def read_speech(data: Path, count: int | None = None) -> list[tuple[Array, str]]:
    """The first clips, or all, with their transcripts."""
    folder = data / "ljspeech"
    rows = read_table(folder / "transcripts.tsv")[:count]
    return [(read_clip(folder / row["file"]), row["text"]) for row in rows]
