"""`eval` for cyclone bundles."""

import statistics
import timeit
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kanfif_edge.bundle.folder import NPU_GRAPH
from kanfif_edge.datasets.splits import split_folders, storm_mark
from kanfif_edge.errors import InputError
from kanfif_edge.evaluation.contenders import Contender
from kanfif_edge.evaluation.cyclone.baseline import track_baseline
from kanfif_edge.evaluation.cyclone.cases import Cases, answers_of, kelvin_of, read_cases, reconciled
from kanfif_edge.evaluation.cyclone.scores import Scorer, summarize
from kanfif_edge.evaluation.cyclone.tables import BASELINE, tables_of
from kanfif_edge.report.findings import Chart, Findings, synthetic_notes
from kanfif_edge.report.flags import in_words
from kanfif_edge.tasks.description import read_description, split_named

_FEWEST_FOR_INTERVALS = 10  # storms
_TIMED_CALLS = 30


def evaluate_cyclones(contenders: Sequence[Contender], data: Path, train: Path | None = None) -> Findings:
    """Scores the test split of `data` or, if it has no splits, the storms that are new to the models."""
    description = read_description(data)
    kelvin = description.kelvin if description else None
    folder = _scored_folder(data)
    found, skipped = read_cases(folder)
    seen = _seen_in_training(found, contenders)
    held_out = not seen.all()
    cases = found.where(~seen) if held_out else found
    answers = {each.label: answers_of(each, cases.items, folder) for each in contenders}
    faults = {entry.source: entry.reason for entry in skipped if entry.rejected}
    history_only = len(skipped) - len(faults)
    for each in answers.values():
        faults |= each.faults
    problems = [f"{source}: {reason}" for source, reason in faults.items()]
    # Every model is scored on the same samples.
    sound = np.array([item.source not in faults for item in cases.items], bool)
    if not sound.any():
        cause = problems[0] if problems else "Give labelled samples at three consecutive 3-hourly times."
        raise InputError(f"No sample in {folder} can be scored. {cause}")
    cases = cases.where(sound)
    known = _training_cases(folder, train) or (found.where(seen) if held_out and seen.any() else None)
    baseline = track_baseline(cases, known)
    predictions = {label: each.predicted[sound] for label, each in answers.items()}
    predictions[BASELINE] = baseline.predicted

    models = {each.label: _costs(each, cases, folder, timed=len(contenders) > 1) for each in contenders}
    scores = _scores(cases, predictions)
    marks = synthetic_notes(
        bool(description and description.synthetic), any(each["synthetic"] for each in models.values())
    )
    storms = len(set(cases.storms))
    summary = {
        "task": "cyclone",
        "data": str(folder),
        "synthetic": bool(marks),
        "trained_on": not held_out,
        "samples": len(cases.items),
        "storms": storms,
        "models": {label: models[label] | scores[label] for label in models},
        "baseline": {"kind": baseline.kind, "method": baseline.method, **scores[BASELINE]},
    }
    notes = [
        *marks,
        *_seen_notes(seen),
        f"Samples{' in the test split' * (folder != data)}: {len(cases.items)}. Storms: {storms}. "
        f"Files that serve only as history: {history_only}. Files left out: {len(problems)}.",
        f"The {BASELINE} sees no image. It is {baseline.method}.",
        _interval_note(storms),
        *(
            f"{label}: samples with flagged inputs. "
            + ". ".join(f"{in_words(flag)}: {count} {flag}" for flag, count in each.flagged.items())
            + "."
            for label, each in answers.items()
            if each.flagged
        ),
        *(
            f"{each.label} records no kelvin limits, so these images may not be scaled as it expects."
            for each in contenders
            if kelvin and not kelvin_of(each)
        ),
    ]
    curves = {each.label.rpartition(" (")[0]: each.model.bundle.curves() for each in contenders}

    def charts() -> Iterable[Chart]:
        from kanfif_edge.evaluation.cyclone.charts import charts_of

        return charts_of(cases, predictions, curves)

    return Findings(f"Wind and RMW on {folder}", notes, tables_of(summary), summary, problems, charts)


def _scored_folder(data: Path) -> Path:
    splits = split_folders(data)
    if data.is_file():
        raise InputError(f"{data} is a file. Give the folder of labelled samples.")
    if splits and "test" not in splits:
        raise InputError(
            f"{data} has no test split. Name the split to score, such as {[*splits.values()][-1]}."
        )
    return splits.get("test", data)


def _seen_in_training(cases: Cases, contenders: Sequence[Contender]) -> np.ndarray:
    """Which cases are of a storm that some model was trained or validated on."""
    storms = {storm for each in contenders for storm in each.model.bundle.manifest.trained_on}
    return np.array([storm_mark(item) in storms for item in cases.items], bool)


def _seen_notes(seen: np.ndarray) -> list[str]:
    if seen.all():
        return [
            "NOT HELD OUT: a model was trained or validated on all these storms, so its scores flatter it."
        ]
    if seen.any():
        return [f"Samples not scored, as a model was trained or validated on their storms: {seen.sum()}."]
    return []


def _training_cases(scored: Path, chosen: Path | None) -> Cases | None:
    """From --train, or else the training split beside the scored one."""
    if chosen:
        return read_cases(split_folders(chosen).get("train", chosen))[0]
    scored = scored.resolve()
    siblings = split_folders(scored.parent) if split_named(scored.name) in ("val", "test") else {}
    return read_cases(siblings["train"])[0] if "train" in siblings else None


def _scores(cases: Cases, predictions: dict[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    errors = {label: predicted - cases.truth for label, predicted in predictions.items()}
    storms = cases.storm_numbers
    scores = {label: summarize(each, cases.truth, storms) for label, each in errors.items()}
    for label in scores.keys() - {BASELINE}:
        scores[label]["less_baseline"] = Scorer(storms).difference(errors[label], errors[BASELINE])
    return scores


def _costs(contender: Contender, cases: Cases, folder: Path, timed: bool) -> dict[str, Any]:
    """A model's size and time. `sim` is not timed, since its time says nothing about an NPU's."""
    model, milliseconds = contender.model, None
    if timed and not model.device.startswith("sim"):
        (first,) = reconciled(contender, cases.items[:1], folder)
        inputs = dict(zip(model.task.inputs, model.task.checked(first.read())))
        calls = timeit.repeat(lambda: model.predict(**inputs), number=1, repeat=_TIMED_CALLS)
        milliseconds = 1000 * statistics.median(calls)
    return {
        "bundle": str(model.bundle.path),
        "device": model.device,
        "synthetic": model.bundle.manifest.synthetic,
        "size_mb": (model.bundle.path / NPU_GRAPH).stat().st_size / 1e6,
        "ms": milliseconds,
    }


def _interval_note(storms: int) -> str:
    if storms == 1:
        return "Bias is predicted less true. One storm gives no interval."
    caution = ", and with so few storms they are too narrow" if storms < _FEWEST_FOR_INTERVALS else ""
    return f"Bias is predicted less true. Brackets are 95% intervals from resampling storms{caution}."
