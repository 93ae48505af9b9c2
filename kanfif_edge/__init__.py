"""Deploy trained Kolmogorov-Arnold networks to Huawei Ascend NPUs."""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from kanfif_edge.errors import BundleError, CheckError, DeviceError, InputError, KanfifError, SetupError

if TYPE_CHECKING:
    from kanfif_edge.conversion import convert
    from kanfif_edge.runtime.model import Model, load

__version__ = "0.2.0"
__all__ = [
    "BundleError",
    "CheckError",
    "DeviceError",
    "InputError",
    "KanfifError",
    "Model",
    "SetupError",
    "convert",
    "load",
]

# Recent onnxruntime releases report usage to Microsoft unless this is set before their import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# PyTorch's idle threads otherwise spin, and two trainings on one machine then slow each other tenfold.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# Resolved on first use, so that `--help` imports no NumPy and a board imports no torch.
_HOMES = {"convert": "conversion", "load": "runtime.model", "Model": "runtime.model"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kanfif_edge.extras import explain_missing_extra

    with explain_missing_extra():
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
