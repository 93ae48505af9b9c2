"""How far a new model is from the current one: in its settings, and in its answers to recent inputs."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.daemon.models.recent import ROUTES, read_recent
from kanfif_edge.errors import DeviceError, InputError
from kanfif_edge.report.text import aligned
from kanfif_edge.runtime.model import load
from kanfif_edge.tasks.agreement import compare
from kanfif_edge.tasks.base import Arrays, Prediction

_LARGE = 30  # times the task's FP16 tolerance: 15 kt of wind, 0.3 of a probability, 7.5% of any other range
_MOST_SETTINGS, _LONGEST_VALUE = 12, 80


class Change(NamedTuple):
    lines: list[str]  # for the operator to read
    large: list[str]  # a phrase for each part that must be accepted


def measure_change(current: Bundle, new: Bundle, models: Path) -> Change:
    """Runs both on the CPU. Raises DeviceError if the new one fails its known answers there.

    With no recent inputs it uses the current model's examples, which may be generated, and so show a
    difference without proving one.
    """
    lines, large = _changed_settings(current, new), []
    old_scale, new_scale = current.task.input_scale(), new.task.input_scale()
    for name in {**old_scale, **new_scale}:
        if old_scale.get(name) != new_scale.get(name):
            large.append(f"its {name} differ, so today's files may be refused or stand for other values")
    if new.manifest.synthetic and not current.manifest.synthetic:
        lines.append("The new model was trained on synthetic data, and its results will be flagged.")
    by_route = {route: read_recent(models, route) for route in ROUTES}
    recent, reference = [sample for each in by_route.values() for sample in each], current.reference()
    with load(new, "cpu") as model:
        model.check_known_answers()
        after = list(model.map(recent or [reference.inputs], return_exceptions=True))
    before: list[Any] = []
    with suppress(DeviceError), load(current, "cpu") as model:  # an update may be what mends that
        before = list(model.map(recent or [reference.inputs], return_exceptions=True))
    pairs = [(old, now) for old, now in zip(before, after) if isinstance(old, Prediction)]
    refusals = [now for _, now in pairs if isinstance(now, InputError)]
    if refusals and recent:
        large.append(f"it refuses {len(refusals)} of the recent inputs ({str(refusals[0]).rstrip('.')})")
    answered = [(old, now) for old, now in pairs if isinstance(now, Prediction)]
    if not answered:
        return Change([*lines, "There are no inputs on which both models can be compared."], large)
    tolerance = current.task.tolerance(reference.outputs).fp16
    limits = {name: _LARGE * allowed for name, allowed in tolerance.items()}
    expected, actual = (_joined(side) for side in zip(*answered))
    moves = compare(actual, expected, limits)
    if recent:
        counts = f"{len(by_route['inbox'])} from the inbox, {len(by_route['http'])} by HTTP"
        lines.append(f"The new model less the current one, on {len(recent)} recent inputs ({counts}):")
        large += [f"{name} moves by up to {each.max:.3g}" for name, each in moves.items() if not each.passed]
    else:
        lines.append("The new model less the current one, on its examples, as there are no recent inputs:")
    rows = [
        (name, f"{each.bias:+.3g}", f"{each.mean:.3g}", f"{each.max:.3g}", f"{each.tolerance:.3g}")
        for name, each in moves.items()
    ]
    table = aligned([("output", "mean", "mean size", "largest", "limit"), *rows])
    return Change([*lines, *(f"  {line}" for line in table)], large)


def _joined(predictions: Sequence[Arrays]) -> Arrays:
    """A value that neither model can give, such as NaN, then counts as no change."""
    return {
        name: np.nan_to_num(np.concatenate([each[name] for each in predictions]), nan=1e30)
        for name in predictions[0]
    }


def _changed_settings(current: Bundle, new: Bundle) -> list[str]:
    old, now = (dict(_flattened(each.task.settings())) for each in (current, new))
    changed = [key for key in {**old, **now} if old.get(key) != now.get(key)]
    lines = [f"{key} changes from {_shown(old.get(key))} to {_shown(now.get(key))}." for key in changed]
    if len(lines) > _MOST_SETTINGS:
        lines[_MOST_SETTINGS:] = [f"So do {', '.join(changed[_MOST_SETTINGS:])}."]
    return lines


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict) and value.keys() != {"min", "max"}:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _shown(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"min", "max"}:
        return f"{value['min']:g}..{value['max']:g}"
    text = ", ".join(map(_shown, value)) if isinstance(value, list) else json.dumps(value)
    return "none" if value is None else text[:_LONGEST_VALUE] + "..." * (len(text) > _LONGEST_VALUE)
