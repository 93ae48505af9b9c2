"""Chooses the evaluation for a bundle's task."""

from collections.abc import Sequence
from pathlib import Path

from kanfif_edge.errors import InputError
from kanfif_edge.evaluation.contenders import open_contenders
from kanfif_edge.evaluation.findings import Findings
from kanfif_edge.tasks.description import read_description


def evaluate(
    bundles: Sequence[Path], data: Path, devices: Sequence[str] = ("auto",), train: Path | None = None
) -> Findings:
    """Scores every bundle on every device. `train` is where to fit the cyclone task's baseline."""
    description = read_description(data)
    with open_contenders(bundles, devices) as contenders:
        task = contenders[0].model.task.name
        if task not in ("cyclone", "tornado"):
            raise InputError("eval scores cyclone and tornado bundles. Check this one with `parity`.")
        if description and description.task != task:
            raise InputError(
                f"{data} is a {description.task} dataset. Give one for the bundle's task, {task}."
            )
        if task == "cyclone":
            from kanfif_edge.evaluation.cyclone.report import evaluate_cyclones

            return evaluate_cyclones(contenders, data, train)
        if train:
            raise InputError("--train is for the cyclone task's baseline. Leave it out.")
        from kanfif_edge.evaluation import tornado

        return tornado.evaluate(contenders, data)
