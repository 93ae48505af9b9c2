"""`eval` for the on-board model: from frames alone and with late bulletins, beside the bulletins alone."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kanfif_edge.datasets.onboard import described, is_synthetic, lives
from kanfif_edge.errors import InputError
from kanfif_edge.evaluation.contenders import Contender
from kanfif_edge.evaluation.cyclone.scores import Scorer
from kanfif_edge.evaluation.onboard.baselines import LATEST, REGRESSION, baselines
from kanfif_edge.evaluation.onboard.charts import charts_of
from kanfif_edge.evaluation.onboard.series import BULLETIN_STEP_KT, bulletins_from, was_learnt
from kanfif_edge.report.findings import Findings, Table, synthetic_notes
from kanfif_edge.tasks.base import Prediction
from kanfif_edge.tasks.onboard.bulletins import Bulletins
from kanfif_edge.tasks.onboard.frames import Frame, list_frames
from kanfif_edge.tasks.onboard.task import WINDS, FrameRun, OnboardTask

_USUAL_DELAY, _LONGEST_DELAY = 12.0, 60
_WORST = 5
_FEWEST_FOR_A_VERDICT = 3  # storms

Winds = dict[str, np.ndarray]  # by method: each frame's wind and, if it has one, its interval's ends


def evaluate(
    contenders: Sequence[Contender],
    data: Path,
    train: Path | None = None,
    bulletin_delay: float = _USUAL_DELAY,
) -> Findings:
    """Scores the test split of `data` or, if it has none, the storms that are new to the models."""
    if not 0 <= bulletin_delay <= _LONGEST_DELAY:
        raise InputError(f"--bulletin-delay is {bulletin_delay:g}. Give 0 to {_LONGEST_DELAY} hours.")
    listed, faults = list_frames(data, labelled=True)
    problems = described(faults)
    manifests = [contender.model.bundle.manifest for contender in contenders]
    marks = [mark for manifest in manifests for mark in manifest.trained_on]
    learnt = {storm for storm, at in lives(listed) if was_learnt(listed[at[0]], marks)}
    is_new = [storm not in learnt for storm, at in lives(listed) for _ in at]
    marked = list(zip(listed, is_new))
    tested = [(frame, new) for frame, new in marked if frame.split == "test"] or marked
    is_held_out = any(new for _, new in tested)
    chosen = [frame for frame, new in tested if new or not is_held_out]

    late = f"bulletins {bulletin_delay:g} h late"
    frames, winds = _run(contenders, chosen, bulletin_delay, late, problems)
    if not frames:
        raise InputError(" ".join([f"{data} has no usable frame with a wind_kt to score.", *problems[:3]]))
    taken = {frame.storm for frame in chosen}
    others = list_frames(train, labelled=True)[0] if train else listed
    others = [frame for frame in others if frame.storm not in taken and "wind_kt" in frame.labels]
    winds |= {name: wind[:, None] for name, wind in baselines(frames, others, bulletin_delay).items()}

    synthetic = synthetic_notes(is_synthetic(data), any(manifest.synthetic for manifest in manifests))
    ours = f"{contenders[0].label}, {late}"
    scores = _Scores(frames, winds)
    doubt = "" if is_held_out else "the model learnt from these storms"
    if synthetic:
        doubt = "these scores are synthetic"
    verdict, sentence = scores.verdict(ours, late, doubt)
    storms = scores.by_storm(ours)
    worst = ", ".join(f"{each['storm']} ({each['mae'][ours]:.1f} kt)" for each in storms[:3])
    notes = [sentence, f"Worst storms, by mean error: {worst}.", *synthetic]
    if not is_held_out:
        notes.append("NOT HELD OUT: the model learnt from these storms, so it will do worse on others.")
    elif len(chosen) < len(tested):
        notes.append(
            f"{len(tested) - len(chosen):,} frames are left out, since a model learnt from their storms."
        )
    notes.append(
        f"Bulletins here are true winds every 6 hours, rounded to {BULLETIN_STEP_KT} kt. Real ones err more."
    )
    if REGRESSION not in winds:
        notes.append("There are too few storms to fit the regression on bulletins. Give more with --train.")
    groups = scores.groups()
    titles = {"all_frames": "All frames", "with_a_bulletin": "Frames by which a bulletin had arrived"}
    tables = [
        _worst_table(storms[:_WORST], ours),
        *(_table(titles[key], rows) for key, rows in groups.items() if rows),
    ]
    summary = {
        "task": "onboard",
        "verdict": verdict,
        "synthetic": bool(synthetic),
        "held_out": is_held_out,
        "bulletin_delay_hours": bulletin_delay,
        **groups,
        "by_storm": storms,
    }
    charts = partial(charts_of, frames, winds, ours, [each["storm"] for each in storms])
    return Findings(f"On-board wind on {data}", notes, tables, summary, problems, charts)


def _run(
    contenders: Sequence[Contender], frames: Sequence[Frame], delay: float, late: str, problems: list[str]
) -> tuple[list[Frame], Winds]:
    """The labelled frames that every contender could judge, and their winds as `predict` gives them."""
    winds: Winds = {}
    rejected, received = {}, Bulletins(bulletins_from(frames, delay))
    for contender in contenders:
        task = contender.model.task
        assert isinstance(task, OnboardTask)
        runs = {
            f"{contender.label}, no bulletin": FrameRun(task, frames, None),
            f"{contender.label}, {late}": FrameRun(task, frames, received),
        }
        items = next(iter(runs.values())).items
        winds |= {name: np.full((len(frames), len(WINDS)), np.nan) for name in runs}
        for at, (item, alone) in enumerate(zip(items, contender.run(items))):
            if not isinstance(alone, Prediction):
                rejected[at] = f"{item.source}: {alone}"
                continue
            for name, run in runs.items():
                result = run.follow(item, alone)
                winds[name][at] = [result[column][0] for column in WINDS]
    problems += rejected.values()
    kept = [at for at, frame in enumerate(frames) if at not in rejected and "wind_kt" in frame.labels]
    return [frames[at] for at in kept], {name: values[kept] for name, values in winds.items()}


class _Scores:
    def __init__(self, frames: Sequence[Frame], winds: Winds) -> None:
        self._winds, self._truth = winds, np.array([frame.labels["wind_kt"] for frame in frames])
        self._storms = np.array([str(storm) for storm, at in lives(frames) for _ in at])
        self._errors = {name: values[:, :1] - self._truth[:, None] for name, values in winds.items()}
        self._aided = np.isfinite(winds[LATEST][:, 0])

    def groups(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Each method's scores over all frames, and over those on which all methods can be compared."""
        every = np.ones(len(self._truth), bool)
        models = [name for name in self._winds if name not in (LATEST, REGRESSION)]
        return {
            "all_frames": {name: self._of(name, every) for name in models},
            "with_a_bulletin": {
                name: self._of(name, self._aided) for name in self._winds if self._aided.any()
            },
        }

    def _of(self, name: str, within: np.ndarray) -> dict[str, Any]:
        scorer, truth = Scorer(self._storms[within]), self._truth[within]
        _, *ends = self._winds[name][within].T
        coverage = float(((ends[0] <= truth) & (truth <= ends[1])).mean()) if ends else None
        counts = {"frames": scorer.windows, "storms": scorer.storms}
        return {**counts, **scorer.scores(self._errors[name][within])["wind_kt"], "coverage": coverage}

    def verdict(self, ours: str, late: str, doubt: str) -> tuple[str, str]:
        """Against the better of the baselines, by the 95% interval of the difference over storms."""
        if not self._aided.any():
            return "cannot tell", "Cannot tell: no storm lasts until its first bulletin arrives."
        errors = {name: values[self._aided] for name, values in self._errors.items()}
        maes = {name: float(np.abs(values).mean()) for name, values in errors.items()}
        rival = min(maes.keys() & {LATEST, REGRESSION}, key=maes.__getitem__)
        figures = f"With {late}, its mean error is {maes[ours]:.1f} kt. "
        figures += f"That of the {rival} is {maes[rival]:.1f}."
        scorer = Scorer(self._storms[self._aided])
        if not doubt and scorer.storms < _FEWEST_FOR_A_VERDICT:
            doubt = "there are too few storms"
        if not doubt:
            low, high = scorer.difference(errors[ours], errors[rival])["wind_kt"]["mae_interval"]
            if not low <= 0 <= high:
                verdict = "better" if high < 0 else "worse"
                return verdict, f"{verdict.capitalize()} than the bulletins alone. {figures}"
            doubt = f"over {scorer.storms} storms the difference could be chance"
        return "cannot tell", f"Cannot tell whether it beats the bulletins alone: {doubt}. {figures}"

    def by_storm(self, ours: str) -> list[dict[str, Any]]:
        """Worst first."""
        storms: list[dict[str, Any]] = []
        for storm in np.unique(self._storms).tolist():
            within = self._storms == storm
            errors = {
                name: values[within & np.isfinite(values[:, 0])] for name, values in self._errors.items()
            }
            storms.append(
                {
                    "storm": storm,
                    "frames": int(within.sum()),
                    "peak_kt": float(self._truth[within].max()),
                    "estimated_peak_kt": float(self._winds[ours][within, 0].max()),
                    "mae": {name: float(np.abs(each).mean()) for name, each in errors.items() if each.size},
                }
            )
        return sorted(storms, key=lambda each: -each["mae"][ours])


def _worst_table(storms: Sequence[Mapping[str, Any]], ours: str) -> Table:
    rows = [
        [
            each["storm"],
            f"{each['mae'][ours]:.1f}",
            f"{each['peak_kt']:.0f}",
            f"{each['estimated_peak_kt']:.0f}",
        ]
        for each in storms
    ]
    return Table(f"Worst storms of {ours}, in kt", ["storm", "MAE", "peak", "estimated"], rows)


def _table(title: str, scores: Mapping[str, Mapping[str, Any]]) -> Table:
    counts = "".join(
        f": frames {each['frames']:,}, storms {each['storms']}" for each in list(scores.values())[:1]
    )
    rows = [
        [
            name,
            *(f"{each[metric]:.1f}" for metric in ("mae", "rmse", "bias")),
            "-" if each["coverage"] is None else f"{each['coverage']:.0%}",
        ]
        for name, each in scores.items()
    ]
    return Table(f"{title}{counts}", ["kt", "MAE", "RMSE", "bias", "in 80% interval"], rows)
