"""Compares graphs with the unconverted model, and finds the first stage or tensor at fault."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import constant_of
from kanfif_edge.compiler.passes.fp16 import FP16, FP32, LARGEST, is_only_rounded, to_fp16, with_fp16_inputs
from kanfif_edge.compiler.samples import Samples, by_sample, decoded
from kanfif_edge.compiler.simulator import static_runner, trace, with_rounding
from kanfif_edge.compiler.tensors import dimensions
from kanfif_edge.errors import CheckError
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.nets.reference import run_original
from kanfif_edge.runtime.onnx_runner import OnnxRunner, open_session
from kanfif_edge.runtime.runner import Runner
from kanfif_edge.tasks.agreement import Agreement, Allowed, compare, misses, signed_error
from kanfif_edge.tasks.base import Arrays, Task

SIMULATIONS = {"sim": False, "sim-flush": True}
SAMPLES_ALONE = 4  # the examples that are also run one at a time

Agreements = dict[str, Agreement]


def describe_miss(agreements: Agreements) -> str | None:
    return "; ".join(misses(agreements)) or None


def _outputs(task: Task, outputs: Sequence[np.ndarray], samples: Samples) -> Arrays:
    """The outputs in physical units. A whole number that is flagged as a near tie may fall either way."""
    result = decoded(task, outputs)
    for name, values in result.items():
        if values.dtype.kind != "f":
            tied = [row for row, flags in enumerate(result.flags) if f"{name}_near_tie" in flags]
            values[tied] = samples.expected[name][tied]
    return result


class Fp32Proof:
    """Holds the FP32 graphs of one lowering to the FP32 tolerance."""

    def __init__(self, trained: TrainedModel, examples: Samples) -> None:
        self._trained, self._examples = trained, examples
        self._stages: list[tuple[str, ir.Model]] = []

    def note(self, stage: str, graph: ir.Model) -> None:
        """Keeps a stage's graph. A fault lasts to the last stage, so the others are run only to find it."""
        self._stages.append((stage, graph.clone()))

    def has_stage(self, stage: str) -> bool:
        return stage in dict(self._stages)

    def holds(self, runner: Runner, allowed: Allowed) -> bool:
        return not describe_miss(self._measure(runner.run(self._examples.feeds), allowed))

    def require(self, runner: Runner, allowed: Allowed, label: str) -> Agreements:
        """The errors of the finished graph, which `label` names. Raises CheckError if they are too large."""
        agreements = self._measure(runner.run(self._examples.feeds), allowed)
        miss = describe_miss(agreements)
        if miss:
            raise CheckError(
                f"In FP32, {label} differs from the unconverted model: {miss}. No bundle was written. "
                f"{self._cause(allowed)}"
            )
        return agreements

    def require_independent_samples(self, allowed: Allowed) -> None:
        """A model that mixes its samples, or draws random numbers, disagrees with itself on one alone."""
        few = self._examples[:SAMPLES_ALONE]
        for row in range(len(few)):
            alone = few[row : row + 1]
            try:
                outputs = run_original(self._trained.module, alone.feeds)
            except Exception:  # users' code may need a batch, and the graphs are compared all the same
                return
            shapes = self._trained.task.graph_outputs.values()
            outputs = [output.reshape(1, *shape) for output, shape in zip(outputs, shapes)]
            miss = describe_miss(compare(decoded(self._trained.task, outputs), alone.expected, allowed))
            if miss:
                raise CheckError(
                    f"The unconverted model gives another answer for a sample alone than in a batch: {miss}. "
                    "No bundle was written. Make it deterministic, and treat each sample on its own."
                )

    def _measure(self, outputs: Sequence[np.ndarray], allowed: Allowed) -> Agreements:
        actual = _outputs(self._trained.task, outputs, self._examples)
        return compare(actual, self._examples.expected, allowed)

    def _cause(self, allowed: Allowed) -> str:
        wrong = (
            stage
            for stage, outputs in self._stage_outputs()
            if describe_miss(self._measure(outputs, allowed))
        )
        stage = next(wrong, "onnxruntime's optimiser")
        return (
            f"The difference first appears in {stage}. If the model amplifies rounding errors that much, "
            "raise --tolerance; otherwise this is a fault in kanfif-edge, so please report it."
        )

    def _stage_outputs(self) -> Iterator[tuple[str, list[np.ndarray]]]:
        feeds = self._examples.feeds
        if self._trained.lowerable is not None:
            yield "the replacement of its KAN layers", run_original(self._trained.lowerable, feeds)
        for stage, graph in self._stages:
            session = open_session(ir.to_proto(graph).SerializeToString(), 1, optimise=False)
            batch = dimensions(graph.graph.inputs[0])[0]
            yield stage, OnnxRunner(session, "cpu", batch or 2, static=True).run(feeds)


