"""Settles a graph's precision: the few nodes to keep in FP32, and the range of inputs over which it holds."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product, takewhile
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from kanfif_edge.ascend.chips import Chip, all_chips, operator_table
from kanfif_edge.bundle.fp16_range import Bounds
from kanfif_edge.compiler.probes import Probes
from kanfif_edge.compiler.proof import Fp16Trial
from kanfif_edge.compiler.tolerance import Tolerances
from kanfif_edge.errors import CheckError
from kanfif_edge.tasks.agreement import Allowed

log = logging.getLogger(__name__)

# The share of the tolerance that errors may take. Fresh inputs will include worse ones than any tried.
_MARGIN = 0.6
_WIDER_MARGIN = 0.5  # for a range beyond the one needed, where probes are sparser
_NEIGHBOURS_MARGIN = 0.8  # for the neighbours of the worst probes, which are nearly the worst of all
_SEARCH_MARGIN = 0.75  # of the margin again: a search stops where its errors only just pass
_SEARCH_SAMPLES = 96
_WIDER, _NARROWER = (2, 4), (0.5, 0.25, 0)  # levels of the probes
# Each trial simulates the whole graph, so a large model gets fewer of them.
_MOST_TRIALS = 48
_WEIGHT_BUDGET = 300_000_000
_NEEDS_FP32 = "It needs FP32 in operators for which that chip has only FP16"
_FAILS_PROBES = "It holds on the examples, but not on other inputs within their range"


class Settled(NamedTuple):
    trial: Fp16Trial
    allowed: Allowed
    refused: dict[str, str]  # by chip, why it cannot run the graph
    fp16_range: dict[str, Bounds]


class _Goal(NamedTuple):
    allowed: Allowed
    level: float | None  # of the probes that must hold, besides the examples
    share: float = _MARGIN


@dataclass(frozen=True)
class Precision:
    """`chips` are those that the user may have. A family that checks its own inputs needs no `probes`."""

    tolerances: Tolerances
    probes: Probes | None
    chips: Sequence[Chip]
    allow_fp32: bool

    def settle(self, plain: Fp16Trial) -> Settled:
        """Raises CheckError if FP16 is not enough and FP32 is not allowed."""
        rounds, wanted = self._goals(), self.tolerances.fp16[0]
        if self._meets(plain, rounds[0][0]):
            return Settled(plain, wanted, {}, self._range(plain, wanted))
        widest = {chip.family: self._widest(plain, chip) for chip in all_chips()}  # a family shares kernels
        others = [chip for chip in all_chips() if chip not in self.chips]
        for chips, goals in product([self.chips, others], rounds):
            for chip, goal in product(chips, goals):
                if self._meets(widest[chip.family], goal):
                    best = (
                        plain if self._meets(plain, goal) else self._fewest(plain, widest[chip.family], goal)
                    )
                    unable = [each for each in all_chips() if not _can_run(best, widest[each.family])]
                    refused = {
                        each.soc: _refusal(each, widest[each.family], wanted, _NEEDS_FP32) for each in unable
                    }
                    return Settled(best, goal.allowed, refused, self._range(best, goal.allowed))
        if not self.allow_fp32:
            raise CheckError(
                f"{_fault(plain, wanted, _FAILS_PROBES)}. No bundle was written. "
                "Check the ranges and the weights, raise --tolerance, or use --allow-fp32."
            )
        refused = {
            chip.soc: _refusal(chip, widest[chip.family], wanted, _FAILS_PROBES) for chip in all_chips()
        }
        nowhere = dict.fromkeys(plain.task.graph_inputs, Bounds(low=[1], high=[-1]))
        return Settled(plain, wanted, refused, nowhere)

    def _goals(self) -> list[list[_Goal]]:
        """Rounds of goals, each easier than the last. Every chip tries a round before any tries the next."""
        _, steps, last_resort = self.tolerances
        if self.probes is None:
            return [[_Goal(allowed, None, share=1) for allowed in steps]]
        if not self.allow_fp32:  # the user has asked for a failure instead
            last_resort = []
        # Samples within the examples' own range get no flag, so that range must hold if it can be probed.
        narrowest = None if self.probes.at(0) is None else 0
        return [
            [_Goal(allowed, level) for allowed in tolerances]
            for level, tolerances in product((1, narrowest), (steps, last_resort))
        ]

    def _meets(self, trial: Fp16Trial, goal: _Goal) -> bool:
        held = trial.holds(trial.examples, goal.allowed, goal.share) and self._holds_on_probes(trial, goal)
        return held and not trial.saturation

    def _holds_on_probes(self, trial: Fp16Trial, goal: _Goal) -> bool:
        if self.probes is None or goal.level is None:
            return True
        probes = self.probes.at(goal.level)
        if probes is None or not trial.holds(probes, goal.allowed, goal.share):
            return False
        errors = trial.shares("sim-flush", probes, goal.allowed)
        if errors.max() < goal.share / 3:
            return True
        near = self.probes.near_the_worst(probes, errors, goal.level)
        return near is None or bool(trial.shares("sim-flush", near, goal.allowed).max() <= _NEIGHBOURS_MARGIN)

    def _widest(self, plain: Fp16Trial, chip: Chip) -> Fp16Trial:
        if not self.allow_fp32:
            return plain
        operators = operator_table().operators
        able = [node for node in plain.fp32_graph.graph if operators[node.op_type].runs_in_fp32(chip)]
        return replace(plain, keep_fp32=[str(node.name) for node in able])

    def _fewest(self, plain: Fp16Trial, widest: Fp16Trial, goal: _Goal) -> Fp16Trial:
        """The narrowest trial of a search that also meets the goal, most of whose samples it never saw."""
        seen = plain.examples[::2]
        if self.probes is not None and goal.level is not None:
            own = self.probes.at(goal.level, seed=1)
            seen = seen if own is None else seen + own
        seen = seen[np.argsort(-plain.shares("sim", seen, goal.allowed), kind="stable")[:_SEARCH_SAMPLES]]
        share = max(_SEARCH_MARGIN * goal.share, 1.1 * widest.worst_share(seen, goal.allowed))
        log.info("FP16 alone is not precise enough. Searching for the fewest nodes to keep in FP32.")

        def passes(kept: list[str]) -> bool:
            trial = replace(plain, keep_fp32=kept)
            return trial.holds(seen, goal.allowed, share) and not (plain.saturation and trial.saturation)

        steps = [replace(plain, keep_fp32=kept) for kept in _shrink(widest, plain.keep_fp32, passes)]
        strict = goal._replace(share=min(goal.share, share))
        return next((trial for trial in reversed(steps) if self._meets(trial, strict)), widest)

    def _range(self, trial: Fp16Trial, allowed: Allowed) -> dict[str, Bounds]:
        probes = self.probes
        if probes is None:
            return {}

        def holds(level: float) -> bool:
            return self._holds_on_probes(
                trial, _Goal(allowed, level, _MARGIN if level <= 1 else _WIDER_MARGIN)
            )

        if holds(1):
            return probes.bounds(max([1, *takewhile(holds, _WIDER)]))
        level = next(filter(holds, _NARROWER), None)
        if level is None:
            log.warning(
                "The model has no answer for mixtures of its examples, so FP16 is proved on the examples "
                "alone. Try more of your inputs with `parity --data`."
            )
        return probes.bounds(level or 0)


def _can_run(trial: Fp16Trial, widest: Fp16Trial) -> bool:
    return set(trial.keep_fp32) <= set(widest.keep_fp32)


def _fault(trial: Fp16Trial, allowed: Allowed, otherwise: str) -> str:
    """What goes wrong on the examples or, if nothing does, `otherwise`."""
    held = trial.holds(trial.examples, allowed, _MARGIN) and not trial.saturation
    return otherwise if held else trial.fault(allowed)


def _refusal(chip: Chip, widest: Fp16Trial, allowed: Allowed, otherwise: str) -> str:
    return (
        f"The {chip.soc} cannot run this model that precisely, even with every node that it can in FP32. "
        f"{_fault(widest, allowed, otherwise)}."
    )


def _shrink(
    widest: Fp16Trial, needed: Collection[str], passes: Callable[[list[str]], bool]
) -> Iterator[list[str]]:
    """Drops ever shorter runs of nodes, until no single one can go or the trials run out."""
    constants = widest.fp32_graph.graph.initializers.values()
    weights = sum(value.const_value.size for value in constants if value.const_value is not None)
    most = min(_MOST_TRIALS, max(8, _WEIGHT_BUDGET // max(weights, 1)))
    kept = [name for name in widest.keep_fp32 if name not in needed]
    run, trials = max(1, len(kept) // 2), 0
    with tqdm(desc="FP32 search", total=most, unit="trial", leave=False, disable=None) as progress:
        while trials < most:
            before, start = len(kept), 0
            while start < len(kept) and trials < most:
                fewer = kept[:start] + kept[start + run :]
                if passes([*needed, *fewer]):
                    kept = fewer
                    yield [*needed, *kept]
                else:
                    start += run
                trials += 1
                progress.update()
            if run == 1 and len(kept) == before:
                break
            run = max(1, run // 2)
