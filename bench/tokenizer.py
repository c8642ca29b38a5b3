"""qtool's token ids against those of the `tokenizers` package, and its speed on one thread.

The tokenizers are downloaded from huggingface.co. Exits 1 if a goal is missed.
"""

import argparse
import csv
import json
import os
import random
import sys
import tempfile
import time
import unicodedata
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
from commands import call
from goals import Goal, conclude
from onnx import parser as onnx_parser
from tokenizers import Tokenizer

REPOSITORIES = [
    "google-bert/bert-base-uncased",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]
ECHO = """<ir_version: 8, opset_import: ["": 17]>
echo (int64[batch, length] input_ids) => (int64[batch, length] ids) { ids = Identity(input_ids) }"""
LEAST_SPEED = 2  # MB a second

Sample = list[str]  # a text, or a pair


def random_texts(count: int) -> list[Sample]:
    """Runs of neighbouring code points, assigned or not, among Latin letters, marks and blanks."""
    rng = random.Random(0)
    codes = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    assigned = [each for each in codes if unicodedata.category(each) not in ("Cn", "Co")]
    small_scripts = [each for each in assigned if unicodedata.category(each) != "Lo"]

    def run() -> str:
        pool = rng.choices([codes[:0x370], small_scripts, assigned, codes], [8, 4, 4, 1])[0]
        start = rng.randrange(len(pool))
        return "".join(rng.choices(pool[start : start + 32], k=rng.randint(1, 4)))

    def text() -> str:
        return "".join(run() + rng.choice(["", "", " ", "  ", "\n"]) for _ in range(6)) + "a"

    return [[text()] for _ in range(count)]


def read_corpora(data: Path) -> dict[str, list[Sample]]:
    lines = (data / "wikitext-2/test.txt").read_text(encoding="utf-8").splitlines()
    with (data / "stsb/test.csv").open(encoding="utf-8", newline="") as file:
        pairs = [row[:2] for row in csv.reader(file)]
    paragraphs = [[line] for line in lines if line.strip()]
    return {"WikiText-2": paragraphs, "STS-B": pairs, "Random Unicode": random_texts(3000)}


def ids_of(qtool: Path, folder: Path, samples: list[Sample]) -> list[list[int]]:
    records = (dict(zip(["text", "text_pair"], sample, strict=False)) for sample in samples)
    (folder / "data.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    with tempfile.TemporaryDirectory() as output:
        call(qtool, "run", folder / "echo.onnx", "-d", folder / "data.jsonl", "-o", output)
        return [np.load(path)["ids"][0].tolist() for path in sorted(Path(output).iterdir())]


def seconds_for(qtool: Path, folder: Path, text: str) -> float:
    """As a whole process, with reading the tokenizer."""
    (folder / "long.jsonl").write_text(json.dumps({"text": text}))
    start = time.perf_counter()
    words = ["-d", str(folder / "long.jsonl"), "-o", str(folder / "ids.npz"), "-j", "1"]
    call(qtool, "run", folder / "echo.onnx", *words)
    return time.perf_counter() - start


def check(qtool: Path, name: str, corpora: dict[str, list[Sample]], folder: Path) -> list[Goal]:
    from huggingface_hub import hf_hub_download

    source = Path(hf_hub_download(name, "tokenizer.json"))
    (folder / "tokenizer.json").write_bytes(source.read_bytes())
    reference = Tokenizer.from_file(str(source)).compile()
    goals = []
    for corpus, samples in corpora.items():
        found = ids_of(qtool, folder, samples)
        expected = [reference.encode(each if each[1:] else each[0]).ids for each in samples]
        wrong = [s for s, a, b in zip(samples, found, expected, strict=True) if a != b]
        example = f", such as {wrong[0]!a}" if wrong else ""
        goals.append(
            (not wrong, f"{name}, {corpus}: {len(wrong)} of {len(samples)} differ{example}")
        )
    text = "\n".join(paragraph for (paragraph,) in corpora["WikiText-2"]) * 8
    speed = len(text.encode()) / 1e6 / seconds_for(qtool, folder, text)
    return [*goals, (speed >= LEAST_SPEED, f"{name}: {speed:.1f} MB a second ({LEAST_SPEED})")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=REPOSITORIES, help="of repositories")
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    corpora = read_corpora(options.data)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        onnx.save(onnx_parser.parse_model(ECHO), folder / "echo.onnx")
        results = [check(options.qtool, name, corpora, folder) for name in options.names]
    return conclude([goal for goals in results for goal in goals])


if __name__ == "__main__":
    sys.exit(main())
