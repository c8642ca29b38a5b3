"""Give qtool randomly damaged copies of real models, feeds and qconfigs.

Each must work or be refused with its cause. Best run on the build of `make sanitize`.
"""

import argparse
import collections
import io
import multiprocessing
import random
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import oracle

ROOT = Path(__file__).resolve().parent.parent
CPU_SECONDS = 120
ODD_NUMBERS = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 7, 255, 65536, 2**31, 2**32, 2**63 - 1]
ODD_FLOATS = [np.nan, np.inf, -np.inf, 0.0, 1e-45, 6e4, -3e38, 3e38]
ODD_WORDS = [
    "null",
    "[]",
    "{}",
    "-1",
    "0",
    "1e400",
    ".nan",
    "9" * 30,
    "*a",
    "&a",
    '"',
    "\t",
    "re:(",
]
PRESETS = ["minmax", "minmax", "percentile", "dynamic", "w4g128", "fbgemm"]

Damage = Callable[[random.Random, bytes], bytes]


def damage_bytes(chance: random.Random, contents: bytes) -> bytes:
    """Mostly near either end, where formats keep their structure."""
    changed = bytearray(contents)
    for _ in range(chance.choice([1, 1, 2, 8])):
        reach = min(len(changed), chance.choice([200, 20000, len(changed)]))
        at = chance.randrange(reach or 1)
        at = chance.choice([at, len(changed) - at - 1])
        taken, given = chance.choice([(1, 1)] * 6 + [(4, 4), (9, 0), (0, 3), (len(changed), 0)])
        changed[at : at + taken] = chance.randbytes(given)
    return bytes(changed)


def numbers_in(message: Any) -> Iterator[tuple[Any, Any]]:
    """Each integer field at any depth, with the message that holds it."""
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from numbers_in(inner)
        elif field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_INT64):
            yield message, field


def damage_number(chance: random.Random, graph: onnx.GraphProto) -> None:
    message, field = chance.choice(list(numbers_in(graph)))
    fitting = [n for n in ODD_NUMBERS if field.cpp_type == field.CPPTYPE_INT64 or abs(n) < 2**31]
    if field.is_repeated:
        values = getattr(message, field.name)
        values[chance.randrange(len(values))] = chance.choice(fitting)
    else:
        setattr(message, field.name, chance.choice(fitting))


def damage_array(chance: random.Random, array: Any) -> Any:
    flat = array.flatten()
    if flat.size:
        odd = np.array(chance.choice(ODD_FLOATS if array.dtype.kind == "f" else ODD_NUMBERS))
        with np.errstate(all="ignore"):
            flat[chance.choice([chance.randrange(flat.size), slice(None)])] = odd.astype(flat.dtype)
    return flat.reshape(array.shape)


def damage_constant(chance: random.Random, graph: onnx.GraphProto) -> None:
    held = [part.t for node in graph.node for part in node.attribute if part.HasField("t")]
    tensor = chance.choice([*graph.initializer, *held])
    array = damage_array(chance, onnx.numpy_helper.to_array(tensor))
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def damage_node(chance: random.Random, graph: onnx.GraphProto) -> None:
    node, other = chance.choice(graph.node), chance.choice(graph.node)
    how = chance.randrange(4)
    if how == 0:
        node.op_type = other.op_type
    elif how == 1 and node.input:
        node.input[chance.randrange(len(node.input))] = chance.choice(["", *other.input])
    elif how == 2 and node.attribute:
        del node.attribute[chance.randrange(len(node.attribute))]
    else:
        del node.input[-1:]


def damage_graph(chance: random.Random, contents: bytes) -> bytes:
    """The file still parses, so the damage goes deeper."""
    model = onnx.load_from_string(contents)
    chance.choice([damage_number, damage_constant, damage_node])(chance, model.graph)
    return bytes(model.SerializeToString())


def damage_arrays(chance: random.Random, contents: bytes) -> bytes:
    arrays = dict(np.load(io.BytesIO(contents)))
    name = chance.choice(sorted(arrays))
    array = arrays[name]
    arrays[name] = chance.choice(
        [damage_array(chance, array)] * 3
        + [array.T, array.ravel(), np.atleast_1d(array)[..., :0], np.atleast_1d(array)[..., :-1]]
        + [array.astype(chance.choice(["?", "i1", "f2", ">f8", "c8", "S3"]))]
    )
    saved = io.BytesIO()
    np.savez(saved, **arrays)
    return saved.getvalue()


