"""Lay out a model's folder for verdicts.py: model.onnx and three disjoint sets of feeds.

`calib/` is for the quantizers, `judge/` for `qtool compare` and `eval/` for the task's score.
"""

import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import oracle
import samples
import streams
from onnx import numpy_helper, parser
from oracle import Array, Tensors
from PIL import Image, ImageDraw, ImageFilter, ImageFont

CALIBRATION_FEEDS = 32
JUDGED_FEEDS = 32
YOLOX_SIDE = 416
TEXT_SIDE = 256
TILE = 224


@dataclass(frozen=True)
class Sources:
    cache: Path
    data: Path
    zoo: Path
    detectors: Path


Layout = Callable[[Sources, Path], None]  # fills the folder


def write(folder: Path, feeds: Iterable[Tensors]) -> None:
    folder.mkdir(exist_ok=True)
    for index, feed in enumerate(feeds):
        np.savez(folder / f"{index:04}.npz", allow_pickle=False, **feed)


def link(folder: Path, files: Iterable[Path]) -> None:
    folder.mkdir(exist_ok=True)
    for file in files:
        (folder / file.name).symlink_to(file.resolve())


def split(count: int, scored: int) -> tuple[list[int], list[int]]:
    """The numbers of the samples to judge by, and of at most `scored` others."""
    judged = samples.spread(range(count), JUDGED_FEEDS)
    others = [index for index in range(count) if index not in judged]
    return judged, samples.spread(others, min(scored, len(others)))


def exported(name: str, scored: int, labelled: bool = True) -> Layout:
    """A model of export.py, which gives up some of its evaluation feeds for judging."""

    def lay_out(sources: Sources, folder: Path) -> None:
        source = sources.cache / name
        link(folder, [source / "model.onnx"])
        calibration, files = (oracle.feed_files(source / part) for part in ("calib", "eval"))
        link(folder / "calib", samples.spread(calibration, CALIBRATION_FEEDS))
        judged, kept = split(len(files), scored)
        link(folder / "judge", (files[index] for index in judged))
        link(folder / "eval", (files[index] for index in kept))
        if labelled:
            lines = (source / "labels.txt").read_text(encoding="utf-8").splitlines(keepends=True)
            (folder / "labels.txt").write_text("".join(lines[i] for i in kept), encoding="utf-8")

    return lay_out


def distilbert(sources: Sources, folder: Path) -> None:
    """The batches are taken apart, so that judging costs 32 sentences and not 32 batches."""
    source = sources.cache / "distilbert"
    link(folder, [source / "model.onnx", source / "calib"])
    feeds = [
        {name: array[None, row, : mask.sum()] for name, array in batch.items()}
        for batch in oracle.read_feeds(source / "eval")
        for row, mask in enumerate(batch["attention_mask"])
    ]
    judged, kept = split(len(feeds), len(feeds))
    write(folder / "judge", (feeds[index] for index in judged))
    write(folder / "eval", (feeds[index] for index in kept))
    np.savetxt(folder / "labels.txt", np.loadtxt(source / "labels.txt")[kept], "%d")


def decoder(name: str) -> Layout:
    """Every fourth window is scored, and short pieces of the others are judged."""

    def lay_out(sources: Sources, folder: Path) -> None:
        source = sources.cache / name
        link(folder, [source / "model.onnx"])
        link(folder / "calib", samples.spread(oracle.feed_files(source / "calib"), 8))
        files = oracle.feed_files(source / "eval")
        link(folder / "eval", files[::4])
        others = [oracle.read_tensors(f)["input_ids"] for f in files if f not in files[::4]]
        pieces = [{"input_ids": ids[:, at : at + 24]} for ids in others for at in (0, 128)]
        write(folder / "judge", samples.spread(pieces, JUDGED_FEEDS))

    return lay_out


def photo_parts(data: Path, scored: int) -> dict[str, list[Path]]:
    calibration, evaluation = samples.split_photos(data)
    photos = list(evaluation)
    judged, kept = split(len(photos), scored)
    return {
        "calib": samples.spread(calibration, CALIBRATION_FEEDS),
        "judge": [photos[index] for index in judged],
        "eval": [photos[index] for index in kept],
    }


def square(path: Path, side: int) -> Image.Image:
    with Image.open(path) as file:
        return file.convert("RGB").resize((side, side), Image.Resampling.BILINEAR)


def planes(image: Image.Image) -> Array:
    """BGR from 0 to 255, as a batch of one in NCHW."""
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None, ::-1].copy()


def dinov2(sources: Sources, folder: Path) -> None:
    link(folder, [sources.cache / "dinov2-small" / "model.onnx"])
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    for part, photos in photo_parts(sources.data, 100).items():
        write(folder / part, ({"pixel_values": samples.read_photo(p, mean, std)} for p in photos))


