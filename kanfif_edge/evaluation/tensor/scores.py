"""What kind of model a set of labels makes of an output, and its scores. None is a score left undefined."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from kanfif_edge.errors import InputError

MOST_CLASSES_SHOWN = 20
_YES_AND_NO = (["false", "true"], ["no", "yes"])
_REMEDY = "Give the labels in the order of the model's outputs, with --classes A,B,C."


class Truth(NamedTuple):
    values: np.ndarray  # a class's index for each sample, or a row of numbers
    classes: Sequence[str] = ()  # none for a regressor
    note: str = ""


def truth_of(labels: np.ndarray, output: np.ndarray, classes: Sequence[str]) -> Truth:
    """Reads `labels` as classes or as numbers, to suit `output`. Both have a row for each sample."""
    width, is_text = output.shape[1], labels.dtype.kind == "U"
    if labels.shape[1] == width > 1 and not is_text:
        is_one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
        if not is_one_hot:
            return Truth(labels.astype(float))
        if classes and len(classes) != width:
            raise InputError(f"--classes has {len(classes)} names, and the model {width} classes. {_REMEDY}")
        return Truth(labels.argmax(axis=1), classes or [str(index) for index in range(width)])
    if labels.shape[1] != 1:
        raise InputError(
            f"Each sample has {labels.shape[1]} labels, and the model gives {width} numbers. "
            "Give a class, or a label for each number."
        )
    is_index = output.dtype.kind in "iu" and width == 1  # the model takes its own argmax
    if width == 1 and not (is_index or is_text or classes or np.isin(labels, (0, 1)).all()):
        return Truth(labels.astype(float))
    distinct, places = np.unique(labels[:, 0], return_inverse=True)
    names = [value if is_text else f"{float(value):.15g}" for value in distinct.tolist()]
    is_numbered = all(name.isdecimal() for name in names)
    count = max(width, 2)
    if is_index:
        count = len(classes) or (max(int(output.max()), *map(int, names)) + 1 if is_numbered else len(names))
    ordered, indices, note = _order(names, count, classes, is_numbered)
    return Truth(np.array(indices)[places], ordered, note)


def _order(
    names: list[str], count: int, classes: Sequence[str], is_numbered: bool
) -> tuple[Sequence[str], list[int], str]:
    """The classes, the index among them of each of `names`, and a note if their order is assumed."""
    folded = [name.casefold() for name in names]
    if classes:
        if len(set(classes)) != len(classes) or len(classes) != count:
            raise InputError(
                f"--classes has {len(set(classes))} names, and the model {count} classes. {_REMEDY}"
            )
        indices = {
            **{name.casefold(): i for i, name in enumerate(classes)},
            **{n: i for i, n in enumerate(classes)},
        }
        if all(name in indices for name in folded):
            return classes, [indices.get(name, indices[name.casefold()]) for name in names], ""
    if is_numbered and max(map(int, names)) < count <= 1 << 20:
        return classes or [str(index) for index in range(count)], [int(name) for name in names], ""
    for pair in _YES_AND_NO:
        if not classes and count == 2 and set(folded) <= set(pair):
            return pair, [pair.index(name) for name in folded], ""
    if classes or is_numbered or len(set(folded)) != count or len(names) != count:
        raise InputError(
            f"The model has {count} classes, and the labels are {', '.join(names)!r:.200}. {_REMEDY} "
            "For a regressor, give a label for each of its numbers."
        )
    note = f"Classes, in sorted order: {', '.join(names):.300}. If the model's differs, give --classes."
    return names, list(range(count)), note


def score(truth: Truth, output: np.ndarray, is_probability: bool) -> dict[str, Any]:
    if not truth.classes:
        return _regression(truth.values, output.astype(float))
    if output.shape[1] > 1:
        scores = _classification(truth, output.argmax(axis=1))
        if output.shape[1] == 2:
            scores["roc_auc"] = _roc_auc(truth.values, output[:, 1] - output[:, 0])
        return scores
    if output.dtype.kind in "iu":
        return _classification(truth, output[:, 0])
    area = {"roc_auc": _roc_auc(truth.values, output[:, 0])}
    if is_probability:
        return {**_classification(truth, (output[:, 0] >= 0.5).astype(int)), **area}
    # A logit divides the classes at 0, and a fit to 0 and 1 at a half. Nothing records which this is.
    at = {f"accuracy_at_{cut}": float(((output[:, 0] >= cut) == truth.values).mean()) for cut in (0, 0.5)}
    return {"kind": "classifier", **at, **area}


def _roc_auc(labels: np.ndarray, scores: np.ndarray) -> float | None:
    return float(metrics.roc_auc_score(labels, scores)) if 0 < labels.sum() < len(labels) else None


def _classification(truth: Truth, answers: np.ndarray) -> dict[str, Any]:
    present = np.unique(truth.values)
    precision, recall, f1, counts = metrics.precision_recall_fscore_support(
        truth.values, answers, labels=present, zero_division=0
    )
    scores = {
        "kind": "classifier",
        "accuracy": float((answers == truth.values).mean()),
        "balanced_accuracy": float(recall.mean()),
        "macro_f1": float(metrics.f1_score(truth.values, answers, average="macro", zero_division=0)),
        "classes": {
            truth.classes[index]: dict(zip(("samples", "precision", "recall", "f1"), values))
            for index, *values in zip(present, *(each.tolist() for each in (counts, precision, recall, f1)))
        },
    }
    if len(truth.classes) <= MOST_CLASSES_SHOWN:
        indices = range(len(truth.classes))
        scores["confusion"] = metrics.confusion_matrix(truth.values, answers, labels=indices).tolist()
    return scores


def _regression(labels: np.ndarray, output: np.ndarray) -> dict[str, Any]:
    error = output - labels
    spread, square = labels.var(axis=0), (error**2).mean(axis=0)
    scores = {
        "kind": "regressor",
        "mae": float(np.abs(error).mean()),
        "rmse": float(square.mean() ** 0.5),
        "bias": float(error.mean()),
        "max_error": float(np.abs(error).max()),
        "r2": float(1 - (square / spread).mean()) if spread.all() else None,
    }
    if labels.shape[1] == 1:
        return scores
    return {
        **scores,
        "columns": [_regression(*pair) for pair in zip(labels.T[..., None], output.T[..., None])],
    }
