"""Compare `int8-best` with `int8`, and with AIMET and Quark.

Every layer is on integers with all 8 bits, and the files run without graph optimizations. The
peers' figure is the recorded one, or a better one that --peers measures. Exits 1 if a goal is
missed. Eight feeds tell little, so --photos also judges two of the models on many photos.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import oracle
import zoo_photos
from commands import call, measure
from goals import Goal, conclude
from weights import count_weights

# The better of AIMET 2.42 and Quark 0.13, in dB. Each ran with a small share of its iterations.
PEERS = {
    "basic-pitch": 9.4,
    "fastestdet": 15.1,
    "ppocr-v3-det": 16.7,
    "squeezenet": 27.9,
    "super-resolution-10": 44.5,
}
LEARNED_RECIPES = {"aimet": ["adaround"], "quark": ["adaround", "adaquant"]}
LEAST_MEAN_LEAD = 2
MOST_BEHIND_INT8 = 0.3
RESAMPLES = 200
HERE = Path(__file__).parent


def measure_sqnr(source: Path, output: Path, feeds: list[oracle.Tensors]) -> tuple[float, str]:
    """The worst output's, and the same in words with a 90% interval over the feeds."""
    expected, actual = (oracle.run(model, feeds, optimize=False) for model in (source, output))
    draws = np.random.default_rng(0).integers(0, len(feeds), (RESAMPLES, len(feeds)))
    figures = [
        oracle.worst_sqnr([expected[at] for at in draw], [actual[at] for at in draw])
        for draw in draws
    ]
    sqnr, (low, high) = oracle.worst_sqnr(expected, actual), np.percentile(figures, [5, 95])
    return sqnr, f"{sqnr:.1f} dB ({low:.1f} to {high:.1f})"


def judge(options: argparse.Namespace, folder: Path, output: Path, label: str) -> float:
    source = folder / "model.onnx"
    sqnr, text = measure_sqnr(source, output, list(oracle.read_feeds(folder / "eval")))
    if options.photos and (feeds := zoo_photos.feeds(folder, options.photos)):
        text += f"; on {len(feeds)} photos {measure_sqnr(source, output, feeds)[1]}"
    print(f"{folder.name}, {label}: {text}", flush=True)
    return sqnr


def judge_preset(options: argparse.Namespace, folder: Path, preset: str, scratch: Path) -> float:
    qconfig, output = scratch / "qconfig.yaml", scratch / "out.onnx"
    qconfig.write_text(f"extends: {preset}\ntarget: onnxruntime-vnni\ntune: null\n")
    source = folder / "model.onnx"
    data = folder / "calib"
    cost = measure(options.qtool, "quantize", source, "-d", data, "-c", qconfig, "-o", output)
    return judge(options, folder, output, f"{preset} ({cost.seconds:.0f} s)")


def run_peer(
    options: argparse.Namespace, folder: Path, peer: str, flags: list[str], output: Path
) -> float:
    """Gives the seconds that it took. An interrupted run leaves no file to be taken as done."""
    environment = options.peer_env.absolute()
    variables = [
        "HF_HUB_DISABLE_TELEMETRY=1",
        f"LD_LIBRARY_PATH={options.torch.absolute() / 'lib'}",  # torch's C++ library
        # Quark compiles its operators with ninja when it is first imported.
        f"PATH={environment / 'bin'}:{os.environ['PATH']}",
        f"TORCH_EXTENSIONS_DIR={environment / 'extensions'}",
    ]
    command = ["env", *variables, environment / "bin/python", HERE / f"peer_{peer}.py", *flags]
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        prepared, partial = Path(scratch, "prepared.onnx"), Path(scratch, "out.onnx")
        call(sys.executable, HERE / "preprocess.py", folder / "model.onnx", "-o", prepared)
        cost = measure(*command, prepared, "-d", folder / "calib", "-o", partial)
        partial.rename(output)
    return cost.seconds


def judge_peers(options: argparse.Namespace, folder: Path) -> Iterator[float]:
    for peer, learned in LEARNED_RECIPES.items():
        recipes: dict[str, list[str]] = {"plain": []}
        if count := options.iterations:
            for name in learned:
                recipes[f"{name}{count}"] = [f"--recipe={name}", f"--iterations={count}"]
        for recipe, flags in recipes.items():
            output = options.cache / "best" / f"{folder.name}-{peer}-{recipe}.onnx"
            cost = "kept"
            if not output.exists():
                flags = [*flags, f"--threads={options.peer_threads}"]
                cost = f"{run_peer(options, folder, peer, flags, output):.0f} s"
            integer, total = count_weights(output)
            if integer < total:
                raise ValueError(f"{output} leaves {total - integer} weights off integers")
            yield judge(options, folder, output, f"{peer} {recipe} ({cost})")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each with model.onnx, calib/, eval/")
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("--peers", action="store_true", help="run the peers' plain recipes too")
    parser.add_argument("--iterations", type=int, help="and their learned ones, this many a layer")
    parser.add_argument("--peer-threads", type=int, default=0, help="in ONNX Runtime")
    parser.add_argument("--peer-env", type=Path, default=Path("build/bench-peers"))
    parser.add_argument("--torch", type=Path, default=Path("build/bench-env"))
    parser.add_argument("--cache", type=Path, default=Path("build/bench"))
    options = parser.parse_args()
    if options.iterations is not None and not (options.peers and options.iterations > 0):
        parser.error("--iterations takes a positive count, and needs --peers")
    goals: list[Goal] = []
    leads = []
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as scratch:
            plain, best = (
                judge_preset(options, folder, preset, Path(scratch))
                for preset in ("int8", "int8-best")
            )
        text = f"{folder.name}: {best - plain:+.1f} dB over int8 (at least -{MOST_BEHIND_INT8})"
        goals.append((best >= plain - MOST_BEHIND_INT8, text))
        if folder.name in PEERS:
            measured = judge_peers(options, folder) if options.peers else ()
            leads.append(best - max([PEERS[folder.name], *measured]))
            goals.append((leads[-1] >= 0, f"{folder.name}: {leads[-1]:+.1f} dB over the peers"))
    if len(leads) == len(PEERS):
        lead = statistics.mean(leads)
        text = f"{lead:+.1f} dB over the peers on average (at least {LEAST_MEAN_LEAD})"
        goals.append((lead >= LEAST_MEAN_LEAD, text))
    return conclude(goals)


if __name__ == "__main__":
    sys.exit(main())
