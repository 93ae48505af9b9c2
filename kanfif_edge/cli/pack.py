from __future__ import annotations

from pathlib import Path
from typing import Optional

import typer

from kanfif_edge.cli.options import BUNDLE
from kanfif_edge.errors import InputError


def command(
    bundle: Path = BUNDLE,
    out: Path = typer.Option(..., "-o", "--out", metavar="FILE", help="The file to write."),
    key: Optional[Path] = typer.Option(
        None,
        metavar="PRIVATE.pem",
        help="Sign it with this Ed25519 key. An encrypted key's password goes in KANFIF_EDGE_KEY_PASSWORD.",
    ),
    soc: Optional[str] = typer.Option(
        None, "--soc", metavar="SOC", help="The board's chip. By default, each that the bundle is built for."
    ),
) -> None:
    """Make one compressed file for `update`, with only what a board needs.

    Example: kanfif-edge pack out -o model.pack --key private.pem
    """
    from kanfif_edge.bundle.folder import Bundle
    from kanfif_edge.cli.output import results_file
    from kanfif_edge.daemon.models.packing import pack
    from kanfif_edge.daemon.models.signing import read_private_key

    sign = read_private_key(key).sign if key else None
    opened, place = Bundle(bundle), out.resolve()
    if place.parent == bundle.resolve() or (key and place == key.resolve()):
        raise InputError(f"{out} is the key, or is inside the bundle. Write the file elsewhere.")
    packed = pack(opened, soc, sign)
    with results_file(out) as draft:
        draft.write_bytes(packed.content)
    size = len(packed.content)
    devices = (
        f"{', '.join(packed.chips)} and the CPU" if packed.chips else "the CPU alone, as no .om is built"
    )
    typer.echo(
        f"Model {opened.model_hash[:12]}, {'signed' if key else 'not signed'}, for {devices}: "
        f"{size / 1e6:.2f} MB, {size / packed.folder_bytes:.0%} of the folder, "
        f"with {packed.answers} of its {packed.all_answers} known answers.",
        err=True,
    )
