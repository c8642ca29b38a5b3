"""Every command of the README and the walk-throughs, run as written on small stand-in models."""

import json
import os
import re
import subprocess
import sys
import wave
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support import generators, oracle
from support.builder import Builder, declare
from support.networks import conv, linear
from support.results import speech
from support.tool import ROOT
from support.transformers import VOCABULARY, encoder

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
STEP = re.compile(BLOCK.pattern + r"|`((?:qtool|man|make) [^`\n]+)`", BLOCK.flags)
# A test cannot run these, since one of them runs the tests. CI does, word for word.
BOOTSTRAP = ["make deps demo", "make deps test"]
# This needs a package index, so `make test-packages` runs it, word for word.
NOT_RUN = (*BOOTSTRAP, "pip install .")


def classifier():
    """With the input and the module names of torchvision's ResNets."""
    net = Builder()
    x = net.input("image", ["batch", 3, 224, 224])
    x = net.Relu(conv(net, x, 3, 16, "/conv1/Conv", strides=[32, 32]), name="/relu/Relu")
    inner = net.Relu(conv(net, x, 16, 16, "/layer1/layer1.0/conv1/Conv"))
    x = net.Relu(net.Add(x, conv(net, inner, 16, 16, "/layer1/layer1.0/conv2/Conv")))
    net.output(linear(net, net.Flatten(net.GlobalAveragePool(x)), 16, 4, "/fc/Gemm"), 2)
    return net


def lay_out_vision(folder):
    net = classifier()
    onnx.save(net.model(), folder / "model.onnx")
    for name in ("calibration", "held-out"):
        (folder / name).mkdir()
        for stem in ["cat", *map(str, range(15))]:
            coarse = Image.fromarray(net.random.integers(0, 256, (6, 8, 3), np.uint8))
            coarse.resize((320, 240)).save(folder / name / f"{stem}.jpg")
    rows = [f"{photo.name},0\n" for photo in (folder / "held-out").iterdir()]
    (folder / "labels.csv").write_text("file,label\n" + "".join(rows))
    for name in ("samples", "other-samples"):
        (folder / name).mkdir()
        np.savez(folder / name / "images.npz", image=net.normal(4, 3, 224, 224))


