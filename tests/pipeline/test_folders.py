"""Folders in and out: what is copied, what is refused, and the one report."""

import csv
import resource
import sys

import onnx
import pytest
from support import generators, oracle, tokenizing
from support.library import LIBRARY
from support.reports import by_name, read_report

MODELS = ["decoder_model", "decoder_model_merged", "decoder_with_past_model", "encoder_model"]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def texts(qtool):
    return qtool.save_text("\n".join(tokenizing.texts(8, odd_share=0)), ".txt")


def test_the_output_has_all_that_a_loader_needs(qtool):
    source = generators.write_folder(qtool.fresh(), {})
    for folder in ("onnx", "1_Pooling", ".git"):
        (source / folder).mkdir()
    onnx.save(
        generators.decoder(),
        source / "onnx/model.onnx",
        save_as_external_data=True,
        location="model.onnx_data",
    )
    qtool("quantize", source / "onnx/model.onnx", "-c", "dynamic", "-o", source / "onnx/int8.onnx")
    for name in ("model.safetensors", "1_Pooling/model.safetensors", ".git/HEAD", "blob"):
        (source / name).write_text(name)
    (source / "chat_template.jinja").symlink_to((source / "blob").rename(qtool.fresh()))
    before = contents(source)
    for _ in range(2):  # the first run's output is not taken for more models
        done = qtool("quantize", source, "-c", "w8", "-o", source / "out")
        after = contents(source / "out")
        gone = {"model.safetensors", ".git/HEAD", "onnx/model.onnx_data"}
        assert set(after) == set(before) - gone | {"onnx/model.onnx.data", "qtool.report.json"}
    assert [name for name in before if before[name] != after.get(name, before[name])] == [
        "onnx/model.onnx"
    ]
    assert "as they are, having no float layers to quantize: onnx/int8.onnx" in done.stderr
    assert "does not need them: model.safetensors" in done.stderr
    assert not (source / "out/chat_template.jinja").is_symlink()
    assert read_report(source / "out/qtool.report.json")["generation"][0]["fidelity"] > 0.95
    oracle.session(source / "out/onnx/model.onnx")


def test_one_report_covers_the_models(qtool, texts):
    source, output = generators.translator(qtool.fresh()), qtool.folder / "new/out"
    kept = ["decoder_model_merged.onnx", "encoder_model.onnx"]  # --runtime times each
    for name in ("decoder_model.onnx", "decoder_with_past_model.onnx"):
        (source / name).unlink()
    reports = [word for end in ("csv", "md", "xml") for word in ("--report", output / f"r.{end}")]
    script = qtool.save_text("import os, sys; print(len(os.listdir(sys.argv[1])))", ".py")
    options = ["--runtime", LIBRARY, "--metric-command", f"{sys.executable} -S {script}"]
    options += ["-c", "minmax", "-d", texts, "--max-size", 1000, "--max-kl", 1]
    done = qtool("quantize", source, "-o", output, *reports, *options, status=1)
    report = read_report(output / "qtool.report.json")
    models = by_name(report["models"])
    assert list(models) == kept
    for key, folder in (("float_bytes", source), ("quantized_bytes", output)):
        sizes = [(folder / name).stat().st_size for name in models]
        assert [model["size"][key] for model in models.values()] == sizes
        assert report["size"][key] == sum(sizes)
    assert all(model["runtime"]["gave_outputs"] for model in models.values())
    assert report["score"] == {"float": 5, "quantized": 5}
    gates = [(gate["gate"], gate["passed"]) for gate in report["gates"]]
    assert gates == [("runtime", True), ("max-kl", True), ("max-size", False)]
    with (output / "r.csv").open() as table:
        assert {row["name"].split(": ")[0] for row in csv.DictReader(table)} == set(models)
    assert all(name in done.stdout for name in models)
    assert "| Prompt | Float | Quantized |" in (output / "r.md").read_text()
    baseline = "--baseline", output / "qtool.report.json", "-d", texts, "-o", "next"
    qtool("quantize", source, "-c", "w4g128", *baseline, status=1)
    qtool("quantize", source, "-c", "minmax", *baseline)


def test_the_three_steps_give_the_same_folder(qtool, texts):
    source = generators.translator(qtool.fresh())
    qtool("quantize", source, "-c", "minmax", "-d", texts, "-o", "whole")
    qtool("prepare", source, "-c", "minmax", "-o", "prepared")
    for shard in (1, 2):
        qtool("calibrate", "prepared", "-d", texts, "--shard", f"{shard}/2", "-o", f"{shard}.stats")
    qtool("convert", "prepared", "-s", "1.stats", "-s", "2.stats", "-o", "steps")
    whole, steps = (contents(qtool.folder / name) for name in ("whole", "steps"))
    del whole["qtool.report.json"], steps["qtool.report.json"]
    assert whole == steps


