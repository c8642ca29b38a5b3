"""Every form of the report, with names that try to be more than text."""

import csv
import json
import re
import shutil
import unicodedata
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
import yaml
from support import generators, tokenizing
from support.browser import Browser
from support.builder import Builder
from support.reports import (
    CNN_LAYERS,
    HOSTILE_NAMES,
    by_name,
    dense_chain,
    read_report,
    rotations,
    small_cnn,
)
from support.results import confident_logits, judge, scene, speech

FORMS = ["json", "html", "md", "csv", "xml"]
COARSE = "{activation: {observer: fixed, min: -200, max: 200}}"


def write_all(qtool, net, qconfig, *options, output="out.onnx", status=0):
    reports = [word for form in FORMS for word in ["--report", f"report.{form}"]]
    model, data = qtool.save_model(net.model()), qtool.save_feeds(net.feeds(8))
    files = ["-d", data, "-c", qtool.save_text(qconfig), "-o", output]
    done = qtool("quantize", model, *files, *reports, *options, status=status)
    return done, read_report(qtool.folder / "report.json")


def write_hostile(qtool):
    net = dense_chain(HOSTILE_NAMES, output=HOSTILE_NAMES[0] + HOSTILE_NAMES[4])
    qconfig = f'modules: {{"": {COARSE}}}'
    return write_all(qtool, net, qconfig, "--min-sqnr", 99, output="<b>&\x1b.onnx", status=1)


def assert_fits_a_terminal(text):
    for line in text.split("\n"):
        assert not any(unicodedata.category(letter) in ["Cc", "Cf"] for letter in line)
        assert sum(1 + (unicodedata.east_asian_width(letter) == "W") for letter in line) <= 80


def test_names_stay_text_in_the_files(qtool):
    _, report = write_hostile(qtool)
    assert [layer["name"] for layer in report["layers"]] == HOSTILE_NAMES

    with (qtool.folder / "report.csv").open(newline="") as table:
        names = [row["name"] for row in csv.DictReader(table)]
    assert names[:4] == [*HOSTILE_NAMES[:2], "'" + HOSTILE_NAMES[2], HOSTILE_NAMES[3]]
    assert names[4].startswith("\\x1b[31m") and names[5:] == HOSTILE_NAMES[5:]

    suite = ElementTree.parse(qtool.folder / "report.xml").find("testsuite")
    assert (suite.get("name"), suite.get("tests")) == ("<b>&\\x1b.onnx", "2")
    assert HOSTILE_NAMES[0] in suite.find("testcase/failure").get("message")

    markdown = (qtool.folder / "report.md").read_text()
    assert not re.search("[<>\x1b\r\u202e]", markdown) and markdown.count("```") == 2
    prose = re.sub(r"\\.", "", re.sub("```.*```", "", markdown, flags=re.DOTALL))
    assert not re.search(r"[`\[\]]|@\w", prose)
    tables = re.findall(r"(?:^\|.*\n)+", prose, re.MULTILINE)
    assert [{line.count("|") for line in table.splitlines()} for table in tables] == [{7}, {6}]


@pytest.mark.parametrize("name", HOSTILE_NAMES, ids=range(len(HOSTILE_NAMES)))
def test_the_lines_in_the_summary_can_be_pasted_whatever_the_name(qtool, name):
    net = Builder()
    product = net.MatMul(net.input("x", [4, 16]), net.weight(16, 16), name=name)
    net.output(net.Gemm(net.Sin(product), net.weight(16, 16), name="other"), 2)
    done, report = write_all(qtool, net, f"algorithms: []\nop_types: {{MatMul: {COARSE}}}")
    assert_fits_a_terminal(done.stdout)
    lines = re.search("^extends.*?\n\n", done.stdout, re.MULTILINE | re.DOTALL).group()
    assert yaml.safe_load(lines) == yaml.safe_load(report["suggested_qconfig"])
    layers = write_all(qtool, net, lines)[1]["layers"]
    assert [layer["status"] for layer in layers] == ["float", "static"]


