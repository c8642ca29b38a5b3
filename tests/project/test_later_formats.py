"""What 0.3.0 added to the stored formats keeps opening, and nothing in it is lost."""

import json
import shutil

import onnx
import pytest
import yaml
from support.reports import SCHEMA, members, read_report
from support.schemas import names_in
from support.tool import ROOT

FIRST = ROOT / "tests/formats/1"


@pytest.fixture(autouse=True)
def stored(qtool):
    shutil.copytree(ROOT / "tests/formats/0.3.0", qtool.folder, dirs_exist_ok=True)
    return qtool.folder


def settings_in(value, path=""):
    """Each path to a number or a word, with that."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return set().union(*(settings_in(item, f"{path}.{key}") for key, item in items))
    return {(path, value)}


def carried_by(path):
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    return settings_in(yaml.safe_load(metadata["qtool.qconfig"]))


def assert_holds(output, baseline):
    now, then = read_report(output / "qtool.report.json"), json.loads(baseline.read_text())
    assert members(now) >= members(then) and not now["changes"]
    held = [gate["subject"] for gate in now["gates"] if gate["gate"] == "baseline"]
    assert {"fidelity of 'logits'", "fidelity of 'generated'"} <= set(held)
    assert now["data"] == now["data"] | then["data"]
    return then


def test_the_names_are_kept(qtool, stored):
    schemas = {"qconfig": json.loads(qtool("inspect", "--schema").stdout), "report": SCHEMA}
    for name, schema in schemas.items():
        assert names_in(schema) >= set((stored / f"{name}-names.txt").read_text().split())


@pytest.mark.parametrize("name", ["new-keys", "other-keys"])
def test_each_key_is_read_from_a_prepared_model_and_from_its_file(qtool, stored, name):
    then = carried_by(stored / f"{name}.onnx")
    qtool("prepare", f"{name}.onnx", "-o", "again.onnx")
    assert carried_by(stored / "again.onnx") >= then
    qtool("prepare", FIRST / "model.onnx", "-c", f"{name}.yaml", "-o", "anew.onnx")
    written = yaml.safe_load((stored / f"{name}.yaml").read_text())
    own = tuple(f".target.{key}" for key in written.pop("target", {}) if key != "costs")
    own += tuple(f".{key}" for key in written)
    expected = {each for each in then if each[0].startswith(own) and "tokenizer" not in each[0]}
    assert carried_by(stored / "anew.onnx") >= expected and len(expected) > 6


def test_a_prepared_model_is_quantized_by_its_keys(qtool, stored):
    qtool("quantize", "new-keys.onnx", "-d", FIRST / "data.npz", "-o", "out.onnx")
    report = read_report(stored / "out.onnx")
    assert report["speed"]["cpu"] == "vnni" and report["outputs"][0]["min_fidelity"] == 0.2
    assert report["tuning"]["budget"]["max_kl"] == 10 and len(report["io"]["inputs"]) == 1


def test_a_folder_s_shards_give_its_report_and_merge_with_new_ones(qtool, stored):
    baseline = stored / "converted.report.json"
    qtool("convert", "prepared", "-s", "shard-1", "shard-2", "-o", "old", "--baseline", baseline)
    assert assert_holds(stored / "old", baseline)["generation"]
    qtool("calibrate", "prepared", "-d", "texts.txt", "--shard=2/2", "-o", "new")
    qtool("convert", "prepared", "-s", "shard-1", "new", "-o", "mixed")
    assert (stored / "mixed/model.onnx").read_bytes() == (stored / "old/model.onnx").read_bytes()


def test_a_report_of_a_model_s_own_text_serves_as_a_baseline(qtool, stored):
    baseline = stored / "own-text.report.json"
    words = ["-c", "minmax", "--max-feeds=8", "--max-kl=1", "--min-fidelity=0.5"]
    qtool("quantize", "chat", *words, "-o", "out", "--baseline", baseline)
    then = assert_holds(stored / "out", baseline)
    assert then["data"]["self_generated"] and then["generation"] and then["models"]


def test_a_log_of_widths_resumes_and_gives_the_stored_qconfig(qtool, stored):
    log = (stored / "trials.jsonl").read_text()
    words = ["-c", "widths.yaml", "-d", "texts.txt", "--log", "trials.jsonl", "-o", "out.yaml"]
    done = qtool("tune", "chat/model.onnx", *words, "-v")
    now = (stored / "trials.jsonl").read_text()
    assert "(recalled)" in done.stderr and now.startswith(log)
    assert '"index"' in log and '"index"' not in now.removeprefix(log)
    for name in ("tuned", "out"):
        qtool(
            "quantize",
            "chat/model.onnx",
            "-c",
            f"{name}.yaml",
            "-d",
            "texts.txt",
            "-o",
            f"{name}.onnx",
        )
    assert onnx.load(stored / "tuned.onnx").graph == onnx.load(stored / "out.onnx").graph
