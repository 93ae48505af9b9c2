"""`eval` for tornado bundles."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kanfif_edge.datasets.tornado.folder import list_files
from kanfif_edge.errors import InputError
from kanfif_edge.evaluation.contenders import Contender
from kanfif_edge.evaluation.tornado.curves import Curves, draw_curves, trace_curves
from kanfif_edge.evaluation.tornado.scores import Scores, formatted, score
from kanfif_edge.report.findings import Findings, Table, synthetic_notes
from kanfif_edge.tasks.base import Arrays, Item
from kanfif_edge.tasks.description import split_named
from kanfif_edge.tasks.tornado.netcdf import UNLABELLED
from kanfif_edge.tasks.tornado.task import scan_files

_NAMES = {"f1": "F1", "roc_auc": "ROC-AUC", "pr_auc": "PR-AUC", "csi": "CSI"}


def evaluate(contenders: list[Contender], data: Path) -> Findings:
    """Scores the test split of `data` or, if it has no splits, all of it."""
    listing = list_files(data)
    has_splits = list(listing.splits) != [""]
    names = listing.for_testing() if has_splits else listing.splits[""]
    labels, outputs, problems = _run(contenders, listing.root, names)
    scores = {label: score(labels, each) for label, each in outputs.items()}
    curves = {label: trace_curves(labels, each["probability"]) for label, each in outputs.items()}
    thresholds = {each.label: each.model.task.settings()["threshold"] for each in contenders}

    trained_on_synthetic = any(each.model.bundle.manifest.synthetic for each in contenders)
    notes = synthetic_notes(listing.synthetic, trained_on_synthetic)
    notes.append(f"Samples{' in the test split' * has_splits}: {len(labels)}. Tornadic: {labels.sum()}.")
    named = [split for split in map(split_named, listing.root.resolve().parts[-2:]) if split]
    held_out = has_splits or named[-1:] == ["test"]
    if not held_out:
        notes.append(
            "NOT HELD OUT: this is not a test split, and the scores flatter any model that was trained or "
            "validated on these files. If none was, put them in a folder called test."
        )
    if labels.all() or not labels.any():
        notes.append("The labels are all of one class, so the curves and their areas are undefined.")
    notes += [
        f"ONE CLASS: {label} {each.one_class}, so its accuracy only reflects the share of tornadoes."
        for label, each in scores.items()
        if each.one_class
    ]
    rows = [
        [_NAMES.get(field, field.replace("_", " ")), *map(formatted, values)]
        for field, *values in zip(Scores._fields, *scores.values())
    ]
    rows.append(["threshold", *map(formatted, thresholds.values())])
    summary = {
        "task": "tornado",
        "synthetic": listing.synthetic or trained_on_synthetic,
        "trained_on": not held_out,
        "samples": len(labels),
        "tornadic": int(labels.sum()),
        "models": {label: _summary(scores[label], thresholds[label], curves[label]) for label in scores},
    }
    table = Table("Scores", ["", *scores], rows)
    charts = partial(draw_curves, curves, scores)
    return Findings(f"Tornado detection on {data}", notes, [table], summary, problems, charts)


def _run(
    contenders: Sequence[Contender], root: Path, names: Sequence[str]
) -> tuple[np.ndarray, dict[str, Arrays], list[str]]:
    """The labels and outputs for the files that every contender can score, and the faults of the others."""
    items, faults = [], {}
    for entry in scan_files(root, names).entries:
        if isinstance(entry, Item) and entry.labels:
            items.append(entry)
        else:
            faults[entry.source] = UNLABELLED if isinstance(entry, Item) else entry.reason
    results: dict[str, dict[str, Arrays]] = {each.label: {} for each in contenders}
    for contender in contenders:
        for item, result in zip(items, contender.run(items), strict=True):
            if isinstance(result, InputError):
                faults[item.source] = str(result)
            elif not np.isfinite(result["probability"]).all():
                faults[item.source] = (
                    f"{contender.label} gives no finite probability. Check it with `parity`."
                )
            else:
                results[contender.label][item.source] = result
    problems = [f"{source}: {reason}" for source, reason in faults.items()]
    items = [item for item in items if item.source not in faults]
    if not items:
        raise InputError(f"No file in {root} can be scored. {problems[0]}")
    outputs = {
        label: {
            name: np.concatenate([each[item.source][name] for item in items])
            for name in ("probability", "alert")
        }
        for label, each in results.items()
    }
    return np.array([item.labels["alert"] > 0 for item in items]), outputs, problems


def _summary(scores: Scores, threshold: float, curves: Curves | None) -> dict[str, Any]:
    traced = {name: values.round(5).tolist() for name, values in curves._asdict().items()} if curves else None
    return {**scores._asdict(), "threshold": threshold, "one_class": scores.one_class, "curves": traced}
