from __future__ import annotations

import logging
from pathlib import Path
from typing import Any, List, Mapping, Optional

import typer
from typer.core import TyperCommand

from kanfif_edge.cli.eval import show
from kanfif_edge.cli.options import JSON
from kanfif_edge.errors import CheckError, InputError

log = logging.getLogger(__name__)

command = typer.Typer(
    help="Build, draw or check a dataset.\n\nExample: kanfif-edge dataset synth -o data", no_args_is_help=True
)

_OUT = typer.Option(..., "-o", "--out", metavar="DIR", help="A new folder for the dataset.")
_TRACKS = "IBTrACS CSVs, ATCF b-decks, or zips or folders of them."
_IMAGERY = "Himawari HSD, FY-4 AGRI or gridded netCDF files, or folders of them."


class _TakesGlobs(TyperCommand):
    """Lets an option have several paths after it, as a shell's `*` gives them."""

    def parse_args(self, ctx: Any, args: List[str]) -> List[str]:
        spread: List[str] = []
        for word in args:
            if spread[-2:-1] in (["--tracks"], ["--imagery"]) and not word.startswith("-"):
                spread.append(spread[-2])
            spread.append(word)
        return super().parse_args(ctx, spread)


@command.command(cls=_TakesGlobs)
def build(
    out: Path = _OUT,
    table: Optional[Path] = typer.Option(
        None, metavar="FRAMES.csv", help="A table of storm-centred pictures, for kanfif-onboard."
    ),
    tracks: Optional[List[Path]] = typer.Option(None, metavar="PATH...", help=_TRACKS),
    imagery: Optional[List[Path]] = typer.Option(None, metavar="PATH...", help=_IMAGERY),
    within: float = typer.Option(15, metavar="MINUTES", help="How far a scan may be from a 3-hourly time."),
    every_scan: bool = typer.Option(
        False, "--every-scan", help="For kanfif-onboard only: take each scan's window band, at any time."
    ),
) -> None:
    """Make a dataset from a table of pictures, or from best tracks and satellite files.

    Example: kanfif-edge dataset build --table frames.csv -o data

    Example: kanfif-edge dataset build --tracks bwp2021.zip --imagery himawari -o data
    """
    from kanfif_edge.datasets.build import build_dataset
    from kanfif_edge.datasets.onboard import build_from_scans, build_from_table
    from kanfif_edge.report.text import printable

    if table and not (tracks or imagery or every_scan):
        built = build_from_table(out, table)
    elif table or not (tracks and imagery):
        raise InputError("Give either --table, or both --tracks and --imagery.")
    elif every_scan:
        built = build_from_scans(out, tracks, imagery)
    else:
        built = build_dataset(out, tracks, imagery, within)
    for problem in built.problems:
        log.warning("%s", printable(problem))
    log.info("Wrote samples to %s: %s.", out, _counted(built.written))
    if built.left_out:
        log.info("Times left out: %s.", _counted(built.left_out))
    if not (table or every_scan):
        log.info("The authors' kelvin limits are unknown, so it will not suit their weights.")
    raise typer.Exit(1 if built.problems else 0)


@command.command()
def upgrade(
    data: Path = typer.Argument(..., metavar="DATASET", help="A dataset of images scaled to 0..1."),
    out: Path = _OUT,
) -> None:
    """Rewrite a dataset of scaled images in kelvin, which every model reads alike.

    Example: kanfif-edge dataset upgrade data -o data-kelvin
    """
    from kanfif_edge.datasets.upgrade import upgrade_dataset

    log.info("Wrote %d samples to %s.", upgrade_dataset(data, out), out)


@command.command(cls=_TakesGlobs)
def synth(
    out: Path = _OUT,
    task: str = typer.Option("cyclone", metavar="cyclone|tornado", help="What to draw."),
    tracks: Optional[List[Path]] = typer.Option(
        None, metavar="PATH...", help=f"{_TRACKS} By default, tracks are generated."
    ),
    count: Optional[int] = typer.Option(
        None,
        "--count",
        "--storms",
        metavar="N",
        help="Storms (by default 24, or all of --tracks), or radar scenes.",
    ),
    steps: Optional[int] = typer.Option(
        None, metavar="N", help="The most samples of one storm; by default 16, or with --tracks all."
    ),
    seed: int = typer.Option(0, metavar="N", help="The same seed gives the same files."),
) -> None:
    """Draw a synthetic dataset. Scores on it are marked as synthetic.

    Example: kanfif-edge dataset synth -o data
    """
    from kanfif_edge.families import options_for, part_of

    draw = part_of(task, "synth")
    written = draw(out, count=count, seed=seed, **options_for(draw, task, tracks=tracks or None, steps=steps))
    log.info("Wrote synthetic samples to %s: %s.", out, _counted(written))


@command.command()
def check(
    data: Path = typer.Argument(..., metavar="DIR", help="A dataset, or a folder of samples."),
    as_json: bool = JSON,
) -> None:
    """Report counts, gaps, ranges, bad files and storms that leak between splits.

    Example: kanfif-edge dataset check data
    """
    from kanfif_edge.datasets.kinds import check_dataset

    findings = check_dataset(data)
    show(findings, as_json)
    raise typer.Exit(1 if findings.problems else 0)


@command.command()
def crop(
    imagery: List[Path] = typer.Argument(..., metavar="PATH...", help=f"One scan: {_IMAGERY}"),
    lat: float = typer.Option(..., metavar="DEGREES", help="The centre, in degrees north."),
    lon: float = typer.Option(..., metavar="DEGREES", help="The centre, in degrees east."),
    out: Path = typer.Option(..., "-o", "--out", metavar="FILE", help="A new .npy file."),
) -> None:
    """Cut one scan's four bands around a point, in kelvin.

    The array is 4x156x156, north up. Missing bands and pixels are NaN, and make the exit status 1.

    Example: kanfif-edge dataset crop HS_H08_20160706_0800_* --lat 19.75 --lon 127.88 -o eye.npy
    """
    import numpy as np

    from kanfif_edge.datasets.imagery import crop_storm
    from kanfif_edge.files.atomic import atomic_file

    if out.exists():
        raise InputError(f"{out} already exists. Choose a new name, or remove it.")
    cropped = crop_storm(imagery, lat, lon)
    if cropped.is_empty:
        raise InputError(f"The scan has no pixel near {lat:g} N, {lon:g} E. Check --lat and --lon.")
    with atomic_file(out) as draft, draft.open("wb") as stream:
        np.save(stream, cropped.kelvin)
    log.info("Wrote %s.", out)
    if cropped.fault:
        raise CheckError(f"The scan {cropped.fault}, which are NaN in {out}. A sample needs them all.")


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {what}" for what, count in counts.items())
