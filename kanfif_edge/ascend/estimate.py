"""Estimates the time of a list of kernels on a chip, from rates fitted to published timings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping, NamedTuple, Sequence

from kanfif_edge.ascend.chips import Chip
from kanfif_edge.report.findings import Table

_VECTOR_LANES = 128  # FP16 elements a cycle, on each core
# The range's ends, as factors on the work and on the launches. The published models are large, so they fix
# the cost of a launch less well than the rates.
_LOW_FACTORS, _HIGH_FACTORS = (0.7, 0.5), (1.3, 2.0)
_COSTLIEST = 5


@dataclass
class Kernel:
    node: str  # the first of those fused in it
    operator: str
    bytes: int = 0  # read and written
    macs: int = 0
    vector_steps: int = 0  # instructions times elements
    engine: str = "ai_core"


class Estimate(NamedTuple):
    """Milliseconds on the device for one call, without the copies to and from it."""

    low: float
    high: float
    likeliest: float
    kernels: Sequence[tuple[Kernel, float]]  # each with its share of `likeliest`, the costliest first

    def summary(self) -> dict[str, Any]:
        costliest = [
            {"node": kernel.node, "operator": kernel.operator, "estimated_ms": round(share, 4)}
            for kernel, share in self.kernels[:_COSTLIEST]
        ]
        return {"estimated_ms": [self.low, self.high], "costliest": costliest}


def estimate(kernels: Sequence[Kernel], chip: Chip) -> Estimate:
    launch, works = chip.launch_us / 1e3, [_work_ms(kernel, chip) for kernel in kernels]

    def total(work_factor: float, launch_factor: float) -> float:
        return round(work_factor * sum(works) + launch_factor * launch * len(works), 4)

    shares = sorted(zip(kernels, (launch + work for work in works)), key=lambda pair: -pair[1])
    return Estimate(total(*_LOW_FACTORS), total(*_HIGH_FACTORS), total(1, 1), shares)


def estimate_tables(estimates: Mapping[str, Estimate]) -> list[Table]:
    """`estimates` is by chip."""
    ranges = [
        (soc, len(each.kernels), f"{each.low:.3g}", f"{each.high:.3g}") for soc, each in estimates.items()
    ]
    costliest = [
        (soc, kernel.node, kernel.operator, f"{share:.3g}")
        for soc, each in estimates.items()
        for kernel, share in each.kernels[:_COSTLIEST]
    ]
    title = "Estimated time of a call on the device, without copies. It is no measurement"
    return [
        Table(title, ("chip", "kernels", "from ms", "to ms"), ranges),
        Table("Costliest nodes, by the estimate", ("chip", "node", "operator", "ms"), costliest, labels=3),
    ]


def _work_ms(kernel: Kernel, chip: Chip) -> float:
    """The matrix unit, the vector unit and memory work at once, so the slowest decides."""
    steps_per_ms = _VECTOR_LANES * chip.ai_cores * chip.clock_mhz * 1e3
    return max(
        kernel.macs / (chip.tera_macs_per_s * 1e9),
        kernel.vector_steps / steps_per_ms,
        kernel.bytes / (chip.gigabytes_per_s * 1e6),
    )
