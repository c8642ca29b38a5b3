"""Fit the costs in configs/targets/onnxruntime.yaml to timings of generated graphs.

Each step keeps its results in the cache and goes on where it stopped. `time` measures the class of
CPU that it runs on; `fit` renews every class that has timings, and leaves the others as they are.
"""

import argparse
import itertools
import json
import re
import textwrap
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cost_graphs
import numpy as np
import onnx
import oracle
from commands import call
from oracle import Array

TARGET = Path(__file__).resolve().parents[1] / "configs/targets/onnxruntime.yaml"
STATIC = "{activation: {min: 0, max: 6}}"  # needs no data, and stands in for a Relu
RULES = {
    "float": "null",
    "static": STATIC,
    "mixed": STATIC,
    "dynamic": "{activation: dynamic}",
    "w8": "{activation: null}",
    **{
        f"{prefix}nbits{bits}": f"{{activation: null, weight: {{bits: {bits}, group_size: 128}}, "
        f"integer_nbits: {bool(prefix)}}}"
        for prefix in ("", "q")
        for bits in (4, 8)
    },
}
SECONDS_EACH = 0.003
OUTLIER = 0.2  # a relative error past which a graph counts less and less


def generate(qtool: Path, folder: Path) -> None:
    for name, net, forms in cost_graphs.graphs():
        source = folder / f"{name}.float.onnx"
        if (folder / f"{name}.float.yaml").exists():
            continue
        onnx.save(net.model(), source)
        for form in [*forms, "float"]:
            rules = [f'"": {RULES[form]}']
            if form == "mixed":
                chosen = [layer for layer in net.layers if net.pick([0, 1])]
                rules += [f"{n}: {{activation: null, unpack_at_load: true}}" for n in chosen]
            qconfig = folder / f"{name}.{form}.yaml"
            qconfig.write_text(f"modules: {{{', '.join(rules)}}}\n")
            if form != "float":
                call(qtool, "quantize", source, "-c", qconfig, "-o", qconfig.with_suffix(".onnx"))


def least_nanoseconds(model: Path) -> int:
    session = oracle.open_session(model, threads=1)
    shape = [size if isinstance(size, int) else 1 for size in session.get_inputs()[0].shape]
    feed = {"x": np.random.default_rng(0).random(shape, np.float32)}
    times: list[int] = []
    while len(times) < 4 or sum(times[2:]) < SECONDS_EACH * 1e9:
        start = time.perf_counter_ns()
        session.run(None, feed)
        times.append(time.perf_counter_ns() - start)
    return min(times)


def measure(folder: Path, cpu: str, rounds: int) -> None:
    """A line for each timing. The rounds lie far apart, so that a slow spell spoils only one."""
    log = folder / f"{cpu}.timings"
    with log.open("a", buffering=1) as lines:
        done = Counter(line.split()[0] for line in log.read_text().splitlines())
        for turn, model in itertools.product(range(rounds), sorted(folder.glob("*.onnx"))):
            if done[model.stem] <= turn:
                print(model.stem, least_nanoseconds(model), file=lines)


def nonnegative_least_squares(matrix: Array, wanted: Array) -> Array:
    """By coordinate descent on the normal equations."""
    gram, moments = matrix.T @ matrix, matrix.T @ wanted
    solution = np.zeros(len(moments))
    for _ in range(600):
        for term in np.flatnonzero(gram.diagonal()):
            step = (moments[term] - gram[term] @ solution) / gram[term, term]
            solution[term] = max(solution[term] + step, 0)
    return solution


def fit_class(counts: Array, times: Array) -> Array:
    """Gauss-Newton on the logarithm of the error, with Cauchy's weights against outliers."""
    shares = counts / times[:, None]
    costs = nonnegative_least_squares(shares, np.ones(len(times)))
    for _ in range(12):
        ratios = shares @ costs
        errors = np.log(ratios)
        weights = 1 / np.sqrt(1 + (errors / OUTLIER) ** 2)
        costs = nonnegative_least_squares(
            shares * (weights / ratios)[:, None], weights * (1 - errors)
        )
    return costs


def describe_errors(cpu: str, names: list[str], errors: Array) -> None:
    kinds = np.array([re.sub(r"-\d+", "", name) for name in names])
    for kind in [*sorted(set(kinds)), ""]:
        part = errors[kinds == kind] if kind else errors
        near = np.mean(np.abs(part) < np.log(1.2))
        print(f"{cpu} {kind or 'all':28} {len(part):4} graphs, {near:4.0%} within 20%")


def write_costs(cpu: str, costs: dict[str, float]) -> None:
    """Replaces the lines between the first of the class and its closing brace."""
    terms = " ".join(f"{term.lower()}:\0{cost:.3g}," for term, cost in costs.items() if cost)
    lines = textwrap.indent(textwrap.fill(terms, 94), "    ").replace("\0", " ")
    pattern = rf"(?ms)(^  {cpu}: [^\n]*\n).*?(^  }})"
    TARGET.write_text(re.sub(pattern, rf"\1{lines}\n\2", TARGET.read_text(), count=1))


def fit(terms: Path, folder: Path) -> None:
    def count(qconfig: Path) -> dict[str, dict[str, float]]:
        source = folder / f"{qconfig.name.split('.')[0]}.float.onnx"
        return dict(json.loads(call(terms, source, qconfig)))

    qconfigs = sorted(folder.glob("*.yaml"))
    with ThreadPoolExecutor(2) as pool:
        counts = dict(zip((path.stem for path in qconfigs), pool.map(count, qconfigs), strict=True))
    for log in sorted(folder.glob("*.timings")):
        cpu, least = log.stem, dict[str, float]()
        for name, nanoseconds in map(str.split, log.read_text().splitlines()):
            least[name] = min(least.get(name, np.inf), int(nanoseconds))
        names = list(least)
        matrix = np.array([list(counts[name][cpu].values()) for name in names])
        times = np.array(list(least.values()), float)
        costs = fit_class(matrix, times)
        describe_errors(cpu, names, np.log(matrix @ costs / times))
        write_costs(cpu, dict(zip(counts[names[0]][cpu], costs, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=["generate", "time", "fit"])
    parser.add_argument("--qtool", type=Path, required=True)
    parser.add_argument("--terms", type=Path, required=True, help="cost_terms.c, built")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--cpu", choices=["avx2", "vnni", "arm"], default=oracle.cpu_class())
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    steps = options.steps or ["generate", "time", "fit"]
    folder = options.cache / "costs"
    folder.mkdir(parents=True, exist_ok=True)
    if "generate" in steps:
        generate(options.qtool, folder)
    if "time" in steps:
        measure(folder, options.cpu, options.rounds)
    if "fit" in steps:
        fit(options.terms, folder)


if __name__ == "__main__":
    main()
