"""Tells users which optional install a feature needs."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from typing import Iterator

from kanfif_edge.errors import SetupError

_PACKAGES = {
    "convert": "torch onnx onnx_ir onnxscript safetensors yaml sklearn imblearn matplotlib jinja2 "
    "lion_pytorch tqdm joblib",
    "imagery": "satpy",
    "scans": "PIL pyproj h5py scipy",  # which holds all of `tornado`
}


def require_workstation() -> None:
    """Called by each package that a board's Python cannot even import."""
    if sys.version_info < (3, 10):
        raise SetupError(
            "This needs Python 3.10 or later with kanfif-edge[convert]. "
            "Run it on a workstation, and copy the bundle to the board."
        )


@contextmanager
def explain_missing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        for extra, packages in _PACKAGES.items():
            if error.name in packages.split():
                if extra != "scans":
                    require_workstation()
                raise SetupError(
                    f"This needs {error.name}, which is not installed. "
                    f"Run `pip install '.[{extra}]'` in kanfif-edge's source folder."
                ) from error
        raise
