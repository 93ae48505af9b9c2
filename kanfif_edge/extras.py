"""Tells users which optional install a feature needs."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

from kanfif_edge.errors import SetupError

_PACKAGES = {
    "convert": "torch onnx onnx_ir onnxscript safetensors yaml pandas sklearn matplotlib jinja2",
    "imagery": "satpy pyresample xarray netCDF4",
    "tornado": "h5py scipy",
}


@contextmanager
def explain_missing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        for extra, packages in _PACKAGES.items():
            if error.name in packages.split():
                raise SetupError(
                    f"This needs {error.name}, which is not installed. "
                    f"Run `pip install '.[{extra}]'` in kanfif-edge's source folder."
                ) from error
        raise
