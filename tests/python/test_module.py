"""The Python module, against the command line that it runs."""

import itertools
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import weakref
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.builder import Builder
from support.networks import linear
from support.tool import ROOT

import qtool as module

X, Y = np.random.default_rng(0).standard_normal((2, 12, 16), np.float32)
XS, YS, LABELS = np.split(X, 3), np.split(3 * Y, 3), np.split(np.arange(12), 3)


class Tensor:
    """Like PyTorch's, it gives its numbers only when detached and of a type that NumPy has."""

    def __init__(self, array, dtype="torch.bfloat16", is_detached=False):
        self.array, self.dtype, self.is_detached = array, dtype, is_detached

    def detach(self):
        return Tensor(self.array, self.dtype, True)

    def cpu(self):
        return self

    def float(self):
        return Tensor(self.array, "torch.float32", self.is_detached)

    def __array__(self, dtype=None, copy=None):
        assert self.is_detached and self.dtype == "torch.float32"
        return self.array


def save_model(*names):
    net = Builder()
    parts = [linear(net, net.input(name, ["batch", 16]), 16, 4, f"fc_{name}") for name in names]
    net.output(net.Concat(*parts, axis=1), 2)
    onnx.save(net.model(), "m.onnx")


@pytest.fixture(autouse=True)
def folder(qtool, tmp_path, monkeypatch):
    """With a model of one input. No temporary file may stay, however the test's calls end."""
    monkeypatch.setenv("QTOOL", str(qtool.binary))
    monkeypatch.chdir(tmp_path)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    save_model("x")
    np.savez("d.npz", x=X)
    yield
    assert not list(scratch.iterdir())


def from_command_line(qtool, *options):
    qtool("quantize", "m.onnx", "-d", "d.npz", "-o", "cli.onnx", *options)
    return Path("cli.onnx").read_bytes()


def from_module(data, config=None, **options):
    module.quantize("m.onnx", "out.onnx", data, config, **options)
    return Path("out.onnx").read_bytes()


def test_the_report_is_that_of_the_command_line(qtool):
    from_command_line(qtool, "-c", "minmax")
    report = module.quantize("m.onnx", "out.onnx", data="d.npz", config="minmax")
    assert report == json.loads(Path("cli.report.json").read_text())


def test_every_form_of_data_gives_the_same_model(qtool):
    extras = {"file": ["a", "b"], "boxes": [[1], [1, 2]], "more": None}
    forms = {
        "path": Path("d.npz"),
        "paths": Path().glob("*.npz"),
        "stack": X,
        "dict of stacks": {"x": X},
        "arrays": iter(XS),
        "samples": list(X),
        "numbers": [x.tolist() for x in XS],
        "tensors": map(Tensor, XS),
        "pairs": zip(XS, LABELS, strict=True),
        "lists": [[Tensor(x), ("cat", "dog")] for x in XS],
        "dicts": [{"x": x} | extras for x in XS],
        "dicts and labels": [({"x": x}, 1) for x in XS],
    }
    expected = from_command_line(qtool, "-c", "minmax")
    assert [name for name, data in forms.items() if from_module(data, "minmax") != expected] == []


def test_a_tuple_feeds_several_inputs_in_order_and_says_so(qtool, caplog, capsys):
    save_model("x", "file")
    onnx.save(onnx.load("m.onnx"), "-m.onnx")
    expected = from_module({"file": 3 * Y, "x": X}, "minmax")
    assert not caplog.messages
    module.quantize("-m.onnx", "-", zip(XS, YS, LABELS, strict=True), "minmax")
    assert Path("-").read_bytes() == expected
    assert len(caplog.messages) == 1 and "'x', 'file', in that order" in caplog.text
    assert "no such input: 'batch[2]'" in capsys.readouterr().err
    assert from_module(zip(zip(XS, YS, strict=True), LABELS, strict=True), "minmax") == expected
    assert from_module(zip(YS, XS, strict=True), "minmax") != expected


def test_batches_are_let_go_and_an_endless_iterable_is_cut():
    made = []

    def endless():
        for number in itertools.count():
            assert sum(batch() is not None for batch in made) <= 1
            batch = X[:1] + number
            made.append(weakref.ref(batch))
            yield batch

    report = module.quantize("m.onnx", "out.onnx", endless(), max_feeds=11, eval=iter(X))
    assert len(made) == report["data"]["calibration_feeds"] == 11 and report["data"]["feeds"] == 12


