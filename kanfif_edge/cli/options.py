"""Arguments that several commands share. Use each as a parameter's default: `device: str = DEVICE`."""

import typer

BUNDLE = typer.Argument(..., metavar="BUNDLE", help="A folder that `convert` wrote.")
DEVICE = typer.Option(
    "auto",
    metavar="auto|npu[:N]|cpu|cuda[:N]|sim|sim-flush",
    help="Where to run. auto takes the NPU if it can, else the CPU; the others never fall back.",
)
RUNTIME = typer.Option(
    None,
    metavar="acl|ais_bench|acllite",
    help="The NPU's library. By default the one that `qualify` recorded, or else the first that gives the "
    "known answers.",
)
FORM = typer.Option(
    None,
    metavar="NAME",
    help="The NPU's graph, of those that `inspect` lists. By default `qualify`'s choice.",
)
TIMEOUT = typer.Option(
    10.0, metavar="SECONDS", help="How long one call on the NPU may take before its worker is killed."
)
JSON = typer.Option(False, "--json", help="Print JSON in place of the table.")
