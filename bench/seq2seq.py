"""t5-small and whisper-tiny, each quantized by one command and then run by optimum.

Run it with the Python of optimum's environment. Exits 1 if a goal is missed.
"""

import argparse
import hashlib
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch  # isort: skip  # its libstdc++ must be the first to load

import deployed
import listening
import oracle
import samples
import tasks
import transformers
from commands import measure
from decoding import made
from goals import Goal, conclude
from onnxruntime.quantization import quantize_dynamic
from optimum import onnxruntime as optimum

FLOAT = "float"
PEERS = {
    "quantize_dynamic": {},
    "quantize_dynamic, per channel in 7 bits": {"per_channel": True, "reduce_range": True},
}
LANGUAGES = ["German", "French", "Romanian"]
CALIBRATION_CLIPS, CALIBRATION_SENTENCES = 16, 96


@dataclass
class Task:
    repository: str
    export: str
    loader: Any
    write_data: Callable[[Path], object]
    inputs: Callable[[Path], list[Any]]  # for `generate`, by the model's folder
    truth: list[str] | None = None


@dataclass
class Figures:
    megabytes: float
    seconds: float
    word_errors: float


def prompts(data: Path, part: str, count: int) -> list[str]:
    sentences = list(dict.fromkeys(pair[0] for pair, _ in samples.read_pairs(data, part)))
    return [
        f"translate English to {LANGUAGES[index % len(LANGUAGES)]}: {sentence}"
        for index, sentence in enumerate(samples.spread(sentences, count))
    ]


def translation(repository: str, data: Path, count: int) -> Task:
    def inputs(folder: Path) -> list[Any]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        return [tokenizer(text, return_tensors="pt") for text in prompts(data, "test", count)]

    text = "\n".join(prompts(data, "dev", CALIBRATION_SENTENCES))
    return Task(
        repository,
        "text2text-generation-with-past",
        optimum.ORTModelForSeq2SeqLM,
        lambda folder: (folder / "prompts.txt").write_text(text),
        inputs,
    )


def transcription(repository: str, data: Path, count: int) -> Task:
    clips = sorted((data / "ljspeech").glob("*.wav"))[:CALIBRATION_CLIPS]
    speech = samples.read_speech(data)[CALIBRATION_CLIPS:][:count]

    def inputs(folder: Path) -> list[Any]:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
        rate = samples.SPEECH_RATE
        return [extractor(sound, sampling_rate=rate, return_tensors="pt") for sound, _ in speech]

    return Task(
        repository,
        "automatic-speech-recognition-with-past",
        optimum.ORTModelForSpeechSeq2Seq,
        lambda folder: [shutil.copy(clip, folder) for clip in clips],
        inputs,
        [text for _, text in speech],
    )


def quantize(qtool: Path, task: Task, source: Path, qconfig: str, folder: Path) -> None:
    data = folder.with_name("data")
    data.mkdir()
    task.write_data(data)
    cost = measure(qtool, "quantize", source, "-c", qconfig, "-d", data, "-o", folder)
    print(f"{qconfig} took {cost.seconds:.0f} s and {cost.peak_megabytes:.0f} MB", flush=True)


def quantize_in_runtime(source: Path, settings: dict[str, bool], folder: Path) -> None:
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.onnx"))
    for model in source.glob("*.onnx"):
        options = {"EnableSubgraph": True}
        operators = ["MatMul", "Gather"]  # its integer Conv is slower than float
        quantize_dynamic(model, folder / model.name, operators, extra_options=options, **settings)


def word_errors(texts: list[str], expected: list[str]) -> float:
    pairs = [[listening.words(each) for each in pair] for pair in zip(expected, texts, strict=True)]
    return 100 * sum(tasks.edit_distance(*pair) for pair in pairs) / sum(len(a) for a, _ in pairs)


def run(task: Task, folders: dict[str, Path], is_merged: bool) -> dict[str, Figures]:
    """The folders take turns on each sample, on one thread."""
    options = oracle.ort.SessionOptions()
    options.intra_op_num_threads = 1
    models = {
        name: task.loader.from_pretrained(folder, use_merged=is_merged, session_options=options)
        for name, folder in folders.items()
    }
    tokenizer = transformers.AutoTokenizer.from_pretrained(list(folders.values())[-1])
    texts: dict[str, list[str]] = {name: [] for name in folders}
    seconds = dict.fromkeys(folders, 0.0)
    for sample in task.inputs(list(folders.values())[-1]):
        for name, model in models.items():
            start = time.process_time()
            (ids,) = model.generate(**sample, max_new_tokens=128, num_beams=1)
            seconds[name] += time.process_time() - start
            texts[name].append(tokenizer.decode(ids, skip_special_tokens=True))
    form = "merged decoder" if is_merged else "two decoders"
    against = "the transcripts" if task.truth else "float's"
    print(f"\n| {task.repository}, {form} | MB | Speed-up | Word errors against {against} (%) |")
    print("|---|--:|--:|--:|")
    table = {}
    for name, folder in folders.items():
        size = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        errors = word_errors(texts[name], task.truth or texts[FLOAT])
        table[name] = Figures(size, seconds[name], errors)
        print(f"| {name} | {size:.0f} | {seconds[FLOAT] / seconds[name]:.2f} | {errors:.2f} |")
    return table


def goals_of(task: Task, table: dict[str, Figures], name: str) -> list[Goal]:
    ours, reference = table[name], table[FLOAT]
    share, gain = ours.megabytes / reference.megabytes, reference.seconds / ours.seconds
    most = reference.word_errors + 1 if task.truth else min(table[p].word_errors for p in PEERS)
    return [
        (share <= 0.3, f"{name} has {share:.1%} of the size, at most 30%"),
        (gain >= 1.5, f"{name} is {gain:.2f} times as fast, at least 1.5"),
        (
            ours.word_errors <= most,
            f"{name} has {ours.word_errors:.2f}% errors, at most {most:.2f}",
        ),
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["google-t5/t5-small", "openai/whisper-tiny"])
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("--cache", type=Path, default=Path("build/bench"))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--qconfigs", nargs="+", default=["auto"])
    parser.add_argument("--samples", type=int, default=150, help="at most, to judge on")
    parser.add_argument("--only-merged", action="store_true")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    outputs = options.cache / "seq2seq"
    build = outputs / hashlib.sha256(options.qtool.read_bytes()).hexdigest()[:16]
    goals = []
    for repository in options.models:
        make_task = transcription if "whisper" in repository else translation
        task = make_task(repository, options.data, options.samples)
        model = Path(repository).name
        export = partial(deployed.export_with_optimum, repository, task.export)
        source = made(options.cache / model, export)
        folders = {FLOAT: source}
        for index, (name, settings) in enumerate(PEERS.items()):
            make = partial(quantize_in_runtime, source, settings)
            folders[name] = made(outputs / f"{model}-peer{index}", make)
        for qconfig in options.qconfigs:
            make = partial(quantize, options.qtool, task, source, qconfig)
            folders[qconfig] = made(build / f"{model}-{Path(qconfig).stem}", make)
        for is_merged in [True] if options.only_merged else [True, False]:
            table = run(task, folders, is_merged)
            found = [goal for each in options.qconfigs for goal in goals_of(task, table, each)]
            goals += [(met, f"{model}{', merged' * is_merged}: {text}") for met, text in found]
    print()
    return conclude(goals)


if __name__ == "__main__":
    sys.exit(main())
