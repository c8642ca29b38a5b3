"""Quantize a generated model of 2.4 GB, beside ONNX Runtime's MatMulNBits quantizer.

Needs 8 GB of memory and 4 GB in the temporary folder. Exits 1 if a goal is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import oracle
from commands import Cost, measure
from goals import conclude
from onnx import TensorProto, helper

WIDTH, LAYERS, ROWS = 4096, 36, 4
PEER = Path(__file__).with_name("peer_nbits.py")


def generate(folder: Path) -> Path:
    """Residual layers, whose weights are written one at a time."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    with (folder / "model.data").open("wb") as data:
        for index in range(LAYERS):
            values = (random.random((WIDTH, WIDTH), np.float32) - 0.5) / np.float32(WIDTH**0.5)
            weight = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=values.shape)
            weight.data_location = TensorProto.EXTERNAL
            place = {"location": "model.data", "offset": data.tell(), "length": values.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            values.tofile(data)
            weights.append(weight)
            x, product = f"x{index}", f"p{index}"
            nodes.append(helper.make_node("MatMul", [x, weight.name], [product], f"layer{index}"))
            nodes.append(helper.make_node("Add", [x, product], [f"x{index + 1}"], f"add{index}"))
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [ROWS, WIDTH])
        for name in ("x0", f"x{LAYERS}")
    )
    graph = helper.make_graph(nodes, "large", [first], [last], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "calibration.npy", random.standard_normal((8, ROWS, WIDTH), np.float32))
    return folder / "model.onnx"


def run(model: Path) -> list[oracle.Tensors]:
    x = np.random.default_rng(1).standard_normal((ROWS, WIDTH), np.float32)
    return oracle.run(model, [{"x0": x}])


def show(label: str, cost: Cost, output: Path, expected: list[oracle.Tensors]) -> float:
    sqnr = oracle.worst_sqnr(expected, run(output))
    size = sum(path.stat().st_size for path in output.parent.glob(f"{output.name}*"))
    print(
        f"{label:14} {cost.seconds:5.1f} s, {cost.peak_megabytes:5.0f} MB at the peak, "
        f"files of {size / 1e6:.0f} MB, {sqnr:.1f} dB"
    )
    return sqnr


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("--torch", type=Path, default=Path("build/bench-env"), help="environment")
    options = parser.parse_args()
    qtool = options.qtool
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        model = generate(work)
        data = work / "calibration.npy"
        expected = run(model)
        outputs = [work / f"{stem}.onnx" for stem in ("ours", "peer", "static")]
        ours = measure(qtool, "quantize", model, "-c", "w4g128", "-o", outputs[0])
        our_db = show("w4g128", ours, outputs[0], expected)
        peer = measure(options.torch / "bin/python", PEER, model, "-d", data, "-o", outputs[1])
        show("ONNX Runtime", peer, outputs[1], expected)
        static = measure(qtool, "quantize", model, "-c", "minmax", "-d", data, "-o", outputs[2])
        static_db = show("minmax", static, outputs[2], expected)
    share = ours.seconds / peer.seconds
    goals = [
        (ours.peak_megabytes < 600, f"peak memory {ours.peak_megabytes:.0f} MB, under 600"),
        (share <= 0.5, f"{share:.2f} of ONNX Runtime's time, at most 0.5"),
        (our_db > 15, f"w4g128 gives {our_db:.1f} dB, over 15"),
        (static_db > 20, f"minmax gives {static_db:.1f} dB, over 20"),
    ]
    return conclude(goals)


if __name__ == "__main__":
    sys.exit(main())
