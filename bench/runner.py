"""Run a model on a folder of .npz feeds in one runtime, with the Python that has that runtime.

Exits with 1 if the runtime refuses the model, or if QNN leaves a node to the CPU. The figures
that follow such a list of nodes were taken with those nodes on the CPU.
"""

import argparse
import sys
from pathlib import Path

import oracle
from engines import ENGINES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("model", type=Path)
    parser.add_argument("feeds", type=Path, help="a folder")
    parser.add_argument("-o", "--output", type=Path, help="a folder for each feed's outputs")
    parser.add_argument("--float", type=Path, help="print the worst output's dB against this model")
    parser.add_argument("--max-feeds", type=int)
    options = parser.parse_args()
    files = oracle.feed_files(options.feeds)[: options.max_feeds]
    feeds = [oracle.read_tensors(file) for file in files]
    oracle.limit_threads(1)
    try:
        loaded = ENGINES[options.engine](options.model)
        for name, op_type in loaded.refused.items():
            print(f"left to the CPU: {op_type} {name}")
        results = [loaded.run(feed) for feed in feeds]
    except Exception as error:  # the runtimes' errors share no narrower base class
        print(f"refused: {error}")
        return 1
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)
        for file, result in zip(files, results, strict=True):
            oracle.write_tensors(options.output / file.name, result)
    if options.float:
        expected = oracle.run(options.float, feeds)
        print(f"worst output: {oracle.worst_sqnr(expected, results):.1f} dB")
    return 1 if loaded.refused else 0


if __name__ == "__main__":
    sys.exit(main())
