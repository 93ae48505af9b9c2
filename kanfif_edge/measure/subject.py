"""What a report was measured on, so that no figure can be taken for another device's."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path
from typing import Any

import numpy as np

from kanfif_edge import __version__
from kanfif_edge.ascend.discovery import find_npu
from kanfif_edge.runtime.model import Model


def describe_subject(model: Model) -> dict[str, Any]:
    bundle, device = model.bundle, model.queue.device
    npu = find_npu(device.number or 0) if device.is_chip else None
    return {
        "device": model.device,
        "simulated": device.simulated,
        "form": device.form if device.fp16 else None,
        "runtime": model.queue.runtime,
        "chip": npu and {"soc": npu.soc, "driver": npu.driver_version},
        "bundle": {
            "path": str(bundle.path),
            "task": bundle.task.name,
            "model_hash": bundle.model_hash,
            "synthetic": bundle.manifest.synthetic,
        },
        "machine": {
            "name": platform.node(),
            "system": f"{platform.system()} {platform.release()}",
            "architecture": platform.machine(),
            "processor": proc_field(Path("/proc/cpuinfo"), "model name"),
            "cores": os.cpu_count(),
            "python": platform.python_version(),
            "numpy": np.__version__,
            "kanfif_edge": __version__,
        },
    }


def subject_lines(report: dict[str, Any]) -> list[str]:
    bundle, machine, chip = report["bundle"], report["machine"], report["chip"]
    form = report["form"] and f"the {report['form']} form"
    device = ", ".join(filter(None, [report["device"], chip and chip["soc"], report["runtime"], form]))
    if report["simulated"]:
        device += ": the NPU's rounding, simulated on the CPU"
    synthetic = ", trained on synthetic data" if bundle["synthetic"] else ""
    processor = machine["processor"] or machine["architecture"]
    return [
        f"Bundle     {bundle['path']} ({bundle['task']}, {bundle['model_hash'][:12]}{synthetic})",
        f"Machine    {machine['name']}: {processor}, {machine['cores']} cores, Python {machine['python']}",
        f"Device     {device}",
    ]


def finite_or_none(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return float(value) if np.isfinite(value) else None


def proc_field(path: Path, name: str) -> str | None:
    """A `name: value` line of a file in /proc, on systems that have it."""
    text = path.read_text(errors="replace") if path.exists() else ""
    match = re.search(rf"^{name}\s*:\s*(.+)$", text, re.MULTILINE)
    return match.group(1) if match else None
