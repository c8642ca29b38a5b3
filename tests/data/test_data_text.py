"""JSON, JSON Lines, CSV and TSV, and the inputs that they lack."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.builder import Builder
from support.feeds import Reading, echo, same

ROWS = np.float32([[1.5, -2, 1234.25], [0.125, 5, 6], [7, 0.5, -9]])
FEATURES = echo(x=["n", 3])
CLEAN = "a,b,c\n1.5,-2,1234.25\n0.125,5,6\n7,0.5,-9\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
RECORDS = [{"x": row} for row in ROWS.tolist()]
LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)

TABLES = {
    "clean": CLEAN,
    "no header": CLEAN[6:],
    "label last, no header": CLEAN[6:].replace("\n", ",Iris setosa\n"),
    "decimal commas": GERMAN,
    "grouped digits": GERMAN.replace("1234", "1.234"),
    "spaces in digits": GERMAN.replace("1234", "1\u202f234"),
    "quoted": '"a","b","c"\n"1.5","-2","1,234.25"\n"0.125", "5",="6"\n"7","50%","(9)"',
    "tabs": CLEAN.replace(",", "\t"),
    "pipes and blanks": CLEAN.replace(",", " | "),
    "spaces": "# a b c\n" + CLEAN[6:].replace(",", "  "),
    "separator line": "sep=;\n" + GERMAN,
    "title": "Samples,,\nExported,2024,\n,,\n" + CLEAN,
    "year as a title": "2024\n\n" + CLEAN,
    "blank rows and columns": "".join(f",{line},,\n\n,,,\n" for line in CLEAN.splitlines()),
    "header again": CLEAN.replace("\n7", "\na,b,c\n7"),
    "footer": CLEAN + "Total,3.5,1231.25\nSource: a survey\n",
    "empty column, no header": CLEAN[6:].replace(",", ",,"),
    "full width and trailing minus": CLEAN.replace("1.5", "\uff11\uff0e\uff15").replace("-2", "2-"),
    "currencies": CLEAN.replace("-2", "-$2")
    .replace("1234", "\u00a31'234")
    .replace(",6", ",6 \u20ac"),
    "minus signs": CLEAN.replace("-", "\u2212"),
    "pandas": ",0,1,2\n0,1.5,-2,1234.25\n1,0.125,5,6\n2,7,0.5,-9\n",
    "labels": 'ID,a,b,c,Label,note\n1,1.5,-2,1234.25,0,"x,\n""y"""\n'
    "2,.125,5,6,1,z\n3,7,5e-1,-9,0,\n",
    "numbered": "X_0,X_1,X_2,other\n1.5,-2,1234.25,0\n0.125,5,6,0\n7,0.5,-9,0\n",
    "lists": 'x,label\n"[1.5, -2, 1234.25]",1\n[0.125 5 6],1\n7 0.5 -9,0\n',
}
DOCUMENTS = {
    "lines": LINES,
    "blank lines and commas": LINES.replace("\n", ",\n\n"),
    "list": json.dumps(RECORDS, indent=2),
    "indented records": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "stack": json.dumps({"x": ROWS.tolist(), "label": ["a", "b", "c"]}),
    "fenced": f"```json\n{LINES}```\n",
    "bare": json.dumps(ROWS.tolist()),
    "bare lines": "\n".join(map(json.dumps, ROWS.tolist())),
    "wrapped": json.dumps({"version": 1, "data": RECORDS}),
    "pandas": json.dumps({"x": dict(enumerate(ROWS.tolist()))}),
    "by hand": '// samples\n[{"X": [1.5, -2, "1234.25",]}, /* ] */ ' + json.dumps(RECORDS)[30:],
}


def read(qtool, model, text, ending, *words, **options):
    return Reading(qtool, model, qtool.save_text(text, ending), *words, **options)


@pytest.mark.parametrize("form", TABLES)
def test_tables_as_people_save_them(qtool, form):
    (feed,) = read(qtool, FEATURES, TABLES[form], ".csv").feeds
    same(feed["x"], ROWS)


