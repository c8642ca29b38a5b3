"""ONNX Runtime's quantizer as most people call it: with one scale for each weight tensor."""

import oracle
from onnxruntime import quantization
from peer import FeedReader, peer_parser


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--dynamic", action="store_true", help="reads no data")
    options = parser.parse_args()
    oracle.limit_threads(options.threads)
    if options.dynamic:
        # Unsigned weights cannot overflow the sums of a CPU without VNNI.
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_dynamic(options.model, options.output, weight_type=unsigned)
    else:
        quantization.quantize_static(options.model, options.output, FeedReader(options.data))


if __name__ == "__main__":
    main()
