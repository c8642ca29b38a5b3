"""The speed-ups that `--runtime` reports, against those that Python measures with the same library.

Run it with the Python of the ONNX Runtime in question. Exits 1 if any differ by more than 10%.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import oracle
from auto import speed_ups
from commands import call, read_report
from goals import Goal, conclude

TOLERANCE = 0.1
SECONDS = 2


def check(qtool: Path, library: Path, folder: Path, preset: str) -> Goal:
    (feed,) = files = oracle.feed_files(folder / "eval")[:1]
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "model.onnx")
        data = ["-d", str(folder / "calib"), "--max-feeds", "4", "--eval", str(feed)]
        call(
            qtool,
            "quantize",
            folder / "model.onnx",
            "-c",
            preset,
            *data,
            "-o",
            output,
            "--runtime",
            library,
        )
        reported = read_report(output)["speed"]["measured_speed_up"]
        measured = speed_ups(folder / "model.onnx", {preset: output}, files, SECONDS)[preset]
    text = f"{folder.name}: {reported:.2f} reported, {measured:.2f} in Python"
    return abs(reported / measured - 1) <= TOLERANCE, text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="with model.onnx, calib/ and eval/")
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("-c", "--config", default="minmax")
    options = parser.parse_args()
    (library,) = (Path(oracle.ort.__file__).parent / "capi").glob("libonnxruntime.so.*")
    return conclude(
        [check(options.qtool, library, each, options.config) for each in options.folders]
    )


if __name__ == "__main__":
    sys.exit(main())
