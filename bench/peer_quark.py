"""Quark as a command: equalization and a 99.999 percentile, with every layer on 8-bit integers."""

import contextlib
import sys
import tempfile
from collections import Counter
from typing import Any

import onnx
import oracle
from peer import FeedReader, peer_parser
from quark import onnx as quark
from quark.common.utils.log import ScreenLogger
from weights import FLOAT_LAYERS

LEARNED = {"adaround": quark.AdaRoundConfig, "adaquant": quark.AdaQuantConfig}
SETTINGS = {
    "Percentile": 99.999,
    "CalibTensorRangeSymmetric": False,  # a percentile for each end
    "OpTypesToQuantize": [*sorted(FLOAT_LAYERS), "Relu"],
    "OpTypesToExcludeOutputQuantization": ["ConvTranspose"],  # no integer kernel rounds it
}


def keep_buffers_apart() -> None:
    """Quark's learning records wrong shapes, by which a Resize would get too small a buffer."""
    start = oracle.ort.InferenceSession.__init__

    def apart(session: Any, model: Any, sess_options: Any = None, *more: Any, **named: Any) -> None:
        options = sess_options or oracle.ort.SessionOptions()
        options.enable_mem_reuse = False
        start(session, model, options, *more, **named)

    oracle.ort.InferenceSession.__init__ = apart


def lead_with_commonest_shape(feeds: FeedReader) -> int:
    """Gives how many feeds have it. Quark learns from the first feeds, which must be alike."""
    shapes = {
        file: tuple(tensor.shape for tensor in oracle.read_tensors(file).values())
        for file in feeds.files
    }
    [(commonest, count)] = Counter(shapes.values()).most_common(1)
    feeds.files.sort(key=lambda file: shapes[file] != commonest)
    feeds.set_range(0, len(feeds))
    return count


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--recipe", choices=["plain", *LEARNED], default="plain")
    parser.add_argument("--iterations", type=int, help="of learning, for a layer")
    options = parser.parse_args()
    oracle.limit_threads(options.threads)
    keep_buffers_apart()
    feeds = FeedReader(options.data.resolve())
    algorithms = [quark.CLEConfig()]
    if options.recipe in LEARNED:
        count = {"num_iterations": options.iterations} if options.iterations else {}
        alike = lead_with_commonest_shape(feeds)
        algorithms.append(LEARNED[options.recipe](data_size=alike, **count))
    layers = quark.QLayerConfig(
        input_tensors=quark.UInt8Spec(calibration_method=quark.CalibMethod.Percentile),
        weight=quark.Int8Spec(
            calibration_method=quark.CalibMethod.MinMax,
            quant_granularity=quark.QuantGranularity.Channel,
        ),
    )
    config = quark.QConfig(layers, algo_config=algorithms, extra_options=SETTINGS)
    errors: list[str] = []  # it would only log them, and leave a layer unlearned
    ScreenLogger.error = lambda _, message, **__: errors.append(message)
    model = onnx.load(options.model)
    for node in model.graph.node:
        node.name = node.name or node.output[0]  # its learning tells layers apart by name
    # It leaves files in the working directory.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        model = quark.ModelQuantizer(config).quantize_model(model, None, feeds)
    if errors:
        sys.exit("\n".join(errors))
    del model.graph.value_info[:]  # the wrong shapes
    onnx.save(model, options.output)


if __name__ == "__main__":
    main()
