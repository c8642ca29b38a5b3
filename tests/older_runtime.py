"""The written files in an older ONNX Runtime. Only `make test-older-runtime` runs these."""

import numpy as np
import pytest
from support import oracle, transformers
from support.library import LIBRARY
from support.networks import branching, perceptron, residual_cnn
from support.quantized import Quantized
from support.tool import ROOT

# 1.24 refuses most files of fp8.
PRESETS = sorted({path.stem for path in (ROOT / "configs").glob("*.yaml")} - {"fp8"})
FEEDS = 4  # as many as the report measures


def with_feeds(net):
    return net.model(), net.feeds(FEEDS)


def branches():
    model, feeds = with_feeds(branching())
    return model, [feed | {"condition": np.array(i % 2 == 0)} for i, feed in enumerate(feeds)]


def with_tokens(model):
    shape = (FEEDS, 1, transformers.LENGTH)
    rows = np.random.default_rng(0).integers(transformers.PAD + 1, transformers.VOCABULARY, shape)
    return model, [{"input_ids": ids, "attention_mask": np.ones_like(ids)} for ids in rows]


MODELS = {
    "cnn": lambda: with_feeds(residual_cnn()),
    "perceptron": lambda: with_feeds(perceptron()),
    "branches": branches,
    "encoder": lambda: with_tokens(transformers.encoder()[0]),
    "language_model": lambda: with_tokens(transformers.language_model(width=128)),
}


def check(result):
    assert result.statuses() != {"float"}
    (reported,) = result.report["outputs"]
    measured = result.sqnr()
    assert measured > 10 and measured == pytest.approx(reported["sqnr_db"], abs=1.5)


def test_the_runtime_is_the_older_one():
    assert oracle.ort.__version__.startswith("1.24.")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_runs_as_reported(qtool, preset, model):
    check(Quantized(qtool, *MODELS[model](), preset))


@pytest.mark.parametrize("model", MODELS)
def test_integer_operators_run_as_reported(qtool, model):
    check(Quantized(qtool, *MODELS[model](), "extends: int8\nformat: qoperator"))


def test_its_library_serves_as_the_runtime(qtool):
    result = Quantized(qtool, *MODELS["cnn"](), "minmax", "--runtime", LIBRARY)
    assert result.report["runtime"]["version"] == oracle.ort.__version__
    assert result.report["runtime"]["gave_outputs"] and result.report["speed"]["measured_speed_up"]
    check(result)
