"""ONNX Runtime's quantizer as a command, so that its time and memory can be measured alone."""

import argparse
from pathlib import Path

import oracle
from onnxruntime import quantization


class FeedReader(quantization.CalibrationDataReader):
    def __init__(self, folder: Path) -> None:
        self.feeds = oracle.read_feeds(folder)

    def get_next(self) -> oracle.Tensors | None:
        return next(self.feeds, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model that quant_pre_process has prepared")
    parser.add_argument("-d", "--data", type=Path, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    quantization.quantize_static(
        options.model,
        options.output,
        FeedReader(options.data),
        quant_format=quantization.QuantFormat.QDQ,
        calibrate_method=quantization.CalibrationMethod.MinMax,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
        reduce_range=True,  # 7-bit weights
    )


if __name__ == "__main__":
    main()
