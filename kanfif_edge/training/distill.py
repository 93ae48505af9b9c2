"""Replaces KAN-FIF's LSTM branch by KAN(15->128->32), fitted to that branch's own outputs."""

import copy
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from kanfif_edge.bundle.manifest import Error, errors_of
from kanfif_edge.datasets.splits import storms_of
from kanfif_edge.errors import InputError
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.nets.kan.basis import even_cubic_basis
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.nets.kanfif.config import Widths
from kanfif_edge.nets.kanfif.network import KanFif, PastBranch
from kanfif_edge.nets.reference import record_reference
from kanfif_edge.tasks.agreement import compare
from kanfif_edge.tasks.base import Arrays, Item, Task
from kanfif_edge.tasks.cyclone.task import CycloneTask
from kanfif_edge.training.tracks import practice_tracks

log = logging.getLogger(__name__)

_MOST_FITTED, _MOST_MEASURED = 1024, 128  # real windows
_TRACKS = 16384
_STEPS, _BATCH, _PEAK_RATE = 800, 128, 0.01
_RIDGE = 1e-6  # keeps the weights small enough for FP16


def flatten_temporal(trained: TrainedModel, data: Path | None) -> tuple[TrainedModel, dict[str, Error]]:
    """The flattened model, and its error against `trained` on windows that it was not fitted to."""
    teacher, task = trained.module, trained.task
    if not (
        isinstance(teacher, KanFif) and isinstance(task, CycloneTask) and teacher.config.temporal == "lstm"
    ):
        raise InputError("This model has no LSTM to flatten. Leave out --temporal flatten.")
    if data is None:
        raise InputError(
            "--temporal flatten is inexact, so it is fitted to and measured on samples. "
            "Give a folder of them with --data DIR, or leave out --temporal for an exact conversion."
        )
    fitted, held_out = _divide([entry for entry in task.scan(data).entries if isinstance(entry, Item)])
    measured = [inputs for inputs, _ in _readable(task, held_out, _MOST_MEASURED)]
    if not measured:
        raise InputError(f"{data} holds no usable window to measure the error on. Name a folder of samples.")
    seen = [track for _, track in _readable(task, fitted, _MOST_FITTED)]
    log.info("Distilling the LSTM on %d windows, and measuring on %d others.", len(seen), len(measured))

    student = copy.deepcopy(teacher)
    widths = teacher.config.widths.model_copy(update={"past_hidden": Widths().past_hidden})
    student.config = teacher.config.model_copy(
        update={"temporal": "flatten", "past": "kan", "widths": widths}
    )
    tracks = torch.from_numpy(practice_tracks(task.ranges, seen, _TRACKS))
    with _reproducibly():
        student.shared_lstm = PastBranch(student.config)
        _imitate(student.shared_lstm, teacher.shared_lstm, tracks)
    flattened = replace(trained, module=student.eval())

    inputs = {name: np.concatenate([each[name] for each in measured]) for name in task.inputs}
    actual, expected = (record_reference(model, inputs).outputs for model in (flattened, trained))
    errors = compare(actual, expected, dict.fromkeys(task.outputs, np.inf))
    return flattened, errors_of(errors)


def _divide(items: list[Item]) -> tuple[list[Item], list[Item]]:
    """Alternate storms or, of only a few, alternate windows. A rotated copy has its original's track."""
    windows = list({item.key: item for item in reversed(items)}.values())[::-1]
    storms = storms_of(windows)
    ordered = sorted(set(storms))
    if len(ordered) < 4:
        return windows[1::2], windows[::2]
    held_out = set(ordered[::2])
    return (
        [item for item, storm in zip(windows, storms) if storm not in held_out],
        [item for item, storm in zip(windows, storms) if storm in held_out],
    )


def _readable(task: Task, items: list[Item], most: int) -> Iterator[tuple[Arrays, np.ndarray]]:
    """The inputs and scaled tracks of up to `most` windows, evenly spread."""
    for item in items[:: math.ceil(len(items) / most) or 1]:
        try:
            inputs = item.read()
            (track, _), _ = task.encode(inputs)
        except InputError as error:
            log.warning("%s is left out of the distillation: %s", item.source, error)
        else:
            yield inputs, track[0]


@contextmanager
def _reproducibly() -> Iterator[None]:
    """Seeded, and on one thread, since threads change the order of sums."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(0)
            yield
    finally:
        torch.set_num_threads(threads)


def _imitate(student: PastBranch, teacher: nn.Module, tracks: Tensor) -> None:
    with torch.no_grad():
        wanted = torch.cat([teacher(part) for part in tracks.split(1024)])
    # Descent only has to shape the first layer, so it aims at targets of a size that suits it.
    standard = (wanted - wanted.mean(0)) / wanted.var(0).mean().sqrt().clamp(min=1e-6)
    optimizer = torch.optim.Adam(student.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _PEAK_RATE, _STEPS)
    for rows in torch.randint(len(tracks), (_STEPS, _BATCH)):
        optimizer.zero_grad()
        nn.functional.mse_loss(student(tracks[rows]), standard[rows]).backward()
        optimizer.step()
        schedule.step()
    _solve_last_layer(student, tracks, wanted)


@torch.no_grad()
def _solve_last_layer(student: PastBranch, tracks: Tensor, wanted: Tensor) -> None:
    """A spline layer is linear in its weights, so least squares gives the best ones."""
    first, last = (layer for layer in student.modules() if isinstance(layer, SplineLayer))
    gram, moments = torch.zeros(()).double(), torch.zeros(()).double()
    for part, targets in zip(tracks.split(1024), wanted.split(1024)):
        hidden = first(part.flatten(1))
        terms = [last.activation(hidden).unsqueeze(-1), even_cubic_basis(hidden, last.grid)]
        features = torch.cat(terms, -1).flatten(1).double()
        gram, moments = gram + features.T @ features, moments + features.T @ targets.double()
    gram.diagonal().add_(_RIDGE * len(tracks))
    weights = torch.linalg.solve(gram, moments).T.unflatten(1, (last.in_features, -1))
    last.base_weight.copy_(weights[..., 0])
    last.spline_weight.copy_(weights[..., 1:])
    last.spline_scaler.fill_(1)
