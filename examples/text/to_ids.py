"""Turns a sentence on each line of standard input into JSON Lines of token ids, for qtool.

Usage: to_ids.py TOKENIZER_JSON < sentences.txt > ids.jsonl
"""

import json
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

TRUNCATION = {"max_length": 128, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}


def main(tokenizer_file: str) -> None:
    settings = json.loads(Path(tokenizer_file).read_bytes())
    # The file may pad every sentence to one length, and the padding would count as text.
    tokenizer = Tokenizer.from_str(
        json.dumps(settings | {"padding": None, "truncation": TRUNCATION})
    )
    # From version 1 on, a tokenizer is compiled before use.
    encoder: Any = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    for line in sys.stdin:
        if line.strip():
            print(json.dumps({"input_ids": encoder.encode(line.strip()).ids}))


if __name__ == "__main__":
    main(*sys.argv[1:])
