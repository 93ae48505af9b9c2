"""What a model's numbers mean: its files, its scaling and its results. NumPy only."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, Dict

from kanfif_edge.errors import BundleError
from kanfif_edge.files.settings import Settings

if TYPE_CHECKING:
    from kanfif_edge.tasks.base import Task

_CLASSES = {"cyclone": "CycloneTask", "tornado": "TornadoTask", "tensor": "TensorTask"}


class TaskRecord(Settings):
    """A task as manifests and checkpoints store it."""

    name: str
    settings: Dict[str, Any]

    def restore(self) -> Task:
        if self.name not in _CLASSES:
            raise BundleError(f"This release does not know the task {self.name!r}. Upgrade kanfif-edge.")
        task_class = getattr(import_module(f"{__name__}.{self.name}.task"), _CLASSES[self.name])
        return task_class.from_settings(self.settings)
