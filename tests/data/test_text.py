"""Raw text in JSON, tables and plain files."""

import csv
import json

import pytest
from support import tokenizing, transformers
from support.tokenizing import echo, expected_rows, rows_of

LINES = ['The cat\'s mat, "naïve"', "# 3.14 on a mat; they'll", "don't"]
PAIRS = list(zip(LINES, reversed(LINES), strict=True))


@pytest.fixture
def bert(qtool):
    return tokenizing.install(qtool.folder, tokenizing.bert())


def with_data(qtool, section):
    return ["-c", qtool.save_text(f"data: {section}")]


@pytest.mark.parametrize(
    "document",
    [LINES, [{"text": line, "label": 1} for line in LINES], {"data": [{"Text": t} for t in LINES]}],
)
def test_json_documents(qtool, bert, document):
    data = qtool.save_text(json.dumps(document, indent=1), ".json")
    assert rows_of(qtool, data) == expected_rows(bert, LINES)


def test_ids_beside_the_text_are_taken_as_they_are(qtool):
    (qtool.folder / "tokenizer.json").write_text("damaged, and never read")
    data = qtool.save_text('{"text": "a cat", "input_ids": [7, 8]}', ".jsonl")
    assert rows_of(qtool, data) == [([7, 8], [0, 0], [1, 1])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "header, delimiter, section",
    [
        (["label", "Text", "text_pair"], ",", "{}"),
        (["label", "first", "second"], ";", "{text: {columns: [first, second]}}"),
        (None, ",", "{text: {columns: [2, 3]}}"),
    ],
)
def test_tables(qtool, bert, header, delimiter, section, encoding):
    with (qtool.folder / "pairs.csv").open("w", newline="", encoding=encoding) as file:
        rows = [header] * bool(header) + [[1, *pair] for pair in PAIRS] + [[]]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    assert rows_of(qtool, "pairs.csv", *with_data(qtool, section)) == expected_rows(bert, PAIRS)


@pytest.mark.parametrize(
    "table, section, message",
    [
        ("text,label\na cat, a mat,1", "{}", "quote texts"),
        ("text,label\n,1", "{}", "column 1 is empty"),
        ("sentence\na cat", "{text: {columns: sentences}}", "no header with 'sentences'"),
        ("q,a,label\na cat,a mat,1", "{}", "columns 'q', 'a'; name one"),
        ("a cat,a mat,4.5\na mat,a cat,1", "{}", "{text: {columns: [1]}}"),
        ("a cat\na mat, a cat\na mat", "{}", "the first row has 1"),
    ],
)
def test_a_table_that_does_not_fit_says_why(qtool, bert, table, section, message):
    words = [qtool.save_model(echo()), "-d", qtool.save_text(table, ".csv"), "-o", "ids.npz"]
    assert message in qtool("run", *words, *with_data(qtool, section), status=3).stderr


@pytest.mark.parametrize(
    "header, delimiter",
    [(["stars", "Review Text", "mood"], ","), (["a", "sentence", "b"], "\t"), (None, ";")],
)
def test_the_one_column_of_sentences_is_the_text(qtool, bert, header, delimiter):
    """Its stars would pass for token ids."""
    with (qtool.folder / "reviews.csv").open("w", newline="") as file:
        rows = [header] * bool(header) + [[5, line, "glad"] for line in LINES]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    assert rows_of(qtool, "reviews.csv") == expected_rows(bert, LINES)


def test_the_one_field_of_sentences_is_the_text(qtool, bert):
    records = [{"mood": "glad", "review": line, "stars": 5} for line in LINES]
    for text in ("\n".join(map(json.dumps, records)), json.dumps({"data": records})):
        assert rows_of(qtool, qtool.save_text(text, ".json")) == expected_rows(bert, LINES)