def test_a_rule_must_fit_some_model(qtool):
    source = generators.translator(qtool.fresh())
    rules = "extends: w8\nmodules: {%s: null}\noutputs: {%s: ignore}"
    qtool("quantize", source, "-c", qtool.save_text(rules % ("up", "logits")), "-o", "out")
    layers = read_report(qtool.folder / "out/qtool.report.json")["layers"]
    (left,) = [row["name"] for row in layers if row["rule"] == "up" and row["status"] == "float"]
    assert left.startswith("encoder_model.onnx: /up")
    for names in (("upp", "logits"), ("up", "logit")):
        done = qtool("quantize", source, "-c", qtool.save_text(rules % names), "-o", "x", status=2)
        assert "'upp' matches no" in done.stderr or "no output 'logit'" in done.stderr


def test_a_failure_writes_nothing_and_keeps_what_was_there(qtool, texts):
    source = generators.translator(qtool.fresh())
    (source / "vocab.txt").write_text("a\n" * 10**5)
    limits = {resource.RLIMIT_FSIZE: 10**5}
    before = set(qtool.folder.iterdir())
    qtool("quantize", source, "-c", "w8", "-o", "new/out", status=5, limits=limits)
    assert set(qtool.folder.iterdir()) == before
    qtool("quantize", source, "-c", "w4g128", "-o", "out/")
    for name in ("notes.txt", "old.onnx"):
        (qtool.folder / "out" / name).write_text("mine")
    before = contents(qtool.folder / "out")
    qtool("quantize", source, "-c", "w8", "-o", "out", status=5, limits=limits)
    assert contents(qtool.folder / "out") == before
    assert "holds old.onnx" in qtool("quantize", source, "-c", "w8", "-o", "out").stderr
    after = contents(qtool.folder / "out")
    assert set(after) == set(before) and after["notes.txt"] == b"mine"


def test_what_cannot_be_meant_is_refused(qtool):
    source = generators.causal(qtool.fresh())
    linked = qtool.fresh()
    linked.mkdir()
    (linked / "model.onnx").symlink_to(source / "model.onnx")
    before = contents(source)
    for output in (source, f"{source}/.", "out.onnx", source / "config.json", "-", linked):
        qtool("quantize", source, "-c", "w8", "-o", output, status=2)
    assert contents(source) == before
    assert (
        "two folders" in qtool("compare", source, linked / "model.onnx", "-d", ".", status=3).stderr
    )
    assert (
        "optimum-cli"
        in qtool("quantize", generators.write_folder(qtool.fresh(), {}), "-o", "x", status=3).stderr
    )
    for index in range(500):
        (source / f"{index}.txt").touch()
    assert "limit of 500 files" in qtool.capped("quantize", source, "-o", "x", status=4).stderr


def test_either_folder_may_be_the_working_one(qtool):
    source = generators.write_folder(qtool.fresh(), {})
    (source / "onnx").mkdir()
    onnx.save(generators.encoder(), source / "onnx/model.onnx")
    qtool("quantize", source, "-c", "w8", "-o", ".")
    oracle.session(qtool.folder / "onnx/model.onnx")
    assert "name one of" in qtool("inspect", ".", status=3).stderr


def test_a_broken_link_is_refused_before_the_work(qtool):
    source = generators.causal(qtool.fresh())
    (source / "vocab.txt").symlink_to("gone")
    done = qtool("quantize", source, "-c", "w8", "-o", "out", status=3)
    assert "vocab.txt: cannot be read" in done.stderr and "wrote itself" not in done.stderr


def test_weights_that_a_copied_model_shares_are_copied(qtool):
    source = generators.write_folder(qtool.fresh(), {})
    model = generators.encoder()
    onnx.save(model, source / "model.onnx", save_as_external_data=True, location="weights")
    del model.graph.node[:], model.graph.input[:]
    table = model.graph.initializer[0].name
    model.graph.node.append(onnx.helper.make_node("Neg", [table], ["last_hidden_state"]))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    (source / "table.onnx").write_bytes(model.SerializeToString())
    qtool("quantize", source, "-c", "w8", "-o", "out")
    assert (qtool.folder / "out/weights").read_bytes() == (source / "weights").read_bytes()


def test_the_report_has_the_data_of_a_model_that_was_measured(qtool):
    models = {"a": generators.decoder(), "b": generators.decoder("plain", vocabulary=1000)}
    done = qtool("quantize", generators.write_folder(qtool.fresh(), models), "-c", "w8", "-o", "o")
    report = read_report(qtool.folder / "o/qtool.report.json")
    assert report["data"]["self_generated"] and report["verdict"] == "unknown"
    assert "wrote itself" in " ".join(done.stdout.split())


def test_commands_for_one_model_find_it(qtool):
    assert "lm_head" in qtool("inspect", generators.causal(qtool.fresh())).stdout
    done = qtool("inspect", generators.translator(qtool.fresh()), status=3)
    assert all(name in done.stderr for name in MODELS)
