"""Samples with known answers that can go in by a user's route, which refuses some that a bundle may store."""

from __future__ import annotations

from contextlib import closing

from kanfif_edge.bundle.folder import CPU_GRAPH, Bundle
from kanfif_edge.bundle.reference import Reference
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.base import Arrays

_GENERATED = 8


def acceptable_reference(bundle: Bundle, most: int) -> Reference:
    """Up to `most` of the known answers. If all are refused, as noise is, generated ones from the CPU."""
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
    count = min(most, _GENERATED)
    inputs = bundle.task.example_inputs(count, 0)
    return Reference(inputs, _on_the_cpu(bundle, inputs, count), origin)


def _rows_of(arrays: Arrays, rows: list[int]) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}


def _on_the_cpu(bundle: Bundle, inputs: Arrays, count: int) -> Arrays:
    from kanfif_edge.runtime.onnx_runner import OnnxRunner, open_session

    session = open_session(bundle.path / CPU_GRAPH, 1)
    with closing(OnnxRunner(session, "cpu", bundle.manifest.cpu_batch, static=False)) as runner:
        return dict(bundle.task.decode(runner.run(bundle.task.feeds(inputs)), [()] * count))
