"""The on-board model's samples and loss."""

import hashlib
import logging
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from kanfif_edge.datasets.onboard import is_synthetic, lives, readable, with_splits
from kanfif_edge.errors import InputError
from kanfif_edge.evaluation.onboard.series import hours_of, storm_marks
from kanfif_edge.files.settings import validate
from kanfif_edge.nets.checkpoint import Record
from kanfif_edge.nets.onboard import OnboardConfig, build_onboard_net
from kanfif_edge.tasks.onboard.frames import Frame, list_frames
from kanfif_edge.tasks.onboard.task import OnboardSettings, OnboardTask, View, grey_source, latitudes
from kanfif_edge.tasks.onboard.tracking import Tracking
from kanfif_edge.training.family import Family, Split, Validation
from kanfif_edge.training.onboard.augment import Jitter, jittered, plain, stored_side, to_store
from kanfif_edge.training.onboard.calibration import rescaled
from kanfif_edge.training.recipe import Recipe

log = logging.getLogger(__name__)

_EXTRAS: tuple[Literal["rmw_nmi", "pressure_hpa"], ...] = ("rmw_nmi", "pressure_hpa")
_TREND_FROM, _TREND_TO = -6, 12  # hours from the frame
_SIDE_WEIGHT = 0.25  # in the loss, of each output but the wind
_SQUARED_WITHIN = 0.3  # scaled errors below this count by their square
_FEWEST_TO_CALIBRATE = 3  # storms
_OWN_VALIDATION = 128  # frames


class _Data(View):
    jitter: Jitter = Jitter()
    calibrated: bool = False  # whether the kelvin and width given for grey pictures are known, not estimated


class _Network(OnboardConfig):
    tracking: Tracking = Tracking()


class OnboardFamily(Family):
    def __init__(self, recipe: Recipe, data: Path) -> None:
        self._data = validate(_Data, recipe.data, "[data]")
        self._network = validate(_Network, recipe.network, "[network]")
        if recipe.loss:
            raise InputError("The on-board model has no [loss] settings. Remove that table.")
        view = View(**self._data.model_dump(include=set(View.model_fields)))
        listed, faults = list_frames(data, labelled=True)
        wanted = [each for each in with_splits(listed) if each.split != "test" and "wind_kt" in each.labels]

        # Decoded once into a nameless file, so that memory does not grow with the data.
        shape = max(len(wanted), 1), len(view.bands), stored_side(view), stored_side(view)
        with tempfile.TemporaryFile() as store:
            self._stored = np.memmap(store, np.int16, "w+", shape=shape)
        self._frames: list[Frame] = []
        southern = {
            (each.storm, each.time) for each, lat in zip(listed, latitudes(listed)) if lat and lat < 0
        }
        sources, digest = set(), hashlib.sha256()
        for frame, kelvin in readable(wanted, OnboardTask(OnboardSettings(view=view)), faults):
            northern = kelvin[:, ::-1] if (frame.storm, frame.time) in southern else kelvin
            stored = to_store(northern, frame.width_deg, view)
            self._stored[len(self._frames)] = stored
            self._frames.append(frame)
            sources.add(grey_source(frame, kelvin.shape[-1]))
            digest.update(
                repr((frame.storm, frame.time, frame.labels, frame.split, zlib.crc32(stored.data))).encode()
            )
        self.rejected, self.fingerprint, self._synthetic = faults, digest.hexdigest(), is_synthetic(data)

        splits = np.array([frame.split for frame in self._frames])
        train, valid = np.flatnonzero(splits == "train"), np.flatnonzero(splits == "val")
        if len(train) < 2:
            first = "".join(f" {fault.source}: {fault.reason}" for fault in faults[:1])
            raise InputError(f"{data} gives {len(train)} training frames with a wind_kt. Give more.{first}")
        self._held_out = [self._frames[index] for index in valid]
        if not self._held_out:
            log.warning("No storm is in the val split, so the validation scores are of training frames.")
            valid = train[:: -(-len(train) // _OWN_VALIDATION)]
        self._indices = {"train": train, "valid": valid}
        self.sizes = {"train": len(train), "valid": len(valid)}

        labels = [self._frames[index].labels for index in train]
        self._task = OnboardTask(
            OnboardSettings(
                view=view,
                extras=tuple(name for name in _EXTRAS if any(name in each for each in labels)),
                tracking=self._network.tracking,
                strongest_kt=max(each["wind_kt"] for each in labels),
                estimated_sources=None
                if self._data.calibrated or None in sources
                else sorted(filter(None, sources)),
            )
        )
        self._targets = (
            _labels(self._frames, self._task.config.extras) - self._task.middles
        ) / self._task.units

    def _config(self) -> dict[str, object]:
        return self._network.model_dump(mode="json", exclude={"tracking"})

    def build_network(self) -> nn.Module:
        return build_onboard_net(self._config(), self._task)

    def read(self, split: Split, index: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        at, view = self._indices[split][index], self._task.view
        stored = self._stored[at]
        frame = jittered(stored, view, self._data.jitter, rng) if split == "train" else plain(stored, view)
        return frame, self._targets[at]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # A missing label teaches nothing.
        targets = torch.where(targets.isnan(), outputs.detach(), targets)
        errors = nn.functional.smooth_l1_loss(outputs, targets, reduction="none", beta=_SQUARED_WITHIN)
        by_output = errors.mean(0)
        return by_output[0] + _SIDE_WEIGHT * by_output[1:].sum()

    def validate(self, outputs: np.ndarray, targets: np.ndarray) -> Validation:
        task = self._task
        errors = np.ma.masked_invalid(np.abs(outputs - targets) * task.units).mean(0)
        scores = {
            f"{name}_mae": error for name, error in zip(task.estimates, errors) if error is not np.ma.masked
        }
        if len(list(lives(self._held_out))) >= _FEWEST_TO_CALIBRATE:
            tracking = rescaled(task.config.tracking, self._held_out, outputs * task.units + task.middles)
            task = OnboardTask(task.config.model_copy(update={"tracking": tracking}))
        record = Record(
            task=task.record(),
            network=self._config(),
            synthetic=self._synthetic,
            trained_on=sorted(set(storm_marks(self._frames))),
        )
        return Validation(scores, record)


def _labels(frames: Sequence[Frame], extras: Sequence[str]) -> np.ndarray:
    """Each frame's wind, the wind's change around it, and its extras, with NaN for what is not known."""
    labels = np.array(
        [[each.labels.get(name, np.nan) for name in ("wind_kt", "", *extras)] for each in frames]
    )
    for _, at in lives(frames):
        hours, winds = hours_of([frames[index].time for index in at]), labels[at, 0]
        before, after = (
            np.interp(hours + lead, hours, winds, np.nan, np.nan) for lead in (_TREND_FROM, _TREND_TO)
        )
        labels[at, 1] = after - before
    return labels
