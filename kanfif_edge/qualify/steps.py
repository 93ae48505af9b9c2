"""Takes a run's steps one at a time: within its time, once each, and saving the archive around each."""

from __future__ import annotations

import logging
import time
import traceback
from pathlib import Path
from typing import Callable, Mapping

from kanfif_edge.ascend.atc_errors import AtcError
from kanfif_edge.errors import KanfifError
from kanfif_edge.qualify.archive import REPORT, SUMMARY, Report, Step, write_archive
from kanfif_edge.qualify.children import Children, TimedOut
from kanfif_edge.qualify.summary import summary_text
from kanfif_edge.report.text import printable

log = logging.getLogger(__name__)

UNFINISHED = "unfinished"
_STATUS_WIDTH = len(UNFINISHED) + 1


class Steps:
    def __init__(
        self, report: Report, output: Path, secret: bytes, children: Children, seconds: float
    ) -> None:
        self.report, self._output, self._secret, self._children = report, output, secret, children
        self.files: dict[str, bytes] = {}
        self.current, self.ran_out = "", False
        self.reserve = 0.0  # seconds that steps must leave for later ones
        self._deadline = time.monotonic() + seconds

    def take(self, name: str, action: Callable[[float], Step], again: bool = False) -> None:
        """Calls `action` with the seconds that it may use. A finished step is taken only with `again`."""
        earlier, start = self.report.steps.get(name), time.monotonic()
        if earlier and earlier.status != UNFINISHED and not again:
            return
        attempts = earlier.attempts if earlier and earlier.status == UNFINISHED else 0
        if self.seconds_left() <= 0:
            self.ran_out = True
            self.report.steps[name] = Step(status="unfinished", detail="No time was left.", attempts=attempts)
            return
        self.current = name
        self.report.steps[name] = Step(status="unfinished", detail="Interrupted.", attempts=attempts + 1)
        self.save()
        try:
            step = self._attempt(action, self.seconds_left())
        finally:
            self._keep_logs(name)
        if step.status == "failed" and not step.measurement and self.seconds_left() <= 0:
            step, self.ran_out = Step(status="unfinished", detail="Time ran out."), True
        step = step.model_copy(
            update={"seconds": round(time.monotonic() - start, 1), "attempts": attempts + 1}
        )
        self.report.steps[name] = step
        lines = map(printable, f"{name}: {step.detail}".splitlines())
        log.info("%-*s%s", _STATUS_WIDTH, step.status, ("\n  " + " " * _STATUS_WIDTH).join(lines))

    def seconds_left(self) -> float:
        return self._deadline - self.reserve - time.monotonic()

    def save(self, model: Mapping[str, Path] | None = None) -> None:
        pages = {SUMMARY: summary_text(self.report), REPORT: self.report.model_dump_json(indent=1)}
        others = {name: content for name, content in self.files.items() if name not in pages}
        files = {**{name: text.encode() for name, text in pages.items()}, **others}
        write_archive(self._output, files, self._secret, model or {})

    def _attempt(self, action: Callable[[float], Step], seconds: float) -> Step:
        try:
            return action(seconds)
        except (KanfifError, OSError) as error:
            detail = "\n".join(map(printable, str(error).splitlines()))
            lasting = error.blames_graph if isinstance(error, AtcError) else isinstance(error, TimedOut)
            return Step(status="failed", detail=detail, mendable=not lasting)
        except Exception as error:  # a fault of ours must not cost the rest of the board's time
            with self._children.log.open("a", errors="replace") as stream:
                traceback.print_exc(file=stream)
            return Step(status="failed", detail=printable(f"kanfif-edge itself failed: {error!r}"))

    def _keep_logs(self, name: str) -> None:
        printed, cann = self._children.take_logs()
        logs = {f"{name.replace(' ', '.')}.log": printed, **{f"cann/{file}": cann[file] for file in cann}}
        self.files.update({f"logs/{file}": content for file, content in logs.items() if content})
