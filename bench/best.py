"""Compare `int8-best` with `int8`, and with AIMET's and Quark's recorded figures.

Every layer is on integers with all 8 bits, and the files run without graph optimizations. Exits 1
if a goal is missed.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import oracle
from commands import measure
from goals import Goal, conclude

# The better of AIMET 2.42 and Quark 0.13, in dB. Each ran with a small share of its iterations.
PEERS = {
    "basic-pitch": 9.4,
    "fastestdet": 15.1,
    "ppocr-v3-det": 16.7,
    "squeezenet": 27.9,
    "super-resolution-10": 44.5,
}
LEAST_MEAN_LEAD = 2
MOST_BEHIND_INT8 = 0.3
RESAMPLES = 200


def judge(qtool: Path, folder: Path, preset: str, scratch: Path) -> float:
    """The worst output's SQNR, which is printed with a 90% interval over the feeds."""
    qconfig, output = scratch / "qconfig.yaml", scratch / "out.onnx"
    qconfig.write_text(f"extends: {preset}\ntarget: onnxruntime-vnni\ntune: null\n")
    source = folder / "model.onnx"
    cost = measure(qtool, "quantize", source, "-d", folder / "calib", "-c", qconfig, "-o", output)
    feeds = list(oracle.read_feeds(folder / "eval"))
    expected, actual = (oracle.run(model, feeds, optimize=False) for model in (source, output))
    draws = np.random.default_rng(0).integers(0, len(feeds), (RESAMPLES, len(feeds)))
    figures = [
        oracle.worst_sqnr([expected[at] for at in draw], [actual[at] for at in draw])
        for draw in draws
    ]
    sqnr, (low, high) = oracle.worst_sqnr(expected, actual), np.percentile(figures, [5, 95])
    print(f"{folder.name}, {preset}: {sqnr:.1f} dB ({low:.1f} to {high:.1f}), {cost.seconds:.0f} s")
    return sqnr


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each with model.onnx, calib/, eval/")
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    options = parser.parse_args()
    goals: list[Goal] = []
    leads = []
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as scratch:
            plain, best = (
                judge(options.qtool, folder, preset, Path(scratch))
                for preset in ("int8", "int8-best")
            )
        text = f"{folder.name}: {best - plain:+.1f} dB over int8 (at least -{MOST_BEHIND_INT8})"
        goals.append((best >= plain - MOST_BEHIND_INT8, text))
        if folder.name in PEERS:
            leads.append(best - PEERS[folder.name])
            goals.append((leads[-1] >= 0, f"{folder.name}: {leads[-1]:+.1f} dB over the peers"))
    if len(leads) == len(PEERS):
        lead = statistics.mean(leads)
        text = f"{lead:+.1f} dB over the peers on average (at least {LEAST_MEAN_LEAD})"
        goals.append((lead >= LEAST_MEAN_LEAD, text))
    return conclude(goals)


if __name__ == "__main__":
    sys.exit(main())