def test_a_dict_is_a_qconfig_whose_paths_start_from_the_working_folder(qtool):
    Path("bäse🙂.yaml").write_text("extends: percentile")
    Path("stdin").write_text("{extends: bäse🙂.yaml, modules: {fc_x: {weight: {bits: 4}}}}")
    config = {
        "extends": Path("bäse🙂.yaml"),
        "modules": {"fc_x": {"weight": {"bits": np.int64(4)}}},
    }
    assert from_module(XS, config) == from_command_line(qtool, "-c", "./stdin")
    assert from_module(XS, config) != from_module(XS, Path("bäse🙂.yaml"))


def test_the_steps_give_what_quantize_does(qtool):
    module.prepare("m.onnx", "p.onnx", "minmax", input_shape={"x": (1, 16)})
    for shard in (1, 2):
        module.calibrate("p.onnx", f"{shard}.stats", iter(XS), shard=f"{shard}/2")
    report = module.convert("p.onnx", "out.onnx", ["1.stats", Path("2.stats")], eval=YS)
    expected = from_command_line(qtool, "-c", "minmax", "--input-shape", "x=1x16")
    assert Path("out.onnx").read_bytes() == expected
    compared = module.compare("m.onnx", "out.onnx", YS, strict=False)
    assert compared["outputs"][0]["sqnr_db"] == report["outputs"][0]["sqnr_db"]


def test_a_failed_gate_carries_the_report():
    with pytest.raises(module.GateError, match="^--min-sqnr: .* below 200") as caught:
        from_module(XS, min_sqnr=200, report=["r.json", Path("r.md")])
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.status == 1 and error.report == json.loads(Path("r.json").read_text())
    assert Path("out.onnx").exists() and Path("r.md").exists()


@pytest.mark.parametrize(
    "data, options, status, cause",
    [
        (XS, {"min_snqr": 20}, 2, "--min-sqnr"),
        (XS, {"config": {"modles": {}}}, 2, "modules"),
        (XS, {"config": {"long": "x" * 200_000}, "threads": "many"}, 2, "--threads"),
        ("absent", {}, 3, "absent"),
        ([X, X[:, :5]], {}, 3, "000000001.npz: input 'x' expects"),
        ([{"x": [[1.0], [1.0, 2.0]]}], {}, 3, "input 'x' expects"),
    ],
)
def test_a_failure_has_the_message_and_the_exit_code(data, options, status, cause):
    with pytest.raises(module.Error, match=cause) as caught:
        from_module(data, **options)
    assert type(caught.value) is module.Error and caught.value.status == status


def test_data_that_is_used_up_or_mixed_is_refused():
    batches = iter(XS)
    with pytest.raises(ValueError, match="`eval` is empty"):
        from_module(batches, eval=batches)
    with pytest.raises(ValueError, match="`data` mixes"):
        from_module(["d.npz", X])


def test_the_installed_runtime_is_found(monkeypatch):
    """The test of docs/python.md loads it."""
    assert module.runtime_library().name == f"libonnxruntime.so.{version('onnxruntime')}"
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(FileNotFoundError, match="pip install"):
        from_module(XS, runtime=True)


def stand_in_binary(monkeypatch, script):
    Path("stand-in").write_text(f"#!/bin/sh\n{script}\n")
    Path("stand-in").chmod(0o755)
    monkeypatch.setenv("QTOOL", "./stand-in")


def test_a_binary_that_is_killed_or_absent_is_named(monkeypatch):
    stand_in_binary(monkeypatch, "kill -KILL $$")
    with pytest.raises(module.Error, match="Killed") as caught:
        from_module(XS)
    assert caught.value.status == -signal.SIGKILL
    os.remove("stand-in")
    with pytest.raises(FileNotFoundError, match="stand-in"):
        from_module(XS)


def test_an_interruption_lets_the_binary_clean_up(monkeypatch):
    def interrupt(line):
        raise KeyboardInterrupt

    script = "trap 'touch cleaned; exit' TERM; echo >&2; for _ in $(seq 500); do sleep 0.02; done"
    stand_in_binary(monkeypatch, script)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sys.stderr, "write", interrupt)
        from_module(XS)
    assert Path("cleaned").exists()


def test_the_module_runs_as_the_command_line(qtool):
    done = subprocess.run(
        [sys.executable, "-m", "qtool", "inspect", "absent.onnx"],
        env=os.environ | {"PYTHONPATH": str(ROOT / "python")},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (3, qtool("inspect", "absent.onnx", status=3).stderr)
