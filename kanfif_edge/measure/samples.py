"""Known answers for `bench` and `qualify` to send through `predict`, which may refuse some stored ones."""

from __future__ import annotations

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.reference import Reference
from kanfif_edge.errors import InputError
from kanfif_edge.runtime.model import load
from kanfif_edge.tasks.base import Arrays

_GENERATED = 8


def acceptable_reference(bundle: Bundle, most: int) -> Reference:
    """Up to `most` known answers that `predict` takes. If it takes none, generated inputs, run on the CPU."""
    inputs, outputs, origin = bundle.reference()
    rows: list[int] = []
    for row in range(len(next(iter(inputs.values())))):
        try:
            bundle.task.encode(_rows_of(inputs, [row]))
        except InputError:
            continue
        rows.append(row)
        if len(rows) == most:
            break
    if rows:
        return Reference(_rows_of(inputs, rows), _rows_of(outputs, rows), origin)
    inputs = bundle.task.example_inputs(min(most, _GENERATED), 0)
    with load(bundle, "cpu") as model:
        return Reference(inputs, dict(model.predict_feeds(bundle.task.feeds(inputs))), origin)


def _rows_of(arrays: Arrays, rows: list[int]) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}
