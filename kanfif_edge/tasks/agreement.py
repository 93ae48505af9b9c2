"""How far outputs lie from their reference, in physical units."""

from __future__ import annotations

from typing import Mapping, NamedTuple

import numpy as np


class Agreement(NamedTuple):
    """One output's errors. Where a value is not finite, the error is infinite."""

    tolerance: float
    max: float
    mean: float
    bias: float
    per_sample: np.ndarray  # each sample's largest absolute error

    @property
    def passed(self) -> bool:
        return self.max <= self.tolerance


def compare(
    actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray], tolerance: Mapping[str, float]
) -> dict[str, Agreement]:
    """Compares the outputs that `tolerance` names."""
    agreements = {}
    for name, allowed in tolerance.items():
        with np.errstate(invalid="ignore"):
            error = actual[name].astype(np.float64) - expected[name]
        error = np.where(np.isfinite(error), error, np.inf).reshape(len(error), -1)
        size = np.abs(error)
        agreements[name] = Agreement(
            allowed, float(size.max()), float(size.mean()), float(error.mean()), size.max(axis=1)
        )
    return agreements


def misses(agreements: Mapping[str, Agreement]) -> list[str]:
    """A phrase for each output that is past its tolerance."""
    return [
        f"{name} is off by up to {agreement.max:.3g}, over the tolerance of {agreement.tolerance:.3g}"
        for name, agreement in agreements.items()
        if not agreement.passed
    ]
