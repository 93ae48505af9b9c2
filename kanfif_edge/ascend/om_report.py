"""`inspect` for an .om, and for what a bundle has built. It needs neither ATC nor onnx."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterator, Sequence

from kanfif_edge.ascend.chips import find_chip
from kanfif_edge.ascend.estimate import Kernel, estimate, estimate_tables
from kanfif_edge.ascend.om_contents import read_om
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.manifest import Manifest
from kanfif_edge.errors import InputError
from kanfif_edge.report.findings import Findings, Table

SLOW_NOTE = "The estimate takes every kernel as on the AI Core, so it is too low where some are not."
_ENGINES = {"ai_core": "AI Core", "ai_cpu": "AI CPU", "host_cpu": "host CPU"}


def inspect_om(path: Path, soc: str | None = None) -> Findings:
    """What an .om holds, and its estimated time. With `soc`, a file for another chip is a problem."""
    om = read_om(path)
    estimates = {}
    with suppress(InputError):  # a chip with no profile
        estimates[om.soc] = estimate(om.kernels, find_chip(om.soc))
    notes = [
        f"Built for the {om.soc or 'unnamed chip'} by ATC {om.atc_version or 'of an unknown version'}. "
        f"Bytes: {om.weight_bytes:,} of weights, {om.memory_bytes:,} of working memory.",
        f"ATC's command: {om.atc_command or 'not recorded'}",
        *([SLOW_NOTE] if estimates and any(kernel.engine != "ai_core" for kernel in om.kernels) else []),
    ]
    summary = {
        "source": str(path),
        **om._asdict(),
        "kernels": dict(Counter(kernel.operator for kernel in om.kernels).most_common()),
        "engines": dict(Counter(kernel.engine for kernel in om.kernels)),
        "chips": {om.soc: {"placement": placement(om.kernels)}},
    }
    for name, each in estimates.items():
        summary["chips"][name].update(each.summary())
    tables = [*kernel_tables(path.name, om.kernels), *(estimate_tables(estimates) if estimates else ())]
    wanted = find_chip(soc).soc if soc else om.soc
    mismatch = f"This .om runs only on the {om.soc}. Build one for the {wanted}."
    return Findings(str(path), notes, tables, summary, [mismatch] if wanted != om.soc else [])


def inspect_built(bundle: Bundle, soc: str | None, form: str | None) -> Findings:
    """A bundle without its ONNX graphs: its forms, and the kernels of the .om that each chip would run."""
    manifest = bundle.manifest
    name = form and manifest.form(form).name
    socs = [find_chip(soc).soc] if soc else bundle.built_socs
    graphs = filter(None, (manifest.om(each, name) for each in socs))
    reports = [inspect_om(bundle.path / graph.file) for graph in graphs]
    notes = [
        hash_note(bundle),
        "Only .om files were read. The ONNX graph's costs need the `convert` extra, and a whole bundle.",
    ]
    chips = {name: chip for each in reports for name, chip in each.summary["chips"].items()}
    for chip in socs if soc else manifest.estimated_ms:
        stored = manifest.form(name or manifest.choice(chip).form).estimated_ms.get(chip)
        if stored and chip not in chips:
            chips[chip] = {"placement": None, "estimated_ms": list(stored)}
            notes.append("Not built for the {}. Its estimate is {:.3g} to {:.3g} ms.".format(chip, *stored))
    tables = [form_table(manifest), *(table for each in reports for table in each.tables)]
    summary = {"source": str(bundle.path), "model_hash": bundle.model_hash, "chips": chips}
    return Findings(str(bundle.path), notes, tables, summary)


def hash_note(bundle: Bundle) -> str:
    return f"The model's hash, by which the daemon names it, begins {bundle.model_hash[:12]}."


def form_table(manifest: Manifest) -> Table:
    def built(form: str) -> str:
        chips = [graph.chip for graph in manifest.graphs if graph.chip and graph.form == form]
        chosen = [chip for chip, choice in manifest.choices.items() if choice.form == form]
        return ", ".join(f"{chip} (chosen)" if chip in chosen else chip for chip in chips)

    rows = [(name, form.summary, built(name), form.batch) for name, form in manifest.forms.items()]
    return Table("Forms", ("form", "what it is", "built for", "batch"), rows, labels=3)


def placement(kernels: Sequence[Kernel]) -> list[dict[str, Any]]:
    return [{"node": each.node, "operator": each.operator, "engine": each.engine} for each in kernels]


def kernel_tables(name: str, kernels: Sequence[Kernel]) -> Iterator[Table]:
    counts = Counter((kernel.operator, _ENGINES[kernel.engine]) for kernel in kernels)
    rows = [*((*kind, count) for kind, count in counts.most_common()), ("total", "", len(kernels))]
    yield Table(f"Kernels in {name}", ("type", "engine", "count"), rows, labels=2)
    slow = [(each.node, each.operator, _ENGINES[each.engine]) for each in kernels if each.engine != "ai_core"]
    if slow:
        yield Table(f"Off the AI Core in {name}", ("node", "operator", "engine"), slow, labels=3)
