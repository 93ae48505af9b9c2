"""The table of devices. A back end is found here by name, and imported only by the process that runs it."""

from __future__ import annotations

import re
from typing import NamedTuple, Optional

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.manifest import DEFAULT_FORM
from kanfif_edge.errors import DeviceError, InputError, KanfifError
from kanfif_edge.extras import explain_missing_extra
from kanfif_edge.families import imported
from kanfif_edge.runtime.runner import Runner

AUTO = "auto"


class Device(NamedTuple):
    kind: str
    opener: str  # `module:name` of a function (bundle, device, threads) -> Runner
    fp16: bool = False  # it runs one of the NPU's forms; otherwise, the FP32 graph
    simulated: bool = False
    is_chip: bool = False  # it can hang or go wrong without a sign, so it runs in a worker and is watched
    number: Optional[int] = None  # the 1 of npu:1; None where a machine cannot have several
    # `ways_to_run` fills these in for a bundle.
    form: str = DEFAULT_FORM
    batch: int = 0  # the most samples in one call
    runtime: Optional[str] = None

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.number}" if self.number else self.kind


_SIMULATOR = "compiler.simulated_device:open_simulated"
DEVICES = {
    device.kind: device
    for device in (
        Device("npu", "runtime.devices:open_chip", fp16=True, is_chip=True, number=0),
        Device("cpu", "runtime.onnx_runner:open_cpu"),
        Device("cuda", "runtime.onnx_runner:open_cuda", number=0),
        Device("sim", _SIMULATOR, fp16=True, simulated=True),
        Device("sim-flush", _SIMULATOR, fp16=True, simulated=True),
    )
}


def find_device(name: str) -> Device:
    """The device called `name`, such as cpu or npu:1."""
    parts = re.fullmatch(r"([a-z-]+)(?::([0-9]{1,3}))?", str(name).strip().lower())
    device = DEVICES.get(parts[1]) if parts else None
    if not parts or not device or (parts[2] and device.number is None):
        raise InputError(
            f"There is no device {name!r}. Use one of {', '.join((AUTO, *DEVICES))}; "
            "npu:1 or cuda:1 is a second chip."
        )
    return device._replace(number=int(parts[2])) if parts[2] else device


def device_named(name: str) -> str:
    """The usual spelling of a device's name, or of `auto`."""
    return AUTO if str(name).strip().lower() == AUTO else find_device(name).name


def devices_for(name: str) -> list[Device]:
    """The devices that `name` allows, the preferred first. Only `auto` allows more than one."""
    if device_named(name) != AUTO:
        return [find_device(name)]
    from kanfif_edge.ascend.discovery import may_have_npu

    return [DEVICES["npu"], DEVICES["cpu"]] if may_have_npu() else [DEVICES["cpu"]]


def ways_to_run(
    bundle: Bundle, device: Device, runtime: str | None = None, form: str | None = None
) -> list[Device]:
    """The device with its form and batch for this bundle, once for each library that is worth trying."""
    if device.is_chip:
        from kanfif_edge.runtime.npu import check_npu

        plan = check_npu(bundle, runtime, device.number or 0, form)
        return [device._replace(form=plan.form, batch=plan.batch, runtime=name) for name in plan.runtimes]
    chosen = bundle.manifest.form(form or DEFAULT_FORM)
    batch = chosen.batch if device.fp16 else bundle.manifest.cpu_batch
    return [device._replace(form=chosen.name, batch=batch)]


def open_runner(bundle: Bundle, device: Device, threads: int) -> Runner:
    """Loads the graph in this process. `device` is one of `ways_to_run`."""
    with explain_missing_extra():
        opener = imported(device.opener)
    try:
        return opener(bundle, device, threads)
    except (KanfifError, ImportError):
        raise
    except Exception as error:  # the back ends' errors share no narrower base
        raise DeviceError(
            f"Cannot load {bundle.path} on {device.name}: {error} "
            f"Upgrade {device.runtime or 'onnxruntime'}, or convert again."
        ) from error


def open_chip(bundle: Bundle, device: Device, threads: int) -> Runner:
    from kanfif_edge.runtime.npu import open_npu

    return open_npu(bundle, device.runtime, device.number or 0, device.form)
