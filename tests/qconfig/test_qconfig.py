"""The qconfig language: precedence, implied defaults, spellings, saved forms and refusals."""

import json
import re
from itertools import product
from random import Random

import onnx
import pytest
import yaml
from support.builder import Builder
from support.inspecting import inspect, layers_under, named_net

FIRST = "layer1.0.conv1"


@pytest.mark.parametrize(
    ("keys", "winner"),
    [
        (["layer1", '""'], "layer1"),
        (["layer1.0", "layer1"], "layer1.0"),
        (["layer1.*", "layer1"], "layer1.*"),
        (["layer1.0", "layer1.*"], "layer1.0"),
        (["layer1.0", "lay*"], "layer1.0"),
        (["layer?.0", r"re:layer1\.\d"], r"re:layer1\.\d"),
        ([r"re:layer1\.\d", "layer?.0"], "layer?.0"),
        (["*.conv1", "layer1.0"], "*.conv1"),
        (["/layer1/layer1.0/conv1/Conv", FIRST], "/layer1/layer1.0/conv1/Conv"),
        (["/layer1/layer1.0", "layer1"], "/layer1/layer1.0"),
        (["layer10", "layer1.1"], "op_types.Conv"),
    ],
)
def test_the_strongest_rule_wins(qtool, keys, winner):
    rules = {key.strip('"'): {} for key in keys}
    qconfig = json.dumps({"modules": rules, "op_types": {"conv": {}}})
    assert layers_under(qtool, qconfig)[FIRST]["rule"] == winner


def random_expression(random, depth=0):
    atoms = ["a", "b", "1", ".", r"\d", r"\D", r"\w", "[a1]", "[^a]", "[0-a]", r"[\db-]", "-"]
    repeats = ["", "", "", "*", "+", "?", "+?", "{2}", "{,2}", "{1,}", "{1,2}"]
    parts = []
    for _ in range(random.randint(0, 3)):
        if depth < 2 and random.random() < 0.3:
            choices = [random_expression(random, depth + 1) for _ in range(random.randint(1, 3))]
            atom = random.choice(["(", "(?:"]) + "|".join(choices) + ")"
        else:
            atom = random.choice(atoms)
        parts.append(atom + random.choice(repeats))
    return "".join(parts)


def test_regular_expressions_match_as_in_python(qtool):
    names = ["".join(name) for size in (1, 2, 3) for name in product("ab1-", repeat=size)]
    net = Builder()
    x = net.input("x", [1, 2])
    for name in names:
        x = net.MatMul(x, net.weight(2, 2), name=name)
    net.output(x, 2)
    model, random = qtool.save_model(net.model()), Random(0)
    for _ in range(60):
        start, end = random.choice([("", ""), ("", ""), ("^", ""), ("", "$")])
        expression = f"{start}{random_expression(random)}|bb{end}"
        matches = re.search if start or end else re.fullmatch
        qconfig = qtool.save_text(json.dumps({"modules": {f"re:{expression}": None}}))
        layers = inspect(qtool, model, "-c", qconfig)["layers"]
        found = [layer["name"] for layer in layers if layer["status"] == "float"]
        assert found == [name for name in names if matches(expression, name)], expression


def test_a_rule_changes_only_what_it_names_and_ends_a_null(qtool):
    layers = layers_under(
        qtool,
        """
        modules:
          layer1.0: {weight: {granularity: per_tensor}}
          layer*.0: null
          layer1: {activation: mse}
          "": {activation: {dtype: int8}}
        op_types: {Linear: {activation: dynamic}}
        """,
    )
    assert layers[FIRST]["weight"]["granularity"] == "per_tensor"
    assert layers[FIRST]["activation"]["observer"] == "mse"
    assert layers[FIRST]["activation"]["dtype"] == "int8"
    assert layers["layer1.1.conv1"]["weight"]["granularity"] == "per_channel"
    assert layers["layer10.0.conv1"]["status"] == "float"
    assert (layers["fc"]["status"], layers["fc"]["rule"]) == ("dynamic", "op_types.Linear")


def test_a_null_covers_the_other_nodes_of_its_module(qtool):
    net = named_net()
    path = qtool.quantize(net.model(), net.feeds(2), "modules: {layer1: null}")
    nodes = onnx.load(path).graph.node
    producers = {node.output[0]: node.op_type for node in nodes}
    inside = [node for node in nodes if node.name.startswith("/layer1/layer1.0/conv")]
    inside = [node for node in inside if node.op_type in ("Conv", "Relu")]
    assert [node.op_type for node in inside] == ["Conv", "Relu", "Conv", "Relu"]
    assert [producers[node.input[0]] for node in inside[1:]] == ["Conv", "Relu", "Conv"]