def damage_words(chance: random.Random, contents: bytes) -> bytes:
    text = re.sub(r"#.*", "", contents.decode())
    words = list(re.finditer(r"[\w.]+", text))
    old = chance.choice(words)
    new = chance.choice(
        [chance.choice(words)[0], chance.choice(ODD_WORDS), str(chance.choice(ODD_NUMBERS))]
    )
    return (text[: old.start()] + new + text[old.end() :]).encode()


DAMAGES: dict[str, list[Damage]] = {
    "model.onnx": [damage_bytes, damage_graph, damage_graph],
    "feed.npz": [damage_bytes, damage_arrays],
    "qconfig.yaml": [damage_bytes, damage_words],
}


def lay_out(chance: random.Random, source: Path, folder: Path) -> str:
    """Copies a model, a feed and a qconfig, and gives the name of the one that it damaged."""
    shutil.copyfile(source / "model.onnx", folder / "model.onnx")
    shutil.copyfile(chance.choice(oracle.feed_files(source / "calib")), folder / "feed.npz")
    shutil.copyfile(ROOT / f"configs/{chance.choice(PRESETS)}.yaml", folder / "qconfig.yaml")
    name = chance.choice(["model.onnx", "model.onnx", "feed.npz", "qconfig.yaml"])
    damage = chance.choice(DAMAGES[name])
    (folder / name).write_bytes(damage(chance, (folder / name).read_bytes()))
    return name


def loads(model: Path) -> bool:
    """In a process of its own, since a damaged model may crash ONNX Runtime."""

    def attempt() -> None:
        try:
            oracle.open_session(model)
        except Exception:
            sys.exit(1)

    child = multiprocessing.get_context("fork").Process(target=attempt)
    child.start()
    child.join()
    return child.exitcode == 0


def outcome(qtool: Path, folder: Path) -> str:
    """What is wrong starts with FAILED."""
    words = "quantize model.onnx -c qconfig.yaml -d feed.npz -o out.onnx -j 1 --max-memory 4GB"
    done = subprocess.run(
        [qtool, *words.split()],
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS)),
    )
    output = folder / "out.onnx"
    if done.returncode not in (0, 2, 3, 4, 5) or re.search("Sanitizer|runtime error", done.stderr):
        return f"FAILED with {done.returncode}: {done.stderr[-2000:]}"
    if done.returncode:
        has_cause = len(re.findall(r"^qtool: error: .{10}", done.stderr, re.MULTILINE)) == 1
        is_clean = has_cause and not output.exists()
        return f"exit {done.returncode}" if is_clean else f"FAILED to refuse: {done.stderr}"
    if not loads(output) and loads(folder / "model.onnx"):
        return "FAILED: ONNX Runtime loads the model, but not what qtool made of it"
    return "works"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="folders with model.onnx and calib/")
    parser.add_argument("--qtool", type=Path, default=Path("build/sanitize/qtool"))
    parser.add_argument("--copies", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="each copy's number is its seed")
    options = parser.parse_args()
    sources = sorted(model.parent for model in options.zoo.glob("*/model.onnx"))
    tally: collections.Counter[tuple[str, str]] = collections.Counter()
    for number in range(options.first, options.first + options.copies):
        chance = random.Random(number)
        source = chance.choice(sources)
        folder = Path(tempfile.mkdtemp(prefix=f"damaged-{number}-"))
        name = lay_out(chance, source, folder)
        result = outcome(options.qtool.resolve(), folder)
        if result.startswith("FAILED"):
            print(f"{folder}, {name} of {source.name}: {result}", flush=True)
            result = "FAILED"
        else:
            shutil.rmtree(folder)
        tally[name, result] += 1
    for (name, result), count in sorted(tally.items()):
        print(f"{name:14}{result:8}{count:5}")
    return int(any(result == "FAILED" for _, result in tally))


if __name__ == "__main__":
    sys.exit(main())
