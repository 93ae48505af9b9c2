"""`eval` for users' own models."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.evaluation.contenders import Contender
from kanfif_edge.evaluation.tensor.labels import Labels
from kanfif_edge.evaluation.tensor.scores import MOST_CLASSES_SHOWN, Truth, score, truth_of
from kanfif_edge.report.findings import Chart, Findings, Table
from kanfif_edge.tasks.base import Arrays, Item, Prediction
from kanfif_edge.tasks.tensor.reading import listed
from kanfif_edge.tasks.tensor.task import TensorTask

_NAMES = {"macro_f1": "macro F1", "roc_auc": "ROC-AUC", "mae": "MAE", "rmse": "RMSE", "r2": "R2"}
_MOST_POINTS = 2000
_MOST_CHARTS = 6  # of one output

Scores = Mapping[str, Mapping[str, Any]]  # by contender


def evaluate(
    contenders: list[Contender], data: Path, labels: str | None = None, classes: str | None = None
) -> Findings:
    """Scores every output that has labels, on the samples that every contender can score."""
    task = cast(TensorTask, contenders[0].model.task)
    if any(each.model.task.outputs != task.outputs for each in contenders):
        raise InputError("The bundles have different outputs. Compare models of the same problem.")
    source = Labels(task, data, labels)
    known, results, problems = _run(contenders, data, source)
    usable = _usable(known, results, problems)
    notes = [f"Samples: {usable.sum()}. Labels: {', '.join(source.sources):.300}."]
    notes.append("The scores flatter any model that was trained on these samples.")
    models: dict[str, dict[str, Any]] = {}
    for label, result in results.items():
        flagged = sum(bool(flags) for flags, is_used in zip(result.flags, usable) if is_used)
        models[label] = {"flagged": flagged, "outputs": {}}
        if flagged:
            notes.append(f"{label} flags {flagged} of the samples, which are scored with the rest.")
    tables: list[Table] = []
    charts = []
    for name, values in known.items():
        outputs = {label: result[name][usable] for label, result in results.items()}
        truth = truth_of(values[usable], np.concatenate(list(outputs.values())), listed(classes))
        scores = {
            each.label: score(truth, outputs[each.label], _is_probability(each, name, outputs[each.label]))
            for each in contenders
        }
        for label, each in scores.items():
            models[label]["outputs"][name] = each
        notes += _notes(name, truth, scores)
        tables += _tables(name, truth, scores)
        if not truth.classes and truth.values.shape[1] <= _MOST_CHARTS:
            charts += [
                partial(_scatter, name, truth.values, outputs, at) for at in range(truth.values.shape[1])
            ]
    summary = {"task": task.name, "samples": int(usable.sum()), "models": models}
    return Findings(
        f"Scores on {data}", notes, tables, summary, problems, lambda: [draw() for draw in charts]
    )


def _run(
    contenders: Sequence[Contender], data: Path, source: Labels
) -> tuple[Arrays, dict[str, Prediction], list[str]]:
    """The labels and each contender's outputs, with a row for each sample; and the other files' faults."""
    faults: dict[str, str] = {}
    results: dict[str, dict[str, Prediction]] = {each.label: {} for each in contenders}
    for contender in contenders:
        # Each bundle reads the files in its own way.
        items = [entry for entry in contender.model.task.scan(data).entries if isinstance(entry, Item)]
        items = [
            item
            for item in items
            if not (source.file and source.file.resolve() == (data / item.source).resolve())
        ]
        for item, result in zip(items, contender.run(items), strict=True):
            if isinstance(result, InputError):
                faults[item.source] = str(result)
            else:
                results[contender.label][item.source] = result
    first, known = results[contenders[0].label], {}
    source.expect({*first, *faults})
    for name, result in first.items():
        try:
            if name not in faults and not all(name in each for each in results.values()):
                raise InputError("Some of the bundles do not read this kind of file.")
            known[name] = source.of(name, len(result.flags))
            if _form(known[name]) != _form(next(iter(known.values()))):
                raise InputError("Its labels are of another kind than the earlier files'. Make them alike.")
        except InputError as error:
            faults[name] = str(error)
    problems = [f"{name}: {reason}" for name, reason in faults.items()]
    names = [name for name in known if name not in faults]
    if not names:
        raise InputError(f"Nothing in {data} can be scored. {''.join(problems[:1])}")
    joined = {
        label: Prediction(
            _joined([each[name] for name in names]), [flags for name in names for flags in each[name].flags]
        )
        for label, each in results.items()
    }
    return _joined([known[name] for name in names]), joined, problems


def _form(labels: Arrays) -> dict[str, tuple[int, bool]]:
    return {name: (values.shape[1], values.dtype.kind == "U") for name, values in labels.items()}


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {
        name: np.concatenate([part[name].reshape(len(part[name]), -1) for part in parts]) for name in parts[0]
    }


def _usable(known: Arrays, results: Mapping[str, Prediction], problems: list[str]) -> np.ndarray:
    """Which samples have every label, and finite outputs. Adds to `problems` what is left out."""
    checks = [
        (f"have no label for {name}", values != "" if values.dtype.kind == "U" else np.isfinite(values))
        for name, values in known.items()
    ]
    checks += [
        (f"get no finite {name} from {label}", np.isfinite(result[name]))
        for label, result in results.items()
        for name in known
    ]
    for fault, good in checks:
        bad = np.flatnonzero(~good.all(axis=1))
        if len(bad):
            problems.append(f"Left out: {len(bad)} samples that {fault}, the first being sample {bad[0]}.")
    usable = np.all([good.all(axis=1) for _, good in checks], axis=0)
    if not usable.any():
        raise InputError(f"No sample can be scored. {problems[-1]}")
    return usable


def _is_probability(contender: Contender, name: str, output: np.ndarray) -> bool:
    seen = np.append(output, contender.model.bundle.reference().outputs[name])
    return bool(seen.min() >= 0 and seen.max() <= 1)


def _notes(name: str, truth: Truth, scores: Scores) -> list[str]:
    if not truth.classes:
        return []
    commonest = np.bincount(truth.values).max() / len(truth.values)
    notes = [
        truth.note,
        f"Always giving the commonest class of {name} would have an accuracy of {commonest:.4f}.",
    ]
    if any("accuracy" not in each for each in scores.values()):
        notes.append(
            f"{name} is no probability. Read the accuracy at 0 for a logit, and at 0.5 for a fit to 0 and 1."
        )
    return list(filter(None, notes))


def _tables(name: str, truth: Truth, scores: Scores) -> Iterator[Table]:
    keys = {key: None for each in scores.values() for key, value in each.items() if isinstance(value, float)}
    rows = [
        [_NAMES.get(key, key.replace("_", " ")), *(_shown(each.get(key)) for each in scores.values())]
        for key in keys
    ]
    yield Table(f"Scores of {name}", ["", *scores], rows)
    for label, each in scores.items():
        if "confusion" in each:
            rows = [[known, *counts] for known, counts in zip(truth.classes, each["confusion"])]
            yield Table(f"{label}: labels down, answers across", ["", *truth.classes], rows)
        if 0 < len(each.get("columns", ())) <= MOST_CLASSES_SHOWN:
            shown = ("mae", "rmse", "bias", "r2")
            rows = [
                [f"{name}_{index}", *(_shown(column[key]) for key in shown)]
                for index, column in enumerate(each["columns"])
            ]
            yield Table(f"{label}: each column", ["", *(_NAMES.get(key, key) for key in shown)], rows)


def _shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}" if not value or abs(value) >= 0.01 else f"{value:.3g}"


def _scatter(name: str, labels: np.ndarray, outputs: Arrays, column: int) -> Chart:
    from kanfif_edge.evaluation.drawing import GREY, add_legend, panels, point_style, wrapped

    figure, (axes,) = panels(3.4)
    step, size = -(-len(labels) // _MOST_POINTS), 6 if len(labels) < 200 else 3
    drawn = {
        label: axes.plot(labels[::step, column], values[::step, column], **point_style(rank, size))[0]
        for rank, (label, values) in enumerate(outputs.items())
    }
    axes.axline((labels[0, column],) * 2, slope=1, color=GREY, linewidth=0.8)
    axes.set(xlabel="label", ylabel=wrapped(name if labels.shape[1] == 1 else f"{name}_{column}"))
    add_legend(figure, drawn)
    return Chart(f"{name} against its label", "A right answer lies on the line.", figure)
