from __future__ import annotations

from enum import Enum
from itertools import islice
from pathlib import Path
from typing import List, Optional

import typer

from kanfif_edge.errors import InputError

OUT = typer.Option(None, "-o", "--out", metavar="FILE", help="Write here, in place of standard output.")
APID = typer.Option(100, min=0, max=2046, metavar="N", help="The packets' application process identifier.")
STORM_IDS = typer.Option(
    [], "--storm-id", metavar="NAME=WP02", help="A storm's basin and number, for ATCF. Repeat it for each."
)


class Format(str, Enum):
    csv = "csv"
    jsonl = "jsonl"
    atcf = "atcf"
    ccsds = "ccsds"


def command(
    state: Path = typer.Option(..., metavar="DIR", help="The daemon's state folder."),
    form: Format = typer.Option("csv", "--format", case_sensitive=False, help="How to write the results."),
    out: Optional[Path] = OUT,
    pending: bool = typer.Option(False, "--pending", help="Only unacknowledged results, oldest first."),
    limit: Optional[int] = typer.Option(None, min=1, metavar="N", help="At most this many, with --pending."),
    ack: Optional[str] = typer.Option(
        None, metavar="[FIRST-]LAST", help="Acknowledge what the ground has, by sequence number."
    ),
    apid: int = APID,
    storm_ids: List[str] = STORM_IDS,
) -> None:
    """Export the daemon's results, or acknowledge them.

    It works whether or not the daemon is running. Only --ack moves the downlink's cursor, and then nothing
    is exported unless --pending is given too.

    Example: kanfif-edge results --state state --pending --format ccsds -o pass.bin
    """
    from kanfif_edge.cli.output import results_stream
    from kanfif_edge.daemon.downlink.forward import acknowledge, write_packets
    from kanfif_edge.daemon.downlink.records import kind_of
    from kanfif_edge.daemon.downlink.text import write_text
    from kanfif_edge.daemon.journal import Journal
    from kanfif_edge.daemon.state import is_in_state

    if not pending and (limit or (ack is not None and out)):
        raise InputError("--limit, and -o with --ack, apply to the unacknowledged results. Add --pending.")
    with Journal(state, "ro" if ack is None else "rw") as journal:
        if out and is_in_state(out, state):
            raise InputError(f"{out} is in the state folder, which belongs to the daemon. Write elsewhere.")
        if ack is not None:
            acknowledge(journal, ack)
            cursor = journal.acknowledged
            typer.echo(f"Acknowledged up to {cursor}; {journal.count(cursor):,} pending.", err=True)
            if not pending:
                return
        after = journal.acknowledged if pending else 0
        in_sequence = pending or form is Format.ccsds
        results = islice(journal.results(after) if in_sequence else journal.results_by_key(), limit)
        with results_stream(out) as stream:
            if form is not Format.ccsds:
                write_text(results, journal.signature, form.value, storm_ids, stream)
            elif stream.isatty():
                raise InputError("Packets are binary. Give -o FILE, or redirect them.")
            else:
                write_packets(results, after, kind_of(journal.signature.task), apid, stream.buffer)
