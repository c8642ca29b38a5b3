"""Sorts the small files that the tests wrote into a folder of seeds for each fuzz target.

The target `run` gets single nodes of the tests' models instead, and ONNX's own node cases.

Usage: seeds.py TEST_FILES SEEDS
"""

import copy
import hashlib
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx.backend.test.case.node import collect_testcases

MAX_BYTES = 32768
MAX_SEEDS = 1500
MAX_FOLDED_BYTES = 512
WIDE_BYTES = 8192  # layers with this much in weights go to other kernels
MAX_MODELS_OF_A_KIND = 6
MAX_BYTES_TO_TAKE_APART = 1 << 20
NEED_COMPANY = {"Conv", "Gemm", "MatMul", "If", "Loop", "Scan", "SequenceAt", "SequenceMap"}
BY_START = {
    b"QTSTATS\n": ["statistics"],
    b'{"qtool_tune_log"': ["records"],
}
BY_ENDING = {
    ".onnx": ["model"],
    ".yaml": ["qconfig"],
    ".npy": ["arrays"],
    ".npz": ["arrays"],
    ".pb": ["arrays"],
    ".safetensors": ["arrays"],
    ".report.json": ["records"],
    "tokenizer.json": ["tokenizer"],
    ".csv": ["tables", "records"],
    ".tsv": ["tables", "records"],
    ".txt": ["tables", "records"],
    ".json": ["tables"],
    ".jsonl": ["tables"],
}
BY_ENDING |= {
    f".{end}": ["media"]
    for end in ["png", "jpg", "webp", "tif", "bmp", "gif", "ppm", "pgm", "wav", "flac"]
}


def targets_for(name, contents):
    found = [targets for start, targets in BY_START.items() if contents.startswith(start)]
    found += [targets for ending, targets in BY_ENDING.items() if name.lower().endswith(ending)]
    return found[0] if found else []


def digest(contents):
    return hashlib.sha1(contents).hexdigest()


def small_files(folder, max_bytes):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if path.stat().st_size <= max_bytes]


def node_case(case, folds_floats):
    """The model, with small inputs as initializers, where a mutation can change their values."""
    model = copy.deepcopy(case.model)
    inputs, _ = case.data_sets[0]
    for index, value in reversed(list(enumerate(model.graph.input))):
        if not value.type.HasField("tensor_type"):
            continue
        tensor = copy.deepcopy(inputs[index])
        if not isinstance(tensor, onnx.TensorProto):
            tensor = onnx.numpy_helper.from_array(np.asarray(tensor))
        stays = tensor.data_type == tensor.FLOAT and not (folds_floats and index > 0)
        if tensor.ByteSize() <= MAX_FOLDED_BYTES and not stays:
            tensor.name = value.name
            model.graph.initializer.append(tensor)
            del model.graph.input[index]
    return model.SerializeToString()


def node_cases():
    with warnings.catch_warnings(action="ignore"):  # some overflow on purpose
        cases = [case for case in collect_testcases() if "_expanded" not in case.name]
    return {node_case(case, folds) for case in cases for folds in (False, True)}


def parts_of(contents):
    """Each node that reads no other's output as a model of its own, and the whole, by kind."""
    try:
        model = onnx.load_from_string(contents)
    except DecodeError:
        return
    graph = model.graph
    fed = {value.name: value for value in graph.input}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        names = [name for name in dict.fromkeys(node.input) if name]
        if all(name in fed or name in stored for name in names):
            inputs = [fed[name] for name in names if name in fed]
            constants = [stored[name] for name in names if name in stored]
            outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
            alone = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
            alone.graph.CopyFrom(onnx.helper.make_graph([node], "g", inputs, outputs, constants))
            words = tuple(
                (*item.strings, item.s) for item in node.attribute if item.s or item.strings
            )
            is_wide = alone.ByteSize() > WIDE_BYTES
            yield (node.domain, node.op_type, words[:1], is_wide), alone.SerializeToString()
    # Fused products and the readers of sequences need the nodes before them.
    operators = {node.op_type for node in graph.node}
    for operator in operators & NEED_COMPANY:
        yield (operator, "DequantizeLinear" in operators), contents


def models_to_run(test_files):
    """A few small ones of each kind: a large model takes long, and dilutes each mutation."""
    paths = small_files(test_files, MAX_BYTES_TO_TAKE_APART)
    by_kind = defaultdict(set)
    for contents in {path.read_bytes() for path in paths if path.suffix == ".onnx"}:
        for kind, model in parts_of(contents):
            if len(model) <= MAX_BYTES:
                by_kind[kind].add(model)
    chosen = node_cases()
    for found in by_kind.values():
        small = sorted(found, key=lambda model: (len(model) // 4096, digest(model)))
        chosen.update(small[:MAX_MODELS_OF_A_KIND])
    return chosen


def main(test_files, folder):
    seeds = defaultdict(set)
    for path in small_files(test_files, MAX_BYTES):
        contents = path.read_bytes()
        for target in targets_for(path.name, contents):
            seeds[target].add(contents)
    chosen = {target: sorted(found, key=digest)[:MAX_SEEDS] for target, found in seeds.items()}
    chosen["run"] = models_to_run(test_files)
    for target, found in chosen.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for contents in found:
            (folder / target / digest(contents)).write_bytes(contents)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
