from __future__ import annotations

from enum import Enum
from pathlib import Path
from typing import List, Optional

import typer

from kanfif_edge.cli.results import APID, OUT, STORM_IDS
from kanfif_edge.errors import CheckError, InputError


class Format(str, Enum):
    csv = "csv"
    jsonl = "jsonl"
    atcf = "atcf"


def command(
    files: List[Path] = typer.Argument(..., metavar="FILE...", help="Received packets; - is standard input."),
    form: Format = typer.Option("csv", "--format", case_sensitive=False, help="How to write the results."),
    out: Optional[Path] = OUT,
    apid: int = APID,
    storm_ids: List[str] = STORM_IDS,
) -> None:
    """Turn downlinked CCSDS packets back into results, on the ground.

    It says what to acknowledge, and exits with 1 if packets were damaged or results are missing.

    Example: kanfif-edge decode pass.bin -o pass.csv
    """
    from kanfif_edge.cli.output import results_stream
    from kanfif_edge.daemon.downlink.ground import receive
    from kanfif_edge.daemon.downlink.text import write_text

    if out and out.resolve() in [path.resolve() for path in files]:
        raise InputError(f"{out} holds packets that the results would replace. Write elsewhere.")
    kind, results, spans, unusable = receive(files, apid)
    if kind is None:
        typer.echo("The files are empty, so there is nothing to write or to acknowledge.", err=True)
        return
    with results_stream(out) as stream:
        write_text(results, kind.signature, form.value, storm_ids, stream)
    first, last = spans[0]
    typer.echo(f"Decoded {len(results):,} result(s). On the board, run:", err=True)
    typer.echo(f"  kanfif-edge results --state DIR --ack {first}-{last}", err=True)
    faults = [f"{unusable:,} bytes were damaged, cut short or of another APID."] * bool(unusable)
    faults += [f"Results are missing after sequence number {last}."] * (len(spans) > 1)
    if faults:
        raise CheckError(f"{' '.join(faults)} Acknowledge as above, and send the pending results again.")
