"""Has the worker compute a transaction's samples while the group's later files are still being read."""

from __future__ import annotations

from kanfif_edge.daemon.inbox.transaction import Transaction
from kanfif_edge.daemon.models.store import Loaded
from kanfif_edge.runtime.known_answers import require_close
from kanfif_edge.runtime.tickets import Ticket
from kanfif_edge.tasks.base import Prediction

_MOST_UNSENT_BYTES = 8 << 20


class Computation:
    """Each sample goes twice, in separate calls, and a known answer follows the last.

    A bit that flips in one answer leaves no trace for a later check to find, except by comparison.
    """

    def __init__(self, loaded: Loaded, transaction: Transaction) -> None:
        self.loaded, self.transaction = loaded, transaction
        self._tickets: list[tuple[Ticket, Ticket]] = []

    def send_if_full(self) -> None:
        """Call it only between files, when nothing in the transaction will be taken back."""
        unsent = self.transaction.unsent
        samples = sum(len(each.flags) for each in unsent)
        size = sum(feed.nbytes for each in unsent for feed in each.feeds)
        if samples >= self.loaded.model.queue.batch or size > _MOST_UNSENT_BYTES:
            self._send()

    def predictions(self) -> list[Prediction]:
        """One for each job. Raises DeviceError."""
        self._send()
        model, predictions = self.loaded.model, []
        tolerance = model.bundle.manifest.tolerances("fp16" if model.queue.device.fp16 else "fp32")
        for first, second in self._tickets:
            predictions.append(first.result())
            fault = f"The {model.device} worker gave two answers to one sample"
            require_close(predictions[-1], second.result(), tolerance, fault)
        if predictions:
            self.loaded.probe()
        return predictions

    def _send(self) -> None:
        entries, enqueue = self.transaction.unsent, self.loaded.model.enqueue
        self._tickets += zip(enqueue(entries), enqueue(entries))
        entries.clear()
