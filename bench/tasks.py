"""What each kind of model is for, and how well a model does it in ONNX Runtime."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import oracle
from oracle import Array

WHISPER_PROMPT = 4  # start, language, task, no timestamps
MAX_WHISPER_TOKENS = 96
NORMAL_95 = 1.645

Figures = dict[str, float]


@dataclass(frozen=True)
class Task:
    """`answer` takes the models and their folders. `score` takes its result, the float models'
    and the last folder, and gives at least the figure `metric`."""

    metric: str
    answer: Callable[[list[Path], list[Path]], Array]
    score: Callable[[Array, Array, Path], Figures]


def each_feed(digest: Callable[[oracle.Tensors, Array], Array]) -> Callable[..., Array]:
    """Answers with a digest of the first output for each feed."""

    def answer(models: list[Path], folders: list[Path]) -> Array:
        session = oracle.open_session(models[0])
        feeds = oracle.read_feeds(folders[0] / "eval")
        return np.concatenate([digest(feed, session.run(None, feed)[0]) for feed in feeds])

    return answer


def sqnr(found: Array, expected: Array) -> float:
    return oracle.worst_sqnr([{"answers": expected}], [{"answers": found}])


def margin(samples: Array) -> float:
    """Half the width of a 90% interval for their mean."""
    return NORMAL_95 * float(samples.std(ddof=1)) / math.sqrt(len(samples))


def score_classes(logits: Array, expected: Array, folder: Path) -> Figures:
    """The margin of top-1 is that of its difference to float's."""
    classes, exact = logits.argmax(axis=1), expected.argmax(axis=1)
    labels = np.loadtxt(folder / "labels.txt")
    right, agrees = 100.0 * (classes == labels), 100.0 * (classes == exact)
    return {
        "metric": float(right.mean()),
        "metric_margin": margin(right - 100.0 * (exact == labels)),
        "agreement": float(agrees.mean()),
        "agreement_margin": margin(agrees),
        "sqnr": sqnr(logits, expected),
    }


def embed(feed: oracle.Tensors, states: Array) -> Array:
    """The mean of a sentence's tokens, at unit length."""
    sums = (states * feed["attention_mask"][..., None]).sum(axis=1)
    units: Array = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return units


def ranks(values: Array) -> Array:
    """Equal values share the mean of their ranks."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    means: Array = np.cumsum(counts) - (counts - 1) / 2
    return means[groups]


def score_pairs(embeddings: Array, expected: Array, folder: Path) -> Figures:
    cosines = (embeddings[0::2] * embeddings[1::2]).sum(axis=1)
    spearman = np.corrcoef(ranks(cosines), ranks(np.loadtxt(folder / "labels.txt")))[0, 1]
    return {"metric": 100 * float(spearman), "sqnr": sqnr(embeddings, expected)}


def predict(feed: oracle.Tensors, logits: Array) -> Array:
    """For each token but the first: its negative log-likelihood, and the likeliest token."""
    targets, rows = feed["input_ids"][0, 1:], logits[0, :-1]
    rows = rows - rows.max(axis=1, keepdims=True)
    losses = np.log(np.exp(rows).sum(axis=1)) - rows[np.arange(len(targets)), targets]
    return np.stack([losses, rows.argmax(axis=1)], axis=1)


def score_predictions(found: Array, expected: Array, _: Path) -> Figures:
    agreement = 100 * float(np.mean(found[:, 1] == expected[:, 1]))
    return {"metric": math.exp(found[:, 0].mean()), "agreement": agreement}


def transcribe(models: list[Path], folders: list[Path]) -> Array:
    """Greedy decoding. The token after the last of the vocabulary ends the text."""
    encoder, decoder = map(oracle.open_session, models)
    vocabulary = json.loads((folders[1] / "vocabulary.json").read_text())
    prompt = next(oracle.read_feeds(folders[1] / "calib"))["input_ids"][0, :WHISPER_PROMPT]
    texts = []
    for feed in oracle.read_feeds(folders[0] / "eval"):
        states, tokens = encoder.run(None, feed)[0], list(prompt)
        while len(tokens) < MAX_WHISPER_TOKENS:
            step = {"input_ids": np.array([tokens]), "encoder_hidden_states": states}
            token = decoder.run(None, step)[0][0, -1, : len(vocabulary) + 1].argmax()
            if token == len(vocabulary):
                break
            tokens.append(token)
        texts.append("".join(vocabulary[token] for token in tokens[WHISPER_PROMPT:]))
    return np.array(texts)


def edit_distance(said: list[str], heard: list[str]) -> int:
    costs = list(range(len(heard) + 1))
    for word in said:
        above, costs = costs, [costs[0] + 1]
        for place, other in enumerate(heard):
            costs.append(min(above[place] + (word != other), above[place + 1] + 1, costs[-1] + 1))
    return costs[-1]


def score_transcripts(texts: Array, _: Array, folder: Path) -> Figures:
    truth = (folder / "labels.txt").read_text(encoding="utf-8").splitlines()
    said, heard = ([re.findall(r"[\w']+", t.lower()) for t in part] for part in (truth, texts))
    return {"metric": 100 * sum(map(edit_distance, said, heard)) / sum(map(len, said))}


CLASSES = Task("Top-1 (%)", each_feed(lambda _, logits: logits), score_classes)
SIMILARITY = Task("Spearman (%)", each_feed(embed), score_pairs)
PERPLEXITY = Task("Perplexity", each_feed(predict), score_predictions)
TRANSCRIPTION = Task("Word errors (%)", transcribe, score_transcripts)
