from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, List, Optional

import typer

from kanfif_edge.cli.options import BUNDLE, JSON

if TYPE_CHECKING:
    from kanfif_edge.report.findings import Findings

log = logging.getLogger(__name__)


def command(
    bundle: Path = BUNDLE,
    data: Path = typer.Argument(
        ..., metavar="DATA", help="A dataset (its test split is scored), or labelled samples or a table."
    ),
    device: Optional[List[str]] = typer.Option(
        None,
        metavar="auto|npu|cpu|cuda|sim|sim-flush",
        help="Where to run; auto by default. Repeat it to compare devices.",
    ),
    against: Optional[List[Path]] = typer.Option(
        None, metavar="BUNDLE", help="Another bundle to score side by side. It can be repeated."
    ),
    train: Optional[Path] = typer.Option(
        None,
        metavar="DIR",
        help="Storms to fit the baseline on; by default DATA's training split.",
    ),
    bulletin_delay: Optional[float] = typer.Option(
        None, metavar="HOURS", help="For the on-board model: how late its bulletins are; 12 by default."
    ),
    labels: Optional[str] = typer.Option(
        None,
        metavar="COLUMN|FILE",
        help="For your own model: the column, array or file that holds the labels.",
    ),
    classes: Optional[str] = typer.Option(
        None, metavar="A,B,C", help="For your own classifier: the labels' names, in the order of its outputs."
    ),
    report: Path = typer.Option(
        Path("eval-report.html"), "-o", "--report", metavar="FILE", help="The HTML report to write."
    ),
    no_report: bool = typer.Option(False, "--no-report", help="Write no report."),
    as_json: bool = JSON,
) -> None:
    """Score a bundle against labels, and write an HTML report.

    A cyclone model is shown beside a baseline that sees no picture.

    Example: kanfif-edge eval bundle data --device cpu --device sim -o report.html
    """
    from kanfif_edge.evaluation.api import evaluate
    from kanfif_edge.evaluation.page import check_page_path, write_page

    if not no_report:
        check_page_path(report)
    devices = [name.strip() for names in device or ["auto"] for name in names.split(",")]
    options = {"bulletin_delay": bulletin_delay, "labels": labels, "classes": classes}
    findings = evaluate([bundle, *(against or [])], data, devices, train, **options)
    show(findings, as_json)
    if not no_report:
        write_page(findings, report)
        log.info("Wrote %s.", report)
    raise typer.Exit(1 if findings.problems else 0)


def show(findings: Findings, as_json: bool) -> None:
    from kanfif_edge.cli.output import results_stream
    from kanfif_edge.report.text import printable

    for problem in findings.problems:
        log.warning("%s", printable(problem))
    with results_stream(None) as stream:
        print(findings.as_json() if as_json else findings.as_text(), file=stream)
