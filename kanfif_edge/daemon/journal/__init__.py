"""journal.sqlite. Any process may open a `Journal`; only the daemon opens a `Recorder`."""

from kanfif_edge.daemon.journal.reader import (
    JOURNAL,
    SUSPECT,
    Journal,
    JournalError,
    Result,
    Signature,
    encode_key,
)
from kanfif_edge.daemon.journal.recorder import Key, Receipt, Recorder

__all__ = [
    "JOURNAL",
    "SUSPECT",
    "Journal",
    "JournalError",
    "Key",
    "Receipt",
    "Recorder",
    "Result",
    "Signature",
    "encode_key",
]
