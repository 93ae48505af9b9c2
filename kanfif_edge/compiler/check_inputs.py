"""Chooses the inputs on which a conversion is proved."""

import logging
import math
from pathlib import Path

import numpy as np

from kanfif_edge.compiler.samples import Samples, by_sample
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.base import Arrays, Item, Task

log = logging.getLogger(__name__)

_FEWEST_EXAMPLES = 8
_MOST_SAMPLES = 1024
_GENERATED_BYTES = 24 << 20
_REAL_BYTES = 96 << 20
_STORED_BYTES = 6 << 20


def _samples_within(task: Task, budget: int, fewest: int = _FEWEST_EXAMPLES) -> int:
    sample_bytes = 4 * sum(math.prod(shape) for shape in task.inputs.values())
    return int(np.clip(budget // sample_bytes, fewest, _MOST_SAMPLES))


def spread(count: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def thinned(arrays: Arrays, most: int) -> Arrays:
    return {name: array[spread(len(array), most)] for name, array in arrays.items()}


def stored_samples(task: Task) -> int:
    """How many of the check inputs a bundle keeps as its known answers."""
    return _samples_within(task, _STORED_BYTES, fewest=2)


def check_inputs(task: Task, data: Path | None) -> Arrays:
    """Samples spread evenly over `data`, or generated ones."""
    if data is None:
        return task.example_inputs(_samples_within(task, _GENERATED_BYTES), seed=0)
    most = _samples_within(task, _REAL_BYTES)
    items = []
    for entry in task.scan(data).entries:
        if isinstance(entry, Item):
            items.append(entry)
        elif not entry.sound:
            log.warning("%s is left out of the check: %s", entry.source, entry.reason)
    batches = []
    chosen = spread(len(items), most)
    for index in chosen:
        try:
            inputs = items[index].read()
            task.encode(inputs)
        except InputError as error:
            log.warning("%s is left out of the check: %s", items[index].source, error)
        else:
            batches.append(thinned(dict(zip(task.inputs, task.checked(inputs))), most // len(chosen)))
    if not batches:
        raise InputError(f"{data} holds no usable sample to check with. Mend it, or leave out --data.")
    return {name: np.concatenate([batch[name] for batch in batches]) for name in task.inputs}


def require_telling(examples: Samples) -> None:
    """Refuses examples that show too little of the inputs or of the outputs to support a proof."""
    rows = zip(*(by_sample(feed) for feed in examples.feeds))
    distinct = len({hash(b"".join(part.tobytes() for part in row)) for row in rows})
    remedy = (
        "Give real inputs that span what the model will meet, best 64 or more, as example_inputs or --data."
    )
    if distinct < _FEWEST_EXAMPLES:
        raise InputError(
            f"The examples hold only {distinct} distinct sample{'s' * (distinct > 1)}, and a proof needs at "
            f"least {_FEWEST_EXAMPLES}. {remedy}"
        )
    outputs = [values for values in examples.expected.values() if values.dtype.kind == "f"]
    if outputs and all((values == values[0]).all() for values in outputs):
        raise InputError(
            f"The model gives the same outputs for all the examples, so they prove nothing. {remedy}"
        )
