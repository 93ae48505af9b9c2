"""Finds a small set of nodes to keep in FP32 when FP16 alone is not precise enough."""

from collections.abc import Sequence
from dataclasses import replace

from kanfif_edge.ascend.chips import Chip, operator_table
from kanfif_edge.compiler.proof import Fp16Trial

# Each trial simulates the whole graph, so a large model gets fewer of them.
_MOST_TRIALS = 200
_WEIGHT_BUDGET = 300_000_000


def keep_fewest_in_fp32(failed: Fp16Trial, chips: Sequence[Chip]) -> tuple[Fp16Trial, dict[str, str]]:
    """The trial to ship, and why each chip that cannot run it cannot."""
    refused: dict[str, str] = {}
    trials = {chip.family: _widest(failed, chip) for chip in chips}  # a family shares its kernels
    for chip in sorted(chips, key=lambda chip: len(trials[chip.family].keep_fp32)):
        widest = trials[chip.family]
        if widest.passed:
            return _shrink(widest), refused
        refused[chip.soc] = (
            f"The {chip.soc} cannot run this model that precisely, even with every node that it can in FP32. "
            f"{widest.fault()}."
        )
    return failed, refused


def _widest(trial: Fp16Trial, chip: Chip) -> Fp16Trial:
    operators = operator_table().operators
    nodes = [str(node.name) for node in trial.fp32_graph.graph if operators[node.op_type].runs_in_fp32(chip)]
    return replace(trial, keep_fp32=nodes)


def _shrink(best: Fp16Trial) -> Fp16Trial:
    """Drops ever shorter runs of nodes, until no single one can go or the trials run out."""
    constants = best.fp32_graph.graph.initializers.values()
    weights = sum(value.const_value.size for value in constants if value.const_value is not None)
    trials = min(_MOST_TRIALS, max(8, _WEIGHT_BUDGET // max(weights, 1)))
    run = max(1, len(best.keep_fp32) // 2)
    while trials:
        before, start = len(best.keep_fp32), 0
        while start < len(best.keep_fp32) and trials:
            kept = list(best.keep_fp32)
            trial = replace(best, keep_fp32=kept[:start] + kept[start + run :])
            best, start = (trial, start) if trial.passed else (best, start + run)
            trials -= 1
        if run == 1 and len(best.keep_fp32) == before:
            break
        run = max(1, run // 2)
    return best