def test_ids_with_a_label_in_words_are_no_text(qtool, bert):
    data = qtool.save_text("17,18,19,so so\n19,18,17,so so", ".csv")
    assert [each for ids, *_ in rows_of(qtool, data) for each in ids] == [17, 18, 19, 19, 18, 17]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\n \n"])
def test_an_encoder_takes_a_line_at_a_time(qtool, bert, end):
    (qtool.folder / "lines.txt").write_bytes(end.join(LINES).encode())
    assert rows_of(qtool, "lines.txt") == expected_rows(bert, LINES)


def test_a_decoder_takes_windows_and_loses_no_token(qtool):
    tokenizer, text = tokenizing.llama_3(), "\n".join(LINES * 9)
    tokenizing.install(qtool.folder, tokenizer)
    rows = rows_of(qtool, qtool.save_text(text, ".txt"), *with_data(qtool, "{text: {window: 16}}"))
    assert {(ids[0], len(ids)) for ids, *_ in rows[:-1]} == {(1, 16)}
    assert [each for ids, *_ in rows for each in ids[1:]] == expected_rows(tokenizer, [text])[0][0][
        1:
    ]


@pytest.mark.parametrize("stated, longest", [(8, 8), (1e30, None)])
def test_no_row_is_longer_than_the_model_takes(qtool, bert, stated, longest):
    (qtool.folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": stated}))
    text = " ".join(LINES[:4])
    ((whole, *_),) = expected_rows(bert, [text])
    for data in (qtool.save_text(json.dumps([text]), ".json"), qtool.save_text(text, ".txt")):
        assert max(len(ids) for ids, *_ in rows_of(qtool, data)) == (longest or len(whole))


@pytest.mark.parametrize(
    "name, config",
    [
        ("config.json", {"n_positions": 8}),
        ("config.json", {"max_position_embeddings": 8, "model_type": "bert"}),
        ("config.json", {"max_position_embeddings": 10, "model_type": "xlm-roberta"}),
        ("genai_config.json", {"model": {"context_length": 8}}),
    ],
)
def test_no_row_is_longer_than_the_model_has_positions(qtool, bert, name, config):
    (qtool.folder / "tokenizer_config.json").write_text('{"model_max_length": 12}')
    (qtool.folder / name).write_text(json.dumps(config))
    text = " ".join(LINES)
    for data in (qtool.save_text(text, ".txt"), qtool.save_text(json.dumps([text]), ".json")):
        assert max(len(ids) for ids, *_ in rows_of(qtool, data)) == 8
    done = qtool("run", qtool.save_model(echo()), "-d", data, "-o", "ids.npz")
    assert "cut to 8 tokens, for which the model's config has positions" in done.stderr


def test_a_fixed_length_keeps_the_special_tokens(qtool, bert):
    data = qtool.save_text(json.dumps(LINES), ".json")
    expected = expected_rows(bert | tokenizing.of_length(8), LINES)
    assert rows_of(qtool, data, model=echo([1, 8])) == expected


def test_a_folder_of_text_and_a_list_of_files(qtool, bert):
    (qtool.folder / "texts").mkdir()
    for name, line in zip(["a", "b", "c", "README"], [*LINES, "Not data"], strict=True):
        (qtool.folder / f"texts/{name}.txt").write_text(line)
    listing = qtool.save_text("texts/a.txt\ntexts/b.txt\ntexts/c.txt", ".txt")
    assert rows_of(qtool, "texts") == rows_of(qtool, listing) == expected_rows(bert, LINES)


@pytest.mark.parametrize("name, text", [("a.txt", "Prose."), ("a.jsonl", '{"text": "Prose."}')])
def test_text_without_a_tokenizer_says_what_to_do(qtool, name, text):
    (qtool.folder / "texts").mkdir()
    (qtool.folder / "texts" / name).write_text(text)
    for data in ("texts", f"texts/{name}"):
        done = qtool("run", qtool.save_model(echo()), "-d", data, "-o", "ids.npz", status=3)
        assert "tokenizer.json beside the model, or data.text.tokenizer" in done.stderr


def test_a_prepared_model_finds_its_tokenizer_from_elsewhere(qtool):
    for folder in ("own", "prepared"):
        (qtool.folder / folder).mkdir()
    tokenizing.install(qtool.folder / "own", tokenizing.bert())
    model, data = qtool.save_model(transformers.encoder()[0]), qtool.save_text(LINES[0], ".txt")
    options = with_data(qtool, "{text: {tokenizer: own}}")
    qtool("quantize", model, *options, "-d", data, "-o", "whole.onnx")
    qtool("prepare", model, *options, "-o", "prepared/p.onnx")
    qtool("calibrate", "prepared/p.onnx", "-d", data, "-o", "stats")
    qtool("convert", "prepared/p.onnx", "-s", "stats", "-o", "steps.onnx")
    assert (qtool.folder / "steps.onnx").read_bytes() == (qtool.folder / "whole.onnx").read_bytes()


@pytest.mark.parametrize("first", ["texts", "See notes.txt", "# A title"])
def test_prose_may_start_like_a_list(qtool, bert, first):
    (qtool.folder / "texts").mkdir()
    data = qtool.save_text("\n".join([first, *LINES]), ".txt")
    assert rows_of(qtool, data) == expected_rows(bert, [first, *LINES])


def test_prose_that_is_taken_for_a_list_says_what_to_do(qtool, bert):
    words = [qtool.save_model(echo()), "-d", qtool.save_text("See notes.txt", ".txt")]
    assert '{"text": ...}' in qtool("run", *words, "-o", "ids.npz", status=3).stderr


def test_quoted_numbers_are_text_only_beside_words(qtool, bert):
    assert rows_of(qtool, qtool.save_text('["7", "8"]', ".json")) == [([7, 8], [0, 0], [1, 1])]
    mixed = qtool.save_text('["7", "cat"]', ".json")
    assert rows_of(qtool, mixed) == expected_rows(bert, ["7", "cat"])


def statistics_of(qtool, data):
    """Their header has the data's fingerprint, which --resume compares."""
    if not (qtool.folder / "p.onnx").exists():
        qtool("prepare", qtool.save_model(transformers.encoder()[0]), "-o", "p.onnx")
    qtool("calibrate", "p.onnx", "-d", data, "-o", "stats", "--max-feeds", "3")
    return (qtool.folder / "stats").read_bytes()


@pytest.mark.parametrize(
    "text, ending, is_used",
    [("cat", ".txt", True), ('"cat"', ".jsonl", True), ('{"input_ids": [7]}', ".jsonl", False)],
)
def test_the_fingerprint_covers_the_tokenizer_where_it_is_used(qtool, bert, text, ending, is_used):
    data = qtool.save_text(text, ending)
    before = statistics_of(qtool, data)
    with (qtool.folder / "tokenizer.json").open("a") as file:
        file.write("\n")
    assert (statistics_of(qtool, data) != before) == is_used


def test_max_feeds_takes_the_whole_text_s_first_windows(qtool):
    tokenizing.install(qtool.folder, tokenizing.llama_3())
    data = qtool.save_text("\n".join(LINES * 300), ".txt")
    model = qtool.save_model(transformers.encoder()[0])
    options = with_data(qtool, "{text: {window: 8}}")
    rows = rows_of(qtool, qtool.save_text("\n".join(LINES * 9), ".txt"), *options)[:3]
    ids = qtool.save_text(json.dumps([{"input_ids": row[0]} for row in rows]), ".json")
    qtool("quantize", model, *options, "-d", data, "--max-feeds", "3", "-o", "text.onnx")
    qtool("quantize", model, *options, "-d", ids, "-o", "ids.onnx")
    assert (qtool.folder / "text.onnx").read_bytes() == (qtool.folder / "ids.onnx").read_bytes()
