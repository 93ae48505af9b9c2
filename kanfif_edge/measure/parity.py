"""How closely a device reproduces a reference, in physical units."""

from __future__ import annotations

from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np

from kanfif_edge.bundle.reference import Origin, Reference
from kanfif_edge.errors import InputError
from kanfif_edge.measure.subject import describe_subject, finite_or_none, subject_lines
from kanfif_edge.report.text import aligned, printable
from kanfif_edge.runtime.known_answers import default_tolerance
from kanfif_edge.runtime.model import Model
from kanfif_edge.tasks.agreement import Agreement, compare
from kanfif_edge.tasks.base import Arrays, Prediction, Task

FORMAT_VERSION = 1
_WORST_SAMPLES = 3


def measure_parity(model: Model, reference: Reference, tolerance: float | None = None) -> dict[str, Any]:
    """A report of JSON values, in which an error that is not finite is None."""
    feeds = model.task.feeds(reference.inputs)
    actual = model.predict_feeds(feeds)
    return parity_report(model, actual, reference.outputs, reference.origin, tolerance)


def parity_report(
    model: Model, actual: Prediction, expected: Arrays, origin: Origin, tolerance: float | None
) -> dict[str, Any]:
    allowed = default_tolerance(model.bundle, model.device, origin)
    if tolerance is not None:
        allowed = dict.fromkeys(allowed, tolerance)
    agreements = compare(actual, expected, allowed)
    return {
        "format_version": FORMAT_VERSION,
        "passed": all(agreement.passed for agreement in agreements.values()),
        **describe_subject(model),
        "reference": origin.model_dump(exclude={"format_version"}),
        "samples": len(actual.flags),
        "smallest_passing_tolerance": finite_or_none(
            max(each.per_sample.max() for each in agreements.values())
        ),
        "outputs": {
            name: _describe_output(agreement, actual[name], expected[name])
            for name, agreement in agreements.items()
        },
    }


def require_fit(reference: Reference, task: Task, label: object) -> None:
    """Refuses a reference that was recorded for another kind of model."""
    remedy = "Record it from this bundle's checkpoint, with `parity --record`."
    try:
        count = len(task.checked(reference.inputs)[0])
    except InputError as error:
        raise InputError(f"{label} does not fit this bundle. {error} {remedy}") from None
    for name, shape in task.outputs.items():
        output = reference.outputs.get(name)
        if not count or output is None or output.shape != (count, *shape) or output.dtype.kind not in "fiu":
            raise InputError(f"{label} lacks a value of {name} for each of its {count} samples. {remedy}")


def _describe_output(agreement: Agreement, actual: np.ndarray, expected: np.ndarray) -> dict[str, Any]:
    """Where columns have tolerances of their own, the figures are those of the worst one."""
    column, actual, expected = agreement.column, actual[agreement.cells], expected[agreement.cells]
    agreement = compare({"": actual}, {"": expected}, {"": agreement.tolerance})[""]
    worst = []
    for sample in np.argsort(-agreement.per_sample, kind="stable")[:_WORST_SAMPLES].tolist():
        got, wanted = np.ravel(actual[sample]), np.ravel(expected[sample])
        with np.errstate(invalid="ignore"):
            element = np.abs(got - wanted).argmax()
        values = {"error": agreement.per_sample[sample], "actual": got[element], "expected": wanted[element]}
        worst.append({"sample": sample, **{key: finite_or_none(value) for key, value in values.items()}})
    return {
        "passed": agreement.passed,
        **{key: finite_or_none(getattr(agreement, key)) for key in ("max", "mean", "bias", "tolerance")},
        **({} if column is None else {"column": column}),
        "worst": worst,
    }


def format_parity(report: dict[str, Any]) -> str:
    origin = report["reference"]
    outputs = {
        f"{name}[{each['column']}]" if "column" in each else name: each
        for name, each in report["outputs"].items()
    }
    versions = ", ".join(f"{name} {version}" for name, version in origin["versions"].items())
    tf32 = "" if origin["tf32"] is None else f", TF32 {'on' if origin['tf32'] else 'off'}"
    source = (
        f"run through {origin['graph']} in FP32" if "graph" in origin else f"recorded on {origin['device']}"
    )
    columns = ("max", "mean", "bias", "tolerance")
    errors = [
        [name, *(_show(each[key]) for key in columns), "pass" if each["passed"] else "FAIL"]
        for name, each in outputs.items()
    ]
    worst = [
        [
            name,
            printable(row.get("source", row["sample"])),
            _show(row["error"]),
            _show(row["actual"], 7),
            _show(row["expected"], 7),
        ]
        for name, each in outputs.items()
        for row in each["worst"]
    ]
    smallest = report["smallest_passing_tolerance"]
    verdict = "PASS" if report["passed"] else "FAIL"
    return "\n".join(
        [
            *subject_lines(report),
            f"Reference  {report['samples']} samples, {source}{tf32} ({versions})",
            *(f"Flagged    {count} samples: {flag}" for flag, count in report.get("flags", {}).items()),
            "",
            *aligned([["output", *columns, "result"], *errors]),
            "",
            *aligned([["worst", "sample", "error", report["device"], "reference"], *worst]),
            "",
            f"{verdict}. No tolerance would pass: some outputs are not finite."
            if smallest is None
            else f"{verdict}. The smallest tolerance that would pass is {_rounded_up(smallest)}.",
        ]
    )


def _show(value: float | None, digits: int = 3) -> str:
    return "not finite" if value is None else f"{value:.{digits}g}"


def _rounded_up(value: float) -> str:
    """Three digits that, given to --tolerance, do pass."""
    return f"{float(Context(3, ROUND_CEILING).create_decimal_from_float(value)):g}"
