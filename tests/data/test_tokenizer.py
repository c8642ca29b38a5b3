"""qtool's ids against those of the `tokenizers` package."""

import json

import pytest
from support import tokenizing
from support.tokenizing import FAMILIES, echo, expected_rows, rows_of, texts


def save_samples(qtool, samples):
    records = (
        {"text": each} if isinstance(each, str) else {"text": each[0], "text_pair": each[1]}
        for each in samples
    )
    return qtool.save_text("".join(json.dumps(record) + "\n" for record in records), ".jsonl")


def check(qtool, tokenizer, samples):
    tokenizing.install(qtool.folder, tokenizer)
    found = rows_of(qtool, save_samples(qtool, samples))
    for sample, row, expected in zip(
        samples, found, expected_rows(tokenizer, samples), strict=True
    ):
        assert row == expected, sample


def singles_and_pairs():
    return [*texts(150), *zip(texts(30, 2), texts(30, 3), strict=True)]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("in_version", [dict, tokenizing.as_version_2])
def test_the_ids_are_the_same(qtool, family, in_version):
    check(qtool, in_version(FAMILIES[family]()), singles_and_pairs())


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
)
def test_each_way_to_split(qtool, behavior, invert):
    split = tokenizing.part("Split", pattern={"Regex": r"[\st]"}, behavior=behavior, invert=invert)
    check(qtool, tokenizing.bert() | {"pre_tokenizer": split}, texts(80))


@pytest.mark.parametrize("length", [8, 9, 16])
def test_truncation_and_padding_follow_the_file(qtool, length):
    check(qtool, tokenizing.bert() | tokenizing.of_length(length), singles_and_pairs())


def test_a_word_as_long_as_a_book_takes_little_time(qtool):
    tokenizer, text = FAMILIES["llama_2"](), "the cat " * 50_000
    tokenizing.install(qtool.folder, tokenizer)
    words = [qtool.save_model(echo()), "-d", save_samples(qtool, [text]), "-o", "ids.npz"]
    qtool.capped("run", *words, status=0)


GROWING = {"type": "Replace", "pattern": {"String": "a"}, "content": "aaaa"}


@pytest.mark.parametrize(
    "changes, status, message",
    [
        ({"normalizer": {"type": "Nmt"}}, 4, "the normalizer 'Nmt'"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, 4, "pre_tokenizer 'UnicodeScripts'"),
        ({"post_processor": {"type": "Other"}}, 4, "post_processor 'Other'"),
        ({"model": {"type": "WordLevel", "vocab": {}}}, 4, "the model 'WordLevel'"),
        ({"model": {"vocab": {}, "merges": [], "dropout": 0.1}}, 4, "'dropout'"),
        ({"truncation": {"direction": "Left", "max_length": 8}}, 4, "direction 'Left'"),
        ({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}}, 4, "the pattern '('"),
        ({"normalizer": {"type": "Sequence", "normalizers": [GROWING] * 40}}, 4, "times as long"),
        ({"model": {"vocab": {"a": 0}, "merges": ["a b"]}}, 3, "merge 1"),
        ({"model": {"vocab": {"a": -1}, "merges": []}}, 3, "an id in its vocab"),
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "////"}}, 3, "damaged"),
        ({"novelty": {}}, 4, "the part 'novelty'"),
        ({"model": None}, 3, "has no model"),
    ],
)
def test_what_is_unknown_or_damaged_is_named(qtool, changes, status, message):
    tokenizing.install(qtool.folder, tokenizing.bert() | changes)
    words = [qtool.save_model(echo()), "-d", save_samples(qtool, ["a cat"]), "-o", "ids.npz"]
    assert message in qtool.capped("run", *words, status=status).stderr
