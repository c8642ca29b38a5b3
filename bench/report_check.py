"""Check qtool's report against ONNX Runtime on a folder of models.

Each model is NAME/model.onnx with feeds in NAME/calib and NAME/eval. The report's output SQNR must
match ONNX Runtime's, its claims about integer kernels must match the optimized graph, and where it
suggests a qconfig, the gain from pasting that is shown.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from commands import Word, call, read_report
from oracle import open_session, output_sqnr, read_feeds, run, worst_sqnr

CLOSE_DB = 1.5
BOTH_GOOD_DB = 40.0
KERNEL_AGREEMENT = 0.95
GAINS_DB = {"super-resolution-10": 8.0}

FLOAT_PRODUCTS = {"Conv", "FusedConv", "NhwcFusedConv", "ConvTranspose", "Gemm", "FusedGemm"}
FLOAT_PRODUCTS |= {"MatMul", "FusedMatMul", "MatMulNBits", "LSTM", "GRU", "RNN", "Gather"}
INTEGER_PRODUCTS = {"QLinearConv", "QLinearMatMul", "QGemm", "MatMulInteger", "ConvInteger"}
INTEGER_PRODUCTS |= {"MatMulIntegerToFloat", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def integer_layers(model: Path, names: set[str], scratch: Path) -> dict[str, bool]:
    """Whether each layer that can be found again runs on an integer kernel.

    The optimizer builds its nodes' names from the old ones, so each layer first gets a name that
    is part of no other.
    """
    proto = onnx.load(model)
    marks = {name: f"<layer{index}>" for index, name in enumerate(sorted(names))}
    for node in all_nodes(proto.graph):
        node.name = marks.get(node.name, node.name)
    onnx.save(proto, scratch / "marked.onnx")
    open_session(scratch / "marked.onnx", optimized=scratch / "optimized.onnx")
    graph = onnx.load(scratch / "optimized.onnx", load_external_data=False).graph
    # Its layout passes name a node after its output instead.
    outputs = {n.name: n.output[0] for n in all_nodes(proto.graph) if n.name in marks.values()}
    products = [n for n in all_nodes(graph) if n.op_type in FLOAT_PRODUCTS | INTEGER_PRODUCTS]
    return {
        name: node.op_type in INTEGER_PRODUCTS
        for name, mark in marks.items()
        for node in products
        if mark in node.name or node.name == f"{outputs[mark]}_nchwc"
    }


@dataclass
class Result:
    reported_db: float
    runtime_db: float
    largest_gap_db: float
    layers: int
    disagreements: list[str]
    gain_db: float | None


def quantize(qtool: Path, folder: Path, qconfig: Word, output: Path, *options: Word) -> Any:
    data: list[Word] = ["-c", qconfig, "-d", folder / "calib"]
    call(qtool, "quantize", folder / "model.onnx", *data, "-o", output, *options)
    return read_report(output)


def check(qtool: Path, folder: Path, preset: str, scratch: Path) -> Result:
    model = scratch / "quantized.onnx"
    report = quantize(qtool, folder, preset, model, "--eval", folder / "eval")
    expected = run(folder / "model.onnx", read_feeds(folder / "eval"))
    actual = run(model, read_feeds(folder / "eval"))
    pairs = [
        (output["sqnr_db"], output_sqnr(output["name"], expected, actual))
        for output in report["outputs"]
        if output["sqnr_db"] is not None
    ]
    gap = max((abs(a - b) for a, b in pairs if min(a, b) <= BOTH_GOOD_DB), default=0.0)

    claims = {layer["name"]: layer["has_integer_kernel"] for layer in report["layers"]}
    found = integer_layers(model, set(claims), scratch)
    wrong = [
        f"{name}: the report says {claim}, ONNX Runtime {found.get(name, 'has no such node')}"
        for name, claim in claims.items()
        if found.get(name, False) != claim
    ]

    # The suggestion comes from the kept feeds, so the evaluation feeds can judge it.
    gain = None
    if suggestion := quantize(qtool, folder, preset, model)["suggested_qconfig"]:
        (scratch / "suggested.yaml").write_text(suggestion)
        quantize(qtool, folder, scratch / "suggested.yaml", model)
        improved = run(model, read_feeds(folder / "eval"))
        gain = worst_sqnr(expected, improved) - worst_sqnr(expected, actual)
    reported, runtime = map(min, zip(*pairs, strict=True))
    return Result(reported, runtime, gap, len(claims), wrong, gain)


def passes(name: str, result: Result) -> bool:
    agrees = 1 - len(result.disagreements) / max(result.layers, 1) >= KERNEL_AGREEMENT
    gains = name not in GAINS_DB or (result.gain_db or 0) >= GAINS_DB[name]
    return result.largest_gap_db <= CLOSE_DB and agrees and gains


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder of models")
    parser.add_argument("names", nargs="*", help="only these")
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("-c", "--config", default="minmax", help="a preset")
    arguments = parser.parse_args()
    names = arguments.names or sorted(p.parent.name for p in arguments.zoo.glob("*/model.onnx"))
    if not names:
        parser.error(f"{arguments.zoo} holds no models")
    print("| Model | Report | ONNX Runtime | Largest gap | Kernel claims right | Suggestion | |")
    print("|---|--:|--:|--:|--:|--:|---|")
    failures = 0
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            result = check(arguments.qtool, arguments.zoo / name, arguments.config, Path(scratch))
        failures += not passes(name, result)
        cells = [
            name,
            f"{result.reported_db:.1f} dB",
            f"{result.runtime_db:.1f} dB",
            f"{result.largest_gap_db:.2f} dB",
            f"{result.layers - len(result.disagreements)} of {result.layers}",
            "none" if result.gain_db is None else f"{result.gain_db:+.1f} dB",
            "ok" if passes(name, result) else "FAILED",
        ]
        print("|", " | ".join(cells), "|", flush=True)
        for line in result.disagreements:
            print(f"{name}: {line}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