def yolox_decoded(sources: Sources, folder: Path) -> None:
    """With the box decoding in the graph, so that pixels and scores share one tensor."""
    model = onnx.load(sources.detectors / "yolox-nano" / "model.onnx")
    cells = np.array(
        [(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(YOLOX_SIDE // s, YOLOX_SIDE // s)],
        np.float32,
    )
    decoding = parser.parse_graph("""decoding () => () {
        offsets, log_sizes, scores = Split <axis = 2, split = [2, 2, 81]> (output)
        places = Add (offsets, cell_corners)
        centres = Mul (places, cell_sides)
        sizes_in_cells = Exp (log_sizes)
        sizes = Mul (sizes_in_cells, cell_sides)
        decoded = Concat <axis = 2> (centres, sizes, scores)
    }""")
    for node in decoding.node:
        node.name = f"decoding_{node.output[0]}"
    model.graph.node.extend(decoding.node)
    model.graph.initializer.append(numpy_helper.from_array(cells[:, :2], "cell_corners"))
    model.graph.initializer.append(numpy_helper.from_array(cells[:, 2:], "cell_sides"))
    model.graph.output[0].name = "decoded"
    onnx.save(model, folder / "model.onnx")
    for part, photos in photo_parts(sources.data, 300).items():
        write(folder / part, ({"images": planes(square(p, YOLOX_SIDE))} for p in photos))


def caption(image: Image.Image, words: Sequence[str], random: np.random.Generator) -> Array:
    """Draws four lines of text, and gives their boxes."""
    draw, boxes = ImageDraw.Draw(image), []
    for top in range(0, TEXT_SIDE, TEXT_SIDE // 4):
        font = ImageFont.load_default(int(random.integers(12, 27)))
        text = " ".join(random.choice(words, 2))
        left = random.uniform(4, max(TEXT_SIDE - font.getlength(text) - 4, 4))
        place = left, top + random.uniform(4, 28)
        box = draw.textbbox(place, text, font)
        light = np.asarray(image.crop(box)).mean() > 128
        shade = random.integers(0, 90, 3) if light else random.integers(166, 256, 3)
        draw.text(place, text, tuple(shade.tolist()), font)
        boxes.append(np.add(box, [-2, -2, 2, 2]))
    return np.array(boxes)


def text_detector(sources: Sources, folder: Path) -> None:
    """Words drawn over photos, so that the true boxes are known. Blur removes any other text."""
    link(folder, [sources.zoo / "ppocr-v3-det" / "model.onnx"])
    text = " ".join(sentence for sentence, _ in samples.read_sentences(sources.data, "train"))
    words = sorted({word for word in text.split() if word.isalpha() and 3 <= len(word) <= 7})
    mean, std = np.reshape([0.485, 0.456, 0.406, 0.229, 0.224, 0.225], (2, 3, 1, 1))
    random = np.random.default_rng(0)
    for part, photos in photo_parts(sources.data, 200).items():
        images = [square(photo, TEXT_SIDE).filter(ImageFilter.GaussianBlur(3)) for photo in photos]
        boxes = [caption(image, words, random) for image in images]
        pixels = ((planes(image) / 255 - mean) / std for image in images)
        write(folder / part, ({"x": x.astype(np.float32)} for x in pixels))
        if part == "eval":
            np.save(folder / "truth.npy", boxes)


def super_resolution(sources: Sources, folder: Path) -> None:
    """The photos are too small to be the truth for this model, so nine make up each picture."""
    link(folder, [sources.zoo / "super-resolution-10" / "model.onnx"])
    paths = list(samples.split_photos(sources.data)[1])
    photos = (paths[index] for index in np.random.default_rng(0).permutation(len(paths)))
    for part, count in {"calib": 16, "judge": JUDGED_FEEDS, "eval": 24}.items():
        tiles = [np.asarray(square(next(photos), TILE).convert("L")) for _ in range(9 * count)]
        pictures = np.reshape(tiles, (count, 3, 3, TILE, TILE)).swapaxes(2, 3)
        pictures = pictures.reshape(count, 3 * TILE, 3 * TILE)
        small = (
            Image.fromarray(p).resize((TILE, TILE), Image.Resampling.BICUBIC) for p in pictures
        )
        write(
            folder / part, ({"input": np.asarray(s, np.float32)[None, None] / 255} for s in small)
        )
        if part == "eval":
            np.save(folder / "truth.npy", pictures)


def streamed(name: str, stream: streams.Stream, speech: float, silence: float) -> Layout:
    """Seconds of speech between silences, in noise. A file is a stream, except in `calib/`, whose
    single frames carry the float model's state, as ONNX Runtime's quantizer needs."""

    def lay_out(sources: Sources, folder: Path) -> None:
        shutil.copyfile(sources.zoo / name / "model.onnx", folder / "model.onnx")
        length, margin = (int(seconds * samples.SPEECH_RATE) for seconds in (speech, silence))
        clips = [
            np.pad(np.resize(sound, length), margin)
            for sound, _ in samples.read_speech(sources.data)
        ]
        random = np.random.default_rng(0)
        stacks = [stream.frames(streams.with_noise(clip, random)) for clip in clips]
        session = oracle.open_session(folder / "model.onnx")
        frames = [feed for stack in stacks[:8] for feed, _ in stream.play(session, stack)]
        write(folder / "calib", samples.spread(frames, 4 * CALIBRATION_FEEDS))
        write(folder / "judge", stacks[8:12])
        write(folder / "eval", stacks[12:])
        np.save(folder / "truth.npy", clips[12:])

    return lay_out
