"""--metric-command: a score of the user's own, as a gate and as a budget."""

import shlex
import sys

import pytest
from support.reports import dense_chain, read_report

# Each quantized weight costs a point.
SCORER = """
import sys, onnx
with open("calls.txt", "a") as calls:
    print(*sys.argv[1:], sep="|", file=calls)
nodes = onnx.load(sys.argv[-1]).graph.node
print("some progress")
print("score:", 100 - any(n.op_type == "DequantizeLinear" for n in nodes)
      - sum(n.op_type == "QuantizeLinear" for n in nodes))
"""


@pytest.fixture
def job(qtool):
    net = dense_chain(["a", "b", "c"])
    return [qtool.save_model(net.model()), "-d", qtool.save_feeds(net.feeds(16))]


def python(qtool, text, *words):
    return shlex.join([sys.executable, str(qtool.save_text(text, " a script.py")), *words])


def test_the_score_is_reported_and_gated_and_nothing_is_expanded(qtool, job):
    name = "$(touch made) `touch made` *.onnx"
    command = python(qtool, SCORER) + ' $HOME "two words" *'
    qtool("quantize", *job, "-o", name, "--metric-command", command, "--max-drop", 50)
    report = read_report(qtool.folder / name)
    drop = 100 - report["score"]["quantized"]
    assert report["score"]["float"] == 100 and 0 < drop < 50 and report["verdict"] == "good"
    calls = (qtool.folder / "calls.txt").read_text().splitlines()
    assert calls == [f"$HOME|two words|*|{path}" for path in (job[0], name)]
    assert not (qtool.folder / "made").exists()
    compare = ["compare", job[0], name, *job[1:], "--metric-command", command, "--report", "c.json"]
    qtool(*compare, "--max-drop", drop)
    qtool(*compare, "--max-drop", drop - 0.5, status=1)
    assert read_report(qtool.folder / "c.json")["verdict"] == "poor"


def test_tune_meets_it_and_stores_no_command(qtool, job):
    metric = ["--metric-command", python(qtool, SCORER), "--max-drop", 2]
    qtool("quantize", *job, "-o", "o.onnx", *metric, status=1)
    qtool(
        "tune",
        *job,
        "-o",
        "tuned.yaml",
        "--log",
        "log.jsonl",
        *metric,
        env={"TMPDIR": str(qtool.folder)},
    )
    qtool("quantize", *job, "-c", "tuned.yaml", "-o", "o.onnx", *metric)
    for name in ["tuned.yaml", "log.jsonl", "o.report.json"]:
        assert "script.py" not in (qtool.folder / name).read_text()
    assert not list(qtool.folder.glob("qtool-*"))


@pytest.mark.parametrize(
    "script, status, message",
    [
        ("import sys; sys.exit(7)", 3, "failed with exit status 7"),
        ("import os; os.kill(os.getpid(), 9)", 3, "ended by signal 9"),
        ("print('0.5 done')", 3, "ends with 'done'"),
        ("print('nan')", 3, "ends with 'nan'"),
        ("", 3, "output is empty"),
    ],
)
def test_a_command_that_fails_stops_the_run_before_its_work(qtool, job, script, status, message):
    done = qtool(
        "quantize", *job, "-o", "o.onnx", "--metric-command", python(qtool, script), status=status
    )
    assert message in done.stderr and not (qtool.folder / "o.onnx").exists()


def test_a_failure_on_the_quantized_model_loses_no_work(qtool, job):
    script = "import sys; print('x' * 100000, 1); sys.exit(sys.argv[1] == 'o.onnx')"
    metric = ["--metric-command", python(qtool, script), "--max-drop", 1]
    assert (
        "on o.onnx: it failed" in qtool("quantize", *job, "-o", "o.onnx", *metric, status=3).stderr
    )
    report = read_report(qtool.folder / "o.onnx")
    assert report["score"] == {"float": 1, "quantized": None} and not report["gates"][0]["passed"]


@pytest.mark.parametrize(
    "words, message",
    [
        (["quantize", "--max-drop=1"], "needs --metric-command"),
        (["quantize", "--metric-command=no-such-program"], "cannot be started"),
        (["quantize", "--metric-command=a 'b"], "a quote is not closed"),
        (["quantize", "--metric-command= "], "names no program"),
        (["tune", "--metric-command=sh -c 'echo 1'"], "needs --max-drop"),
    ],
)
def test_wrong_use(qtool, job, words, message):
    assert message in qtool(*words, *job, "-o", "out", status=2).stderr
