"""What the daemon offers to its HTTP server."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Mapping, NamedTuple

from kanfif_edge.daemon.config import Config
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.daemon.status import Status
from kanfif_edge.tasks.base import Prediction, Task


class Answer(NamedTuple):
    prediction: Prediction
    model_hash: str
    device: str


class Service(ABC):
    config: Config
    task: Task  # the current model's; its names and shapes hold across updates
    journal: Journal  # its calls block, so long reads belong in an executor

    @abstractmethod
    async def infer(self, inputs: Mapping[str, Any]) -> Answer:
        """`predict`, retried across faults and updates. Raises InputError or DeviceError."""

    @abstractmethod
    def status(self) -> Status:
        """Never blocks."""
