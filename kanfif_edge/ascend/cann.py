"""Finds Huawei's CANN, whether or not its set_env.sh has been sourced."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple

from kanfif_edge.errors import SetupError

_HOME_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "ASCEND_NNRT_HOME")
_INSTALL_ROOTS = ("/usr/local/Ascend", "~/Ascend")
_PACKAGES = ("cann", "ascend-toolkit", "nnrt")
_NPU_NODE = Path("/dev/davinci_manager")
_CARD_NODE = Path("/dev/devmm_svm")  # a module has svm0
_MODULE_LOGS = Path("/var/log/npu/slog")
_SMALL_MEMORY = 16 << 30
_SOURCING_SECONDS = 60


class Cann(NamedTuple):
    environment: Mapping[str, str]  # this process's, with CANN's variables
    script: Path | None  # the set_env.sh that supplied them; None if none was needed or found

    @property
    def atc(self) -> Path | None:
        """None for a runtime-only install."""
        return _which("atc", self.environment)

    @property
    def home(self) -> Path | None:
        return next(_homes(self.environment), None)

    @property
    def version(self) -> str | None:
        for record in sorted(self.home.glob("*/ascend_*_install.info")) if self.home else ():
            found = re.search(r"^version=(\S+)", record.read_text(errors="replace"), re.MULTILINE)
            if found:
                return found[1]
        return None

    @property
    def compiler_python(self) -> Path | None:
        """The Python in which ATC compiles kernels."""
        return _which("python3", self.compiler_environment())

    def compiler_environment(self) -> dict[str, str]:
        """For ATC, which runs the first python3 on PATH and breaks on the packages of ours."""
        environment = _without_virtual_environment(self.environment)
        for variable in ("TE_PARALLEL_COMPILER", "MAX_COMPILE_CORE_NUMBER"):
            environment.setdefault(variable, str(_compiler_processes()))
        # Where there is no driver, ATC links against these placeholders for its libraries.
        placeholders = self.home and self.home / f"{platform.machine()}-linux" / "devlib"
        if placeholders and placeholders.is_dir() and not _NPU_NODE.exists():
            folders = [environment.get("LD_LIBRARY_PATH"), str(placeholders)]
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
        return environment


def find_cann() -> Cann | None:
    """The install that this shell points at, or else the first in Huawei's standard places."""
    current = Cann(dict(os.environ), None)
    if current.atc and "ASCEND_OPP_PATH" in os.environ:
        return current
    runtime_only = current if is_sourced() else None
    for script in _scripts(current):
        found = Cann(_sourced(script), script)
        if found.atc:
            return found
        runtime_only = runtime_only or found
    return current if current.atc else runtime_only


def is_sourced() -> bool:
    """Whether this process has the variables of a CANN that can run models. nnrt may have no operators."""
    return "ASCEND_NNRT_HOME" in os.environ or ("ASCEND_OPP_PATH" in os.environ and any(_homes(os.environ)))


def log_folder() -> Path:
    """Where programs that use the chip log: the system's folder on a module, the user's beside a card."""
    return Path(os.environ.get("HOME", "~"), "ascend", "log") if _CARD_NODE.exists() else _MODULE_LOGS


def require_atc() -> Cann:
    cann = find_cann()
    if cann is not None and cann.atc:
        return cann
    cause = (
        f"The CANN in {cann.home} has no atc, so it is the runtime alone"
        if cann
        else f"Huawei's compiler, atc, is not on PATH, nor is CANN under {' or '.join(_INSTALL_ROOTS)}"
    )
    raise SetupError(
        f"{cause}. Install the CANN toolkit (Ascend-cann-toolkit, from hiascend.com), 6.0.1 or later and no "
        "newer than the board's; it needs no NPU. If it is installed elsewhere, source its set_env.sh."
    )


def _which(program: str, environment: Mapping[str, str]) -> Path | None:
    found = shutil.which(program, path=environment.get("PATH", os.defpath))
    return Path(found).absolute() if found else None


def _homes(environment: Mapping[str, str]) -> Iterator[Path]:
    return (Path(environment[name]) for name in _HOME_VARIABLES if environment.get(name))


def _scripts(current: Cann) -> list[Path]:
    folders = list(_homes(current.environment))
    for start in [current.atc.resolve()] if current.atc else folders.copy():
        folders += [folder for folder in start.parents if folder.name.startswith(_PACKAGES)]
    if not current.atc:  # another install's variables would not suit the atc that the user chose
        roots = map(os.path.expanduser, _INSTALL_ROOTS)  # unlike Path's, it copes with a user with no home
        folders += [Path(root, package) for root in roots for package in _PACKAGES]
    scripts = dict.fromkeys(folder / "set_env.sh" for folder in folders)
    return [script for script in scripts if os.access(script, os.R_OK)]


def _sourced(script: Path) -> dict[str, str]:
    command = ["/bin/bash", "-c", f"source {shlex.quote(str(script))} >&2; command -p env -0"]
    remedy = f"Run `source {script}` in bash to see why, or reinstall CANN."
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SOURCING_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise SetupError(f"{script} did not finish. {remedy}") from None
    entries = (entry.partition("=") for entry in os.fsdecode(result.stdout).split("\0") if entry)
    environment = {name: value for name, _, value in entries}
    if not environment:
        raise SetupError(f"{script} ended its shell. {remedy}")
    return environment


def _without_virtual_environment(original: Mapping[str, str]) -> dict[str, str]:
    environment = dict(original)
    environment.pop("PYTHONHOME", None)
    prefixes = [environment.pop("VIRTUAL_ENV", None), sys.prefix if sys.prefix != sys.base_prefix else None]
    roots = {Path(prefix).resolve() for prefix in prefixes if prefix}
    for variable in {"PATH", "PYTHONPATH"} & environment.keys():
        # ATC runs in another folder, so entries become absolute.
        folders = [Path(entry).absolute() for entry in environment[variable].split(os.pathsep) if entry]
        kept = [folder for folder in folders if roots.isdisjoint(folder.resolve().parents)]
        environment[variable] = os.pathsep.join(map(str, kept))
    return environment


def _compiler_processes() -> int:
    """ATC's own default of 8 exhausts a board's memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return 1 if memory <= _SMALL_MEMORY else max(1, min(8, len(os.sched_getaffinity(0)) // 2))
