"""The exact forms of an NPU graph, which only a chip can rank."""

from typing import Any, NamedTuple

from torch import nn

from kanfif_edge.bundle.manifest import DEFAULT_FORM
from kanfif_edge.compiler.options import Options
from kanfif_edge.compiler.rewrites.target import Pooling, SplineForm, Target
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.nets.kanfif.network import KanFif

_BATCHES = (1, 4)
_SPLINES: dict[SplineForm, str] = {
    "bases": "splines as basis functions mixed from ramps: the fewest weights",
    "powers": "splines as the ramps' powers: the fewest operators",
    "recursion": "splines by Cox-de Boor on ramps",
}


class Plan(NamedTuple):
    name: str
    summary: str
    target: Target
    batch: int
    convolutions: bool = False
    fp16_inputs: bool = False


def default_plan(options: Options) -> Plan:
    return Plan(
        DEFAULT_FORM, "the default rewrites", Target(npu=True, pooling=options.pooling), options.batch
    )


def other_plans(default: Plan, module: nn.Module) -> list[Plan]:
    """Each differs from `default` in one way. The likeliest to be faster come first."""
    layers = {type(layer) for layer in module.modules()}
    target = default.target

    def plan(name: str, summary: str, **changes: Any) -> Plan:
        return default._replace(name=name, summary=summary, **changes)

    plans = [plan("fp16-inputs", "inputs rounded to FP16 on the host", fp16_inputs=True)]
    plans += [plan(f"batch-{n}", f"{n} samples a call", batch=n) for n in _BATCHES if n != default.batch]
    if KanFif in layers:
        plans.append(plan("unfused", "each branch in its own operators", target=target._replace(fused=False)))
    plans.append(plan("convolutions", "products as 1x1 convolutions", convolutions=True))
    if SplineLayer in layers:
        plans += [
            plan(f"splines-{form}", summary, target=target._replace(splines=form))
            for form, summary in _SPLINES.items()
        ]
    if KanFif in layers:
        other: Pooling = "two-stage" if target.pooling == "matmul" else "matmul"
        plans.append(
            plan(f"rings-{other}", f"rings by {other} pooling", target=target._replace(pooling=other))
        )
    return [
        *plans,
        plan("baseline", "the model as exported, not rewritten", target=target._replace(rewritten=False)),
    ]
