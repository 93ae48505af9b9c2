"""How close each output must come, column by column."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kanfif_edge.bundle.manifest import Columns
from kanfif_edge.compiler.samples import Samples, answered
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.tasks.agreement import Allowed
from kanfif_edge.tasks.base import Tolerance
from kanfif_edge.tasks.tensor.task import FP16_SHARE, FP32_SHARE

_FP32_RESOLUTION = 2e-5  # of a column's size, which a deep network's sums can reach
_STEPS = (1, 1.4, 2)  # by which the FP16 tolerance may widen, rather than lose a chip
_MOST_SHARE = 0.01  # of a column's range, to which it may widen rather than lose every chip
_PROBABILITY = 0.01  # to which a probability's may widen: a softmax is steep where classes meet
_MOST_GROWTH = 1.5  # about that from the range of 64 normal samples to that of thousands
_MOST_COLUMNS = 4096
_NOISE_SAMPLES = 64
_EXACT = 0.5  # for whole numbers


class Tolerances(NamedTuple):
    """`fp16` is what is wanted, then what may be settled for. `last_resort` is for when no chip can."""

    fp32: Allowed
    fp16: list[Allowed]
    last_resort: list[Allowed]


def fixed_tolerances(default: Tolerance, asked: float | None) -> Tolerances:
    """The tolerances of a family that knows what its outputs mean."""
    return _as_asked(Tolerances(default.fp32, [default.fp16], []), asked)


def column_tolerances(
    trained: TrainedModel, examples: Samples, probes: Samples | None, asked: float | None
) -> Tolerances:
    """A share of each column's own range, so that a price does not hide the score beside it.

    FP16 must hold on the `probes` too, so its share is of their range as well, within a limit.
    """
    whole = trained.task.tolerance(examples.expected)
    noise = _rounding_noise(trained, examples[:_NOISE_SAMPLES])
    fp32: dict[str, np.ndarray] = {}
    ladders: dict[str, list[np.ndarray]] = {}
    for name, values in examples.expected.items():
        if values.dtype.kind != "f":
            continue
        axes = _axes_within_a_column(values)
        span, size = np.ptp(values, axes, keepdims=True)[0], np.abs(values).max(axes, keepdims=True)[0]
        probed = values if probes is None else np.concatenate([values, probes.expected[name]])
        reach = np.ptp(probed, axes, keepdims=True)[0]
        # A constant column has no range, and must not borrow that of a far larger one.
        least = span[span > 0].min(initial=np.inf)
        span = np.where(span > 0, span.astype(np.float64), np.maximum(np.maximum(reach, size), least))
        # Nothing can be held closer to the original than that is to itself.
        floor = np.maximum(4 * noise[name].max(axes, keepdims=True)[0], 1e-6 * size)
        fine = np.minimum(whole.fp32[name], np.maximum(FP32_SHARE * span, _FP32_RESOLUTION * size))
        fp32[name] = np.maximum(fine, floor)
        growth = np.clip(reach / span, 1, _MOST_GROWTH)
        own, shared = (
            np.maximum(growth * each, 2 * floor)
            for each in (np.minimum(whole.fp16[name], FP16_SHARE * span), whole.fp16[name])
        )
        ladder = [step * own for step in _STEPS]
        ladder.append(np.maximum(ladder[-1], np.minimum(_MOST_SHARE * span, _STEPS[-1] * shared)))
        if _are_probabilities(values):
            coarse = _PROBABILITY * min(1.0, float(np.ptp(values)))
            ladder = [ladder[0], ladder[2], *(np.maximum(each, coarse) for each in ladder[2:])]
        ladders[name] = ladder
    *steps, last_resort = (
        _plain({name: ladder[step] for name, ladder in ladders.items()}) for step in range(len(_STEPS) + 1)
    )
    wanted = _as_asked(Tolerances(_plain(fp32), steps, [last_resort]), asked)

    def completed(allowed: Allowed) -> Allowed:
        return {name: allowed.get(name, _EXACT) for name in examples.expected}

    return Tolerances(
        completed(wanted.fp32), [*map(completed, wanted.fp16)], [*map(completed, wanted.last_resort)]
    )


def _plain(limits: Mapping[str, np.ndarray]) -> Allowed:
    return {name: each if each.size > 1 else float(each.item()) for name, each in limits.items()}


def _as_asked(default: Tolerances, asked: float | None) -> Tolerances:
    if asked is None:
        return default
    # FP32's limit is its own rounding, so it loosens with a larger tolerance but never tightens.
    looser = {name: max(1.0, asked / float(np.max(allowed))) for name, allowed in default.fp16[0].items()}
    fp32 = {name: allowed * looser[name] for name, allowed in default.fp32.items()}
    return Tolerances(fp32, [dict.fromkeys(looser, asked)], [])


def _outer_axes(values: np.ndarray) -> list[int]:
    """A sample's first and last axes."""
    return sorted({1, values.ndim - 1}) if values.ndim > 1 else []


def _are_probabilities(values: np.ndarray) -> bool:
    return values.min() >= 0 and any(
        np.allclose(values.sum(axis), 1, atol=1e-4) for axis in _outer_axes(values)
    )


def _axes_within_a_column(values: np.ndarray) -> tuple[int, ...]:
    """All but a sample's first or last axis: whichever has the more unequal ranges along it."""
    every = tuple(range(values.ndim))
    if _are_probabilities(values):
        return every  # they share one unit, however unlikely a class is
    choices = []
    for axis in _outer_axes(values):
        others = every[:axis] + every[axis + 1 :]
        spans = np.ptp(values, others)
        if values.shape[axis] <= _MOST_COLUMNS and spans.any():
            choices.append((spans[spans > 0].min() / spans.max(), others))
    return min(choices)[1] if choices else every


def _rounding_noise(trained: TrainedModel, samples: Samples) -> dict[str, np.ndarray]:
    """Second differences over a few last bits of the inputs, in which the function's own slope cancels.

    A jump is no noise, and rounded data often sit right on a threshold. So they are taken on each side of an
    example, and the smaller counts.
    """

    def nudged(bits: int) -> Mapping[str, np.ndarray]:
        feeds = [np.where(x % 1 == 0, x, (x.view(np.int32) + bits).view(np.float32)) for x in samples.feeds]
        return answered(trained, feeds).expected

    def bends(side: int) -> dict[str, np.ndarray]:
        near, middle, far = (nudged(side * bits) for bits in (4, 8, 12))
        return {
            name: np.abs(near[name].astype(np.float64) + far[name] - 2.0 * middle[name]) for name in middle
        }

    below, above = bends(-1), bends(1)
    return {name: np.nan_to_num(np.minimum(below[name], above[name]), nan=0, posinf=0) for name in below}


def recorded(fp32: Allowed, fp16: Allowed) -> tuple[Tolerance, dict[str, Columns]]:
    """The tolerances in a manifest's form: each output's largest, and its columns' own."""
    columns = {}
    for name in fp32:
        fine, half = np.broadcast_arrays(fp32[name], fp16[name])
        if fine.ndim:
            columns[name] = Columns(shape=fine.shape, fp32=fine.ravel().tolist(), fp16=half.ravel().tolist())
    coarsest = [{name: float(np.max(allowed)) for name, allowed in each.items()} for each in (fp32, fp16)]
    return Tolerance(fp32=coarsest[0], fp16=coarsest[1]), columns
