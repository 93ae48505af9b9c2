"""Checks each layer between Python and the chip. Whatever may crash or hang runs in another process."""

from __future__ import annotations

import grp
import os
import platform
import re
import shlex
import shutil
import site
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Iterator, NamedTuple

from kanfif_edge.ascend.cann import Cann, find_cann, is_sourced
from kanfif_edge.ascend.chips import find_chip
from kanfif_edge.ascend.discovery import Npu, ask_driver, find_npu, find_npu_smi, probe_python, run_probe
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import DeviceError, InputError, SetupError
from kanfif_edge.runtime.model import load
from kanfif_edge.runtime.npu.library import Library
from kanfif_edge.runtime.npu.selection import RUNTIMES, find_om

OK, WARN, FAIL, SKIP = "ok", "warn", "FAIL", "skip"
DEVICE_FOLDER = Path("/dev")
_NODES = ("davinci[0-9]*", "davinci_manager", "svm0", "ts_aisle", "devmm_svm", "hisi_hdc")
_GROUPS = ("HwHiAiUser", "HwBaseUser", "HwDmUser")  # the device nodes, the driver's files, its management
BINDING_SCRIPT = Path("/var/add_aicpu_tid_to_tasks.sh")
_HOME_BYTES = 256 << 20
_OLDEST_CANN = "6.0.1"
_INSTALL_CANN = f"Install CANN {_OLDEST_CANN} or later (the toolkit, or nnrt to run only) from hiascend.com."


class Check(NamedTuple):
    name: str
    status: str
    detail: str
    fix: str = ""


def examine(bundle: Bundle | None) -> Iterator[Check]:
    yield _python()
    yield from _cann()
    npu: Npu | None = None
    with suppress(DeviceError):
        npu = find_npu()
    yield _driver(npu)
    yield _chip(npu)
    yield _permissions(npu)
    if npu is not None:
        yield from (_groups(), _home(), *_sudo())
    yield from _runtimes()
    if bundle is not None:
        yield _om(bundle, npu)


def _python() -> Check:
    python = f"{platform.python_version()} on {platform.machine()}"
    code = "import numpy, onnxruntime as o; print(f'numpy {numpy.__version__}, onnxruntime {o.__version__}')"
    try:
        packages = probe_python(code, "Importing numpy and onnxruntime").strip()
    except DeviceError as error:
        return Check("Python", FAIL, f"{python}. {error}", "Run `pip install --force-reinstall onnxruntime`.")
    return Check("Python", OK, f"{python}, {packages}")


def _cann() -> Iterator[Check]:
    try:
        cann = find_cann()
    except SetupError as error:
        yield Check("CANN", FAIL, "Its set_env.sh does not work.", str(error))
        return
    if cann is None:
        yield Check("CANN", FAIL, "Not found.", f"{_INSTALL_CANN} Then source its set_env.sh.")
        return
    version = cann.version
    found = f"{version or 'An unknown version'}{f' in {cann.home}' if cann.home else ''}"
    if version and _release(version) < _release(_OLDEST_CANN):
        yield Check("CANN", FAIL, f"{found} is too old.", _INSTALL_CANN)
    elif not is_sourced() and cann.script:
        fix = f"Run `source {shlex.quote(str(cann.script))}`, and add that to ~/.bashrc."
        yield Check("CANN", WARN, f"{found}, but this shell is not set up for it.", fix)
    else:
        yield Check("CANN", OK, found)
    yield _atc(cann)


def _release(version: str) -> list[int]:
    """6.0.RC1, which came before 6.0.0, gives [6, 0]."""
    return [int(part) for part in re.findall(r"\b\d+\b", version)]


def _atc(cann: Cann) -> Check:
    """Only `build` needs the compiler, so nothing here fails the board."""
    if cann.atc is None:
        return Check("ATC", SKIP, "Not installed, so `build` must run on another machine.")
    python = cann.compiler_python
    if python is None:
        return Check("ATC", WARN, "It compiles with python3, and PATH has none.", "Install python3.")
    fix = f"Before `build`, run `{python} -m pip install 'numpy<2'`."
    command = [str(python), "-c", "import numpy; print(numpy.__version__)"]
    try:
        numpy = run_probe(command, f"Importing numpy in {python}", env=cann.compiler_environment()).strip()
    except DeviceError as error:
        return Check("ATC", WARN, str(error), fix)
    if _release(numpy) >= [2]:
        return Check("ATC", WARN, f"It compiles with {python}, whose numpy {numpy} can break it.", fix)
    return Check("ATC", OK, str(cann.atc))


def _driver(npu: Npu | None) -> Check:
    try:
        version = (npu if npu and npu.health else ask_driver()).driver_version
    except DeviceError as error:
        if find_npu_smi():
            fix = "Mend the permissions if they fail below; otherwise restart the board, and read `dmesg`."
        else:
            fix = (
                "Install the Ascend driver from the board's maker. In Docker, mount /usr/local/sbin/npu-smi."
            )
        # Inference needs no npu-smi where pyACL can name the chip.
        return Check("Driver", WARN if npu else FAIL, str(error), fix)
    return Check("Driver", OK, f"npu-smi {version or 'answers'}")


