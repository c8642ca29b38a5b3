"""Hold a report's claims of integer kernels against the products that a runtime executes."""

from pathlib import Path

import onnx
from engines import Kernel
from report_check import FLOAT_PRODUCTS, INTEGER_PRODUCTS, all_nodes
from runtime_worker import Worker

PRODUCTS = (FLOAT_PRODUCTS | INTEGER_PRODUCTS) - {"Gather"}


def onnxruntime_kernels(worker: Worker, model: Path, scratch: Path) -> list[Kernel]:
    """Each product of the optimized graph, named like OpenVINO's: by its sources, with commas.

    The optimizer builds its nodes' names from the old ones or from their outputs', so each node
    first gets a name that is part of no other.
    """
    proto = onnx.load(model)
    sources = {}
    for index, node in enumerate(all_nodes(proto.graph)):
        if node.op_type in PRODUCTS:
            sources[f"<{index}>"] = (node.name, f"{node.output[0]}_nchwc")
        node.name = f"<{index}>"
    onnx.save(proto, scratch / "marked.onnx")
    worker.ask("optimize", scratch / "marked.onnx", scratch / "optimized.onnx")
    graph = onnx.load(scratch / "optimized.onnx", load_external_data=False).graph

    def names(node: onnx.NodeProto) -> str:
        pairs = sources.items()
        return ",".join(old for mark, (old, new) in pairs if mark in node.name or new == node.name)

    products = (node for node in all_nodes(graph) if node.op_type in PRODUCTS)
    return [(names(node), node.op_type in INTEGER_PRODUCTS) for node in products]


def false_claims(claims: dict[str, bool], kernels: list[Kernel]) -> list[str]:
    """Layers that lost their names in a fusion can only be counted."""
    floats, lost, unnamed = [], [], set(range(len(kernels)))
    for layer, is_claimed in claims.items():
        found = {
            index
            for index, (names, _) in enumerate(kernels)
            if f",{layer}," in f",{names},".replace("/WithoutBiases", "")
        }
        unnamed -= found
        if is_claimed and not found:
            lost.append(layer)
        elif is_claimed and not any(kernels[index][1] for index in found):
            floats.append(layer)
    faults = [f"claimed as integer, but in float: {', '.join(floats)}"] if floats else []
    if (spare := sum(kernels[index][1] for index in unnamed)) < len(lost):
        faults.append(f"{spare} integer kernels for the {len(lost)} claimed at {', '.join(lost)}")
    return faults
