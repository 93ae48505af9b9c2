"""The training loop of every task."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from kanfif_edge.nets.checkpoint import read_record
from kanfif_edge.training.family import open_family
from kanfif_edge.training.processes import join_processes
from kanfif_edge.training.recipe import Recipe
from kanfif_edge.training.run_folder import BEST, History, RunFolder, locked
from kanfif_edge.training.trainer import Trainer

log = logging.getLogger(__name__)

_CUDA_WORKERS = 4  # on a CPU, readers would only take cores from the network
_REDRAW_SECONDS = 30


class Outcome(NamedTuple):
    best: Path
    history: History
    best_epoch: int  # counted from 1
    rejected: int  # bad files that were left out
    synthetic: bool


def train(recipe: Recipe, data: Path, out: Path, device: str = "auto", workers: int | None = None) -> Outcome:
    """Trains in the folder `out`, or resumes the same run there. `workers` are processes that read data."""
    processes, settings = join_processes(device), recipe.training
    if workers is None:
        workers = _CUDA_WORKERS if processes.device.type == "cuda" else 0
    family = open_family(recipe, data)
    for skipped in family.rejected:
        log.warning("%s is left out: %s", skipped.source, skipped.reason)
    trainer = Trainer(family, settings, processes, workers)
    folder = RunFolder(out, recipe, family.fingerprint)

    with ExitStack() as held:

        def claim_folder() -> Mapping[str, Any] | None:
            held.enter_context(locked(out))
            return folder.resume()

        checkpoint = processes.from_leader(claim_folder)
        log.info(
            "Training %s parameters on %s%s, with %s training and %s validation samples.",
            f"{sum(parameter.numel() for parameter in trainer.network.parameters()):,}",
            processes.device.type,
            f" in {processes.count} processes" if processes.count > 1 else "",
            *(f"{family.sizes[split]:,}" for split in ("train", "valid")),
        )
        history: History = []
        record = None
        if checkpoint:
            trainer.restore(checkpoint)
            history, record = checkpoint["run"]["history"], read_record(checkpoint, out)
            log.info("Resuming after epoch %d.", len(history))

        drawn_at = time.monotonic()
        while len(history) < settings.epochs:
            if len(history) - folder.best_epoch(history) >= settings.stop_after:
                log.info("Stopped early: %d epochs gave no lower validation loss.", settings.stop_after)
                break
            row, (_, record) = trainer.run_epoch(len(history) + 1)
            history.append(row)
            if processes.leads:
                folder.save(trainer.network, record, history, **trainer.state())
                log.info(
                    "%s", _describe(history, settings.epochs, record.synthetic, folder.best_epoch(history))
                )
                if time.monotonic() - drawn_at > _REDRAW_SECONDS:
                    folder.draw_curves(history, record.synthetic)
                    drawn_at = time.monotonic()
        synthetic = bool(record and record.synthetic)
        processes.from_leader(lambda: folder.draw_curves(history, synthetic))
    return Outcome(out / BEST, history, folder.best_epoch(history), len(family.rejected), synthetic)


def _describe(history: History, epochs: int, synthetic: bool, best: int) -> str:
    values = [f"{name} {value:.4g}" for name, value in history[-1].items() if name != "epoch"]
    marks = ["(synthetic)"] * synthetic + ["best"] * (best == len(history))
    return "  ".join([f"epoch {len(history)}/{epochs}", *values, *marks])