def test_a_name_that_is_not_utf8(qtool):
    net = dense_chain(["a", "badXXname"])
    model = qtool.fresh(".onnx")
    model.write_bytes(net.model().SerializeToString().replace(b"badXX", b"bad\xff\xc0"))
    feeds = net.feeds(8)
    path = qtool.quantize(model, feeds, f'modules: {{"bad*": {COARSE}}}')
    report = read_report(path)
    assert report["layers"][1]["name"] == "bad\\xff\\xc0name"
    baseline = ["--baseline", path.with_suffix(".report.json"), "--tolerance", 100]
    mended = read_report(qtool.quantize(model, feeds, report["suggested_qconfig"], *baseline))
    assert "static to float" in by_name(mended["changes"], "layer")["bad\\xff\\xc0name"]["message"]


def test_the_table_holds_what_the_json_does(qtool):
    _, report = write_all(qtool, small_cnn(), "modules: {second: null}")
    with (qtool.folder / "report.csv").open(newline="") as table:
        rows = list(csv.DictReader(table))
    for row, layer in zip(rows, report["layers"], strict=True):
        del layer["histogram"]
        for group in ["weight", "activation"]:
            layer |= {f"{group}.{key}": value for key, value in layer.pop(group).items()}
        layer |= {key: report[key] for key in ["verdict", "verdict_reason"]}
        assert row.keys() == layer.keys()
        for key, value in layer.items():
            assert value == (row[key] if isinstance(value, str) else yaml.safe_load(row[key])) or (
                value == float(row[key])
            )


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    binary = shutil.which("chromium")
    if not binary:
        pytest.skip("needs Debian's package chromium")
    running = Browser(binary, tmp_path_factory.mktemp("profile"))
    yield running
    running.close()


@pytest.fixture
def page(qtool, browser):
    """Opens the report, and in the end checks that it fetched nothing and raised nothing."""
    path = qtool.folder / "report.html"

    def open_report():
        browser.open(path)
        return browser

    yield open_report
    assert browser.complaints() == []
    assert [url for url in browser.requests() if not url.startswith("data:")] == [path.as_uri()]


NAMES = "#layers tr.layer td.name"


def heading(browser, title):
    return f"#layers th:nth-child({browser.texts('#layers th').index(title) + 1})"


def test_sorting_filtering_and_details(qtool, page):
    _, report = write_all(qtool, small_cnn(), f"modules: {{first: {COARSE}, hidden: null}}")
    browser, layers = page(), by_name(report["layers"])
    assert browser.texts(NAMES) == CNN_LAYERS
    assert len(browser.texts("#layers .histogram")) == 4 and browser.texts("#chart .gathered")
    assert browser.texts("#suggestion pre") == [report["suggested_qconfig"]]

    browser.click(heading(browser, "Error share"))
    worst_first = sorted(CNN_LAYERS, key=lambda name: -layers[name]["error_share"])
    assert browser.texts(NAMES) == worst_first
    browser.click(heading(browser, "Error share"))
    assert browser.texts(NAMES) == worst_first[::-1]
    for _ in ["descending", "ascending"]:
        browser.click(heading(browser, "Clipped"))
        assert browser.texts(NAMES)[-1] == "hidden"  # which has no figure
    browser.click(heading(browser, "Layer"))
    assert browser.texts(NAMES) == sorted(CNN_LAYERS)

    browser.type("#filter", "conv ST")
    assert browser.texts(NAMES) == ["first", "stem"] and browser.texts("#shown") == ["2 of 5"]
    browser.click(NAMES)
    assert "-200 to 200" in browser.texts(".details dd")
    browser.click(NAMES)
    assert browser.texts(".details") == []

    browser.click("#chart svg")  # the middle layer, which the filter hides
    assert browser.texts("#layers .open .name") == ["second"]
    browser.evaluate("""{
        const status = document.querySelector("#status");
        status.value = "float";
        status.dispatchEvent(new Event("change"));
    }""")
    assert browser.texts(NAMES) == ["hidden"]