@dataclass(frozen=True, eq=False)
class Fp16Trial:
    """An FP32 graph in FP16, but for the nodes in `keep_fp32`, and how it fares."""

    task: Task
    fp32_graph: ir.Model
    examples: Samples
    keep_fp32: Collection[str] = ()
    fp16_inputs: bool = False  # whether the host rounds the inputs that the graph would only round
    _runners: dict[str, Runner] = field(default_factory=dict, init=False)
    _results: dict[tuple[str, Samples], Arrays] = field(default_factory=dict, init=False)

    @cached_property
    def graph(self) -> ir.Model:
        graph = to_fp16(self.fp32_graph, self.keep_fp32)
        if not self.fp16_inputs:
            return graph
        return with_fp16_inputs(
            graph, [str(each.name) for each in graph.graph.inputs if is_only_rounded(each)]
        )

    def outputs(self, device: str, samples: Samples) -> Arrays:
        if (device, samples) not in self._results:
            self._results[device, samples] = _outputs(self.task, self.run(device, samples), samples)
        return self._results[device, samples]

    def run(self, device: str, samples: Samples) -> list[np.ndarray]:
        if device not in self._runners:
            self._runners[device] = static_runner(with_rounding(self.graph, SIMULATIONS[device]), device)
        return self._runners[device].run(samples.feeds)

    def agreements(self, allowed: Allowed) -> dict[str, Agreements]:
        expected = self.examples.expected
        return {each: compare(self.outputs(each, self.examples), expected, allowed) for each in SIMULATIONS}

    def shares(self, device: str, samples: Samples, allowed: Allowed) -> np.ndarray:
        """Each sample's largest error, as a share of the tolerance."""
        actual = self.outputs(device, samples)
        errors = [
            np.abs(signed_error(actual[name], samples.expected[name])) / allowed[name] for name in allowed
        ]
        return np.max([by_sample(error).max(1) for error in errors], axis=0)

    def worst_share(self, samples: Samples, allowed: Allowed) -> float:
        return max(float(self.shares(device, samples, allowed).max()) for device in SIMULATIONS)

    def holds(self, samples: Samples, allowed: Allowed, share: float) -> bool:
        """Whether no error passes that share of the tolerance."""
        return all(self.shares(device, samples, allowed).max() <= share for device in SIMULATIONS)

    def fault(self, allowed: Allowed) -> str:
        """Why the trial does not hold on the examples."""
        if self.saturation:
            return self.saturation
        device = max(SIMULATIONS, key=lambda each: self.shares(each, self.examples, allowed).max())
        shares = self.shares(device, self.examples, allowed)
        miss = describe_miss(self.agreements(allowed)[device])
        if miss is None:
            return f"On {device}, errors reach {shares.max():.0%} of the tolerance, which leaves no margin"
        return f"On {device}, {miss}. The first tensor at fault is {self._drift(device, shares)}"

    @cached_property
    def saturation(self) -> str | None:
        """The first tensor that FP16 cannot hold for some example, in a sentence."""
        nodes = [node for node in self.graph.graph if node.outputs[0].dtype == FP16 and not _is_clipped(node)]
        if not nodes:
            return None
        originals = {node.name: node for node in self.fp32_graph.graph}
        names = [str(node.name) for node in nodes]
        peaks = trace(with_rounding(self.graph, False), names, self.examples.feeds, True)
        for node, peak in zip(nodes, peaks):
            inputs = originals[node.name].inputs if node.name in originals else ()
            tensors = [(value, constant_of(value)) for value in inputs if value is not None]
            for value, array in [*tensors, (node.outputs[0], peak)]:
                if array is not None and array.dtype == np.float32 and np.abs(array).max(initial=0) > LARGEST:
                    return (
                        f"FP16 saturates at {LARGEST:.0f}. The first tensor at fault is {value.name} "
                        f"(node {node.name}), which reaches {np.abs(array).max():.4g}"
                    )
        return None

    def _drift(self, device: str, shares: np.ndarray) -> str:
        """The first tensor whose relative error, on the worst sample, is more than the outputs may have."""
        sample = self.examples[[shares.argmax()]].feeds
        nodes = [node for node in self.fp32_graph.graph if node.outputs[0].dtype == FP32]
        names = [str(node.name) for node in nodes]
        exact = trace(self.fp32_graph, names, sample, False)
        rounded = trace(with_rounding(self.graph, SIMULATIONS[device]), names, sample, False)
        errors = [np.abs(got - want).max() / (np.abs(want).max() or 1) for got, want in zip(rounded, exact)]
        last = [error for node, error in zip(nodes, errors) if node.outputs[0].is_graph_output()]
        allowed = max(last or errors) / shares.max()
        pairs = list(zip(nodes, errors))
        node, error = next(((node, error) for node, error in pairs if not error < allowed), pairs[-1])
        return f"{node.outputs[0].name} (node {node.name}), off by {error:.2g} of its size"


def _is_clipped(node: ir.Node) -> bool:
    """Saturating changes nothing in a value that is clipped next, or in a clip's own bounds."""
    users = node.outputs[0].consumers()
    return node.op_type == "Clip" or (bool(users) and all(user.op_type == "Clip" for user in users))
