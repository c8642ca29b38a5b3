"""Every preset for every target that can be run here, each in its own runtime.

qtool must refuse with a reason, or name the nodes that will fall back to the CPU, or the file must
load and give what its report says on the kernels that it claims. Each model is NAME/model.onnx with
feeds in NAME/calib and NAME/eval. A generated `encoder` is added to them.
"""

import argparse
import re
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import oracle
from commands import call
from runtime_checks import Result, check
from runtime_models import write_encoder
from runtime_trials import RUNTIMES, Subject, Trials, has_vnni

LONGEST_DETAIL = 800
PLACE = re.compile(r"^qtool: error: \S+: | ?'[^']*' \(.*?\)")  # so that refusals add up by reason


def list_presets(qtool: Path) -> list[str]:
    first_paragraph = call(qtool, "inspect", "--list").split("\n\n")[0]
    return re.findall(r"^  (\S+)", first_paragraph, re.MULTILINE)


def add_places(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(sorted({runtime.environment for runtime in RUNTIMES.values()}))
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument(
        "--environments", type=Path, default=Path("build/runtimes"), help=f"a folder with {names}"
    )
    parser.add_argument("--cache", type=Path, default=Path("build/bench"))
    parser.add_argument("--fresh", action="store_true", help="use no kept result")


def open_trials(options: argparse.Namespace) -> Trials:
    oracle.limit_threads(1)
    return Trials(options.qtool, options.environments, options.cache / "runtimes", options.fresh)


def run_all(
    trials: Trials, models: dict[str, Subject], presets: list[str], name: str
) -> Counter[Result]:
    """Prints each failure as it comes, and then the other results that have a reason."""
    counts: Counter[Result] = Counter()
    reasons: Counter[str] = Counter()
    for model, subject in models.items():
        for preset in presets:
            outcome = check(trials, subject, preset, name)
            counts[outcome.result] += 1
            detail = " ".join(outcome.detail.split())[:LONGEST_DETAIL]
            if outcome.result is Result.FAILED:
                print(f"FAIL  {name} {model} {preset}: {detail}", flush=True)
            elif detail:
                where = f"{name} {model}"
                if outcome.result is Result.REFUSED:
                    where, detail = name, PLACE.sub("", detail)
                reasons[f"{outcome.result.value}: {where}: {detail}"] += 1
    for reason, count in sorted(reasons.items()):
        print(f"{reason} ({count})")
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*", help="of models")
    parser.add_argument("-m", "--model", action="append", help="only these models")
    parser.add_argument("-c", "--config", action="append", help="only these presets")
    parser.add_argument("-t", "--target", action="append", choices=RUNTIMES, help="only these")
    parser.add_argument("--max-feeds", type=int, help="for calibration, and again for evaluation")
    add_places(parser)
    options = parser.parse_intermixed_args()
    with closing(open_trials(options)) as trials:
        folders = {"encoder": write_encoder(trials.cache / "encoder")}
        for folder in options.folders:
            if not (files := sorted(folder.glob("*/model.onnx"))):
                parser.error(f"{folder} holds no models")
            folders |= {file.parent.name: file.parent for file in files}
        presets = list_presets(options.qtool)
        for chosen, known in ((options.model, folders), (options.config, presets)):
            if unknown := set(chosen or ()) - set(known):
                parser.error(f"not among {', '.join(known)}: {', '.join(unknown)}")
        models = {name: Subject(folders[name]) for name in options.model or folders}
        if options.max_feeds:
            models = {
                name: trials.shortened(each, options.max_feeds) for name, each in models.items()
            }
        presets = options.config or presets
        names = options.target or list(RUNTIMES)
        if "onnxruntime-vnni" in names and not has_vnni():
            print("onnxruntime-vnni is not run: this CPU has no VNNI")
            names.remove("onnxruntime-vnni")
        counts = {name: run_all(trials, models, presets, name) for name in names}

        print(f"\n{len(models)} models and {len(presets)} presets, by the build {trials.build}\n")
        print("| Target | Version |", " | ".join(result.value for result in Result), "|")
        print("|---|---|" + "--:|" * len(Result))
        for name, count in counts.items():
            cells = [f"`{name}`", trials.worker(name).version, *(str(count[r]) for r in Result)]
            print("|", " | ".join(cells), "|")
    return 1 if any(count[Result.FAILED] for count in counts.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
