"""ONNX's own node cases, run through `qtool run`."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
STORABLE = {
    helper.np_dtype_to_tensor_dtype(np.dtype(code))
    for code in ("?", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}


def fits_in_npz(folder):
    graph = onnx.load(folder / "model.onnx").graph
    return {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]} <= STORABLE


def read_left_out():
    """The operator that is refused, by case."""
    lines = Path(__file__).with_name("conformance_left_out.txt").read_text().splitlines()
    rows = [line.split() for line in lines if line and not line.startswith("#")]
    return {case: operator for case, operator in rows}


SELECTED = sorted(
    folder.name.removeprefix("test_") for folder in CASES.iterdir() if fits_in_npz(folder)
)
LEFT_OUT = read_left_out()
# The stored results of these wrap around where the specification saturates, or are a step off
# because they multiply the scales in float16.
WRAPPED = [case for case in SELECTED if re.fullmatch(r"qlinearmatmul_.D_int8_.*", case)]
# The stored results of these are one draw among many.
DRAWN = [case for case in SELECTED if re.fullmatch(r"bernoulli.*_expanded", case)]


def load(case):
    """The model's path, its feed and the expected outputs."""
    folder = CASES / f"test_{case}"
    graph = onnx.load(folder / "model.onnx").graph

    def arrays(kind, values):
        return {
            value.name: numpy_helper.to_array(
                onnx.load_tensor(folder / f"test_data_set_0/{kind}_{index}.pb")
            )
            for index, value in enumerate(values)
        }

    return folder / "model.onnx", arrays("input", graph.input), arrays("output", graph.output)


@pytest.mark.parametrize("case", sorted(set(SELECTED) - {*LEFT_OUT, *WRAPPED, *DRAWN}))
def test_gives_the_expected_tensors(qtool, case):
    model, feed, expected = load(case)
    actual = qtool.run(model, feed)
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        if wanted.dtype.kind == "f":
            slack = 4e-3 if wanted.dtype == np.float16 else 1e-3
            np.testing.assert_allclose(actual[name], wanted, slack, slack / 10, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], wanted, strict=True)


@pytest.mark.parametrize("case", WRAPPED)
def test_saturates_where_the_stored_result_wraps(qtool, case):
    model, feed, expected = load(case)
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = (
        x.astype(float) for x in feed.values()
    )
    exact = np.rint((a - a_zero) @ (b - b_zero) * a_scale * b_scale / y_scale) + y_zero
    np.testing.assert_allclose(exact.astype(int).astype(np.int8), expected["y"], atol=1)
    np.testing.assert_array_equal(qtool.run(model, feed)["y"], exact.clip(-128, 127))


@pytest.mark.parametrize("case", DRAWN)
def test_draws_valid_samples(qtool, case):
    model, feed, expected = load(case)
    y = qtool.run(model, feed)["y"]
    assert (y.dtype, y.shape) == (expected["y"].dtype, expected["y"].shape)
    assert set(y) == {0, 1}


@pytest.mark.parametrize("case", LEFT_OUT)
def test_refuses_by_name_what_is_left_out(qtool, case):
    model, feed, _ = load(case)
    output = qtool.fresh(".npz")
    done = qtool("run", model, "-d", qtool.save_feeds([feed]), "-o", output, status=4)
    assert re.search(rf"\b{LEFT_OUT[case]}\b", done.stderr)
    assert not output.exists()


def test_little_is_left_out():
    assert set(LEFT_OUT) <= set(SELECTED)
    assert len(LEFT_OUT) < 0.05 * len(SELECTED)
