"""The tornado detectors' part of the training loop."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from kanfif_edge.datasets.tornado.folder import Listing, Sample, hold_out, labels_of, list_files
from kanfif_edge.errors import InputError
from kanfif_edge.evaluation.tornado.scores import best_threshold, score
from kanfif_edge.files.settings import Settings, validate
from kanfif_edge.nets.checkpoint import Record
from kanfif_edge.nets.kan.rbf import RbfLayer
from kanfif_edge.nets.tornado.network import TornadoConfig, build_tornado_net
from kanfif_edge.tasks.base import Skipped
from kanfif_edge.tasks.tornado.layout import Pipeline
from kanfif_edge.tasks.tornado.netcdf import read_frame
from kanfif_edge.tasks.tornado.task import TornadoTask
from kanfif_edge.training.family import Family, Split, Validation
from kanfif_edge.training.recipe import Recipe
from kanfif_edge.training.tornado import imbalance
from kanfif_edge.training.tornado.augment import augment

log = logging.getLogger(__name__)

_STEADY_BATCHES = 10  # batch norm's usual momentum is the inverse


class DataSettings(Settings):
    pipeline: Pipeline = "v2"
    augment: bool | None = None  # by default, in V2 only
    validation_share: float = Field(0.15, gt=0, le=0.5)  # of the training split, if there is no val split
    tomek_links: bool = False
    oversample: float = Field(0, ge=0, le=1)  # tornadic samples for each other one, in an epoch


def read_tables(recipe: Recipe) -> tuple[TornadoConfig, DataSettings, imbalance.LossSettings]:
    return (
        validate(TornadoConfig, recipe.network, "[network]"),
        validate(DataSettings, recipe.data, "[data]"),
        validate(imbalance.LossSettings, recipe.loss, "[loss]"),
    )


class TornadoFamily(Family):
    def __init__(self, recipe: Recipe, data: Path) -> None:
        network, self._data, self._loss = read_tables(recipe)
        self._network = network.model_dump(mode="json")
        self._task = TornadoTask(self._data.pipeline)
        self._augments = self._data.pipeline == "v2" if self._data.augment is None else self._data.augment

        listing = list_files(data)
        self._synthetic = listing.synthetic
        for_validation, for_testing = (listing.splits.get(split, []) for split in ("val", "test"))
        train, lost_in_train = _usable(listing, listing.for_training(), [*for_validation, *for_testing])
        valid, lost_in_valid = _usable(listing, for_validation, for_testing)
        unplaced = listing.splits.get("", []) if len(listing.splits) > 1 else []
        reason = "It has no split. Add it to the catalog, or move it to a train or test folder."
        self.rejected = [*lost_in_train, *lost_in_valid, *(Skipped(name, reason) for name in unplaced)]
        if not train:
            example = "".join(f" {each.source}: {each.reason}" for each in self.rejected[:1])
            raise InputError(f"{data} has no usable training sample. Give it a train split.{example}")
        if not valid:
            train, valid = hold_out(train, self._data.validation_share)
        self._root, self._samples = listing.root, {"train": train, "valid": valid}
        self.fingerprint = listing.fingerprint([sample.source for sample in [*train, *valid]])
        self._require_both_classes()
        if self._data.tomek_links:
            kept = imbalance.without_tomek_links(labels_of(train), partial(self._radar, "train"))
            log.info("Tomek links remove %d of %d training samples.", len(train) - len(kept), len(train))
            self._samples["train"] = [train[index] for index in kept]
            self._require_both_classes()
        self.sizes = {"train": len(self._samples["train"]), "valid": len(valid)}
        self._labels = labels_of(self._samples["train"])
        drawn = self._labels[self.draw(np.random.default_rng(0))]
        weight = self._loss.tornado_weight
        self._tornado_weight = float((~drawn).sum() / drawn.sum() if weight == "balanced" else weight)

    def build_network(self) -> nn.Module:
        network = build_tornado_net(self._network, self._task)
        for layer in network.modules():
            if isinstance(layer, RbfLayer) and self._loss.spline_l2:
                weight = layer.spline_linear.weight
                weight.register_hook(partial(_with_l2, weight, self._loss.spline_l2))
            elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.register_forward_pre_hook(_average_first_batches)
        # Convolutions and pooling train faster in this layout, on CPUs and GPUs alike.
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(imbalance.oversampled(self._labels, self._data.oversample, rng))

    def read(self, split: Split, index: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        radar = self._radar(split, index)
        if split == "train" and self._augments:
            radar = augment(radar, rng)
        return radar, np.array([self._samples[split][index].header.tornadic], np.float32)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self._loss.kind == "tversky":
            return imbalance.tversky_loss(outputs, targets, self._loss.tversky_beta)
        return imbalance.weighted_cross_entropy(outputs, targets, self._tornado_weight)

    def validate(self, outputs: np.ndarray, targets: np.ndarray) -> Validation:
        labels, probability = targets[:, 0] > 0, self._task.decode([outputs[:, 0]], [])["probability"]
        task = TornadoTask(self._data.pipeline, best_threshold(labels, probability))
        scores = score(labels, task.decode([outputs[:, 0]], []))
        shown = {"roc_auc": scores.roc_auc or 0.0, "f1": scores.f1 or 0.0, "threshold": task.threshold}
        return Validation(shown, Record(task=task.record(), network=self._network, synthetic=self._synthetic))

    def _radar(self, split: Split, index: int) -> np.ndarray:
        path = self._root / self._samples[split][index].source
        try:
            return self._task.encode(read_frame(path))[0][0][0]
        except InputError as error:
            raise InputError(f"{path} changed during training: {error}") from None

    def _require_both_classes(self) -> None:
        for split, samples in self._samples.items():
            tornadic = labels_of(samples).sum()
            if tornadic in (0, len(samples)):
                raise InputError(
                    f"{tornadic} of the {len(samples)} samples in the {split} split of {self._root} are "
                    "tornadic. Give it samples with and without a tornado."
                )


def _usable(listing: Listing, names: list[str], held_out: list[str]) -> tuple[list[Sample], list[Skipped]]:
    """Reads every file once, so that a bad one is found before the first epoch and not hours into it."""
    labelled, unlabelled = listing.labelled(names, held_out)
    samples, damaged, _ = listing.readable(labelled)
    return samples, unlabelled + damaged


def _with_l2(weight: Tensor, strength: float, gradient: Tensor) -> Tensor:
    """Adds an L2 penalty to the gradient. It stays out of the loss, so that losses compare across heads."""
    return gradient + 2 * strength * weight.detach()


def _average_first_batches(layer: nn.BatchNorm1d | nn.BatchNorm2d, inputs: object) -> None:
    """Makes batch norm's running statistics the plain mean of its first batches.

    Otherwise its initial values linger for some 50 batches, and spoil a small run's validation.
    """
    if layer.training and layer.num_batches_tracked is not None:
        layer.momentum = 1 / min(int(layer.num_batches_tracked) + 1, _STEADY_BATCHES)
