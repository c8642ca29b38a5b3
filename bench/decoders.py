"""Decoders with a key-value cache, run a token at a time on one thread."""

import json
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import oracle
from oracle import Array, Tensors

# isort: split
import onnxruntime_genai as genai

PROMPT, STEPS = 32, 48  # tokens
TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int8)": np.int8}

# Reads a prompt, and then makes a token each time it is advanced.
Decoder = Callable[[Array], Iterator[None]]


class Session:
    """A folder's model in plain ONNX Runtime."""

    def __init__(self, folder: Path, heads: int, head_size: int) -> None:
        self.session = oracle.open_session(folder / "model.onnx", threads=1)
        self.types = {each.name: each.type for each in self.session.get_inputs()}
        self.outputs = [each.name for each in self.session.get_outputs()]
        self.empty = {
            name: np.zeros((1, heads, 0, head_size), TYPES[kind])
            for name, kind in self.types.items()
            if name.startswith("past")
        }

    def run(self, tokens: Array, cache: Tensors) -> tuple[Array, Tensors]:
        """The logits of these tokens, and the cache with them in it."""
        past = next(iter(cache.values())).shape[2]
        total = past + len(tokens)
        feed = {
            "input_ids": tokens[None],
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(past, total)[None],
        }
        feed = {name: array for name, array in feed.items() if name in self.types} | cache
        results = dict(zip(self.outputs, self.session.run(None, feed), strict=True))
        cache = {name: results[name.replace("past_key_values", "present")] for name in cache}
        return results["logits"][0], cache

    def log_probabilities(self, tokens: Array) -> Array:
        """The second half of the tokens reads the first from the cache."""
        first, cache = self.run(tokens[: len(tokens) // 2], self.empty)
        second, _ = self.run(tokens[len(tokens) // 2 :], cache)
        logits = np.concatenate([first, second]).astype(np.float32)
        logits -= logits.max(-1, keepdims=True)
        result: Array = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
        return result

    def __call__(self, prompt: Array) -> Iterator[None]:
        logits, cache = self.run(prompt, self.empty)
        while True:
            yield
            logits, cache = self.run(logits[-1:].argmax(-1), cache)


def in_genai(folder: Path) -> Decoder:
    config = genai.Config(str(folder))
    options = {"intra_op_num_threads": 1, "inter_op_num_threads": 1}
    config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    model = genai.Model(config)

    def decode(prompt: Array) -> Iterator[None]:
        parameters = genai.GeneratorParams(model)
        length = PROMPT + STEPS + 2
        parameters.set_search_options(do_sample=False, min_length=length, max_length=length)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(prompt)
        while True:
            generator.generate_next_token()
            yield

    return decode


def time_a_token(decoder: Decoder, tokens: Array) -> float:
    """The median, in milliseconds of the processor."""
    steps = decoder(tokens[:PROMPT])
    next(steps)
    times = []
    for _ in range(STEPS):
        start = time.process_time()
        next(steps)
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def race(decoders: Mapping[str, Decoder], tokens: Array, rounds: int) -> dict[str, float]:
    """Each one's best round. Taking turns spreads any drift of the machine over all."""
    turns = [
        {name: time_a_token(decoder, tokens) for name, decoder in decoders.items()}
        for _ in range(rounds)
    ]
    return {name: min(turn[name] for turn in turns) for name in decoders}


def divergence(expected: list[Array], session: Session, windows: list[Array]) -> float:
    """The mean KL(float || quantized) of a token, given float's log-probabilities."""
    sums = [
        (np.exp(ours) * (ours - session.log_probabilities(window))).sum(-1, dtype=np.float64)
        for ours, window in zip(expected, windows, strict=True)
    ]
    return float(np.mean(sums))
