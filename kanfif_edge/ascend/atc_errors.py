"""Turns ATC's output into a cause and a next step."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

from kanfif_edge.ascend.cann import Cann
from kanfif_edge.errors import KanfifError


class AtcError(KanfifError):
    """ATC ran and did not produce what was asked of it."""

    def __init__(self, message: str, blames_graph: bool = False) -> None:
        super().__init__(message)
        self.blames_graph = blames_graph  # whether another graph of the same model might get through


class Diagnosis(NamedTuple):
    codes: str
    cause: str
    step: str
    blames_graph: bool = False


_ANOTHER = "Try the other forms that `convert --all-forms` makes, or another CANN release"
_NO_KERNELS = Diagnosis(
    "E10501 EZ0501 E13010",
    "CANN's operator package for this chip is missing or was not found",
    "Source set_env.sh and check ASCEND_OPP_PATH; install this chip's kernels package (from CANN 8.5, `ops`)",
)
_OUT_OF_MEMORY = Diagnosis(
    "EL0004",
    "ATC ran out of memory",
    "Set TE_PARALLEL_COMPILER=1 and MAX_COMPILE_CORE_NUMBER=1, add swap, or build on a PC",
)
_INTERNAL = Diagnosis("E19999", "ATC failed internally", _ANOTHER, True)

# One fault sets off others, so root causes come first.
DIAGNOSES = (
    Diagnosis(
        "EC0010 E40000 E40020 E40002",
        "ATC's Python ({python}) is too old or cannot import a module",
        "Give it 'numpy<2' decorator sympy scipy attrs psutil with pip, or put another python3 first on PATH",
    ),
    Diagnosis(
        "E40001 E20002",
        "One of CANN's environment variables has a value that ATC cannot use",
        "Correct the variable that it names, or start a new shell and source set_env.sh",
    ),
    Diagnosis(
        "E10044",
        "This ATC refuses to start with under 2 GiB of free memory",
        "Stop other programs, or build on a PC, which needs no NPU",
    ),
    _OUT_OF_MEMORY,
    _NO_KERNELS,
    Diagnosis(
        "E16005",
        "The graph has more than one opset import",
        "Convert the checkpoint again, which writes one",
    ),
    Diagnosis(
        "E19010 E16002",
        "This CANN has no parser for an operator at this opset",
        "Upgrade CANN, or replace that layer; `kanfif-edge inspect` lists the operators",
        True,
    ),
    Diagnosis(
        "E10016 E10017",
        "ATC did not find an input or node that it was told of",
        "Convert the checkpoint again, with input names of letters, digits and underscores",
        True,
    ),
    Diagnosis(
        "E10001 E10002 E10003 E20101 EC0005",
        "This CANN refused an option's value",
        "If it is soc_version, use a CANN that knows the chip: a 310B needs 6.2.RC1 or later",
    ),
    Diagnosis("E10041", "ATC could not load the ONNX file", "Check the disk for room", True),
    Diagnosis(
        "EZ3002 EZ3003",
        "No kernel on this chip takes an operator's type, shape or format",
        f"Check for this chip's kernels package; `kanfif-edge inspect` shows known limits. {_ANOTHER}",
        True,
    ),
    Diagnosis("E20001 E20007 E40021", "A kernel failed to compile", _ANOTHER, True),
    _INTERNAL,
)

# Newer releases put a process id and a time stamp after the code, or its title before it.
_BLOCK = re.compile(r"\b(E[0-9A-Z]\d{4})\b[):\[ ]")
_QUOTED_LINES, _QUOTED_WIDTH = 6, 300


def explain(output: str, status: int, cann: Cann) -> AtcError:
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
    if code == "EZ3003" and "[Conv2D]" in lines[first_seen[code]]:  # every chip has a kernel for that
        diagnosis = _NO_KERNELS
    start = first_seen.get(code, max(0, len(lines) - _QUOTED_LINES))
    quoted = [f"  atc: {line[:_QUOTED_WIDTH]}" for line in lines[start : start + _QUOTED_LINES]]
    cause = diagnosis.cause.format(python=cann.compiler_python or "no python3 is on PATH")
    message = [f"{cause} ({code or f'exit status {status}'}).", *quoted, f"{diagnosis.step}."]
    return AtcError("\n".join(message), diagnosis.blames_graph)


def _without_known_code(output: str, status: int) -> Diagnosis:
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return _OUT_OF_MEMORY._replace(cause="ATC was killed, most likely for want of memory")
    if "error while loading shared libraries" in output:
        step = "Source CANN's set_env.sh, and check that the toolkit is for this machine's architecture"
        return Diagnosis("", "ATC could not load one of CANN's libraries", step)
    return _INTERNAL._replace(cause="ATC failed")
