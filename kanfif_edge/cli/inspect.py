from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, List, Optional

import typer

from kanfif_edge.errors import CheckError, InputError

if TYPE_CHECKING:
    from kanfif_edge.report.findings import Findings


def command(
    model: Path = typer.Argument(
        ..., metavar="BUNDLE|MODEL.onnx|MODEL.om", help="A bundle, a pack, or anyone's ONNX or .om file."
    ),
    soc: Optional[str] = typer.Option(None, "--soc", metavar="SOC", help="One chip, in place of all."),
    input_shape: Optional[List[str]] = typer.Option(
        None, metavar="NAME:1,3,224,224", help="Fix an ONNX input's sizes. Repeat it, or join inputs with ;"
    ),
    form: Optional[str] = typer.Option(None, metavar="NAME", help="One of a bundle's other forms."),
    as_json: bool = typer.Option(False, "--json", help="Print JSON, in place of tables."),
) -> None:
    """Show a graph's costs, its estimated time, and the nodes that each chip would reject or run slowly.

    For an .om, show its chip and kernels. Needs no CANN. Exits with 1 if anything would be rejected.

    Example: kanfif-edge inspect model.onnx --soc Ascend310B1 --input-shape image:1,3,224,224
    """
    findings = _inspect(model, soc, input_shape or [], form)
    typer.echo(findings.as_json() if as_json else findings.as_text())
    if findings.problems:
        raise CheckError("\n".join(findings.problems))


def _inspect(path: Path, soc: str | None, shapes: list[str], form: str | None) -> Findings:
    from kanfif_edge.ascend.om import is_om
    from kanfif_edge.ascend.om_report import inspect_built, inspect_om
    from kanfif_edge.bundle.folder import Bundle

    if not path.exists():  # before the import that a board lacks
        raise InputError(f"{path} does not exist. Name a bundle folder, a pack, an .onnx file or an .om.")
    is_packed = _is_pack(path)
    if shapes and (path.is_dir() or is_packed or is_om(path)):
        raise InputError(f"The shapes of {path} are fixed. --input-shape is for an ONNX file.")
    if is_packed:
        return _inspect_pack(path, soc, form)
    if form and not path.is_dir():
        raise InputError(f"{path} is no bundle, so it has no forms. Leave --form out.")
    if is_om(path):
        return inspect_om(path, soc)
    if path.is_dir():
        bundle = Bundle(path)
        if not (find_spec("onnx_ir") and bundle.manifest.onnx()):
            return inspect_built(bundle, soc, form)
    from kanfif_edge.compiler.inspection.report import inspect

    return inspect(path, soc, shapes, form)


def _is_pack(path: Path) -> bool:
    from kanfif_edge.daemon.models.packs import MAGIC

    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(MAGIC)) == MAGIC


def _inspect_pack(path: Path, soc: str | None, form: str | None) -> Findings:
    from tempfile import TemporaryDirectory

    from kanfif_edge.ascend.om_report import inspect_built
    from kanfif_edge.bundle.folder import Bundle
    from kanfif_edge.daemon.models.packs import check_pack, unpack

    with TemporaryDirectory() as folder:
        unpack(path, check_pack(path), Path(folder))
        findings = inspect_built(Bundle(folder), soc, form)
    return findings._replace(title=str(path), summary={**findings.summary, "source": str(path)})
