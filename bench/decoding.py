"""How fast and how well SmolLM2-135M-Instruct decodes, beside the onnxruntime-genai builder's int4.

Run it with the Python of the benchmarks' environment. Exits 1 if a goal is missed.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import decoders
import numpy as np
import onnx
import samples
import tokenizers
from commands import call
from goals import Goal, conclude
from oracle import Array

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
PRESETS = ["w4-best", "w4g128", "w8g128"]
CALIBRATION_WINDOWS, WINDOWS, WINDOW = 32, 8, 256
FLOAT, BUILDER, RUNTIME = "float", "the builder's int4", "ONNX Runtime's int4"


@dataclass
class Figures:
    milliseconds: float
    megabytes: float
    divergence: float


def made(folder: Path, make: Callable[[Path], object]) -> Path:
    """Keeps what `make` writes only if it gets to the end."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            make(Path(scratch, folder.name))
            Path(scratch, folder.name).rename(folder)
    return folder


def build(precision: str, folder: Path) -> None:
    import deployed
    import huggingface_hub

    patterns = ["*.json", "*.txt", "*.safetensors"]
    source = huggingface_hub.snapshot_download(REPOSITORY, allow_patterns=patterns)
    words = ("-i", source, "-o", folder, "-c", folder.with_name("cache"), "-e", "cpu")
    deployed.call_module("onnxruntime_genai.models.builder", "-p", precision, *words)


def export(folder: Path) -> None:
    import deployed

    deployed.export_with_optimum(REPOSITORY, "text-generation-with-past", folder)


def quantize_in_runtime(source: Path, folder: Path) -> None:
    """In the builder's settings: symmetric groups of 32 at accuracy level 4, the table too."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(source / "model.onnx"),
        block_size=32,
        is_symmetric=True,
        accuracy_level=4,
        op_types_to_quantize=("MatMul", "Gather"),
    )
    quantizer.process()
    folder.mkdir()
    onnx.save(quantizer.model.model, folder / "model.onnx")


def quantize(options: argparse.Namespace, source: Path, qconfig: str) -> Path:
    def make(folder: Path) -> None:
        text = [
            "-d",
            options.data / "wikitext-2/valid.txt",
            "--max-feeds",
            str(CALIBRATION_WINDOWS),
        ]
        data = text if qconfig in options.with_data else []
        call(options.qtool, "quantize", source, "-c", qconfig, *data, "-o", folder)

    digest = hashlib.sha256(options.qtool.read_bytes())
    digest.update(Path(qconfig).read_bytes() if Path(qconfig).is_file() else b"")
    name = f"{source.name}-{Path(qconfig).stem}{'-with-data' * (qconfig in options.with_data)}"
    return made(options.cache / "decoding" / digest.hexdigest()[:16] / name, make)


def windows_of(text: str, folder: Path) -> list[Array]:
    tokenizer: Any = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = np.array(tokenizer.encode(text).ids)
    starts = samples.spread(range(len(tokens) - WINDOW), WINDOWS)
    return [tokens[start : start + WINDOW] for start in starts]


def measure(
    folders: dict[str, Path], windows: list[Array], cache_shape: tuple[int, int], rounds: int
) -> dict[str, Figures]:
    """Folders of onnxruntime-genai are timed in that, and the others in a plain loop."""
    sessions = {name: decoders.Session(folder, *cache_shape) for name, folder in folders.items()}
    racers = {
        name: decoders.in_genai(folder)
        if (folder / "genai_config.json").exists()
        else sessions[name]
        for name, folder in folders.items()
    }
    times = decoders.race(racers, windows[0], rounds)
    expected = [sessions[FLOAT].log_probabilities(window) for window in windows]
    table = {}
    print(f"\n| {folders[FLOAT].name} | ms a token | MB | KL divergence |\n|---|--:|--:|--:|")
    for name, folder in folders.items():
        size = sum(path.stat().st_size for path in folder.glob("model.onnx*")) / 1e6
        kl = 0.0 if name == FLOAT else decoders.divergence(expected, sessions[name], windows)
        table[name] = Figures(times[name], size, kl)
        print(f"| {name} | {times[name]:.1f} | {size:.1f} | {kl:.4f} |", flush=True)
    return table


def speed_goals(table: dict[str, Figures], rival: str) -> list[Goal]:
    goals = []
    for name in sorted(table.keys() & {"w4-best", "w4g128"}):
        ratio = table[name].milliseconds / table[rival].milliseconds
        goals.append(
            (ratio <= 1.1, f"{name} takes {ratio:.2f} of the time of {rival}, at most 1.1")
        )
    if "w8g128" in table:
        gain = table[FLOAT].milliseconds / table["w8g128"].milliseconds
        goals.append((gain >= 2, f"w8g128 is {gain:.2f} times as fast as float, at least 2"))
    return goals


def quality_goals(table: dict[str, Figures]) -> list[Goal]:
    goals = []
    if best := table.get("w4-best"):
        share = best.divergence / table[BUILDER].divergence
        goals.append((best.megabytes <= 93, f"w4-best has {best.megabytes:.1f} MB, at most 93"))
        goals.append((share <= 1 / 3, f"w4-best has {share:.3f} of the builder's KL, at most 1/3"))
    if wide := table.get("w8g128"):
        kl = wide.divergence
        goals.append((kl <= 0.02, f"w8g128 has a KL of {kl:.4f}, at most 0.02"))
    return goals


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("--cache", type=Path, default=Path("build/bench"), help="for outputs")
    parser.add_argument("--exports", type=Path, help="where they are kept, if not in the cache")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--qconfigs", nargs="+", default=PRESETS)
    parser.add_argument("--with-data", nargs="*", default=["w4-best"], help="which get WikiText")
    parser.add_argument("--only", choices=["genai", "optimum"])
    parser.add_argument("--rounds", type=int, default=5)
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    exports = options.exports or options.cache
    builder = made(exports / "genai-int4", partial(build, "int4"))
    decoder = json.loads((builder / "genai_config.json").read_text())["model"]["decoder"]
    cache_shape = (decoder["num_key_value_heads"], decoder["head_size"])
    windows = windows_of("\n".join(samples.read_paragraphs(options.data, "test")), builder)

    def compare(source: Path, rivals: dict[str, Path]) -> dict[str, Figures]:
        ours = {Path(each).stem: quantize(options, source, each) for each in options.qconfigs}
        return measure({FLOAT: source} | rivals | ours, windows, cache_shape, options.rounds)

    goals = []
    if options.only != "optimum":
        table = compare(made(exports / "genai-fp32", partial(build, "fp32")), {BUILDER: builder})
        goals += speed_goals(table, BUILDER) + quality_goals(table)
    if options.only != "genai":
        source = made(exports / "optimum-smollm2", export)
        rival = made(options.cache / "optimum-int4", partial(quantize_in_runtime, source))
        table = compare(source, {BUILDER: builder, RUNTIME: rival})
        goals += [(met, f"optimum's export: {text}") for met, text in speed_goals(table, RUNTIME)]
    print()
    return conclude(goals)


if __name__ == "__main__":
    sys.exit(main())
