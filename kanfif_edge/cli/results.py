from __future__ import annotations

from contextlib import suppress
from enum import Enum
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterable, List, Optional

import typer

from kanfif_edge.cli.status import STATE
from kanfif_edge.errors import InputError

if TYPE_CHECKING:
    from kanfif_edge.daemon.journal import Journal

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
    state: Path = STATE,
    form: Format = typer.Option("csv", "--format", case_sensitive=False, help="How to write the results."),
    out: Optional[Path] = OUT,
    pending: bool = typer.Option(False, "--pending", help="Only unacknowledged results, oldest first."),
    limit: Optional[int] = typer.Option(None, min=0, metavar="N", help="At most this many, with --pending."),
    newest: bool = typer.Option(
        False, "--newest-first", help="Put each storm's newest result first, with --pending."
    ),
    ack: Optional[str] = typer.Option(
        None, metavar="[FIRST-]LAST", help="Acknowledge what the ground has, by sequence number."
    ),
    apid: int = APID,
    storm_ids: List[str] = STORM_IDS,
) -> None:
    """Export the daemon's results, or acknowledge them.

    It works whether or not the daemon is running. A result is pending until --ack names it. With --ack,
    nothing is exported unless --pending is given too. Packets always include the daemon's health.

    Example: kanfif-edge results --state state --pending --format ccsds -o pass.bin
    """
    from kanfif_edge.daemon.downlink.forward import acknowledge
    from kanfif_edge.daemon.journal import Journal
    from kanfif_edge.daemon.state import is_in_state

    if not pending and (limit is not None or newest or (ack is not None and out)):
        raise InputError(
            "--limit, --newest-first, and -o with --ack, apply to the unacknowledged results. Add --pending."
        )
    with Journal(state, "ro" if ack is None else "rw") as journal:
        if out and is_in_state(out, state):
            raise InputError(f"{out} is in the state folder, which belongs to the daemon. Write elsewhere.")
        journal.scrub()
        if ack is not None:
            acknowledge(journal, ack)
            cursor = journal.acknowledged
            typer.echo(f"Acknowledged up to {cursor}; {journal.count(cursor):,} pending.", err=True)
        if ack is None or pending:
            _export(journal, form, out, pending, limit, newest, apid, storm_ids)


def _export(
    journal: Journal,
    form: Format,
    out: Path | None,
    pending: bool,
    limit: int | None,
    newest: bool,
    apid: int,
    storm_ids: list[str],
) -> None:
    from kanfif_edge.cli.output import results_stream
    from kanfif_edge.daemon.downlink.forward import Export, in_sequence, newest_first, write_packets
    from kanfif_edge.daemon.downlink.housekeeping import Housekeeping
    from kanfif_edge.daemon.downlink.records import kind_of
    from kanfif_edge.daemon.downlink.text import write_text
    from kanfif_edge.families import having

    export, after, signature = Export(journal), journal.acknowledged if pending else 0, journal.signature
    chosen = newest_first(journal, after, limit) if newest else islice(in_sequence(journal, after), limit)
    records = export.of(chosen)
    # A reader that stops early, such as `head`, ends the export, and may still acknowledge what it read.
    with suppress(typer.Exit), results_stream(out) as stream:
        if form is not Format.ccsds:
            results = (record.result for record in records) if pending else export.of_everything()
            write_text(results, signature, form.value, storm_ids, stream)
        elif stream.isatty():
            raise InputError("Packets are binary. Give -o FILE, or redirect them.")
        else:
            from kanfif_edge.daemon.report import read_report

            kind = None if limit == 0 and signature.task not in having("packet") else kind_of(signature)
            health = [Housekeeping.of(read_report(journal.path.parent), journal)]
            entries: Iterable[Any] = chain(health, records) if newest else chain(records, health)
            write_packets(entries, kind, apid, after, stream.buffer)
    export.note_done()
