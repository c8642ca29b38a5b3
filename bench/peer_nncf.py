"""NNCF as a command. Its environment must lack openvino-telemetry, which would report each use."""

import argparse
import importlib.util
from typing import Any

import onnx
import oracle
from peer import peer_parser

GROUP = 128


def quantize(nncf: Any, model: Any, feeds: list[oracle.Tensors], options: Any) -> Any:
    return nncf.quantize(
        model,
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        preset=nncf.QuantizationPreset.MIXED,  # activations with a zero point
        model_type=nncf.ModelType.TRANSFORMER if options.transformer else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE  # 7-bit weights
        ),
    )


def mend_block_axes(model: onnx.ModelProto) -> onnx.ModelProto:
    """NNCF names the wrong axis for an embedding's groups, and the model then does not run."""
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    for node in model.graph.node:
        settings = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "DequantizeLinear" and {"axis", "block_size"} <= settings.keys():
            sizes = enumerate(zip(*(shapes[name] for name in node.input[:2]), strict=False))
            grouped = (axis for axis, (codes, scales) in sizes if codes != scales)
            if settings["block_size"].i:
                settings["axis"].i = next(grouped, settings["axis"].i)
    return model


def compress(nncf: Any, model: Any, feeds: list[oracle.Tensors], options: Any) -> Any:
    """AWQ and scale estimation are all that it offers for ONNX: it refuses GPTQ and LoRA."""
    fitting = {"dataset": nncf.Dataset(feeds), "awq": True, "scale_estimation": True}
    compressed = nncf.compress_weights(
        model,
        mode=nncf.CompressWeightsMode.INT4_ASYM,
        group_size=GROUP,
        all_layers=options.embeddings,
        subset_size=len(feeds),
        advanced_parameters=nncf.AdvancedCompressionParameters(
            group_size_fallback_mode=nncf.GroupSizeFallbackMode.ADJUST
        ),
        **(fitting if options.awq else {}),
    )
    return mend_block_axes(compressed)


def parse() -> argparse.Namespace:
    parser = peer_parser(__doc__)
    parser.add_argument("--transformer", action="store_true", help="NNCF's model type for these")
    parser.add_argument("--four-bits", action="store_true", help="weights only")
    parser.add_argument("--awq", action="store_true", help="with AWQ and scale estimation")
    parser.add_argument("--embeddings", action="store_true", help="and the last layer: not 8 bits")
    if importlib.util.find_spec("openvino_telemetry"):
        parser.error("uninstall openvino-telemetry first")
    return parser.parse_args()


def main() -> None:
    options = parse()
    oracle.limit_threads(options.threads)
    nncf = importlib.import_module("nncf")  # only now that it cannot report
    method = compress if options.four_bits else quantize
    feeds = list(oracle.read_feeds(options.data))
    onnx.save(method(nncf, onnx.load(options.model), feeds, options), options.output)


if __name__ == "__main__":
    main()
