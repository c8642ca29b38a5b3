"""Weights stream through in slabs, and large models get external data."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import oracle
from support.builder import Builder

PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def product(rows, columns, transposed=False, dtype=np.float32):
    net = Builder(dtype=dtype)
    weight = net.normal(rows, columns) * np.logspace(0, -1, rows, dtype=dtype)[:, None]
    x = net.input("x", [rows, rows])
    net.output(net.Gemm(x, weight.T.copy(), transB=1) if transposed else net.MatMul(x, weight), 2)
    return net.model(), weight.astype(np.float32)


def signed_scale(rows):
    """The largest weight gets the code -8, unless the other side would pass 7.5."""
    below, above = -rows.min(axis=0).astype(float), rows.max(axis=0).astype(float)
    step = np.maximum(np.maximum(below, above) / 8, np.minimum(below, above) / 7.5)
    return np.where(above > below, -step, step).astype("f4").astype("f2").astype("f4")


PLAIN_4_BITS = "extends: w4g128\nsigned_scales: false\nscale_type: float"


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "qconfig, group, scale_of",
    [
        ("w4g128", 128, signed_scale),
        (PLAIN_4_BITS, 128, lambda rows: np.abs(rows).max(axis=0) / 7),
        ("w8", 601, lambda rows: np.abs(rows).max(axis=0) / 127),
    ],
    ids=["w4g128", "plain 4 bits", "w8"],
)
def test_slabs_of_odd_sizes_follow_the_formula(qtool, transposed, dtype, qconfig, group, scale_of):
    model, weight = product(601, 1301, transposed, dtype)
    expected = np.empty_like(weight)
    for start in range(0, len(weight), group):
        rows = weight[start : start + group]
        scale = scale_of(rows).astype(np.float32 if qconfig == "w8" else dtype).astype(np.float32)
        highest = 127 if qconfig == "w8" else 7
        expected[start : start + group] = np.minimum(np.round(rows / scale), highest) * scale
    (actual,) = oracle.run(
        qtool.quantize(model, [], qconfig), {"x": np.eye(601, dtype=dtype)}
    ).values()
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-6)


def test_peak_memory_is_a_fraction_of_the_model(qtool):
    with open(qtool.binary, "rb") as binary:
        if b"__asan_init" in binary.read():
            pytest.skip("AddressSanitizer holds on to freed memory")
    net = Builder()
    x = net.input("x", [1, 2048])
    weight = net.normal(2048, 2048)
    for _ in range(16):
        x = net.MatMul(x, weight)
    net.output(x, 2)
    source = qtool.save_model(net.model())
    command = [
        qtool.binary,
        "quantize",
        source,
        "-c",
        "w4g128",
        "-o",
        qtool.fresh(".onnx"),
        "-q",
        "-j2",
    ]
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK, *command]))
    assert peak < source.stat().st_size / 4  # the codes take an eighth


def test_external_data_past_the_limit(qtool):
    model, _ = product(128, 128)
    source, feed = qtool.save_model(model), {"x": np.eye(128, dtype=np.float32)}
    results = []
    for limit, is_external in [("100000", False), ("10000", True)]:
        output = qtool.fresh(".onnx")
        qtool("quantize", source, "-c", "w8", "-o", output, env={"QTOOL_EXTERNAL_ABOVE": limit})
        assert output.with_suffix(".onnx.data").exists() == is_external
        assert output.stat().st_size <= int(limit)
        onnx.checker.check_model(output)
        results += oracle.run(output, feed).values()
    np.testing.assert_array_equal(*results)
    done = qtool("prepare", source, "-o", "p.onnx", env={"QTOOL_EXTERNAL_ABOVE": "2G"}, status=2)
    assert "not a number of bytes" in done.stderr
