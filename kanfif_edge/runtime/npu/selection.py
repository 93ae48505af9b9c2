"""Chooses the library and the .om for the chip that is present."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import NamedTuple, Sequence

from kanfif_edge.ascend.discovery import find_npu
from kanfif_edge.ascend.om import check_om
from kanfif_edge.bundle.folder import Bundle, om_name
from kanfif_edge.errors import BundleError, DeviceError, InputError
from kanfif_edge.runtime.npu.acl import Acl
from kanfif_edge.runtime.npu.acllite import AclLite
from kanfif_edge.runtime.npu.ais_bench import AisBench
from kanfif_edge.runtime.npu.library import Library
from kanfif_edge.runtime.npu.runner import NpuRunner

RUNTIMES: dict[str, type[Library]] = {kind.name: kind for kind in (Acl, AisBench, AclLite)}  # fastest first


class NpuPlan(NamedTuple):
    soc: str
    form: str
    batch: int
    runtimes: tuple[str, ...]  # those to try, in order, each in a new process


def check_npu(bundle: Bundle, runtime: str | None = None, index: int = 0, form: str | None = None) -> NpuPlan:
    """What `open_npu` should be tried with. Raises DeviceError, saying what is missing."""
    if runtime is not None and runtime not in RUNTIMES:
        raise InputError(f"There is no NPU runtime {runtime!r}. Use one of {', '.join(RUNTIMES)}.")
    soc = find_npu(index).soc
    choice = bundle.manifest.choice(soc)
    wanted = [runtime] if runtime else sorted(RUNTIMES, key=lambda name: name != choice.runtime)
    installed = tuple(name for name in wanted if RUNTIMES[name].installed())
    if not installed:
        missing = f"{runtime} is not" if runtime else f"none of {', '.join(RUNTIMES)} is"
        raise DeviceError(f"This machine has an {soc}, but {missing} installed. {RUNTIMES[wanted[0]].remedy}")
    chosen = bundle.manifest.form(form or choice.form)
    find_om(bundle, soc, chosen.name)
    return NpuPlan(soc, chosen.name, chosen.batch, installed)


def open_npu(
    bundle: Bundle, runtime: str | None = None, index: int = 0, form: str | None = None
) -> NpuRunner:
    """Initialises ACL, which a process can do once, and after which it must not fork."""
    plan = check_npu(bundle, runtime, index, form)
    library = first_importable(plan.runtimes)
    om = bundle.path / om_name(plan.soc, plan.form)
    return NpuRunner(library, om, bundle.manifest.form(plan.form), index)


def first_importable(names: Sequence[str]) -> Library:
    """None has touched the chip by then, so trying the next is safe."""
    failures = []
    for kind in map(RUNTIMES.__getitem__, names):
        try:
            return kind()
        except Exception as error:
            failures.append(f"{kind.name} cannot be imported: {error}. {kind.remedy_for(error)}")
    raise DeviceError(" ".join(failures))


def find_om(bundle: Bundle, soc: str, form: str | None = None) -> Path:
    """The .om of `form`, by default the chosen one. It runs only on the chip that it was built for."""
    manifest = bundle.manifest
    wanted = manifest.form(form or manifest.choice(soc).form)
    if soc in wanted.refused_chips:
        reason = wanted.refused_chips[soc].rstrip(".")
        raise DeviceError(f"{bundle.path} cannot run on this {soc}: {reason}. Use `--device cpu`.")
    graph = manifest.om(soc, wanted.name)
    if graph is None:
        others = sorted({each.chip for each in manifest.graphs if each.chip})
        held = f"was built only for {', '.join(others)}" if others else "has no .om"
        held = f"has no .om of the {wanted.name} form" if soc in others else held
        raise DeviceError(
            f"This NPU is an {soc}, and {bundle.path} {held}. "
            f"Where CANN is installed, run `kanfif-edge build {shlex.quote(str(bundle.path))} --soc {soc}`."
        )
    om = bundle.path / graph.file
    try:
        check_om(om)
    except BundleError as error:
        raise DeviceError(str(error)) from None
    return om
