"""Quantize the Piper voice en_US-ljspeech-medium with the default, and let whisper-tiny listen.

What it heard of the float model is kept in the cache. Exits 1 if a goal is missed.
"""

import sys
import tempfile
from pathlib import Path

from commands import Word, call, read_report
from goals import conclude
from verdict_feeds import exported
from verdict_files import open_store, store_parser
from verdict_models import Model
from verdict_tasks import word_errors

VOICE = "piper-ljspeech"
SIZE_LIMIT = 35  # percent
MOST_RISE = 1  # in points


def main() -> int:
    parser = store_parser(__doc__)
    parser.add_argument("--sentences", type=int, default=240, help="from 16 to 288")
    options = parser.parse_args()
    if not 16 <= options.sentences <= 288:
        parser.error("--sentences must be from 16 to 288")
    store, criterion = open_store(options), word_errors(options.torch / "bin" / "python")
    layout = exported(VOICE, options.sentences)
    model = Model(f"{VOICE}-{options.sentences}", "audio", layout, criterion, "")
    folder, expected = store.folder(model), store.float_score(model)["metric"]
    with tempfile.TemporaryDirectory() as scratch:
        source, output = folder / "model.onnx", Path(scratch, "model.onnx")
        words: list[Word] = ["-d", folder / "calib", "-j", str(options.threads)]
        call(options.qtool, "quantize", source, *words, "-o", output)
        size = 100 * output.stat().st_size / source.stat().st_size
        report, figures = read_report(output), store.measure(model, output)
    verdict, rise = report.get("verdict"), figures["metric"] - expected
    print(f"Word errors in {figures['words']} words:", end=" ")
    print(f"float {expected:.2f}%, quantized {figures['metric']:.2f}%")
    change = f"{rise:+.2f} points, with a standard error of {figures['standard_error']:.2f}"
    goals = [
        (size < SIZE_LIMIT, f"size: {size:.1f}% of float's (under {SIZE_LIMIT})"),
        (verdict == "good", f"verdict: {verdict} ({report.get('verdict_reason')})"),
        (rise <= MOST_RISE, f"word errors: {change} (at most {MOST_RISE})"),
    ]
    return conclude(goals)


if __name__ == "__main__":
    sys.exit(main())
