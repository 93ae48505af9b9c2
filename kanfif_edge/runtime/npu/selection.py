"""Chooses the library and the .om for the chip that is present."""

from __future__ import annotations

import shlex
from pathlib import Path

from kanfif_edge.ascend.discovery import find_npu
from kanfif_edge.ascend.om import check_om
from kanfif_edge.bundle.folder import Bundle, om_name
from kanfif_edge.errors import BundleError, DeviceError, InputError
from kanfif_edge.runtime.npu.acllite import AclLite
from kanfif_edge.runtime.npu.ais_bench import AisBench
from kanfif_edge.runtime.npu.library import Library
from kanfif_edge.runtime.npu.runner import NpuRunner

RUNTIMES: dict[str, type[Library]] = {AisBench.name: AisBench, AclLite.name: AclLite}  # the preferred first


def check_npu(bundle: Bundle, runtime: str | None = None) -> None:
    """Raises DeviceError, saying what is missing, unless `open_npu` is worth trying."""
    _choose(bundle, runtime)


def open_npu(bundle: Bundle, runtime: str | None = None) -> NpuRunner:
    """Initialises ACL, which a process can do once, and after which it must not fork."""
    kinds, om = _choose(bundle, runtime)
    return NpuRunner(_first_importable(kinds), om, bundle.manifest)


def _first_importable(kinds: list[type[Library]]) -> Library:
    """None has touched the chip by then, so trying the next is safe."""
    failures = []
    for kind in kinds:
        try:
            return kind()
        except Exception as error:
            failures.append(f"{kind.name} cannot be imported: {error}. {kind.remedy_for(error)}")
    raise DeviceError(" ".join(failures))


def _choose(bundle: Bundle, runtime: str | None) -> tuple[list[type[Library]], Path]:
    if runtime is not None and runtime not in RUNTIMES:
        raise InputError(f"There is no NPU runtime {runtime!r}. Use {' or '.join(RUNTIMES)}.")
    soc = find_npu().soc
    wanted = [kind for name, kind in RUNTIMES.items() if runtime in (None, name)]
    kinds = [kind for kind in wanted if kind.installed()]
    if not kinds:
        missing = f"{runtime} is not" if runtime else f"neither {' nor '.join(RUNTIMES)} is"
        raise DeviceError(f"This machine has an {soc}, but {missing} installed. {wanted[0].remedy}")
    return kinds, find_om(bundle, soc)


def find_om(bundle: Bundle, soc: str) -> Path:
    """An .om runs only on exactly the chip that it was built for."""
    if soc in bundle.manifest.refused_chips:
        reason = bundle.manifest.refused_chips[soc].rstrip(".")
        raise DeviceError(f"{bundle.path} cannot run on this {soc}: {reason}. Use `--device cpu`.")
    if soc not in bundle.built_socs:
        held = f"was built only for {', '.join(bundle.built_socs)}" if bundle.built_socs else "has no .om"
        raise DeviceError(
            f"This NPU is an {soc}, and {bundle.path} {held}. "
            f"Where CANN is installed, run `kanfif-edge build {shlex.quote(str(bundle.path))} --soc {soc}`."
        )
    om = bundle.path / om_name(soc)
    try:
        check_om(om)
    except BundleError as error:
        raise DeviceError(str(error)) from None
    return om
