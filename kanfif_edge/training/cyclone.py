"""KAN-FIF's samples, ranges and loss."""

import hashlib
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor
from tqdm import tqdm

from kanfif_edge.datasets.splits import TARGETS, read_splits, storm_mark
from kanfif_edge.errors import InputError
from kanfif_edge.files.settings import Settings, validate
from kanfif_edge.nets.checkpoint import Record
from kanfif_edge.nets.kanfif.config import KanFifConfig
from kanfif_edge.nets.kanfif.network import KanFif
from kanfif_edge.tasks.base import Arrays, Item, Skipped
from kanfif_edge.tasks.cyclone.layout import TRACK_FEATURES
from kanfif_edge.tasks.cyclone.observation import LARGEST_LABELS
from kanfif_edge.tasks.cyclone.ranges import POSSIBLE, Range, Ranges, read_ranges
from kanfif_edge.tasks.cyclone.task import CycloneTask
from kanfif_edge.training.family import Family, Split, Validation
from kanfif_edge.training.recipe import Recipe

_LABELS = dict(zip(TARGETS, ("wind", "RMW")))  # as ranges name them
_POSSIBLE = {name: span[:2] for name, span in POSSIBLE.items()} | {
    name: (0, LARGEST_LABELS[target]) for target, name in _LABELS.items()
}
_WIDEST = 1024


class _Data(Settings):
    rotations: bool = True  # train on each image's three quarter turns as well


class _Loss(Settings):
    wind_weight: float = Field(0.3, ge=0, le=1)  # RMW's is the rest


class _Tables(Settings):
    network: KanFifConfig
    data: _Data
    loss: _Loss

    @field_validator("network")
    @classmethod
    def _fits_in_memory(cls, config: KanFifConfig) -> KanFifConfig:
        for name, width in config.widths:
            if width > _WIDEST:
                raise ValueError(f"widths.{name} is over the limit of {_WIDEST}; narrow it")
        return config


class CycloneFamily(Family):
    def __init__(self, recipe: Recipe, data: Path) -> None:
        self._tables = validate(_Tables, recipe.model_dump(include=set(_Tables.model_fields)), "The recipe")
        splits = read_splits(data)
        described = splits.description
        kelvin, self._synthetic = (described.kelvin, described.synthetic) if described else (None, False)
        screen = _Screen(kelvin)
        (train, values), (valid, _) = screen.usable(splits.train), screen.usable(splits.val)
        self.rejected = [entry for entry in splits.skipped if entry.rejected] + screen.rejected
        if not train or not valid:
            first = "".join(f" {entry.source}: {entry.reason}" for entry in self.rejected[:1])
            raise InputError(
                f"{data} gives {len(train)} training and {len(valid)} validation windows. Give two storms "
                f"or more, each with labelled samples at three consecutive 3-hourly times.{first}"
            )
        self._storms = sorted(set(map(storm_mark, train + valid)))
        self._task = CycloneTask(_ranges(values, kelvin))
        spans = [getattr(self._task.ranges, name) for name in _LABELS.values()]
        self._low, self._width = np.array([(span.min, span.max - span.min) for span in spans]).T

        turned = {item.key for item in train if item.flags}  # the authors' folders hold their own copies
        turns = 4 if self._tables.data.rotations else 1
        self._samples = {
            "train": [(item, turn) for item in train for turn in range(1 if item.key in turned else turns)],
            "valid": [(item, 0) for item in valid],
        }
        self.sizes = {"train": len(self._samples["train"]), "valid": len(valid)}
        screen.digest.update(repr((len(train), kelvin, self._synthetic)).encode())
        self.fingerprint = screen.digest.hexdigest()

    def build_network(self) -> KanFif:
        return KanFif(self._tables.network)

    def read(self, split: Split, index: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        item, turn = self._samples[split][index]
        try:
            (track, image), _ = self._task.encode(_inputs(item))
        except InputError as error:
            raise InputError(f"{item.source} changed during training: {error}") from None
        labels = np.array([item.labels[target] for target in TARGETS])
        return track[0], np.rot90(image[0], turn, (1, 2)), (labels - self._low) / self._width

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        wind, rmw = (outputs - targets).abs().mean(0)
        weight = self._tables.loss.wind_weight
        return weight * wind + (1 - weight) * rmw

    def validate(self, outputs: np.ndarray, targets: np.ndarray) -> Validation:
        wind, rmw = np.abs(outputs - targets).mean(0) * self._width
        network = self._tables.network.model_dump()
        record = Record(
            task=self._task.record(), network=network, synthetic=self._synthetic, trained_on=self._storms
        )
        return Validation({"wind_mae_kt": wind, "rmw_mae_nmi": rmw}, record)


def _inputs(item: Item) -> Arrays:
    inputs = item.read()
    if inputs["image"].dtype == np.float16:  # NumPy casts these a value at a time
        inputs["image"] = torch.from_numpy(inputs["image"]).float().numpy()
    return inputs


class _Screen:
    """Reads every window once, so that a bad one is found before the first epoch and not hours into it."""

    def __init__(self, kelvin: list[Range] | None) -> None:
        self._checker = CycloneTask(read_ranges({**_POSSIBLE, "kelvin": kelvin}))
        self.rejected: list[Skipped] = []
        self.digest = hashlib.sha256()

    def usable(self, items: list[Item]) -> tuple[list[Item], dict[str, list[float]]]:
        """The good windows, and their values of each feature and label."""
        good = []
        values: dict[str, list[float]] = {name: [] for name in _POSSIBLE}
        for item in tqdm(items, "checking", unit="window", leave=False, disable=None):
            try:
                inputs = _inputs(item)
                (_, image), _ = self._checker.encode(inputs)
            except InputError as error:
                self.rejected.append(Skipped(item.source, str(error)))
                continue
            good.append(item)
            track = inputs["track"][0].tolist()
            labels = {name: item.labels[target] for target, name in _LABELS.items()}
            self.digest.update(repr((track, labels, item.flags, zlib.crc32(image.data))).encode())
            for name, steps in zip(TRACK_FEATURES, zip(*track)):
                values[name] += steps
            for name, label in labels.items():
                values[name].append(label)
        return good, values


def _ranges(values: dict[str, list[float]], kelvin: list[Range] | None) -> Ranges:
    spans = {}
    for name, seen in values.items():
        array = np.round(np.mod(seen, 360) if name == "lon" else seen, 4)
        low, high = float(array.min()), float(array.max())
        if low == high:
            low, high = max(low - 1, _POSSIBLE[name][0]), min(high + 1, _POSSIBLE[name][1])
        spans[name] = (low, high)
    return read_ranges({**spans, "kelvin": kelvin})