def lay_out_text(folder):
    onnx.save(encoder()[0], folder / "encoder.onnx")
    for made in generators.causal(folder / "chat"), generators.translator(folder / "t5"):
        config = {"model_max_length": generators.POSITIONS}
        (made / "tokenizer_config.json").write_text(json.dumps(config))
    words = [f"w{number}" for number in range(VOCABULARY)]
    model = {"type": "WordPiece", "unk_token": "w0", "max_input_chars_per_word": 9}
    model["vocab"] = {word: int(word[1:]) for word in words}
    tokenizer = {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    random = np.random.default_rng(0)
    for name in ("calibration.txt", "held-out.txt"):
        lines = [" ".join(random.choice(words[1:], random.integers(5, 20))) for _ in range(32)]
        (folder / name).write_text("\n".join(lines))


def lay_out_detection(folder):
    """A YOLOv8 head on 20 x 20 cells, with boxes in pixels."""
    lay_out_vision(folder)
    net = Builder()
    x = net.Relu(conv(net, net.input("images", [1, 3, 640, 640]), 3, 16, "stem", strides=[32, 32]))
    boxes = net.Mul(net.Sigmoid(conv(net, x, 16, 4, "boxes")), np.float32(640))
    head = net.Concat(boxes, net.Sigmoid(conv(net, x, 16, 3, "scores")), axis=1)
    net.output(net.Reshape(head, np.array([1, 7, 400]), outputs=["output0"]), 3)
    onnx.save(net.model(), folder / "detector.onnx")
    (folder / "map.py").write_text("print('mAP: 0.4')")


def lay_out_audio(folder):
    net = Builder()
    before = net.input("state_in", [1, 32])
    net.inputs.insert(0, declare("frame", np.float32, [1, 256]))
    hidden = net.Add(linear(net, "frame", 256, 32, "in"), linear(net, before, 32, 32, "loop"))
    after = net.Tanh(hidden, outputs=["state_out"])
    gains = net.Sigmoid(linear(net, after, 32, 256, "out"))
    net.output(net.Mul("frame", gains, outputs=["clean"]), 2)
    net.output(after, 2)
    onnx.save(net.model(), folder / "denoiser.onnx")
    voice = Builder()
    ids = voice.input("input", [1, 20], np.int64)
    sounds = voice.MatMul(voice.Gather(voice.normal(30, 32), ids), voice.weight(32, 256))
    voice.output(voice.Reshape(sounds, np.array([1, 1, -1]), outputs=["output"]), 3)
    onnx.save(voice.model(), folder / "voice.onnx")
    np.savez(folder / "sentences.npz", input=net.random.integers(30, size=(32, 20)))
    (folder / "accuracy.py").write_text("print(96.5)")
    for name in ("noisy", "other-noisy"):
        (folder / name).mkdir()
        for index in range(4):
            with wave.open(str(folder / name / f"{index}.wav"), "wb") as clip:
                clip.setparams((1, 2, 16000, 0, "NONE", ""))
                clip.writeframes(np.int16(20000 * speech(net.random, 4096)).tobytes())


class Shell:
    """Where `qtool` is the binary under test, and `sudo make` installs it under the folder."""

    def __init__(self, qtool):
        self.folder = qtool.folder
        prefix = self.folder / "usr"
        (prefix / "bin").mkdir(parents=True)
        self.functions = f"""
            sudo() {{ "$@" -C '{ROOT}' BUILD='{qtool.binary.parent}' -o '{qtool.binary}'; }}
            man() {{ mandoc "$PREFIX"/share/man/man?/"$1".?; }}
        """
        (prefix / "bin/python3").write_text(f"#!/bin/sh\nexec '{sys.executable}' \"$@\"\n")
        (prefix / "bin/python3").chmod(0o755)
        path = os.pathsep.join(map(str, [prefix / "bin", qtool.binary.parent, os.environ["PATH"]]))
        self.environment = {"PATH": path, "PREFIX": str(prefix)}

    def follow(self, page, only_files=False):
        """Saves each YAML block under the name in its first line, and runs each command."""
        text = (ROOT / page).read_text()
        assert not re.search(r"^\n {4}", BLOCK.sub("", text), re.MULTILINE), "fence each block"
        for language, block, inline in STEP.findall(text):
            assert inline or language in ("sh", "yaml"), block
            if language == "yaml":
                (self.folder / re.match(r"# (\S+)\n", block)[1]).write_text(block)
            elif not only_files and not re.fullmatch(r"qtool \w+", inline):  # a command's name
                self.run(inline or block)

    def run(self, commands):
        lines = [line for line in commands.splitlines() if not line.startswith(NOT_RUN)]
        done = subprocess.run(
            ["bash", "-euc", self.functions + "\n".join(lines)],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{commands}\n{done.stderr}"


@pytest.mark.parametrize(
    "page, lay_out, results",
    [
        ("README.md", lay_out_vision, ["model.auto.onnx", "model.int8.onnx"]),
        ("docs/vision.md", lay_out_vision, ["model.int8.onnx", "cautious.onnx"]),
        ("docs/ci.md", lay_out_vision, ["out/model.onnx"]),
        ("docs/poor-accuracy.md", lay_out_vision, ["try.onnx"]),
        ("docs/detection.md", lay_out_detection, ["detector.int8.onnx"]),
        ("docs/audio.md", lay_out_audio, ["denoiser.int8.onnx", "voice.int8.onnx"]),
        ("docs/text.md", lay_out_text, ["encoder.int8.onnx", "chat-w4/model.onnx"]),
    ],
)
def test_page_works_as_written(qtool, page, lay_out, results):
    lay_out(qtool.folder)
    if lay_out is lay_out_audio:
        done = qtool("run", "denoiser.onnx", "-d", "noisy", "-o", "tried.npz", status=None)
        if "built without audio" in done.stderr:
            pytest.skip("built without libsndfile")
    shell = Shell(qtool)
    shell.follow("docs/vision.md", only_files=True)
    shell.follow(page)
    for name in results:
        oracle.session(qtool.folder / name)


def test_python_page_works_as_written(qtool, monkeypatch):
    net = classifier()
    onnx.save(net.model(), qtool.folder / "model.onnx")
    monkeypatch.chdir(qtool.folder)
    monkeypatch.setenv("QTOOL", str(qtool.binary))
    names = {
        name: [[net.normal(2, 3, 224, 224), np.arange(2)] for _ in range(2)]
        for name in ("train_loader", "test_loader")
    }
    for language, block in BLOCK.findall((ROOT / "docs/python.md").read_text()):
        assert language == "python", block
        exec(block, names)
    for name in ["model.auto.onnx", "model.int8.onnx", "minmax.onnx", "percentile.onnx"]:
        oracle.session(qtool.folder / name)
    assert version("onnxruntime") in (qtool.folder / "report.html").read_text()


@pytest.mark.parametrize("runner", [".ci/run", "scripts/check-fresh-debian"])
def test_first_two_commands_are_run_by_the_checks(runner):
    shown = re.findall(r"^make deps \w+", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert shown == BOOTSTRAP
    assert all(re.search(rf"{line}'?$", (ROOT / runner).read_text(), re.M) for line in shown)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    folders = [ROOT / name for name in ("docs", "bench", "examples")]
    for page in [ROOT / "README.md", *(page for top in folders for page in top.rglob("*.md"))]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = Path(page.parent, path) if path else page
            assert target.exists(), (page, path)
            assert not anchor or anchor in anchors_of(target), (page, path, anchor)