def _chip(npu: Npu | None) -> Check:
    if npu is None:
        return Check("Chip", FAIL, "No Ascend NPU was found.", "On a board, mend the driver first.")
    try:
        facts = [f"{npu.soc} ({find_chip(npu.soc).product})"]
    except InputError:
        fix = "Use a board with an Ascend 310 or 310B, or `--device cpu`."
        return Check("Chip", FAIL, f"kanfif-edge has no profile for the {npu.soc}.", fix)
    if npu.health is None:
        return Check("Chip", OK, facts[0])
    status, temperature, power = npu.health
    facts.append(f"health {status}")
    facts += [f"{value:g} {unit}" for value, unit in ((temperature, "C"), (power, "W")) if value is not None]
    if status == "OK":
        return Check("Chip", OK, ", ".join(facts))
    # Many working modules stay at Alarm because they cannot measure their current.
    fix = "Run `npu-smi info -t health -i 0 -c 0` for the cause. If `parity` passes, the chip computes well."
    return Check("Chip", FAIL if status == "Critical" else WARN, ", ".join(facts), fix)


def _permissions(npu: Npu | None) -> Check:
    nodes = [node for pattern in _NODES for node in sorted(DEVICE_FOLDER.glob(pattern))]
    if not nodes:
        detail = f"There is no {DEVICE_FOLDER / 'davinci0'} to check."
        fix = "In Docker, pass the NPU's nodes with --device, as `docker/run-on-npu` does."
        return Check("Permissions", WARN, detail, fix) if npu else Check("Permissions", SKIP, detail)
    denied = [node for node in nodes if not os.access(node, os.R_OK | os.W_OK)]
    if not denied:
        return Check("Permissions", OK, f"This user can use {', '.join(map(str, nodes))}")
    names, owner = " ".join(map(str, denied)), denied[0].stat()
    group = next((each.gr_name for each in grp.getgrall() if each.gr_gid == owner.st_gid), None)
    if owner.st_gid == 0 or not owner.st_mode & stat.S_IWGRP:
        fix = f"Run `sudo chgrp HwHiAiUser {names} && sudo chmod g+rw {names}`, and join that group."
    elif group is None:
        fix = f"Join the group {owner.st_gid}; in Docker, add `--group-add {owner.st_gid}`."
    else:
        fix = f"Run `sudo usermod -aG {group} $USER`, and log in again."
    return Check("Permissions", FAIL, f"This user cannot read and write {names}.", fix)


def _groups() -> Check:
    present = [group for group in grp.getgrall() if group.gr_name in _GROUPS]
    mine = {os.getegid(), *os.getgroups()}
    lacking = ",".join(group.gr_name for group in present if group.gr_gid not in mine)
    if lacking and os.geteuid():
        fix = f"Run `sudo usermod -aG {lacking} $USER`, and log in again."
        return Check("Groups", WARN, f"This user is not in {lacking}, so the device may not open.", fix)
    return Check("Groups", OK, "This user lacks none of the driver's groups")


def _home() -> Check:
    home = os.environ.get("HOME", "")
    if os.access(home, os.W_OK) and shutil.disk_usage(home).free >= _HOME_BYTES:
        return Check("Home", OK, f"{home} has room for CANN's AI CPU kernels")
    detail = (
        f"HOME ({home or 'unset'}) is not writable or is nearly full, and CANN unpacks its kernels there."
    )
    return Check("Home", WARN, detail, f"Set HOME to a writable folder with {_HOME_BYTES >> 20} MB free.")


def _sudo() -> Iterator[Check]:
    """Where the script exists, CANN runs it through sudo to open the device. This only asks if it may."""
    if not BINDING_SCRIPT.exists():
        return
    try:
        run_probe(["sudo", "-n", "-l", str(BINDING_SCRIPT)], "sudo")
    except DeviceError:
        fix = (
            "Copy HwHiAiUser's line for it in /etc/sudoers to this user, and leave out deploy/hardening.conf."
        )
        yield Check("sudo", WARN, f"CANN runs {BINDING_SCRIPT} through sudo, which this user cannot.", fix)
    else:
        yield Check("sudo", OK, f"This user may run {BINDING_SCRIPT}")


def _runtimes() -> list[Check]:
    """One library is enough."""
    checks = [_runtime(kind) for kind in RUNTIMES.values()]
    working = any(check.status == OK for check in checks)
    if working:
        return [check._replace(status=WARN) if check.status == FAIL else check for check in checks]
    return [check._replace(status=FAIL, fix=check.fix or RUNTIMES[check.name].remedy) for check in checks]


def _runtime(kind: type[Library]) -> Check:
    if not kind.installed():
        return Check(kind.name, SKIP, "Not installed. Any one runtime will do.", _if_hidden(kind))
    try:
        probe_python(f"from {kind.__module__} import {kind.__name__} as kind; kind()", "Importing it")
    except DeviceError as error:
        return Check(kind.name, FAIL, str(error), kind.remedy_for(error))
    return Check(kind.name, OK, "Installed, and it imports")


def _if_hidden(kind: type[Library]) -> str:
    """The fix, if the board's own Python has a library that this virtual environment hides."""
    system = [*site.getsitepackages([sys.base_prefix]), site.getusersitepackages()]
    if not any(Path(folder, kind.name).is_dir() for folder in system if folder not in sys.path):
        return ""
    return (
        f"The system has it. To use that, set include-system-site-packages = true in {sys.prefix}/pyvenv.cfg."
    )


def _om(bundle: Bundle, npu: Npu | None) -> Check:
    if npu is None:
        return Check("Bundle", SKIP, "Its files are intact, but there is no chip to match an .om with.")
    try:
        om = find_om(bundle, npu.soc)
    except DeviceError as error:
        return Check("Bundle", FAIL, f"It has no usable .om for the {npu.soc}.", str(error))
    try:
        with load(bundle, "npu", restart=False) as model:
            return Check("Bundle", OK, f"{om} gives its known answers under {model.queue.runtime}")
    except DeviceError as error:
        return Check("Bundle", FAIL, f"{om} does not work on this chip.", str(error))