def test_a_fused_node_answers_to_the_names_that_it_replaced(qtool):
    net = Builder()
    x = net.Conv(net.input("x", [1, 2, 4, 4]), net.weight(2, 2, 1, 1), name="conv")
    statistics = [abs(net.normal(2)) + 1 for _ in range(4)]
    net.output(net.BatchNormalization(x, *statistics, name="norm"), 4)
    found = inspect(qtool, net.model(), "-c", qtool.save_text("modules: {norm: null}"))
    assert [(layer["name"], layer["status"]) for layer in found["layers"]] == [("conv", "float")]


def fc_rule(rule, head="extends: minmax"):
    return f"{head}\nmodules:\n  fc: {rule}\n"


TOLD = "op_types: {Gemm: {activation: {dtype: uint8, symmetric: false}, weight: {dtype: uint8}}}"
UNPACKED = "\nunpack_at_load: true"  # so that no kernel has a say in the groups
IMPLIED = [
    (fc_rule("{activation: absmax}"), "activation", {"dtype": "int8", "symmetric": True}),
    (fc_rule("{activation: absmax}", TOLD), "activation", {"dtype": "uint8", "symmetric": True}),
    (fc_rule("{activation: absmax}", "target: qnn"), "activation", {"dtype": "uint8"}),
    (fc_rule("{activation: dynamic}", "extends: a16w8"), "activation", {"dtype": "uint8"}),
    (fc_rule("{activation: {dtype: int8}}"), "activation", {"symmetric": False}),
    (fc_rule("{activation: {dtype: uint8}}", "extends: a16w8"), "activation", {"dtype": "uint8"}),
    (fc_rule("{weight: {bits: 4}}", TOLD), "weight", {"dtype": "uint4", "symmetric": False}),
    (fc_rule("{weight: {symmetric: false}}"), "weight", {"dtype": "uint8"}),
    (fc_rule("{weight: groupwise}", "extends: w8" + UNPACKED), "weight", {"group_size": 128}),
    (fc_rule("{weight: {group_size: 16}}", "extends: w8"), "weight", {"group_size": 16}),
    (
        fc_rule("{weight: mse}", "extends: w4g128" + UNPACKED),
        "weight",
        {"group_size": 128, "dtype": "int4"},
    ),
    (
        fc_rule("{weight: {granularity: per_channel}}", "extends: w4g128"),
        "weight",
        {"observer": "minmax", "group_size": None},
    ),
    ("target: tensorrt", "activation", {"dtype": "int8", "symmetric": True}),
    ("extends: a16w8\ntarget: qnn", "activation", {"dtype": "uint16", "symmetric": False}),
    ("extends: fp8", "weight", {"dtype": "float8e4m3fn"}),
]


