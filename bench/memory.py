"""Measure how the memory and time of `qtool calibrate` grow with the number of feeds.

Calibrates MobileNetV2 with histograms, keeping 8 feeds. Exits 1 if a goal is missed.
"""

import argparse
import itertools
import resource
import sys
import tempfile
from pathlib import Path

from commands import call, measure
from goals import conclude

COUNTS = (12, 120, 1200)
QCONFIG = """
modules: {"": {activation: {observer: histogram}}}
calibration: {keep_feeds: 8}
"""


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def calibrate(qtool: Path, model_folder: Path, work: Path, count: int) -> tuple[float, float]:
    """Peak megabytes and CPU seconds. The feeds repeat once all have been used."""
    feeds = itertools.cycle(sorted(model_folder.absolute().glob("*/*.npz")))
    listing = work / "feeds.txt"
    listing.write_text("".join(f"{path}\n" for path in itertools.islice(feeds, count)))
    stats = work / "stats"
    before = children_cpu_seconds()
    cost = measure(qtool, "calibrate", work / "prepared.onnx", "-d", listing, "-o", stats)
    seconds = children_cpu_seconds() - before
    print(
        f"{count:5} feeds: {cost.peak_megabytes:6.1f} MB at the peak, {seconds:6.2f} CPU seconds, "
        f"a file of {stats.stat().st_size / 1e6:.1f} MB"
    )
    return cost.peak_megabytes, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("--cache", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()
    qtool, folder = arguments.qtool, arguments.cache / "mobilenetv2"
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        qconfig = work / "qconfig.yaml"
        qconfig.write_text(QCONFIG)
        call(qtool, "prepare", folder / "model.onnx", "-c", qconfig, "-o", work / "prepared.onnx")
        peaks, seconds = zip(*(calibrate(qtool, folder, work, n) for n in COUNTS), strict=True)
    growth, slowdown = max(peaks) / peaks[0] - 1, seconds[2] / seconds[1]
    goals = [
        (max(peaks) < 250, f"peak memory {max(peaks):.0f} MB, under 250"),
        (growth < 0.15, f"memory grows by {growth:.1%}, less than 15%"),
        (slowdown <= 12, f"10 times the feeds take {slowdown:.1f} times as long, at most 12"),
    ]
    return conclude(goals)


if __name__ == "__main__":
    sys.exit(main())
