"""ONNX Runtime's dynamic quantizer as a command."""

import argparse
from pathlib import Path

import onnx
import oracle  # noqa: F401 (turns ONNX Runtime's telemetry off)
from onnxruntime import quantization
from onnxruntime.transformers import optimizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--fuse", action="store_true", help="run its transformer optimizer first")
    options = parser.parse_args()
    model = options.model
    if options.fuse:
        fused = optimizer.optimize_model(str(model), "bert", opt_level=0)
        if not any(fused.get_fused_operator_statistics().values()):
            raise SystemExit("the transformer optimizer finds nothing to fuse")
        model = fused.model
        if all(each.domain != "com.microsoft" for each in model.opset_import):
            model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    quantization.quantize_dynamic(
        model,
        options.output,
        op_types_to_quantize=["MatMul", "Gemm", "Attention", "LSTM", "Gather"],
        per_channel=True,
        reduce_range=True,  # 7-bit weights
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT, "EnableSubgraph": True},
    )


if __name__ == "__main__":
    main()