@pytest.mark.parametrize(("qconfig", "side", "expected"), IMPLIED)
def test_implied_defaults(qtool, qconfig, side, expected):
    spec = layers_under(qtool, qconfig)["fc"][side]
    assert {key: spec[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("qconfig", "base"),
    [("modules: {fc: null}", "int8"), ('modules: {"": {}}', "minmax"), ("extends: W8", "w8")],
)
def test_the_base(qtool, qconfig, base):
    found = inspect(qtool, named_net().model(), "-c", qtool.save_text(qconfig))
    assert found["qconfig"]["base"] == base


def test_files_are_found_from_the_file_that_names_them(qtool):
    folder = qtool.folder / "team"
    folder.mkdir()
    (folder / "npu.yaml").write_text("extends: tvm\ndefault_activation_type: int8")
    (folder / "base.yaml").write_text("target: npu.yaml\nmodules: {fc: {weight: mse}, stem: ~}")
    layers = layers_under(qtool, fc_rule("{activation: entropy}", "extends: team/base.yaml"))
    assert layers["stem"]["status"] == "float"
    assert layers["fc"]["weight"]["observer"] == "mse"
    assert layers["fc"]["activation"]["observer"] == "entropy"
    assert layers["fc"]["activation"]["dtype"] == "int8"


def test_a_prepared_model_keeps_what_the_preprocessor_said(qtool):
    folder = qtool.folder / "team"
    folder.mkdir()
    settings = {"do_normalize": True, "image_mean": [0.25] * 3, "image_std": [0.5] * 3}
    (folder / "photos.json").write_text(json.dumps(settings))
    (folder / "mine.yaml").write_text("data: {image: {preprocessor: photos.json, std: 2}}")
    qtool("prepare", qtool.save_model(named_net().model()), "-c", "team/mine.yaml", "-o", "p.onnx")
    (stored,) = (
        p.value for p in onnx.load(qtool.folder / "p.onnx").metadata_props if "std" in p.value
    )
    image = yaml.safe_load(stored)["data"]["image"]
    assert (image["mean"], image["std"]) == ([0.25] * 3, [2])


def test_a_cycle_is_refused(qtool):
    (qtool.folder / "a.yaml").write_text("extends: b.yaml")
    (qtool.folder / "b.yaml").write_text("\nextends: ./a.yaml")
    done = qtool("inspect", qtool.save_model(named_net().model()), "-c", "a.yaml", status=2)
    assert "b.yaml:2:10: 'a.yaml' extends itself" in done.stderr


CLEAN = """\
extends: minmax
modules:
  "":
    activation: {observer: histogram, dtype: uint8, reduce_range: true}
    weight: {observer: minmax, dtype: int8, granularity: per_channel, symmetric: true}
  stem: null
  fc:
    activation: null
    weight: {observer: groupwise, bits: 4, group_size: 32}
"""
FRAMEWORKS = """\
Extends: MinMax
module_name:
  '':
    Activation: {Observer: HistogramObserver, dtype: torch.quint8, Reduce-Range: True}
    WEIGHT: {observer: PerChannelMinMaxObserver, dtype: qint8, qscheme: per_channel_symmetric}
  stem: None
  fc:
    activation: ~
    weight: {observer: GroupWiseWeightObserver, quant_bits: "4", groupSize: 32.0}
algorithms: []
tune: null
"""
ANCHORS = """\
---
anchors: [&weight {observer: minmax}]
modules:
  <<: [{stem: null, fc: null}, {stem: {}}]
  "":
    activation: &range {observer: histogram, dtype: uint8, reduce_range: true}
    weight: *weight
  fc:
    activation: {<<: *range, enabled: false}
    weight: {<<: *weight, observer: groupwise, bits: 4, group_size: 32}
---
"""
FORMS = {
    "frameworks": FRAMEWORKS.encode(),
    "anchors": ANCHORS.encode(),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "json": json.dumps(yaml.safe_load(CLEAN), separators=(",", ":")).encode(),
    "json with tabs": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model(qtool, form):
    net = named_net()
    model, feeds = net.model(), net.feeds(2)
    (qtool.folder / "saved.txt").write_bytes(FORMS[form])
    expected = qtool.quantize(model, feeds, CLEAN).read_bytes()
    assert qtool.quantize(model, feeds, "saved.txt").read_bytes() == expected


MISTAKES = [
    ("modules:\n  layer1:\n", "2:3", "empty value"),
    ("modules:\n  layr1.0: null", "2:3", "'layer1.0'"),
    ("modules:\n  Layer1: null", "2:3", "'layer1'"),
    ("modules:\n  fc: null\n  fc: {}", "3:3", "line 2"),
    ("op_types: {Conv: null, conv: {}}", "1:24", "duplicate"),
    ("format: qdq\nFormat: qdq", "2:1", "duplicate"),
    ("modlues: {}", "1:1", "'modules'"),
    ("name: mine", "1:1", "unknown key"),
    ("extends: minmx", "1:10", "'minmax'"),
    ("target: tensor", "1:9", "'tensorrt'"),
    ("target:", "1:8", "empty value"),
    ("- minmax", "1:1", "expected keys"),
    ("# nothing", "1:1", "empty"),
    ("format: qdq\n---\nformat: qdq", "3:1", "second"),
    ("modules:\n\tfc: null", "2:1", "tabs"),
    ("```yaml\nformat: qdq\n```", "1:1", "fence"),
    ("extends:\xa0minmax\nformat: qdq", "1:1", "no-break space"),
    ("modules:\n\xa0\xa0fc: null", "2:1", "no-break space"),
    ('// mine\n{\n  "format": "qdq"\n}', "1:1", "comments"),
    ('{\n\t"format": "qdq"\n\t"tune": null\n}', "3:2", "expected ','"),
    ("extends: minmax.", "1:10", "'minmax'"),
    ("modules:\n  *conv: null", "2:3", "quotes"),
    ("modules:\n  *.conv1: null", "2:3", "quotes"),
    ("modules: &a {fc: *a}", "1:18", "no anchor"),
    ("modules: {fc: null", "2:1", "not valid YAML"),
    ("modules: " + "[" * 5000, "1:42", "nested"),
    ("modules: {'re:(': null}", "1:11", "regular expression"),
    ("modules: {'re:(?!fc).*': null}", "1:11", "look-arounds"),
    ("modules: {'re:((a{99}){99}){99}': null}", "1:11", "repeats"),
    ("modules: {'re:*conv': null}", "1:11", "nothing to repeat"),
    ("modules: {'re:[b-a]': null}", "1:11", "range"),
    ("calibration: {batch_size: 0}", "1:27", "from 1"),
    ("calibration: {keep_feeds: 1.5}", "1:27", "whole number"),
    ("data: {image: {mean: [0,48, 0,45, 0,40]}}", "1:22", "with a point"),
    (fc_rule("dynamic"), "3:7", "'activation'"),
    (fc_rule("{weight: histgram}"), "3:16", "'histogram'"),
    (fc_rule("{weight: {bits: 7}}"), "3:23", "reduce_range"),
    (fc_rule("{weight: {bits: 4, dtype: int8}}"), "3:23", "does not have 4 bits"),
    (fc_rule("{weight: {group_size: 512}}"), "3:29", "256"),
    (fc_rule("{weight: {group_size: 48}}"), "3:29", "32, 64"),
    (fc_rule("{weight: {percentile: 0.999}}"), "3:29", "from 50"),
    (fc_rule("{weight: {percentile: '99,9'}}"), "3:29", "comma"),
    (fc_rule("{weight: dynamic}"), "3:16", "'activation: dynamic'"),
    (fc_rule("{activation: groupwise}"), "3:20", "for weights"),
    (fc_rule("{activation: fixed}"), "3:20", "'min'"),
    (fc_rule("{activation: {granularity: per_channel}}"), "3:34", "per_tensor"),
    (fc_rule("{activation: {observer: dynamic, dtype: int8}}"), "3:47", "uint8"),
    (fc_rule("{activation: dynamic, weight: {bits: 4}}"), "3:44", "int8 or uint8"),
    (fc_rule("{activation: {dtype: uint8}}", "target: tensorrt"), "3:28", "cannot run uint8"),
    (fc_rule("{activation: {symmetric: no}}", "target: tensorrt"), "3:32", "zero points of 0"),
    (fc_rule("{activation: {dtype: fp8}}", "target: tensorrt"), "3:28", "both sides"),
    ("extends: dynamic\ntarget: tensorrt", "2:9", "cannot run dynamic"),
    ("extends: w4g128\ntarget: tvm", "2:9", "groups"),
    ("extends: fp8\ntarget: onnxruntime", "2:9", "float8e4m3fn"),
    ("extends: a16w8\nformat: qoperator", "2:9", "uint16"),
    ("target: tvm\nformat: qoperator", "2:9", "QLinear"),
]


@pytest.mark.parametrize(("qconfig", "place", "hint"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_gets_one_line_with_its_place(qtool, qconfig, place, hint):
    path = qtool.save_text(qconfig)
    done = qtool("inspect", qtool.save_model(named_net().model()), "-c", path, status=2)
    assert f"{path}:{place}: " in done.stderr and hint in done.stderr
    assert done.stderr.count("\n") == 1 and not done.stdout


@pytest.mark.parametrize(
    ("qconfig", "status", "message"),
    [
        ("algorithms: [equalise]", 2, "did you mean 'equalize'"),
        ("algorithms: [{name: gptq, steps: 5}]", 2, "1:34: gptq has no option 'steps'"),
        ("algorithms: [{steps: 5}]", 2, "needs its name"),
        ("tune: 20", 2, "{min_sqnr: 20}"),
        ("extends: absent.yaml", 3, "absent.yaml"),
        ("data: {image: {preprocessor: absent.json}}", 3, "absent.json"),
        ("op_types: {Gem: null}", 0, "1:12: the model has no 'Gem' operator"),
        (fc_rule("{weight: {observer: mse, percentile: 99}}"), 0, "'percentile' has no effect"),
    ],
)
def test_other_outcomes(qtool, qconfig, status, message):
    model = qtool.save_model(named_net().model())
    assert message in qtool("inspect", model, "-c", qtool.save_text(qconfig), status=status).stderr


def test_w4g128_takes_under_a_fifth(qtool):
    net = Builder()
    x = net.input("x", [1, 128])
    for _ in range(3):
        x = net.Gemm(x, net.weight(128, 128), net.normal(128), transB=1)
    net.output(x, 2)
    assert qtool.quantize(net.model(), [], "w4g128").stat().st_size < net.model().ByteSize() / 5
