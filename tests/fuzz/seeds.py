"""Sorts the small files that the tests wrote into a folder of seeds for each fuzz target.

Usage: seeds.py TEST_FILES SEEDS
"""

import hashlib
import sys
from collections import defaultdict
from pathlib import Path

MOST_BYTES = 32768
MOST_SEEDS = 1500
BY_START = {
    b"QTSTATS\n": ["statistics"],
    b'{"qtool_tune_log"': ["records"],
}
BY_ENDING = {
    ".onnx": ["model", "run"],
    ".yaml": ["qconfig"],
    ".npy": ["arrays"],
    ".npz": ["arrays"],
    ".pb": ["arrays"],
    ".report.json": ["records"],
    ".csv": ["tables", "records"],
    ".tsv": ["tables", "records"],
    ".txt": ["tables", "records"],
    ".json": ["tables"],
    ".jsonl": ["tables"],
    ".png": ["media"],
    ".jpg": ["media"],
    ".wav": ["media"],
}


def targets_for(name, contents):
    found = [targets for start, targets in BY_START.items() if contents.startswith(start)]
    found += [targets for ending, targets in BY_ENDING.items() if name.lower().endswith(ending)]
    return found[0] if found else []


def digest(contents):
    return hashlib.sha1(contents).hexdigest()


def main(test_files, folder):
    seeds = defaultdict(set)
    for path in test_files.rglob("*"):
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= MOST_BYTES:
            contents = path.read_bytes()
            for target in targets_for(path.name, contents):
                seeds[target].add(contents)
    for target, found in seeds.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for contents in sorted(found, key=digest)[:MOST_SEEDS]:
            (folder / target / digest(contents)).write_bytes(contents)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
