from __future__ import annotations

import logging
from pathlib import Path
from typing import List, Optional

import typer

log = logging.getLogger(__name__)


def command(
    recipes: Optional[List[str]] = typer.Argument(
        None, help="Tornado recipes, as names or TOML files. The default is the paper's six."
    ),
    data: Path = typer.Option(..., metavar="DIR", help="A dataset in TorNet's layout, with a test split."),
    out: Path = typer.Option(..., "-o", "--out", metavar="DIR", help="The folder for the runs and tables."),
    optimizers: str = typer.Option("sgd,adam,rmsprop,adagrad,lion", metavar="LIST", help="Those to try."),
    pipelines: str = typer.Option("v1,v2", metavar="LIST", help="v1 gives Table 4, and v2 Table 5."),
    epochs: Optional[int] = typer.Option(
        None, metavar="N", help="The most epochs in each run. The paper's are 40 for v1 and 60 for v2."
    ),
    device: str = typer.Option("auto", metavar="auto|cpu|cuda", help="auto takes CUDA if there is one."),
    workers: Optional[int] = typer.Option(None, min=0, metavar="N", help="Processes that read samples."),
) -> None:
    """Compare tornado models and optimisers.

    Writes the tornado paper's Tables 4 and 5 for your data. Run the same command again to resume.

    Example: kanfif-edge sweep tornado-cnn tornado-cnn-kan --optimizers adam,lion --data tornet -o sweep
    """
    from kanfif_edge.report.findings import Findings, synthetic_notes
    from kanfif_edge.training.tornado.sweep import sweep

    chosen = [listed.replace(",", " ").split() for listed in (optimizers, pipelines)]
    results = sweep(data, out, recipes or (), chosen[0], chosen[1], epochs, device, workers)
    notes = synthetic_notes(results.synthetic, False)
    typer.echo(Findings(f"Test scores in {out}", notes, list(results.tables().values()), {}).as_text())
    problems = [f"{source}: {reason}" for source, reason in results.left_out.items()]
    problems += [f"{folder} diverged." for folder, run in results.runs.items() if run.scores is None]
    for problem in problems:
        log.warning("%s", problem)
    if problems:
        raise typer.Exit(1)
