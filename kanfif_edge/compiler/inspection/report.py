"""Gathers a graph's costs, each chip's findings and estimate, and any real placement into one report."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx_ir as ir

from kanfif_edge.ascend.atc import refusal
from kanfif_edge.ascend.chips import Chip, all_chips, find_chip
from kanfif_edge.ascend.estimate import Estimate, Kernel, estimate, estimate_tables
from kanfif_edge.ascend.om_contents import read_om
from kanfif_edge.ascend.om_report import SLOW_NOTE, form_table, hash_note, kernel_tables, placement
from kanfif_edge.bundle.folder import Bundle, om_name
from kanfif_edge.bundle.manifest import DEFAULT_FORM
from kanfif_edge.compiler.inspection.costs import Cost, costs_by_operator, total_bytes, weight_bytes
from kanfif_edge.compiler.inspection.input_shapes import assume_batch_of_one, fix_input_shapes
from kanfif_edge.compiler.inspection.kernels import predict_kernels
from kanfif_edge.compiler.inspection.reading import read_onnx
from kanfif_edge.compiler.inspection.shapes import infer_shapes
from kanfif_edge.compiler.lint import OUTCOMES, Finding, lint_nodes, lint_signature
from kanfif_edge.errors import BundleError
from kanfif_edge.report.findings import Findings, Table


def inspect(
    path: Path, soc: str | None = None, input_shapes: Sequence[str] = (), form: str | None = None
) -> Findings:
    """`path` is a bundle or an ONNX file. Without `soc`, it covers every profile and each chip built for."""
    bundle = Bundle(path) if path.is_dir() else None
    form = form or (_form_in_use(bundle, soc) if bundle else DEFAULT_FORM)
    socs = [soc] if soc else [*(chip.soc for chip in all_chips()), *(bundle.built_socs if bundle else ())]
    chips = [find_chip(name) for name in sorted(set(socs))]
    source = bundle.onnx_path(form) if bundle else path
    model, unreadable = read_onnx(source)
    fix_input_shapes(model, input_shapes)
    signature = list(lint_signature(model))
    batched = assume_batch_of_one(model)
    infer_shapes(model)
    costs = costs_by_operator(model)
    total = Cost(*map(sum, zip(*(asdict(cost).values() for cost in costs.values()))))
    found = {
        chip.soc: [*_refusals(bundle, form, chip), *signature, *lint_nodes(model, chip)] for chip in chips
    }
    placed, placement_notes = _placements(bundle, form, chips)
    kernels = predict_kernels(model)
    estimates = {chip.soc: estimate(kernels, chip) for chip in chips}
    sizes = _sizes(model)

    opset = model.opset_imports.get("")
    notes = [
        *([hash_note(bundle)] if bundle else []),
        f"Opset {opset}, IR {model.ir_version}. Bytes: {sizes['weight_bytes']:,} of weights, "
        f"{sizes['input_bytes']:,} in, {sizes['output_bytes']:,} out.",
        *([f"The open first size of {', '.join(batched)} is taken as 1."] if batched else []),
        *([f"MACs and bytes leave out {total.unsized} nodes of unknown shape."] if total.unsized else []),
        *(["So does the estimate."] if total.unsized else []),
        *([SLOW_NOTE] if any(_counts(findings)["ai_cpu"] for findings in found.values()) else []),
        *(f"Cannot read the weights in {name}; ATC needs that file beside this one." for name in unreadable),
        *placement_notes,
    ]
    tables = [_cost_table(costs, total), *estimate_tables(estimates), _chip_table(chips, found)]
    tables += _finding_tables(found)
    tables += [table for name, each in placed.items() for table in kernel_tables(om_name(name, form), each)]
    tables += [form_table(bundle.manifest)] if bundle and bundle.manifest.other_forms else []
    summary = {
        "source": str(source),
        "model_hash": bundle and bundle.model_hash,
        "opset": opset,
        "ir_version": model.ir_version,
        "operator_count": total.count,
        "macs": total.macs,
        "bytes": total.bytes,
        "unsized_nodes": total.unsized,
        **sizes,
        "operators": {name: asdict(cost) for name, cost in costs.items()},
        "chips": {name: _chip_summary(found[name], estimates[name], placed.get(name)) for name in found},
    }
    rejecting = [name for name, findings in found.items() if _counts(findings)["rejected"]]
    is_open = any(finding.operator == "input" for finding in signature)
    unless = " while its inputs' sizes are open; give --input-shape" if is_open else ""
    problems = [f"This model would be rejected for the {', '.join(rejecting)}{unless}."] if rejecting else []
    return Findings(str(source), notes, tables, summary, problems)


def _form_in_use(bundle: Bundle, soc: str | None) -> str:
    """The one that `qualify` chose for the chip, or for every chip that it ran on."""
    manifest = bundle.manifest
    forms = {manifest.choice(each).form for each in ([find_chip(soc).soc] if soc else manifest.choices)}
    return forms.pop() if len(forms) == 1 else DEFAULT_FORM


def _sizes(model: ir.Model) -> dict[str, int]:
    return {
        "weight_bytes": weight_bytes(model),
        "input_bytes": total_bytes(value for value in model.graph.inputs if not value.is_initializer()),
        "output_bytes": total_bytes(model.graph.outputs),
    }


def _refusals(bundle: Bundle | None, form: str, chip: Chip) -> list[Finding]:
    reason = refusal(bundle.manifest.form(form), chip) if bundle else None
    remedy = "Use --device cpu, or convert with a larger --tolerance"
    return [Finding("rejected", "the model", "precision", reason.rstrip("."), remedy)] if reason else []


def _placements(
    bundle: Bundle | None, form: str, chips: Sequence[Chip]
) -> tuple[dict[str, list[Kernel]], list[str]]:
    """The kernels in each chip's .om, and notes on those that cannot be read."""
    placed, notes = {}, []
    for chip in chips:
        if bundle and (graph := bundle.manifest.om(chip.soc, form)):
            try:
                placed[chip.soc] = read_om(bundle.path / graph.file).kernels
            except BundleError as error:
                notes.append(str(error))
    return placed, notes


def _counts(findings: Sequence[Finding]) -> dict[str, int]:
    """A node that breaks two limits counts once."""
    return {verdict: len({each.node for each in findings if each.verdict == verdict}) for verdict in OUTCOMES}


def _chip_summary(
    findings: Sequence[Finding], estimated: Estimate, kernels: Sequence[Kernel] | None
) -> dict[str, Any]:
    return {
        **_counts(findings),
        **estimated.summary(),
        "findings": [finding._asdict() for finding in findings],
        "placement": None if kernels is None else placement(kernels),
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
