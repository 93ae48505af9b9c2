from __future__ import annotations

from pathlib import Path

import typer

from kanfif_edge.errors import CheckError, InputError

_MOST_MINUTES = 24 * 60


def command(
    bundle: Path = typer.Argument(..., metavar="BUNDLE", help="A folder that `convert` wrote, or a pack."),
    output: Path = typer.Option(..., "--output", "-o", metavar="REPORT.zip", help="The archive to write."),
    minutes: float = typer.Option(25, metavar="N", help="Stop after this long. The same command resumes."),
    device: str = typer.Option("npu", metavar="npu|npu:N", help="Which NPU."),
    with_model: bool = typer.Option(
        False, "--with-model", help="Put the bundle in the archive too, with its weights and known answers."
    ),
) -> None:
    """On a board: build, check and time each form, record the fastest in the bundle, and write a report.

    It also runs `doctor`, and the daemon through a kill. The archive is written whatever fails, and holds no
    token, weights or data. Exits with 1 unless a form and the daemon pass.

    Example: kanfif-edge qualify out -o report.zip
    """
    from kanfif_edge.qualify.run import qualify
    from kanfif_edge.qualify.summary import is_qualified, summary_text
    from kanfif_edge.runtime.devices import AUTO, device_named, find_device

    if not 0 < minutes <= _MOST_MINUTES:
        raise InputError(f"--minutes is {minutes:g}. Give more than 0, and at most {_MOST_MINUTES}.")
    npu = find_device("npu" if device_named(device) == AUTO else device)
    if not npu.is_chip:
        raise InputError(f"--device is {device!r}, and `qualify` runs only on an NPU. Give npu, or npu:N.")
    report = qualify(bundle, output, minutes, npu, with_model)
    typer.echo(summary_text(report), nl=False)
    request = " Please attach it to a report on the project's issue tracker, whatever it says."
    typer.echo(f"Wrote {output}.{request if report.soc else ''}", err=True)
    if not report.task:
        raise InputError(report.fault)
    if not is_qualified(report):
        raise CheckError("The bundle is not qualified on this machine. The summary says why.")
