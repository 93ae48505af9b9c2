"""The summary of a cyclone evaluation, as tables."""

from collections.abc import Mapping
from typing import Any

from kanfif_edge.datasets.splits import TARGETS
from kanfif_edge.evaluation.cyclone.scores import METRICS
from kanfif_edge.report.findings import Table

BASELINE = "track-only baseline"
TITLES = dict(zip(TARGETS, ("Wind, kt", "RMW, nmi")))

_HEADINGS = ("MAE", "RMSE", "bias")


def tables_of(summary: Mapping[str, Any]) -> list[Table]:
    models = summary["models"]
    everyone = {**models, BASELINE: summary["baseline"]}
    tables = []
    for target, title in TITLES.items():
        rows = [
            [
                label,
                *_cells(scores[target]),
                _cell(scores["less_baseline"][target], "mae", "+") if label in models else "",
            ]
            for label, scores in everyone.items()
        ]
        tables.append(Table(title, ["", *_HEADINGS, "MAE less the baseline's"], rows))
    for target, title in TITLES.items():
        rows = [
            [
                category,
                label,
                counts["samples"],
                counts["storms"],
                *_cells(scores["by_category"][category][target]),
            ]
            for category, counts in summary["baseline"]["by_category"].items()
            for label, scores in everyone.items()
        ]
        header = ["category", "", "samples", "storms", *_HEADINGS]
        tables.append(Table(f"{title}, by true category", header, rows, labels=2))
    return [_side_by_side(everyone), *tables] if len(models) > 1 else tables


def _side_by_side(everyone: Mapping[str, Any]) -> Table:
    rows = [
        [
            label,
            *("-" if scores.get(cost) is None else f"{scores[cost]:.2f}" for cost in ("size_mb", "ms")),
            *(f"{scores[target][metric]:.2f}" for target in TARGETS for metric in METRICS[:2]),
        ]
        for label, scores in everyone.items()
    ]
    return Table(
        "Side by side", ["", "size, MB", "ms a sample", "wind MAE", "wind RMSE", "RMW MAE", "RMW RMSE"], rows
    )


def _cells(scores: Mapping[str, Any]) -> list[str]:
    return [_cell(scores, metric, "+" * (metric == "bias")) for metric in METRICS]


def _cell(scores: Mapping[str, Any], metric: str, sign: str) -> str:
    interval = scores[f"{metric}_interval"]
    brackets = f" [{interval[0]:{sign}.2f}, {interval[1]:{sign}.2f}]" if interval else ""
    return f"{scores[metric]:{sign}.2f}{brackets}"
