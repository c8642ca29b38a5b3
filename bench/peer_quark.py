"""Quark as a command: equalization and a 99.999 percentile, with every layer on 8-bit integers."""

import contextlib
import tempfile

import oracle
from peer import FeedReader, peer_parser
from quark import onnx as quark
from weights import FLOAT_LAYERS

LEARNED = {"adaround": quark.AdaRoundConfig, "adaquant": quark.AdaQuantConfig}
SETTINGS = {
    "Percentile": 99.999,
    "CalibTensorRangeSymmetric": False,  # a percentile for each end
    "OpTypesToQuantize": [*sorted(FLOAT_LAYERS), "Relu"],
    "OpTypesToExcludeOutputQuantization": ["ConvTranspose"],  # no integer kernel rounds it
}


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--recipe", choices=["plain", *LEARNED], default="plain")
    parser.add_argument("--iterations", type=int, help="of learning, for a layer")
    options = parser.parse_args()
    oracle.limit_threads(options.threads)
    algorithms = [quark.CLEConfig()]
    if options.recipe in LEARNED:
        count = {"num_iterations": options.iterations} if options.iterations else {}
        algorithms.append(LEARNED[options.recipe](**count))
    layers = quark.QLayerConfig(
        input_tensors=quark.UInt8Spec(calibration_method=quark.CalibMethod.Percentile),
        weight=quark.Int8Spec(
            calibration_method=quark.CalibMethod.MinMax,
            quant_granularity=quark.QuantGranularity.Channel,
        ),
    )
    config = quark.QConfig(layers, algo_config=algorithms, extra_options=SETTINGS)
    model, output = options.model.resolve(), options.output.resolve()
    feeds = FeedReader(options.data.resolve())
    # It leaves files in the working directory.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        quark.ModelQuantizer(config).quantize_model(str(model), str(output), feeds)


if __name__ == "__main__":
    main()
