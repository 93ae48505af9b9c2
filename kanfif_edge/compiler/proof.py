"""Compares graphs with the unconverted model, and finds the first tensor at fault when they differ."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from kanfif_edge.bundle.reference import Reference
from kanfif_edge.compiler.passes.editing import constant_of
from kanfif_edge.compiler.passes.fp16 import FP16, FP32, LARGEST, to_fp16
from kanfif_edge.compiler.simulator import static_runner, trace, with_rounding
from kanfif_edge.runtime.runner import Runner
from kanfif_edge.tasks.agreement import Agreement, compare, misses
from kanfif_edge.tasks.base import Task

SIMULATIONS = {"sim": False, "sim-flush": True}

Agreements = dict[str, Agreement]


def describe_miss(agreements: Agreements) -> str | None:
    return "; ".join(misses(agreements)) or None


@dataclass(frozen=True)
class Prover:
    task: Task
    reference: Reference

    @cached_property
    def feeds(self) -> list[np.ndarray]:
        return self.task.encode(self.reference.inputs)[0]

    def measure(self, runner: Runner, tolerance: Mapping[str, float]) -> Agreements:
        outputs = self.task.decode(runner.run(self.feeds), [()] * len(self.feeds[0]))
        return compare(outputs, self.reference.outputs, tolerance)


@dataclass(frozen=True)
class Fp16Trial:
    """An FP32 graph in FP16, but for the nodes in `keep_fp32`, and how it fares."""

    prover: Prover
    fp32_graph: ir.Model
    tolerance: Mapping[str, float]
    keep_fp32: Collection[str] = ()

    @cached_property
    def graph(self) -> ir.Model:
        return to_fp16(self.fp32_graph, self.keep_fp32)

    @cached_property
    def agreements(self) -> dict[str, Agreements]:
        return {
            device: self.prover.measure(
                static_runner(with_rounding(self.graph, flush), device), self.tolerance
            )
            for device, flush in SIMULATIONS.items()
        }

    @property
    def passed(self) -> bool:
        return not any(map(describe_miss, self.agreements.values())) and not self._saturation

    def fault(self) -> str:
        """Why a trial did not pass."""
        if self._saturation:
            return self._saturation
        device, miss = next((name, each) for name, each in self.agreements.items() if describe_miss(each))
        return f"On {device}, {describe_miss(miss)}. The first tensor at fault is {self._drift(device)}"

    @cached_property
    def _saturation(self) -> str | None:
        nodes = [node for node in self.graph.graph if node.outputs[0].dtype == FP16 and not _is_clipped(node)]
        if not nodes:
            return None
        originals = {node.name: node for node in self.fp32_graph.graph}
        peaks = trace(
            with_rounding(self.graph, False), [str(node.name) for node in nodes], self.prover.feeds, True
        )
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

    def _drift(self, device: str) -> str:
        """The first tensor whose relative error, on the worst sample, is more than the outputs may have."""
        worst = max(self.agreements[device].values(), key=lambda each: each.max / each.tolerance)
        sample = [feed[[worst.per_sample.argmax()]] for feed in self.prover.feeds]
        nodes = [node for node in self.fp32_graph.graph if node.outputs[0].dtype == FP32]
        names = [str(node.name) for node in nodes]
        exact = trace(self.fp32_graph, names, sample, False)
        rounded = trace(with_rounding(self.graph, SIMULATIONS[device]), names, sample, False)
        errors = [np.abs(got - want).max() / (np.abs(want).max() or 1) for got, want in zip(rounded, exact)]
        at_outputs = max(error for node, error in zip(nodes, errors) if node.outputs[0].is_graph_output())
        allowed = at_outputs * worst.tolerance / worst.max
        node, error = next((node, error) for node, error in zip(nodes, errors) if not error < allowed)
        return f"{node.outputs[0].name} (node {node.name}), off by {error:.2g} of its size"


def _is_clipped(node: ir.Node) -> bool:
    """Saturating changes nothing in a value that is clipped next, or in a clip's own bounds."""
    users = node.outputs[0].consumers()
    return node.op_type == "Clip" or (bool(users) and all(user.op_type == "Clip" for user in users))
