"""A model that holds its own weights, written over one that had them in OUT.data."""

import onnx
from support.builder import Builder
from support.networks import linear


def test_it_is_named_and_kept_for_a_renamed_model(qtool, tmp_path):
    net = Builder()
    net.output(linear(net, net.input("x", [1, 64]), 64, 64, "fc"), 2)
    command = ["quantize", qtool.save_model(net.model()), "-c", "w8", "-q", "-o", "o.onnx"]
    assert not qtool(*command).stderr
    for _ in range(2):
        assert not qtool(*command, env={"QTOOL_EXTERNAL_ABOVE": "1000"}).stderr
    (tmp_path / "o.onnx").rename(tmp_path / "kept.onnx")
    assert "warning: o.onnx.data is left over" in qtool(*command).stderr
    onnx.load(tmp_path / "kept.onnx")
