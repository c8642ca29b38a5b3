"""ONNX Runtime's quantizer as a command, so that its time and memory can be measured alone."""

import argparse
from pathlib import Path
from typing import Any

import onnx
import oracle
from onnxruntime import quantization

LAYERS = ["Conv", "Gemm", "MatMul"]


class FeedReader(quantization.CalibrationDataReader):
    def __init__(self, folder: Path) -> None:
        self.files = oracle.feed_files(folder)
        self.set_range(0, len(self))

    def __len__(self) -> int:
        return len(self.files)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.feeds = map(oracle.read_tensors, self.files[start_index:end_index])

    def get_next(self) -> oracle.Tensors | None:
        return next(self.feeds, None)


def peer_parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that every peer's command takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", type=Path, help="a model that preprocess.py has prepared")
    parser.add_argument("-d", "--data", type=Path, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("-j", "--threads", type=int, default=0)
    return parser


def activation_products(model: Path) -> list[str]:
    graph = onnx.load(model).graph
    stored = {tensor.name for tensor in graph.initializer}
    return [n.name for n in graph.node if n.op_type == "MatMul" and n.input[1] not in stored]


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--method", choices=["MinMax", "Percentile", "Entropy"], default="MinMax")
    parser.add_argument("--layers", action="store_true", help="only inputs of layers with weights")
    options = parser.parse_args()
    oracle.limit_threads(options.threads)
    extra: dict[str, Any] = {}
    if options.method != "MinMax":
        extra["CalibStridedMinMax"] = 1  # or it holds the activations of all feeds at once
    if options.layers:
        extra["OpTypesToExcludeOutputQuantization"] = LAYERS
    quantization.quantize_static(
        options.model,
        options.output,
        FeedReader(options.data),
        quant_format=quantization.QuantFormat.QDQ,
        calibrate_method=quantization.CalibrationMethod[options.method],
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
        reduce_range=True,  # 7-bit weights
        op_types_to_quantize=LAYERS if options.layers else None,
        nodes_to_exclude=activation_products(options.model) if options.layers else None,
        extra_options=extra,
    )


if __name__ == "__main__":
    main()
