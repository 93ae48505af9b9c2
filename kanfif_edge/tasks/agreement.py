"""How far outputs lie from their reference, in physical units."""

from __future__ import annotations

from typing import Mapping, NamedTuple, Union

import numpy as np

Allowed = Mapping[str, Union[float, np.ndarray]]  # by output; an array broadcasts along one axis of a sample


class Agreement(NamedTuple):
    """One output's errors. Where a value is not finite, the error is infinite.

    Where columns have tolerances of their own, `tolerance` and `max` are those of the worst `column`,
    which `cells` picks from the output.
    """

    tolerance: float
    max: float
    mean: float
    bias: float
    per_sample: np.ndarray  # each sample's largest absolute error
    column: int | None = None
    cells: tuple[int | slice, ...] = ()

    @property
    def passed(self) -> bool:
        return self.max <= self.tolerance


def signed_error(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        error = actual.astype(np.float64) - expected
    return np.where(np.isfinite(error), error, np.inf)


def compare(
    actual: Mapping[str, np.ndarray],
    expected: Mapping[str, np.ndarray],
    tolerance: Allowed,
) -> dict[str, Agreement]:
    """Compares the outputs that `tolerance` names."""
    agreements = {}
    for name, allowed in tolerance.items():
        error = signed_error(actual[name], expected[name])
        size = np.abs(error)
        per_sample = size.reshape(len(size), -1).max(axis=1)
        worst, column = per_sample.max(), None
        cells: tuple[int | slice, ...] = ()
        if isinstance(allowed, np.ndarray):
            place = int((size / allowed).argmax())
            columns = np.broadcast_to(np.arange(allowed.size).reshape(allowed.shape), size.shape)
            column = int(columns.flat[place])
            lengths = np.array(allowed, ndmin=size.ndim).shape
            cells = tuple(column if length > 1 else slice(None) for length in lengths)
            worst, allowed = size.flat[place], float(allowed.flat[column])
        agreements[name] = Agreement(
            allowed, float(worst), float(size.mean()), float(error.mean()), per_sample, column, cells
        )
    return agreements


def misses(agreements: Mapping[str, Agreement]) -> list[str]:
    """A phrase for each output that is past its tolerance."""
    return [
        f"{name if each.column is None else f'column {each.column} of {name}'} is off by up to "
        f"{each.max:.3g}, over the tolerance of {each.tolerance:.3g}"
        for name, each in agreements.items()
        if not each.passed
    ]
