from __future__ import annotations

import json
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
    health: Optional[Path] = typer.Option(
        None, "--housekeeping", metavar="FILE", help="Also write the daemon's health here, as JSON Lines."
    ),
    apid: int = APID,
    storm_ids: List[str] = STORM_IDS,
) -> None:
    """Turn downlinked CCSDS packets back into results, on the ground.

    It shows the daemon's health, says what to acknowledge, and exits with 1 if packets were damaged or
    results are missing.

    Example: kanfif-edge decode pass.bin -o pass.csv
    """
    from kanfif_edge.cli.output import results_stream
    from kanfif_edge.daemon.downlink.ground import receive
    from kanfif_edge.daemon.downlink.text import write_text
    from kanfif_edge.report.text import printable

    targets = [path for path in (out, health) if path]
    for place, target in enumerate(targets):
        if target.resolve() in [path.resolve() for path in (*files, *targets[:place])]:
            raise InputError(f"{target} holds packets or results that would be replaced. Write elsewhere.")
    kind, results, housekeeping, receipt, faults = receive(files, apid)
    if not (results or housekeeping):
        typer.echo("The files are empty, so there is nothing to write or to acknowledge.", err=True)
        return
    if kind:
        with results_stream(out) as stream:
            write_text(results, kind.signature, form.value, storm_ids, stream)
    if health:
        with results_stream(health) as stream:
            stream.writelines(json.dumps(report._asdict()) + "\n" for report in housekeeping)
    for report in housekeeping:
        typer.echo(printable(str(report)), err=True)
    advice = f"On the board, run:\n  kanfif-edge results --state DIR --ack {receipt}"
    typer.echo(
        f"Decoded {len(results):,} result(s). {advice if receipt else 'There is nothing to acknowledge.'}",
        err=True,
    )
    if faults:
        remedy = "Acknowledge as above, and send" if receipt else "Send"
        raise CheckError(f"{' '.join(faults)} {remedy} the pending results again.")
