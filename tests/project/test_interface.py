"""The names that have been released, on which users' scripts depend. Add to them; remove none."""

import json

import pytest
from support.networks import perceptron
from support.schemas import names_in
from support.tool import ROOT

ANYWHERE = "--config=minmax --threads=1 --max-memory=64GiB --quiet --verbose"
BOUNDS = "--min-sqnr=20 --min-cosine=0.9 --min-agreement=0.9 --max-size=1MB"
BOUNDS += " --min-fidelity=0.9 --max-kl=1"
REPORTING = f"{BOUNDS} --strict --report=r.json --baseline=b.json --tolerance=1"
REPORTING += " --min-speed-up=1"
CONVERTING = f"{REPORTING} --output=out --eval=d --debug --skip-bad"
SHAPE = "--input-shape=x=1x3"
COMMANDS = {
    "prepare": f"--output=out {SHAPE}",
    "calibrate": "--data=d --output=out --shard=1/2 --max-feeds=1 --skip-bad --resume",
    "convert": f"{CONVERTING} --stats=s",
    "quantize": f"{CONVERTING} --data=d --max-feeds=1 {SHAPE}",
    "compare": f"other.onnx {REPORTING} --data=d --labels=l --metric=perplexity --skip-bad",
    "tune": f"{BOUNDS} {SHAPE} --data=d --output=out --max-feeds=1 --skip-bad --tuner=greedy "
    "--trials=1 --seed=1 --log=l",
    "inspect": f"--json {SHAPE}",
    "run": "--data=d --output=out --skip-bad",
    "bench": "--data=d --json --filter=f",
}
PRESETS = (
    "minmax percentile int8 int8-best dynamic w8 w4g128 w4-best a16w8 fp8 fbgemm qnnpack absmax"
    " auto"
)
TARGETS = "onnxruntime onnxruntime-vnni openvino tvm tensorrt qnn"


@pytest.mark.parametrize(
    "line",
    [f"{command} missing.onnx {options} {ANYWHERE}" for command, options in COMMANDS.items()]
    + [
        "convert missing.onnx -c minmax -s s -o out -j 1 -q -v",
        "tune missing.onnx -d d -o out --tuner=explore",
        "quantize missing.onnx -o out "
        + " ".join(f"--report=r.{form}" for form in ["json", "html", "htm", "md", "csv", "xml"]),
    ],
)
def test_commands_take_their_options(qtool, line):
    """A line that is understood gets as far as its missing files."""
    assert "cannot be read" in qtool(*line.split(), status=3).stderr


@pytest.mark.parametrize(
    "line", ["-h", "--help", "--version", "inspect --list", "inspect --print=w8"]
)
def test_options_that_only_print(qtool, line):
    assert qtool(*line.split()).stdout


def test_presets_and_targets(qtool):
    model = qtool.save_model(perceptron(16, 1).model())

    def resolved(qconfig):
        return json.loads(qtool("inspect", model, "-c", qconfig, "--json").stdout)["qconfig"]

    for preset in PRESETS.split():
        assert resolved(preset)["base"] == preset
    for target in TARGETS.split():
        assert resolved(qtool.save_text(f"target: {target}"))["target"] == target
    assert resolved(qtool.save_text("{extends: w8, target: webgpu}"))["target"] == "webgpu"


def test_qconfig_keys_and_words(qtool):
    """The schema is printed from the tables that the parser reads by."""
    released = (ROOT / "tests/formats/1/qconfig-names.txt").read_text().split()
    assert names_in(json.loads(qtool("inspect", "--schema").stdout)) >= set(released)


def test_exit_codes(qtool):
    model = qtool.save_model(perceptron(16, 1).model())
    newer = qtool.save_text('{"format": 999}', ".json")
    for status, words in enumerate(
        [
            [model, "-o", "out.onnx"],
            [model, "-o", "out.onnx", "--max-size=1"],
            [model],
            ["missing.onnx", "-o", "out.onnx"],
            [model, "-o", "out.onnx", "--baseline", newer],
            [model, "-o", "missing/out.onnx"],
        ]
    ):
        qtool("quantize", "-c", "w8", *words, status=status)
