"""ACLLite's AclLiteModel, over pyACL."""

from __future__ import annotations

import io
import sys
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from kanfif_edge.runtime.npu.acl import describe
from kanfif_edge.runtime.npu.library import Library, Port


def _folder() -> Path | None:
    """ACLLite's modules import each other by bare name; users put its folder or the parent on the path."""
    module, package = find_spec("acllite_model"), find_spec("acllite")
    if module and module.origin:
        return Path(module.origin).parent
    folders = map(Path, (package and package.submodule_search_locations) or [])
    return next((folder for folder in folders if (folder / "acllite_model.py").is_file()), None)


class AclLite(Library):
    name = "acllite"
    remedy = (
        "Put python/common/acllite from github.com/Ascend/samples on PYTHONPATH, "
        "run `pip install pillow`, and source CANN's set_env.sh for pyACL."
    )

    @staticmethod
    def installed() -> bool:
        return _folder() is not None and find_spec("acl") is not None

    def __init__(self) -> None:
        sys.path.insert(0, str(_folder()))  # first, or another `constants` module could hide its own
        self._acl = import_module("acl")
        self._resources = import_module("acllite_resource")
        # AclLiteModel's destructor reads this flag, and prints a traceback if a failed load left it unset.
        self._model_class = type(
            "Model", (import_module("acllite_model").AclLiteModel,), {"_is_destroyed": True}
        )
        self._resource: Any = None
        self._model: Any = None

    def load(self, om: Path, index: int) -> tuple[list[Port], list[Port]]:
        with redirect_stdout(io.StringIO()):
            self._resource = self._resources.AclLiteResource(index)
            self._resource.init()
            self._model = self._model_class(str(om))
        # AclLiteModel has no public description of its tensors, and only logs a model that it cannot find.
        description = self._model._model_desc
        if description is None:
            raise RuntimeError("AclLiteModel loaded nothing")
        return describe(self._acl, description)

    def execute(self, feeds: list[np.ndarray]) -> Sequence[np.ndarray]:
        # A failure returns None, and its status is only printed.
        with redirect_stdout(io.StringIO()) as printed:
            outputs = self._model.execute(feeds)
        if outputs is None:
            raise RuntimeError("; ".join(printed.getvalue().splitlines()) or "AclLiteModel returned nothing")
        return outputs

    def release(self) -> None:
        with redirect_stdout(io.StringIO()):
            try:
                if self._model is not None:
                    self._model.destroy()
            finally:
                # The resource has no method for this: its destructor resets the device and ends ACL.
                self._model = self._resource = None
