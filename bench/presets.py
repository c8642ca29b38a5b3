"""Every preset in every format, on a folder of models, against ONNX Runtime.

The written model must pass onnx.checker and give about what the report says, or qtool must refuse
in words. Each model is NAME/model.onnx with feeds in NAME/calib and NAME/eval.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import onnx
import oracle
from commands import Word, read_report

PRESETS = sorted(path.stem for path in Path(__file__).parent.parent.glob("configs/*.yaml"))
FORMATS = ["qdq", "qoperator"]
REFUSALS = {2, 4}  # exit codes: a wrong qconfig, and not supported
CLOSE_DB = 2.0
BOTH_GOOD_DB = 40.0

# A ResNet-18's modules, each with its rule and the status that this must give its layers.
MIXED_MODULES: dict[str, tuple[Any, str]] = {
    "layer1.0": (None, "float"),
    "layer2": ({"activation": None}, "weight_only"),
    "fc": ({"activation": "dynamic"}, "dynamic"),
}


class RefusalError(Exception):
    """qtool said why it would not do it."""


def quantize(qtool: Path, folder: Path, qconfig: dict[str, Any], output: Path) -> Any:
    """The report."""
    file = output.with_name("qconfig.json")
    file.write_text(json.dumps(qconfig))
    command: list[Word] = [qtool, "quantize", folder / "model.onnx", "-c", file, "-o", output]
    command += ["-q", "-j", "1", "-d", folder / "calib", "--eval", folder / "eval"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    message = done.stderr.strip().replace(f"{file}:", "")
    if done.returncode in REFUSALS and message and not output.exists():
        raise RefusalError(message.splitlines()[-1])
    if done.returncode:
        raise ValueError(f"exit {done.returncode}: {message}")
    return read_report(output)


def check(qtool: Path, folder: Path, qconfig: dict[str, Any]) -> Any:
    """The report, if it is true of the model."""
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "quantized.onnx")
        report = quantize(qtool, folder, qconfig, model)
        onnx.checker.check_model(model, full_check=True)
        # ONNX Runtime's optimizer puts float8 into kernels that take only integers.
        optimize = qconfig["extends"] != "fp8"
        actual = oracle.run(model, oracle.read_feeds(folder / "eval"), optimize)
    expected = oracle.run(folder / "model.onnx", oracle.read_feeds(folder / "eval"))
    for output in report["outputs"]:
        name, reported = output["name"], output["sqnr_db"]
        found = oracle.output_sqnr(name, expected, actual)
        if reported is None:
            if expected[0][name].dtype.kind == "f":
                raise ValueError(f"{name}: the report has no figure")
        elif min(reported, found) < BOTH_GOOD_DB and abs(reported - found) > CLOSE_DB:
            raise ValueError(f"{name}: {found:.1f} dB, but the report says {reported:.1f}")
    return report


def check_mixed(qtool: Path, folder: Path) -> None:
    modules = {module: rule for module, (rule, _) in MIXED_MODULES.items()}
    layers = check(qtool, folder, {"extends": "minmax", "modules": modules})["layers"]
    seen = set()
    for layer in layers:
        rule = next((m for m in modules if f"{layer['module']}.".startswith(f"{m}.")), '""')
        status = MIXED_MODULES[rule][1] if rule in modules else "static"
        if layer["status"] != status or rule not in layer["rule"]:
            raise ValueError(f"{layer['name']} is {layer['status']} by the rule {layer['rule']}")
        seen.add(rule)
    if missing := {*modules, '""'} - seen:
        raise ValueError(f"no layer falls under {', '.join(missing)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of models")
    parser.add_argument("names", nargs="*", help="only these models")
    parser.add_argument("-c", "--config", action="append", choices=PRESETS, help="only these")
    parser.add_argument("--qtool", type=Path, default=Path("build/qtool"))
    parser.add_argument("--resnet18", type=Path, help="its folder, to mix all modes in one model")
    options = parser.parse_intermixed_args()
    names = options.names or sorted(p.parent.name for p in options.folder.glob("*/model.onnx"))
    if not names:
        parser.error(f"{options.folder} holds no models")
    oracle.limit_threads(1)  # the models are tiny

    counts: Counter[str] = Counter()
    refusals: Counter[str] = Counter()

    def attempt(title: str, work: Any, *arguments: Any) -> None:
        try:
            work(options.qtool, *arguments)
            counts["passed"] += 1
        except RefusalError as refusal:
            refusals[str(refusal)] += 1
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            counts["failed"] += 1
            print(f"FAIL  {title}: {' '.join(str(error).split())}", flush=True)

    for preset in options.config or PRESETS:
        for form in FORMATS:
            for name in names:
                qconfig = {"extends": preset, "format": form}
                attempt(f"{preset} {form} {name}", check, options.folder / name, qconfig)
    if options.resnet18:
        attempt("mixed modes", check_mixed, options.resnet18)
    for message, count in refusals.items():
        print(f"refused {count} times: {message}")
    print(f"{counts['passed']} passed, {refusals.total()} refused, {counts['failed']} failed")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
