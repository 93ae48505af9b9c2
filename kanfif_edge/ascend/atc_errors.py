"""Turns ATC's output into a cause and a next step."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

from kanfif_edge.ascend.cann import Cann
from kanfif_edge.errors import KanfifError


class AtcError(KanfifError):
    """ATC ran and did not produce what was asked of it."""


class Diagnosis(NamedTuple):
    codes: str
    cause: str
    step: str


_FROM_FP32 = "Try `build --from-fp32`, since some releases reject FP16 graphs"
_OUT_OF_MEMORY = Diagnosis(
    "EL0004",
    "ATC ran out of memory",
    "Set TE_PARALLEL_COMPILER=1 and MAX_COMPILE_CORE_NUMBER=1, add swap, or build on a PC",
)
_INTERNAL = Diagnosis("E19999", "ATC failed internally", f"{_FROM_FP32}; then another CANN release")

# One fault sets off others, so root causes come first.
DIAGNOSES = (
    Diagnosis(
        "EC0010 E40020 E40002",
        "ATC's Python ({python}) is too old or cannot import a module",
        "Give it 'numpy<2' decorator sympy scipy attrs psutil with pip, or put another python3 first on PATH",
    ),
    _OUT_OF_MEMORY,
    Diagnosis(
        "E10501 EZ0501 E13010",
        "CANN's operator package is missing or was not found",
        "Source set_env.sh and check ASCEND_OPP_PATH; from CANN 8.5, install this chip's ops package",
    ),
    Diagnosis(
        "E16005",
        "The graph has more than one opset import",
        "Convert the checkpoint again, which writes one",
    ),
    Diagnosis(
        "E19010 E16002",
        "This CANN has no parser for an operator at this opset",
        "Upgrade CANN, or replace that layer; `kanfif-edge inspect` lists the operators",
    ),
    Diagnosis(
        "E10016 E10017",
        "ATC did not find an input or node that it was told of",
        "Convert the checkpoint again, with input names of letters, digits and underscores",
    ),
    Diagnosis(
        "E10001 E10002 E10003 E20101 EC0005",
        "This CANN refused an option's value",
        "If it is soc_version, use a CANN that knows the chip: a 310B needs 6.2.RC1 or later",
    ),
    Diagnosis("E10041", "ATC could not load the ONNX file", f"Check the disk for room. {_FROM_FP32}"),
    Diagnosis(
        "EZ3002 EZ3003",
        "No kernel on this chip takes an operator's type, shape or format",
        f"{_FROM_FP32}; `kanfif-edge inspect` shows the known limits",
    ),
    Diagnosis(
        "E20001 E20007 E40021",
        "A kernel failed to compile",
        f"{_FROM_FP32}; then another CANN release",
    ),
    _INTERNAL,
)

# Newer releases put a process id and a time stamp after the code, or its title before it.
_BLOCK = re.compile(r"\b(E[0-9A-Z]\d{4})\b[):\[ ]")
_QUOTED_LINES, _QUOTED_WIDTH = 6, 300


def explain(output: str, status: int, cann: Cann) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip(" .") and not line.startswith("$ ")]
    first_seen: dict[str, int] = {}
    for index, line in enumerate(lines):
        for code in _BLOCK.findall(line):
            first_seen.setdefault(code, index)
    known = [(code, each) for each in DIAGNOSES for code in each.codes.split() if code in first_seen]
    if known and (known[0][1] is not _INTERNAL or len(first_seen) == 1):
        code, diagnosis = known[0]
    else:
        code = next((code for code in first_seen if code != _INTERNAL.codes), "")
        diagnosis = _without_known_code(output, status)
    start = first_seen.get(code, max(0, len(lines) - _QUOTED_LINES))
    quoted = [f"  atc: {line[:_QUOTED_WIDTH]}" for line in lines[start : start + _QUOTED_LINES]]
    cause = diagnosis.cause.format(python=cann.compiler_python or "no python3 is on PATH")
    return "\n".join([f"{cause} ({code or f'exit status {status}'}).", *quoted, f"{diagnosis.step}."])


def _without_known_code(output: str, status: int) -> Diagnosis:
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return _OUT_OF_MEMORY._replace(cause="ATC was killed, most likely for want of memory")
    if "error while loading shared libraries" in output:
        step = "Source CANN's set_env.sh, and check that the toolkit is for this machine's architecture"
        return Diagnosis("", "ATC could not load one of CANN's libraries", step)
    return _INTERNAL._replace(cause="ATC failed")