@pytest.mark.parametrize("form", DOCUMENTS)
def test_json_as_people_save_it(qtool, form):
    same(read(qtool, FEATURES, DOCUMENTS[form], ".json")["x"], ROWS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_encodings_and_line_ends(qtool, tmp_path, encoding, line_end):
    for name, text in [("a.jsonl", LINES.replace("x", "é€")), ("a.tsv", "é€\n" + CLEAN[6:])]:
        text = text.replace(",", " ") if name == "a.tsv" else text
        (tmp_path / name).write_bytes(text.replace("\n", line_end).encode(encoding))
        same(Reading(qtool, echo(**{"é€": ["n", 3]}), name)["é€"], ROWS)


def test_a_character_may_straddle_the_pieces_in_which_utf_8_is_checked(qtool, tmp_path):
    (tmp_path / "a.json").write_bytes((" " * (2**20 - 3) + '{"€": [1, 2, 3]}').encode())
    same(
        Reading(qtool, echo(**{"€": ["n", 3], "b": [1]}), "a.json", fill={"b": 0})["€"],
        np.float32([[1, 2, 3]]),
    )


@pytest.mark.parametrize(
    ("text", "ending", "words"),
    [
        ("a;b;c\n1;2;3\n1,234;5;6\n", ".csv", [":3", "'1,234'", "data.table.decimal"]),
        (CLEAN.replace(",5,", ",N/A,"), ".csv", [":3", "column 2 ('b')", "'N/A'"]),
        (CLEAN.replace(",5,", ",,"), ".csv", [":3", "column 2", "empty"]),
        (CLEAN[6:].replace("1.5,-2", "x,y"), ".csv", [":1", "column 1"]),
        (CLEAN.replace("0.125", "0,125"), ".csv", [":3", "4 cells"]),
        ("a,b\n1,2\n", ".csv", ["[n, 3]", "[2]"]),
        ("a,b,c\n", ".csv", ["only a header"]),
        ("1,,2,3\n" * 50 + "1,9,2,3", ".csv", [":51", "column 2"]),
        ("sentence\nhello\n", ".tsv", ["no numbers"]),
        ("a,b,c\n\0\1\2", ".csv", ["not text"]),
        (LINES.replace("5.0, 6.0]}", "5.0"), ".jsonl", [":2", "not valid JSON"]),
        (LINES.replace("5.0, ", ""), ".jsonl", [":2", "'x'", "[n, 3]", "[2]"]),
        (LINES.replace("5.0", "null"), ".jsonl", [":2", "null"]),
        ('{"x": [1, 2, 3]}\n{"x": null}', ".jsonl", [":2", "'x' has null"]),
        ('{"x": "hello"}', ".json", ["'hello'", "token ids"]),
        (json.dumps(RECORDS)[:-1], ".json", ["not valid JSON"]),
        ("[" * 1000, ".json", ["not valid JSON"]),
        ("", ".jsonl", ["no samples"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_text_gets_its_cause(qtool, text, ending, words):
    assert read(qtool, FEATURES, text, ending, status=3).says(ending, *words)


def test_options_settle_what_is_ambiguous(qtool):
    text = "a;b;c;d\n1,234;5;6;7\n"
    for decimal, first in [(",", 1.234), (".", 1234)]:
        options = {"decimal": decimal, "columns": ["D", "a", "b"]}
        same(read(qtool, FEATURES, text, ".csv", table=options)["x"], np.float32([[7, first, 5]]))


@pytest.mark.parametrize("line", [0, 1, 2])
def test_skip_bad_loses_only_the_broken_line(qtool, line):
    lines = LINES.splitlines()
    lines[line] = lines[line][:-5]
    reading = read(qtool, FEATURES, "\n".join(lines), ".jsonl", "--skip-bad")
    same(reading["x"], np.delete(ROWS, line, axis=0))
    assert reading.says("skipped 1", f".jsonl:{line + 1}")


def test_python_s_nan_and_infinity_are_read(qtool):
    row = [float("nan"), float("inf"), -float("inf")]
    same(read(qtool, FEATURES, json.dumps({"x": row}), ".json")["x"], np.float32([row]))


def test_columns_go_to_the_inputs_that_they_name(qtool):
    model = echo(age=(np.int64, ["n", 1]), body_height=["n"])
    reading = read(qtool, model, "Body Height,name,AGE\n1.5,a,30\n1.75,b,41\n", ".csv")
    same(reading["age"], np.int64([[30], [41]]))
    same(reading["body_height"], np.float32([1.5, 1.75]))


@pytest.mark.parametrize(("header", "warns"), [("x_1,x_2,x_10", False), ("x_1,x_10,x_2", True)])
def test_numbered_columns_out_of_order_get_a_warning(qtool, header, warns):
    reading = read(qtool, FEATURES, header + CLEAN[5:], ".csv")
    same(reading["x"], ROWS)
    assert reading.says("warning", "'x_10' comes before 'x_2'") == warns


def test_rows_fill_a_fixed_batch(qtool):
    same(read(qtool, echo(x=[2, 3]), LINES, ".jsonl")["x"], ROWS[[0, 1, 2, 2]])
    same(read(qtool, echo(x=[1, 3, 1, 1]), CLEAN, ".csv")["x"], ROWS[..., None, None])


def test_rows_of_half_bytes_fill_a_batch(qtool):
    net = Builder(21)
    net.inputs.append(helper.make_tensor_value_info("x", TensorProto.INT4, [4, 3]))
    net.output(net.Cast("x", to=TensorProto.FLOAT, outputs=["x_out"]), 2)
    reading = read(qtool, net.model(), "1,2,3\n-4,5,6\n7,-8,0\n", ".csv")
    assert reading["x"].tolist() == [[1, 2, 3], [-4, 5, 6], [7, -8, 0], [7, -8, 0]]


def text_model(length):
    names = ["input_ids", "attention_mask", "token_type_ids", "position_ids"]
    return echo(**dict.fromkeys(names, (np.int64, ["batch", length])))


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ('{"input_ids": [5, 6], "text": "a"}\n{"input_ids": [1, 2, 3, 4, 5]}', ".jsonl"),
        ('{"input_ids": [[5, 6], [1, 2, 3, 4, 5]]}', ".json"),
        ('input_ids,label\n"[5, 6]",0\n1 2 3 4 5,1', ".csv"),
        ("5,6\n1,2,3,4,5", ".csv"),
    ],
)
@pytest.mark.parametrize("length", [4, "sequence"])
def test_tokens_are_padded_and_cut_and_the_mask_follows(qtool, text, ending, length):
    tokens = {"pad_id": 9} | ({} if length == 4 else {"length": 4})
    reading = read(qtool, text_model(length), text, ending, tokens=tokens)
    assert reading["input_ids"].tolist() == [[5, 6, 9, 9], [1, 2, 3, 4]]
    assert reading["attention_mask"].tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
    assert reading["token_type_ids"].tolist() == [[0] * 4] * 2
    assert reading["position_ids"].tolist() == [[0, 1, 2, 3]] * 2
    assert reading.says("filled in", "attention_mask", "token_type_ids", "position_ids")


def test_a_given_mask_is_padded_with_zeros(qtool):
    record = '{"input_ids": [5, 6], "attention_mask": [0, 1]}'
    reading = read(qtool, text_model(3), record, ".json", tokens={"pad_id": 9})
    assert reading["attention_mask"].tolist() == [[0, 1, 0]]


def test_fill_rules(qtool):
    model = echo(x=["n", 3], a=["n", 2], b=(np.int64, []), c1=(np.int32, [3]), c2=["n", "k"])
    rules = {"a": "ones", "b": 16000, "c*": "range", "c2": "empty"}
    (feed,) = read(qtool, model, CLEAN, ".csv", fill=rules).feeds
    same(feed["a"], np.ones((3, 2), np.float32))
    same(feed["b"], np.array(16000))
    same(feed["c1"], np.int32([0, 1, 2]))
    assert feed["c2"].shape == (3, 0)
    assert read(qtool, model, LINES, ".jsonl", status=3).says("'a'", "data.fill")
    assert read(qtool, model, LINES, ".jsonl", fill={"aa": "ones"}, status=2).says("'aa'", "'a'")


def test_a_cache_starts_empty_and_may_be_fed_back(qtool):
    net = Builder()
    ids = net.Cast(net.input("input_ids", ["batch", "sequence"], np.int64), to=1)
    past = net.input("past_key_values.0.key", ["batch", 1, "past", 1])
    keys = net.Unsqueeze(ids, np.int64([1, 3]))
    net.output(net.Concat(past, keys, axis=2, outputs=["present.0.key"]), 4)
    for name, length in [("attention_mask", "total"), ("position_ids", "sequence")]:
        given = net.input(name, ["batch", length], np.int64)
        net.output(net.Identity(given, outputs=[f"{name}_out"]), 2, np.int64)
    text = "[7, 8]\n[9]\n"
    alone = read(qtool, net.model(), text, ".jsonl").feeds[1]
    assert [array.ravel().tolist() for array in alone.values()] == [[9], [1], [0]]
    state = {"past_key_values.*": "present.*"}
    last = read(qtool, net.model(), text, ".jsonl", state=state).feeds[1]
    assert [array.ravel().tolist() for array in last.values()] == [[7, 8, 9], [1, 1, 1], [2]]


def test_state_starts_afresh_with_each_file(qtool, tmp_path):
    net = Builder()
    net.output(net.Add(net.input("x", [1, 3]), net.input("h", [1, 3]), outputs=["sum"]), 2)
    folder = qtool.save_feeds([{"x": ROWS}] * 4)
    reading = Reading(qtool, net.model(), folder, "-j", 3, state={"h": "sum"}, fill={"h": "ones"})
    same(reading["sum"], np.tile(1 + ROWS.cumsum(axis=0), (4, 1)))
    assert Reading(qtool, net.model(), folder, state={"h": "sun"}, status=2).says("'sum'")


@pytest.mark.parametrize(
    "table, line",
    [
        (CLEAN.replace("c\n", "c\n?,?,1\n"), 2),
        (CLEAN.replace("c\n", "c\nNA,NA,NA\n"), 2),
        ("-,n/a,1\n" + CLEAN[6:], 1),
        ("name,a,b,c\nfirst,1,,\n" + "".join(f"row,{row}\n" for row in CLEAN.split()[1:]), 2),
    ],
)
def test_a_first_row_with_gaps_is_a_bad_sample_not_a_title(qtool, table, line):
    data = qtool.save_text(table, ".csv")
    assert Reading(qtool, FEATURES, data, status=3).says(f"{data.name}:{line}: column")
    same(Reading(qtool, FEATURES, data, "--skip-bad")["x"], ROWS)


COLUMNS = [{"id": 1, "a": a, "b": b, "c": c, "kind": "cat"} for a, b, c in ROWS.tolist()]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(COLUMNS, indent=1),
        json.dumps({"data": COLUMNS}),
        "\n".join(map(json.dumps, [*COLUMNS[:2], dict(reversed(COLUMNS[2].items()))])),
        json.dumps([dict(zip("xyz", row, strict=True)) for row in ROWS.tolist()]),
    ],
)
def test_json_records_are_rows_of_named_columns(qtool, text):
    same(Reading(qtool, FEATURES, qtool.save_text(text, ".json"))["x"], ROWS)


def test_json_columns_can_be_chosen_and_may_not_be_missing(qtool):
    data = qtool.save_text(json.dumps(COLUMNS[0]), ".jsonl")
    same(Reading(qtool, FEATURES, data, table={"columns": list("cba")})["x"], ROWS[:1, ::-1])
    data = qtool.save_text(json.dumps([COLUMNS[0] | {"b": "n/a", "kind": None}, *COLUMNS]), ".json")
    assert Reading(qtool, FEATURES, data, status=3).says("no number for 'b'")
    same(Reading(qtool, FEATURES, data, "--skip-bad")["x"], ROWS)


def test_an_empty_cache_has_the_head_size_of_the_genai_config(qtool):
    """ONNX Runtime refuses any other, which would make --runtime call a sound model poor."""
    (qtool.folder / "genai_config.json").write_text('{"model": {"decoder": {"head_size": 8}}}')
    net = Builder()
    net.output(net.Identity(net.input("input_ids", ["batch", "length"], np.int64)), 2, np.int64)
    cache = net.input("past_key_values.0.key", ["batch", 3, "past", "kv_cache_dim"])
    net.output(net.Shape(cache, outputs=["shape"]), 1, np.int64)
    assert qtool.run(net.model(), {"input_ids": [[1, 2]]})["shape"].tolist() == [1, 3, 0, 8]
