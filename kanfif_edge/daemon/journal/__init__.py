"""The daemon's durable memory. Any process may open a `Journal`; only the daemon opens a `Recorder`."""

from kanfif_edge.daemon.journal.copies import JournalError
from kanfif_edge.daemon.journal.entries import (
    REVISED,
    SUSPECT,
    Event,
    Key,
    Receipt,
    Result,
    Signature,
    encode_key,
)
from kanfif_edge.daemon.journal.files import JOURNAL, MIRROR
from kanfif_edge.daemon.journal.reader import Journal
from kanfif_edge.daemon.journal.recorder import Recorder
from kanfif_edge.daemon.journal.schema import OWN

__all__ = [
    "JOURNAL",
    "MIRROR",
    "OWN",
    "REVISED",
    "SUSPECT",
    "Event",
    "Journal",
    "JournalError",
    "Key",
    "Receipt",
    "Recorder",
    "Result",
    "Signature",
    "encode_key",
]
