"""What the back end needs from each of Huawei's inference libraries."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple, Sequence

import numpy as np


class Port(NamedTuple):
    """An input or output, as the loaded .om describes it."""

    name: str
    shape: tuple[int, ...]
    dtype: str


class Library(ABC):
    """One loaded .om. Methods raise whatever the library raises.

    ACL can be initialised once in a process, so a process gets one of these in its life.
    """

    name: str
    remedy: str  # how to install it
    needs_private_file = False

    @classmethod
    def remedy_for(cls, failed_import: Exception) -> str:
        if "shared object" in str(failed_import):
            return "Source CANN's set_env.sh, which puts its libraries on the path."
        return cls.remedy

    @staticmethod
    @abstractmethod
    def installed() -> bool:
        """Looks without importing: an import loads the driver's libraries."""

    @abstractmethod
    def __init__(self) -> None:
        """Imports the library, and does not touch the chip."""

    @abstractmethod
    def load(self, om: Path, index: int) -> tuple[list[Port], list[Port]]:
        """Loads onto device `index`. Returns the inputs and the outputs, in the order that `execute` uses."""

    @abstractmethod
    def execute(self, feeds: list[np.ndarray]) -> Sequence[np.ndarray]: ...

    @abstractmethod
    def release(self) -> None:
        """Frees whatever `load` got as far as taking, last first."""

    def last_complaint(self) -> str:
        """What the library said of its last failure, beyond the exception."""
        return ""
