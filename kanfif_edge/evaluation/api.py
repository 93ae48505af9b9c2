"""Runs the evaluation of a bundle's family."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kanfif_edge.errors import InputError
from kanfif_edge.evaluation.contenders import open_contenders
from kanfif_edge.families import FAMILIES, options_for, part_of
from kanfif_edge.report.findings import Findings
from kanfif_edge.tasks.description import read_description


def evaluate(
    bundles: Sequence[Path],
    data: Path,
    devices: Sequence[str] = ("auto",),
    train: Path | None = None,
    **options: Any,
) -> Findings:
    """Scores every bundle on every device. `train` and `options` are those of `kanfif-edge eval`."""
    description = read_description(data)
    with open_contenders(bundles, devices) as contenders:
        task = contenders[0].model.task.name
        score = part_of(task, "evaluation")
        if description and description.task not in (task, *FAMILIES[task].also_reads):
            raise InputError(
                f"{data} is a {description.task} dataset. Give one for the bundle's task, {task}."
            )
        return score(contenders, data, **options_for(score, task, train=train, **options))
