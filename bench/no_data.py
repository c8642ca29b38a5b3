"""What `w4-best` gains over `w4g128` on text that the model wrote itself, beside WikiText's gain.

Run it with the Python of the benchmarks' environment. Exits 1 if the goal is missed.
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

import decoders
import decoding
import samples
from goals import conclude

LEAST_SHARE = 0.8


def texts(data: Path) -> dict[str, str]:
    reviews = [text for text, _ in samples.read_sentences(data, "dev")]
    sentences = [pair[0] for pair, _ in samples.read_pairs(data, "test")]
    return {
        "WikiText-2": "\n".join(samples.read_paragraphs(data, "test")),
        "SST-2": "\n".join(reviews),
        "STS-B": "\n".join(sentences),
        "Python's argparse": Path(argparse.__file__).read_text(encoding="utf-8"),
    }


def cache_shape(folder: Path) -> tuple[int, int]:
    if (folder / "genai_config.json").exists():
        decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        return decoder["num_key_value_heads"], decoder["head_size"]
    config = json.loads((folder / "config.json").read_text())
    return config["n_head"], config["n_embd"] // config["n_head"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("--cache", type=Path, default=Path("build/bench"))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--model", type=Path, help="a folder of GPT-2, or of the builder's")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    source = options.model or decoding.made(
        options.cache / "genai-fp32", partial(decoding.build, "fp32")
    )

    def quantized(qconfig: str, with_data: bool) -> decoders.Session:
        chosen = argparse.Namespace(**vars(options), with_data=[qconfig] * with_data)
        return decoders.Session(decoding.quantize(chosen, source, qconfig), *cache_shape(source))

    models = [quantized("w4g128", False), quantized("w4-best", True), quantized("w4-best", False)]
    reference = decoders.Session(source, *cache_shape(source))
    print("| KL divergence on | `w4g128` | `w4-best`, WikiText | `w4-best`, no data | Share |")
    print("|---|--:|--:|--:|--:|")
    goals = []
    for name, text in texts(options.data).items():
        windows = decoding.windows_of(text, source)
        expected = [reference.log_probabilities(window) for window in windows]
        plain, given, own = (decoders.divergence(expected, model, windows) for model in models)
        share = (plain - own) / (plain - given)
        print(f"| {name} | {plain:.3f} | {given:.3f} | {own:.3f} | {share:.0%} |", flush=True)
        goals.append((share >= LEAST_SHARE, f"{name}: {share:.0%} of the gain, at least 80%"))
    print()
    return conclude(goals)


if __name__ == "__main__":
    sys.exit(main())
