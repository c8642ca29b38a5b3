"""Whether what qtool says of a file is what the file's runtime does with it."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import onnx
from presets import BOTH_GOOD_DB, REFUSALS
from report_check import all_nodes
from runtime_kernels import false_claims
from runtime_trials import RUNTIMES, Ran, Runtime, Subject, Trials, Written

CONVERSIONS = {"QuantizeLinear", "DequantizeLinear"}


class Result(Enum):
    AGREES = "As reported"
    WARNED = "Warned of by node"
    REFUSED = "Refused by qtool"
    UNRUNNABLE = "Float fails too"
    FAILED = "Failed"


@dataclass
class Outcome:
    result: Result
    detail: str = ""


def gaps(report: Any, ran: Ran, subject: Subject, close_db: float) -> list[str]:
    found = []
    for output in report["outputs"]:
        name, reported = output["name"], output["sqnr_db"]
        if name in ran.problems:
            found += [] if output["problem"] else [ran.problems[name]]
        elif reported is None:
            if subject.expected[0][name].dtype.kind == "f":
                found.append(f"{name}: the report has no figure")
        elif (
            min(reported, actual := ran.sqnr_db[name]) < BOTH_GOOD_DB
            and abs(reported - actual) > close_db
        ):
            found.append(f"{name} has {actual:.1f} dB for a reported {reported:.1f}")
    return found if report["outputs"] else ["the report measures no output"]


def unwarned(written: Written, refused: dict[str, str]) -> list[str]:
    """A warning of a node covers its subgraphs, and the conversions that go to the CPU with it."""
    findings = written.report["findings"]
    named = {name for each in findings if each["kind"] == "cpu_fallback" for name in each["layers"]}
    for node in all_nodes(onnx.load(written.model, load_external_data=False).graph):
        if node.name in named:
            named |= {inner.name for each in node.attribute for inner in all_nodes(each.g)}
    nodes = {name: op_type for name, op_type in refused.items() if op_type not in CONVERSIONS}
    return [f"{op} {name}" for name, op in (nodes or refused).items() if name not in named]


def claims(written: Written, runtime: Runtime) -> dict[str, bool]:
    """Those that the runtime's graph can bear out. QNN shows none, and OpenVINO no subgraphs."""
    if runtime.engine == "qnn":
        return {}
    found = {layer["name"]: layer["has_integer_kernel"] for layer in written.report["layers"]}
    if runtime.engine == "openvino":
        for node in onnx.load(written.model, load_external_data=False).graph.node:
            for inner in (inner for each in node.attribute for inner in all_nodes(each.g)):
                found.pop(inner.name, None)
    return found


def judge(written: Written, ran: Ran, subject: Subject, runtime: Runtime) -> Outcome:
    if ran.error:
        return Outcome(Result.FAILED, f"not run: {ran.error}")
    faults = [f"accuracy: {gap}" for gap in gaps(written.report, ran, subject, runtime.close_db)]
    if ran.refused:
        if nodes := unwarned(written, ran.refused):
            fault = f"on the CPU without a warning: {', '.join(nodes)}"
            return Outcome(Result.FAILED, "; ".join([fault, *faults]))
        return Outcome(Result.WARNED, "; ".join(faults))
    faults += [f"kernels: {each}" for each in false_claims(claims(written, runtime), ran.kernels)]
    if faults and any(each["kind"] == "open_shapes" for each in written.report["findings"]):
        return Outcome(Result.WARNED, "; ".join(faults))
    return Outcome(Result.FAILED if faults else Result.AGREES, "; ".join(faults))


def float_fault(trials: Trials, subject: Subject, name: str) -> str:
    """Why the runtime cannot run the float model, if so."""
    ran = trials.run(subject, subject.float_model, name)
    # HTP computes a float model in float16, which says nothing of its integer kernels.
    if ran.error or RUNTIMES[name].engine == "qnn":
        return ran.error
    low = [f"{output} has {db:.1f} dB" for output, db in ran.sqnr_db.items() if db < BOTH_GOOD_DB]
    return "; ".join([*ran.problems.values(), *low])


def check(trials: Trials, subject: Subject, preset: str, name: str) -> Outcome:
    runtime = RUNTIMES[name]
    subject = trials.fixed(subject) if runtime.needs_fixed_shapes else subject
    written = trials.write(subject, {"extends": preset} | runtime.qconfig)
    if written.status:
        has_reason = written.status in REFUSALS and written.message and not written.model.exists()
        # A qconfig that qtool cannot read says nothing of the model or the runtime.
        if has_reason and "unknown" not in written.message:
            return Outcome(Result.REFUSED, written.message.splitlines()[-1])
        return Outcome(Result.FAILED, f"qtool: exit {written.status}: {written.message}")
    ran = trials.run(subject, written.model, name)
    outcome = judge(written, ran, subject, runtime)
    is_excusable = outcome.result is Result.FAILED and not ran.refused
    if is_excusable and (fault := float_fault(trials, subject, name)):
        return Outcome(Result.UNRUNNABLE, fault)
    return outcome
