"""Finds the NPU and reads its sensors, without ever initialising ACL in this process."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from subprocess import DEVNULL, PIPE
from typing import Mapping, NamedTuple, Sequence

from kanfif_edge.errors import DeviceError

_PATIENCE_S = 10
_IMPORT_PATIENCE_S = 60
# The driver installs npu-smi here, and a service's or plain user's PATH may leave these out.
_DRIVER_TOOLS = ("/usr/local/sbin", "/usr/local/bin")
# The first of a device's two rows: `| 0  310B1 | OK | 8.2  51  15 / 15 |`. The second has no chip's name.
_DEVICE_ROW = re.compile(r"^\|\s*\d+\s+(?:Ascend)?(\d{3}\w*)\s*\|\s*(\w+)\s*\|\s*(\S+)\s+(\S+)", re.MULTILINE)


class Health(NamedTuple):
    """A reading is None where the module has no such sensor."""

    status: str  # npu-smi's word: OK, Warning, Alarm or Critical
    temperature_c: float | None
    power_w: float | None


class Npu(NamedTuple):
    soc: str  # as ATC spells it
    health: Health | None = None  # None if only pyACL could name the chip
    driver_version: str | None = None


class NoSuchDevice(DeviceError):
    """The driver answers, and has fewer devices."""


def find_npu(index: int = 0) -> Npu:
    """The NPU that ACL numbers `index`. Raises DeviceError, at once if there is no driver or pyACL."""
    try:
        return ask_driver(index)
    except NoSuchDevice:
        raise
    except DeviceError as error:
        soc = _ask_pyacl()
        if soc is None:
            raise DeviceError(
                f"No Ascend NPU was found: {error} "
                "On a board, run `kanfif-edge doctor`; elsewhere, use `--device cpu` or `--device sim`."
            ) from None
        return Npu(soc)


def read_health(index: int = 0) -> Health | None:
    """Starts npu-smi, so call it off any path that must be quick. None if that gives no answer."""
    try:
        return ask_driver(index).health
    except DeviceError:
        return None


def may_have_npu() -> bool:
    """Whether the driver or pyACL is installed. It starts no process."""
    return bool(find_npu_smi() or find_spec("acl"))


def find_npu_smi() -> str | None:
    return shutil.which("npu-smi", path=os.pathsep.join([*os.get_exec_path(), *_DRIVER_TOOLS]))


def ask_driver(index: int = 0) -> Npu:
    program = find_npu_smi()
    if program is None:
        raise DeviceError("npu-smi, which comes with the Ascend driver, is not installed.")
    report = run_probe([program, "info"], "`npu-smi info`")
    rows = _DEVICE_ROW.findall(report)
    if not rows:
        raise DeviceError("`npu-smi info` lists no device.")
    if index >= len(rows):
        raise NoSuchDevice(
            f"There is no npu:{index}, since `npu-smi info` lists {len(rows)}. They are numbered from npu:0."
        )
    name, status, power, temperature = rows[index]
    version = re.search(r"Version:\s*(\S+)", report)
    # Modules that cannot measure their current print 0.0 W.
    health = Health(status, _number(temperature), _number(power) or None)
    return Npu(f"Ascend{name}", health, version.group(1) if version else None)


def run_probe(
    command: Sequence[str], label: str, patience_s: float = _PATIENCE_S, env: Mapping[str, str] | None = None
) -> str:
    """The output of a short program that may hang or crash with the driver. Raises DeviceError."""
    try:
        process = subprocess.Popen(
            command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, errors="replace", env=env
        )
    except OSError as error:
        raise DeviceError(f"{label} cannot be started: {error.strerror}.") from None
    try:
        output, complaints = process.communicate(timeout=patience_s)
    except subprocess.TimeoutExpired:
        # `subprocess.run` would now wait, for ever if the process is stuck inside the driver.
        process.kill()
        raise DeviceError(f"{label} gave no answer in {patience_s:g} s.") from None
    status = process.returncode
    if status:
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        said = (complaints.strip() or output.strip() or f"it ended with {ending}").splitlines()[-1]
        raise DeviceError(f"{label} failed: {said.strip().rstrip('.')}.")
    return output


def probe_python(code: str, label: str) -> str:
    """Runs `code` in another Python that finds the same modules as this one."""
    script = f"import sys; sys.path[:] = sys.argv[1:]\n{code}"
    return run_probe([sys.executable, "-c", script, *sys.path], label, _IMPORT_PATIENCE_S)


def _ask_pyacl() -> str | None:
    """For containers without npu-smi, and users whom it refuses."""
    if find_spec("acl") is None:
        return None
    try:
        report = probe_python("import acl; print(acl.get_soc_name())", "pyACL")
    except DeviceError:
        return None
    name = re.search(r"^Ascend\w+$", report, re.MULTILINE)
    return name.group() if name else None


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else None
