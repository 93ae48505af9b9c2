"""What a model's numbers mean: its files, its scaling and its results. NumPy only."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Dict

from kanfif_edge.errors import BundleError
from kanfif_edge.families import FAMILIES, part_of
from kanfif_edge.files.settings import Settings

if TYPE_CHECKING:
    from kanfif_edge.tasks.base import Task


class TaskRecord(Settings):
    """A task as manifests and checkpoints store it."""

    name: str
    settings: Dict[str, Any]

    def restore(self) -> Task:
        if self.name not in FAMILIES:
            raise BundleError(f"This release does not know the task {self.name!r}. Upgrade kanfif-edge.")
        return part_of(self.name, "task").from_settings(self.settings)
