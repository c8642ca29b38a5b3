"""What earlier releases stored keeps opening, and nothing in it is lost."""

import json
import shutil
import struct

import onnx
import pytest
from onnx import numpy_helper
from support.reports import SCHEMA, members, read_report
from support.schemas import names_in
from support.statistics import sealed
from support.tool import ROOT

SHARDS = ["shard-1.stats", "shard-2.stats"]
TUNE = ["tune", "model.onnx", "-c", "minmax", "-d", "data.npz", "--min-sqnr=25", "-o", "out.yaml"]
TUNE += ["--log", "trials.jsonl"]


@pytest.fixture(autouse=True)
def stored(qtool):
    shutil.copytree(ROOT / "tests/formats/1", qtool.folder, dirs_exist_ok=True)
    return qtool.folder


def convert(qtool, prepared, stats, *options):
    output = qtool.fresh(".onnx")
    qtool("convert", prepared, "-s", *stats, "-o", output, *options)
    return output


def calibrate(qtool, prepared, *options):
    output = qtool.fresh(".stats")
    qtool("calibrate", prepared, "-d", "data.npz", "-o", output, *options)
    return output


def graphs_in(graph):
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from graphs_in(attribute.g) if attribute.HasField("g") else ()


def encodings(path):
    """The scales and zero points that the model dequantizes with, whatever their names."""
    graphs = list(graphs_in(onnx.load(path).graph))
    constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    return {
        tuple(numpy_helper.to_array(constants[name]).tobytes() for name in node.input[1:])
        for graph in graphs
        for node in graph.node
        if node.op_type == "DequantizeLinear"
    }


def test_a_prepared_model_and_its_shards_give_the_stored_scales(qtool, stored):
    output = convert(qtool, "prepared.onnx", SHARDS)
    assert encodings(output) == encodings(stored / "quantized.onnx")
    assert len(encodings(output)) > 8
    now, then = read_report(output), json.loads((stored / "quantized.report.json").read_text())
    assert now["size"]["float_bytes"] == (stored / "model.onnx").stat().st_size
    assert (now["data"]["calibration_feeds"], now["data"]["feeds"]) == (20, 8)
    for key in ["name", "module", "rule", "status"]:
        assert [row[key] for row in now["layers"]] == [row[key] for row in then["layers"]]


def test_a_prepared_model_keeps_the_names_of_what_was_folded(qtool):
    convert(qtool, "prepared.onnx", SHARDS, "-c", qtool.save_text("modules: {norm: null}"))


def test_a_stored_shard_merges_with_a_new_one(qtool):
    """Algorithms read the kept feeds and the channels' ranges too."""
    options = ["-c", qtool.save_text("algorithms: [equalize, smoothquant, gptq]\ntune: null")]
    new = calibrate(qtool, "prepared.onnx", "--shard=2/2")
    outputs = [
        convert(qtool, "prepared.onnx", stats, *options)
        for stats in [SHARDS, [SHARDS[0], new], [calibrate(qtool, "prepared.onnx")]]
    ]
    assert len({output.read_bytes() for output in outputs}) == 1
    twice = ["-s", SHARDS[1], new, "-o", "out.onnx"]
    assert "count twice" in qtool("convert", "prepared.onnx", *twice, status=3).stderr


def test_a_checkpoint_resumes(qtool, stored):
    done = qtool("calibrate", "prepared.onnx", "-d", "data.npz", "-o", "resumed.stats", "--resume")
    assert "20 feeds, 7 from the checkpoint" in done.stdout
    output = convert(qtool, "prepared.onnx", ["resumed.stats"])
    assert encodings(output) == encodings(stored / "quantized.onnx")


def test_every_key_survives_in_a_prepared_model_with_external_data(qtool):
    carried = calibrate(qtool, "every-key.onnx")
    from_file = calibrate(qtool, "every-key.onnx", "-c", "every-key.yaml")
    assert carried.read_bytes() == from_file.read_bytes()  # which hold a hash of `data`
    outputs = [
        convert(qtool, "every-key.onnx", [carried], *options)
        for options in [[], ["-c", "every-key.yaml"]]
    ]
    assert onnx.load(outputs[0]) == onnx.load(outputs[1])
    report = read_report(outputs[0])
    assert report == read_report(outputs[1]) and report["tuning"]["met"]
    statuses = [row["status"] for row in report["layers"]]
    assert statuses == ["static", "float", "weight_only", "static", "static"]


def test_a_tuned_qconfig_still_meets_its_budget(qtool):
    words = ["-c", "tuned.yaml", "-d", "data.npz", "-o", "out.onnx", "--min-sqnr", 34]
    qtool("quantize", "model.onnx", *words)
    assert read_report(qtool.folder / "out.onnx")["layers"][2]["status"] == "weight_only"


def test_a_report_serves_as_a_baseline_and_keeps_its_members(qtool, stored):
    report = read_report(
        convert(qtool, "prepared.onnx", SHARDS, "--baseline=quantized.report.json")
    )
    assert len(report["gates"]) == 4 and not report["changes"]
    assert members(report) >= members(json.loads((stored / "quantized.report.json").read_text()))
    assert names_in(SCHEMA) >= set((stored / "report-names.txt").read_text().split())
    worse = ["-c", qtool.save_text("modules: {'': {weight: {bits: 4}}}"), "-o", "out.onnx"]
    words = ["prepared.onnx", "-s", *SHARDS, *worse, "--baseline=quantized.report.json"]
    assert "it was 13.17 dB" in qtool("convert", *words, status=1).stderr


def test_a_log_resumes_without_redoing_its_trials(qtool, stored):
    log = (stored / "trials.jsonl").read_text()
    done = qtool(*TUNE, "--trials", 1, "-v")
    assert "after 6 trials" in done.stdout and done.stderr.count("(recalled)") >= 5
    now = (stored / "trials.jsonl").read_text()
    assert now.startswith(log) and '"index"' not in now.removeprefix(log)
    rule = '"/block/fragile/MatMul": {activation: null, unpack_at_load: true}'
    assert rule in (stored / "out.yaml").read_text()


def raise_prepared(path):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"qtool.format": "2"})
    onnx.save(model, path)


def raise_statistics(path):
    contents = path.read_bytes()
    path.write_bytes(sealed(contents[:8] + struct.pack("<I", 2) + contents[12:]))


def raise_json(path):
    path.write_text(path.read_text().replace(": 1,", ": 2,", 1))


CONVERT = ["convert", "prepared.onnx", "-s", *SHARDS, "-o", "out.onnx"]


@pytest.mark.parametrize(
    ("name", "raise_format", "words"),
    [
        ("prepared.onnx", raise_prepared, CONVERT),
        ("prepared.onnx", raise_prepared, ["quantize", "prepared.onnx", "-cw8", "-o", "out.onnx"]),
        ("shard-2.stats", raise_statistics, CONVERT),
        ("quantized.report.json", raise_json, [*CONVERT, "--baseline", "quantized.report.json"]),
        ("trials.jsonl", raise_json, TUNE),
    ],
)
def test_a_newer_format_is_refused_and_spared(qtool, stored, name, raise_format, words):
    raise_format(stored / name)
    contents = (stored / name).read_bytes()
    said = qtool(*words, status=4).stderr
    assert name in said and "format" in said and " 2" in said
    assert (stored / name).read_bytes() == contents and not list(stored.glob("out.*"))
