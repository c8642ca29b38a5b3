"""Run a model in ONNX Runtime on every feed, and write down the seconds that the feeds took."""

import time

import oracle
from peer import peer_parser


def main() -> None:
    options = peer_parser(__doc__).parse_args()
    session = oracle.open_session(options.model, options.threads)
    start = time.perf_counter()
    for feed in oracle.read_feeds(options.data):
        session.run(None, feed)
    options.output.write_text(f"{time.perf_counter() - start}\n")


if __name__ == "__main__":
    main()
