"""Gathers the costs, each chip's findings and any real placement into one report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx_ir as ir

from kanfif_edge.ascend.atc import refusal
from kanfif_edge.ascend.cann import find_cann
from kanfif_edge.ascend.chips import Chip, all_chips, find_chip
from kanfif_edge.ascend.placement import Kernel, read_placement
from kanfif_edge.bundle.folder import NPU_GRAPH, Bundle, om_name
from kanfif_edge.compiler.inspection.costs import Cost, costs_by_operator, total_bytes, weight_bytes
from kanfif_edge.compiler.inspection.reading import read_onnx
from kanfif_edge.compiler.inspection.shapes import assume_batch_of_one, infer_shapes
from kanfif_edge.compiler.lint import OUTCOMES, Finding, lint_nodes, lint_signature
from kanfif_edge.errors import KanfifError
from kanfif_edge.report.findings import Findings, Table

_ENGINES = {"ai_core": "AI Core", "ai_cpu": "AI CPU", "host_cpu": "host CPU"}


def inspect(path: Path, soc: str | None = None) -> Findings:
    """`path` is a bundle or an ONNX file. Without `soc`, it covers every profile and each chip built for."""
    bundle = Bundle(path) if path.is_dir() else None
    socs = [soc] if soc else [*(chip.soc for chip in all_chips()), *(bundle.built_socs if bundle else ())]
    chips = [find_chip(name) for name in sorted(set(socs))]
    source = path / NPU_GRAPH if bundle else path
    model, unreadable = read_onnx(source)
    signature = list(lint_signature(model))
    batched = assume_batch_of_one(model)
    infer_shapes(model)
    costs = costs_by_operator(model)
    total = Cost(*map(sum, zip(*(asdict(cost).values() for cost in costs.values()))))
    found = {chip.soc: [*_refusals(bundle, chip), *signature, *lint_nodes(model, chip)] for chip in chips}
    placed, placement_notes, problems = _placements(bundle, chips)
    sizes = _sizes(model)

    opset = model.opset_imports.get("")
    notes = [
        f"Opset {opset}, IR {model.ir_version}. Bytes: {sizes['weight_bytes']:,} of weights, "
        f"{sizes['input_bytes']:,} in, {sizes['output_bytes']:,} out.",
        *([f"The open first size of {', '.join(batched)} is taken as 1."] if batched else []),
        *([f"MACs and bytes leave out {total.unsized} nodes of unknown shape."] if total.unsized else []),
        *(f"Cannot read the weights in {name}; ATC needs that file beside this one." for name in unreadable),
        *placement_notes,
    ]
    tables = [_cost_table(costs, total), _chip_table(chips, found), *_finding_tables(found)]
    tables += [table for name, kernels in placed.items() for table in _placement_tables(name, kernels)]
    summary = {
        "source": str(source),
        "opset": opset,
        "ir_version": model.ir_version,
        "operator_count": total.count,
        "macs": total.macs,
        "bytes": total.bytes,
        "unsized_nodes": total.unsized,
        **sizes,
        "operators": {name: asdict(cost) for name, cost in costs.items()},
        "chips": {chip.soc: _chip_summary(found[chip.soc], placed.get(chip.soc)) for chip in chips},
    }
    rejecting = [name for name, findings in found.items() if _counts(findings)["rejected"]]
    problems += [f"This model would be rejected for the {', '.join(rejecting)}."] if rejecting else []
    return Findings(str(source), notes, tables, summary, problems)


def _sizes(model: ir.Model) -> dict[str, int]:
    return {
        "weight_bytes": weight_bytes(model),
        "input_bytes": total_bytes(value for value in model.graph.inputs if not value.is_initializer()),
        "output_bytes": total_bytes(model.graph.outputs),
    }


def _refusals(bundle: Bundle | None, chip: Chip) -> list[Finding]:
    reason = refusal(bundle.manifest.form(), chip) if bundle else None
    remedy = "Use --device cpu, or convert with a larger --tolerance"
    return [Finding("rejected", "the model", "precision", reason.rstrip("."), remedy)] if reason else []


def _placements(
    bundle: Bundle | None, chips: Sequence[Chip]
) -> tuple[dict[str, list[Kernel]], list[str], list[str]]:
    """The kernels in each .om, notes, and problems."""
    built = [chip.soc for chip in chips if bundle and chip.soc in bundle.built_socs]
    if bundle is None or not built:
        return {}, [], []
    try:
        cann = find_cann()
        if cann is None or cann.atc is None:
            return {}, ["With ATC installed, this also shows where each .om really runs its operators."], []
        return {soc: read_placement(cann, bundle.path / om_name(soc)) for soc in built}, [], []
    except KanfifError as error:
        return {}, [], [f"Cannot read the placement from the .om: {error}"]


def _counts(findings: Sequence[Finding]) -> dict[str, int]:
    """A node that breaks two limits counts once."""
    return {verdict: len({each.node for each in findings if each.verdict == verdict}) for verdict in OUTCOMES}


def _chip_summary(findings: Sequence[Finding], kernels: Sequence[Kernel] | None) -> dict[str, Any]:
    return {
        **_counts(findings),
        "findings": [finding._asdict() for finding in findings],
        "placement": None if kernels is None else [kernel._asdict() for kernel in kernels],
    }


def _cost_table(costs: dict[str, Cost], total: Cost) -> Table:
    rows = [
        (name, cost.count, f"{cost.macs:,}", f"{cost.bytes:,}")
        for name, cost in [*costs.items(), ("total", total)]
    ]
    return Table("Operators, less Constant and Identity", ("operator", "count", "MACs", "bytes moved"), rows)


def _chip_table(chips: Sequence[Chip], found: dict[str, list[Finding]]) -> Table:
    header = ("chip", "product", "AI Cores", "MHz", "L2 MiB", "rejected", "AI CPU", "doubtful")
    rows = [
        (
            chip.soc,
            chip.product,
            chip.ai_cores,
            chip.clock_mhz,
            chip.l2_mib,
            *_counts(found[chip.soc]).values(),
        )
        for chip in chips
    ]
    return Table("Nodes off the AI Core, predicted from each chip's profile", header, rows, labels=2)


def _finding_tables(found: dict[str, list[Finding]]) -> Iterator[Table]:
    """One for each remedy. What several chips share is listed once."""
    socs: dict[Finding, dict[str, None]] = {}
    for soc, findings in found.items():
        for finding in findings:
            socs.setdefault(finding, {})[soc] = None
    groups: dict[str, list[tuple[str, str, str]]] = {}
    for finding in sorted(socs, key=lambda finding: list(OUTCOMES).index(finding.verdict)):
        title = f"On the {', '.join(socs[finding])}, each of these {OUTCOMES[finding.verdict]}."
        row = (finding.node, finding.operator, finding.reason)
        groups.setdefault(f"{title}\nRemedy: {finding.remedy}.", []).append(row)
    return (Table(title, ("node", "operator", "reason"), rows, labels=3) for title, rows in groups.items())


def _placement_tables(soc: str, kernels: Sequence[Kernel]) -> Iterator[Table]:
    counts = Counter(kernel.engine for kernel in kernels)
    rows = [(label, counts[engine]) for engine, label in _ENGINES.items()]
    yield Table(f"Real placement, read by ATC from {om_name(soc)}", ("engine", "kernels"), rows)
    slow = [(each.node, each.operator, _ENGINES[each.engine]) for each in kernels if each.engine != "ai_core"]
    if slow:
        yield Table(f"Off the AI Core in {om_name(soc)}", ("node", "operator", "engine"), slow, labels=3)
