"""The preset auto against float, qtool's other presets and ONNX Runtime's quantizers.

Each step keeps its results in the cache and goes on where it stopped; `time` wants a quiet machine.
A rival counts only where `qtool compare` finds that it holds the default budget on the evaluation
batches. Exits 1 if a goal is missed.
"""

import argparse
import json
import math
import resource
import shutil
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import oracle
from commands import CommandError, Word, call, read_report
from goals import conclude

HERE = Path(__file__).parent
PRESETS = ["auto", "int8", "minmax", "dynamic", "w8", "w4g128"]
PEERS = ["ort-static", "ort-layers", "ort-dynamic", "ort-fused-dynamic"]
TIMED_FEEDS = 2  # a decoder's take a prompt and a step in turn
Rows = dict[str, dict[str, Any]]


def processor_seconds(*command: Word) -> float:
    """Unlike the wall time, this hardly depends on what else the machine does."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    call(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def quantize(options: argparse.Namespace, folder: Path, output: Path) -> dict[str, Any]:
    name, model = output.stem, folder / "model.onnx"
    data: list[Word] = ["-d", folder / "calib"]
    row: dict[str, Any] = {}
    if name in PRESETS:
        qconfig = output.with_suffix(".yaml")
        qconfig.write_text(f"extends: {name}\ncpu: {options.cpu}\n")
        words: list[Word] = [
            model,
            "-c",
            qconfig,
            *(data if name in PRESETS[:3] else []),
            "-o",
            output,
        ]
        row["seconds"] = processor_seconds(options.qtool, "quantize", *words)
        row["estimate"] = read_report(output)["speed"]["by_cpu"].get(options.cpu)
    elif name.endswith("dynamic"):
        fuse = ["--fuse"] if "fused" in name else []
        python = options.torch / "bin/python" if fuse else sys.executable  # which has sympy
        call(python, HERE / "peer_dynamic.py", model, "-o", output, *fuse)
    else:
        prepared = output.with_name("prepared.onnx")
        if not prepared.exists():
            call(sys.executable, HERE / "preprocess.py", model, "-o", prepared)
        layers = ["--layers"] if name == "ort-layers" else []
        call(sys.executable, HERE / "peer.py", prepared, *data, "-o", output, *layers)
    return row


def loads(model: Path) -> bool:
    try:
        oracle.open_session(model, threads=1)
    except Exception:  # ONNX Runtime's errors share no narrower base class
        return False
    return True


def holds_budget(options: argparse.Namespace, folder: Path, output: Path) -> bool:
    report = output.with_suffix(".compared.json")
    words: list[Word] = [folder / "model.onnx", output, "-d", folder / "eval"]
    call(options.qtool, "compare", *words, "--report", report)
    outputs = json.loads(report.read_text())["outputs"]
    return all((o["fidelity"] or 0) >= o["min_fidelity"] for o in outputs if o["min_fidelity"])


def speed_ups(
    source: Path, models: dict[str, Path], files: list[Path], seconds: float
) -> dict[str, float]:
    """From the least of many turns on one thread, as a shared machine has slow spells."""
    feeds = [oracle.read_tensors(file) for file in files]
    paths = {"float": source, **models}
    sessions = {name: oracle.open_session(path, threads=1) for name, path in paths.items()}
    least = {name: [math.inf] * len(feeds) for name in sessions}
    end, turns = time.monotonic() + seconds, 0
    while turns < 2 or time.monotonic() < end:
        turns += 1
        for name, session in sessions.items():
            for index, feed in [*enumerate(feeds)] * 2:  # the first brings its weights back
                start = time.perf_counter()
                session.run(None, feed)
                least[name][index] = min(least[name][index], time.perf_counter() - start)
    return {name: sum(least["float"]) / sum(least[name]) for name in models}


def shortened(source: Path, folder: Path, most_feeds: int) -> Path:
    """A copy of the model, with the first of its feeds."""
    if not folder.exists():
        files = [*source.glob("model.*")]
        for part in ("calib", "eval"):
            (folder / part).mkdir(parents=True)
            files += oracle.feed_files(source / part)[:most_feeds]
        for file in files:
            shutil.copy(file, folder / file.relative_to(source))
    return folder


def measure(options: argparse.Namespace, source: Path) -> Rows:
    results = options.cache / "auto" / options.cpu / source.name
    folder = shortened(source, results / "float", options.max_feeds)
    kept = results / "rows.json"
    rows: Rows = json.loads(kept.read_text()) if kept.exists() else {}
    for name in options.rows if "quantize" in options.steps else []:
        if name not in rows:
            try:
                rows[name] = quantize(options, folder, results / f"{name}.onnx")
            except CommandError as error:
                rows[name] = {"failure": str(error)[-200:]}
            kept.write_text(json.dumps(rows))
    for name in PEERS if "time" in options.steps else []:
        if rows.get(name) == {} and not loads(results / f"{name}.onnx"):
            rows[name]["failure"] = "ONNX Runtime does not load it"
    models = {name: results / f"{name}.onnx" for name in rows if "failure" not in rows[name]}
    if "time" in options.steps and any("speed_up" not in rows[name] for name in models):
        files = oracle.feed_files(folder / "calib")[:TIMED_FEEDS]
        for name, figure in speed_ups(
            folder / "model.onnx", models, files, options.seconds
        ).items():
            rows[name]["speed_up"] = figure
    for name, path in models.items() if "judge" in options.steps else []:
        # Only a rival that is faster than auto needs a verdict.
        matters = rows[name].get("speed_up", 0) >= rows["auto"].get("speed_up", math.inf)
        if matters and "holds" not in rows[name]:
            try:
                rows[name]["holds"] = holds_budget(options, folder, path)
            except CommandError as error:
                rows[name] |= {"holds": True, "unjudged": str(error)[-200:]}
            kept.write_text(json.dumps(rows))
    kept.write_text(json.dumps(rows))
    return rows


def summarize(tables: dict[str, Rows]) -> int:
    print("| Model | auto | Estimated | Holds | int8 | Faster, in the budget | Time over int8's |")
    print("|---|--:|--:|---|--:|---|--:|")
    leads, errors, costs = {}, {}, {}
    for model, rows in tables.items():
        auto, int8 = rows["auto"], rows["int8"]
        rivals = {
            n: r["speed_up"] for n, r in rows.items() if n != "auto" and r.get("holds", False)
        }
        best = max({"float": 1.0, **rivals}.items(), key=lambda rival: rival[1])
        leads[model] = auto["speed_up"] / best[1]
        errors[model] = abs(auto["estimate"] / auto["speed_up"] - 1)
        costs[model] = auto["seconds"] / int8["seconds"]
        rival = f"{best[0]} {best[1]:.2f}" if leads[model] < 1 else "none"
        print(
            f"| {model} | {auto['speed_up']:.2f} | {auto['estimate']:.2f} | "
            f"{'yes' if auto.get('holds') else 'no'} | {int8['speed_up']:.2f} | {rival} | "
            f"{costs[model]:.2f} |"
        )
    mean = statistics.geometric_mean(rows["auto"]["speed_up"] for rows in tables.values())
    print(f"\nThe geometric mean of auto's speed-ups is {mean:.2f}.")
    near = sum(error <= 0.2 for error in errors.values())
    lead, cost = min(leads.values()), max(costs.values())
    return conclude(
        [
            (lead >= 0.97, f"auto is at worst {lead:.2f} times as fast as the best rival (0.97)"),
            (near >= 0.9 * len(errors), f"{near} of {len(errors)} estimates are within 20% (90%)"),
            (cost <= 1.3, f"auto takes at worst {cost:.2f} times as long as int8 (1.3)"),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="with model.onnx, calib/ and eval/")
    parser.add_argument("--qtool", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--torch", type=Path, required=True, help="the PyTorch environment")
    parser.add_argument("--cpu", choices=["avx2", "vnni", "arm"], default=oracle.cpu_class())
    steps = ["quantize", "time", "judge", "print"]
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    parser.add_argument("--rows", nargs="+", choices=PRESETS + PEERS, default=PRESETS + PEERS)
    parser.add_argument("--max-feeds", type=int, default=16, help="to calibrate, and to judge")
    parser.add_argument("--seconds", type=float, default=5, help="of timing, for each model")
    options = parser.parse_args()
    tables = {folder.name: measure(options, folder) for folder in options.folders}
    return summarize(tables) if "print" in options.steps else 0


if __name__ == "__main__":
    sys.exit(main())
