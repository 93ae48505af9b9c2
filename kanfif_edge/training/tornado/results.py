"""A sweep's results, and the paper's Tables 4 and 5 made from them."""

import csv
from pathlib import Path
from typing import Any

from kanfif_edge.evaluation.tornado.scores import Scores, formatted
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.files.settings import Settings, Versioned
from kanfif_edge.report.findings import Table
from kanfif_edge.tasks.tornado.layout import Pipeline

RESULTS = "sweep.json"
TABLES = {"v1": "table4.csv", "v2": "table5.csv"}

# The paper's columns, then ours.
_HEADER = (
    *("Model Name", "Accuracy", "Precision", "Recall", "F1_Score", "Auc_Roc", "Cohen_Kappa"),
    *("Optimal_Threshold", "True_Positives", "False_Positives", "True_Negatives", "False_Negatives"),
    *("Total_Samples", "Positive_Samples", "Negative_Samples", "Auc_Pr", "CSI", "Note"),
)


class Run(Settings):
    """One model, optimiser and pipeline, scored on the test split. A run that diverged has no scores."""

    name: str
    pipeline: Pipeline
    recipe: dict[str, Any]
    threshold: float | None = None
    scores: Scores | None = None


class Results(Versioned):
    data: str  # its fingerprint
    synthetic: bool
    runs: dict[str, Run] = {}  # by folder
    left_out: dict[str, str] = {}  # bad files, and why

    def tables(self) -> dict[str, Table]:
        """Each pipeline's table by its file name, with the best F1 first."""
        ranked = sorted(
            self.runs.values(), key=lambda run: (-(run.scores.f1 or 0) if run.scores else 1, run.name)
        )
        rows = {
            pipeline: [self._row(run) for run in ranked if run.pipeline == pipeline] for pipeline in TABLES
        }
        return {
            name: Table(f"{name}: the {pipeline.upper()} pipeline", _HEADER, rows[pipeline])
            for pipeline, name in TABLES.items()
            if rows[pipeline]
        }

    def save(self, out: Path) -> None:
        with atomic_file(out / RESULTS) as draft:
            draft.write_text(self.model_dump_json(), encoding="utf-8")
        for name, table in self.tables().items():
            with atomic_file(out / name) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
                csv.writer(stream, lineterminator="\n").writerows([table.header, *table.rows])

    def _row(self, run: Run) -> list[str]:
        scores = run.scores
        note = "; ".join(
            filter(None, [scores.one_class if scores else "diverged", "synthetic" * self.synthetic])
        )
        if scores is None:
            return [run.name, *[formatted(None)] * (len(_HEADER) - 2), note]
        positives = scores.true_positives + scores.false_negatives
        negatives = scores.true_negatives + scores.false_positives
        values = (
            *(scores.accuracy, scores.precision, scores.recall, scores.f1, scores.roc_auc, scores.kappa),
            *(run.threshold, scores.true_positives, scores.false_positives, scores.true_negatives),
            *(scores.false_negatives, positives + negatives, positives, negatives, scores.pr_auc, scores.csi),
        )
        return [run.name, *map(formatted, values), note]