def test_names_stay_text_on_the_page(qtool, page):
    write_hostile(qtool)
    browser = page()
    browser.evaluate("document.querySelectorAll('tr.layer').forEach((row) => row.click())")
    names = browser.texts(NAMES)
    assert names[:4] + names[5:] == HOSTILE_NAMES[:4] + HOSTILE_NAMES[5:]
    assert names[4].startswith("\\u001b[31m") and "\\u202e" in names[4]
    assert browser.texts("h1") == ["<b>&\\x1b.onnx"]
    assert len(browser.texts("script")) == 4 and browser.texts("img, b, a") == []
    assert HOSTILE_NAMES[0] in browser.texts(".failed li")[0]
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_page_opens_with_the_verdict_and_draws_the_worst_boxes(qtool, page):
    random = np.random.default_rng(0)
    scenes = [np.c_[scene(random)].T[None] for _ in range(8)]
    spoilt = [one.copy() for one in scenes]
    spoilt[5][:, 4:] = 0
    photos = [{"photo": random.random((1, 3, 64, 64), np.float32)} for _ in scenes]
    report = judge(qtool, scenes, spoilt, "--report", "report.html", inputs=photos)
    browser = page()
    assert browser.texts("main h2")[0] == f"Verdict: {report['verdict']}"
    (caption,) = browser.texts("#samples article > p")
    assert caption.endswith("0005.npz: 'y' has a fidelity of 0.0000")
    assert (len(browser.texts("rect.float")), browser.texts("rect.quantized")) == (3, [])


@pytest.mark.parametrize(
    "make, captions",
    [
        (lambda random: speech(random, 6000), ["float", "quantized"]),
        (
            lambda random: (random.random((1, 1, 16, 16)) > 0.7) * 1.0,
            ["float", "quantized", "difference"],
        ),
        (
            lambda random: random.standard_normal((1, 30)),
            ["the first numbers; float in blue, quantized in red"],
        ),
        (lambda random: confident_logits(random, 1, 5, 30), []),
    ],
    ids=["spectra", "masks", "values", "tokens"],
)
def test_the_page_shows_the_worst_samples_of_each_kind(qtool, page, make, captions):
    random = np.random.default_rng(0)
    expected, actual = ([make(random) for _ in range(6)] for _ in range(2))
    judge(qtool, expected, actual, "--report", "report.html")
    browser = page()
    assert browser.texts("#samples figcaption") == captions * 4
    assert captions or "of 5 changed" in browser.texts(".views p")[0]


def test_a_page_without_measurements(qtool, page):
    qtool.quantize(small_cnn().model(), [], "w8", "--report", "report.html")
    browser = page()
    browser.click(NAMES)
    assert browser.texts(NAMES) == CNN_LAYERS and browser.texts("#chart svg") == []


def test_a_thousand_layers(qtool, page):
    net = rotations(1000, 1, 4)
    qtool.quantize(net.model(), net.feeds(2), "minmax", "--report", "report.html")
    browser = page()
    assert browser.evaluate("document.querySelectorAll('*').length") < 25_000
    browser.click(heading(browser, "#"))
    assert browser.texts(NAMES) == [f"layer{index}" for index in reversed(range(1000))]
    browser.type("#filter", "layer99")
    assert len(browser.texts(NAMES)) == 11


def test_made_up_names_of_dimensions_are_left_to_the_json(qtool):
    net = Builder()
    dims = ["batch2", "Addy_dim_1", "unk__12", "hidden_dim_"]
    net.output(net.Relu(net.input("x", dims)), 4)
    model = qtool.save_model(net.model())
    assert "x: float32 [batch2, ?, ?, hidden_dim_]" in qtool("inspect", model).stdout
    assert json.loads(qtool("inspect", model, "--json").stdout)["inputs"][0]["shape"] == dims


def test_the_page_shows_a_folders_models_and_continuations_as_text(qtool, page):
    tokenizer = generators.TOKENIZER | {"pre_tokenizer": None, "normalizer": None}
    tokenizer["added_tokens"] = [tokenizing.added(HOSTILE_NAMES[0], 5)]
    folder = generators.translator(qtool.fresh(), tokenizer=tokenizer)
    data = qtool.save_text(json.dumps({"text": HOSTILE_NAMES[0]}), ".jsonl")
    qtool("quantize", folder, "-c", "w8", "--eval", data, "-o", "out", "--report", "report.html")
    shown = page()
    assert shown.texts("#models td.name") == sorted(path.name for path in folder.glob("*.onnx"))
    assert HOSTILE_NAMES[0] in shown.texts("#continuations td")[0]
