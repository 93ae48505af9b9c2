"""How a model is to be loaded."""

from __future__ import annotations

from dataclasses import dataclass

from kanfif_edge.errors import InputError

DEFAULT_TIMEOUT = 10.0
_MOST_THREADS = 256
_LONGEST_TIMEOUT = 86_400


@dataclass(frozen=True)
class LoadOptions:
    """`load`'s arguments. Not a pydantic model, whose schema would lengthen every cold start."""

    threads: int
    runtime: str | None
    form: str | None
    isolate: bool
    timeout: float
    restart: bool
    verify: bool

    def __post_init__(self) -> None:
        if not hasattr(self.threads, "__index__") or not 1 <= self.threads <= _MOST_THREADS:
            raise InputError(f"threads is {self.threads!r}. Give a whole number from 1 to {_MOST_THREADS}.")
        if not isinstance(self.timeout, (int, float)) or not 0 < self.timeout <= _LONGEST_TIMEOUT:
            raise InputError(f"timeout is {self.timeout!r}. Give seconds, above 0 and up to a day.")

    @property
    def depth(self) -> int:
        """Calls in the queue: one for each thread, and enough ready that the device never waits."""
        return self.threads + 3
