"""A run's output folder: last.pth to resume from, best.pth to convert, and the loss curves."""

import csv
import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from kanfif_edge.errors import InputError
from kanfif_edge.files.atomic import atomic_file, remove_drafts
from kanfif_edge.files.settings import validate
from kanfif_edge.nets.checkpoint import Record, read_record, save_checkpoint
from kanfif_edge.nets.state import read_checkpoint
from kanfif_edge.training.recipe import Recipe

BEST, LAST, HISTORY, CURVES = _FILES = "best.pth", "last.pth", "history.csv", "loss.png"

History = list[dict[str, float]]  # a row for each epoch


@contextmanager
def locked(path: Path) -> Iterator[None]:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Name a folder for the run's checkpoints.")
    path.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is training in {path}. Wait, or choose another folder.") from None
        yield
    finally:
        os.close(descriptor)


class RunFolder:
    """Saves and resumes one run. Only the process that holds the folder `locked` may use it."""

    def __init__(self, path: Path, recipe: Recipe, fingerprint: str) -> None:
        self.path, self._fingerprint = path, fingerprint
        self._keeps_last = recipe.training.schedule == "cosine"
        self._recipe = _identity(recipe)

    def best_epoch(self, history: History) -> int:
        """The epoch in best.pth, counted from 1; 0 before any.

        It is the first with the lowest validation loss. Under the cosine schedule it is the latest, since a
        few validation storms are too noisy to overrule a schedule that ends at its best.
        """
        if not history or self._keeps_last:
            return len(history)
        return int(min(history, key=lambda row: row["valid_loss"])["epoch"])

    def resume(self) -> Mapping[str, Any] | None:
        """The last checkpoint, if this same run wrote one. Refuses to touch any other run's files."""
        taken = [name for name in _FILES if (self.path / name).exists()]
        checkpoint = read_checkpoint(self.path / LAST) if LAST in taken else {}
        if taken:
            read_record(checkpoint, self.path / LAST)
            self._require_same_run(checkpoint.get("run"), taken)
            self._finish_saving(checkpoint["run"]["history"])
        remove_drafts(self.path)
        return checkpoint or None

    def _require_same_run(self, run: Any, taken: list[str]) -> None:
        remedy = "Choose another output folder, or remove that one to start again."
        if not isinstance(run, Mapping) or not {"recipe", "data", "history"} <= run.keys():
            raise InputError(f"{self.path} holds {', '.join(taken)}, but no run to resume. {remedy}")
        changes = "; ".join(_differences(_identity(validate(Recipe, run["recipe"], self.path)), self._recipe))
        if changes:
            raise InputError(f"{self.path} holds a run of another recipe ({changes}). {remedy}")
        if run["data"] != self._fingerprint:
            raise InputError(f"{self.path} holds a run on other data. {remedy}")
        if BEST not in taken and self.best_epoch(run["history"]) < len(run["history"]):
            raise InputError(
                f"{self.path} has lost its {BEST}, from an earlier epoch. Put it back, or choose another "
                "output folder."
            )

    def save(self, network: nn.Module, record: Record, history: History, **trainer_state: Any) -> None:
        save_checkpoint(
            self.path / LAST,
            network,
            record,
            epoch=len(history),
            train_losses=[row["train_loss"] for row in history],
            valid_losses=[row["valid_loss"] for row in history],
            run={"recipe": self._recipe, "data": self._fingerprint, "history": history},
            **trainer_state,
        )
        self._finish_saving(history)

    def _finish_saving(self, history: History) -> None:
        """Writes best.pth and the history. They follow from last.pth, so `resume` can redo them."""
        if self.best_epoch(history) == len(history):
            with atomic_file(self.path / BEST) as draft:
                shutil.copyfile(self.path / LAST, draft)
        with atomic_file(self.path / HISTORY) as draft, draft.open("w", newline="") as stream:
            writer = csv.DictWriter(stream, list(history[0]))
            writer.writeheader()
            writer.writerows(history)

    def draw_curves(self, history: History, synthetic: bool) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(7, 4))
        axes = figure.subplots()
        epochs = [row["epoch"] for row in history]
        for column, label in (("train_loss", "training"), ("valid_loss", "validation")):
            axes.plot(epochs, [row[column] for row in history], marker=".", label=label)
        axes.axvline(self.best_epoch(history), color="grey", linestyle=":", label=BEST)
        axes.set(xlabel="epoch", ylabel="loss", ylim=(0, None), title="Synthetic data" if synthetic else "")
        axes.locator_params(axis="x", integer=True)
        axes.legend()
        with atomic_file(self.path / CURVES) as draft:
            figure.savefig(draft, format="png")


def _identity(recipe: Recipe) -> dict[str, Any]:
    """The settings that must match for a run to resume: all but the number of epochs."""
    return recipe.model_dump(mode="json", exclude={"training": {"epochs"}})


def _differences(before: Any, now: Any, key: str = "") -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for name in {**before, **now}:
            yield from _differences(before.get(name, "unset"), now.get(name, "unset"), f"{key}.{name}")
    elif before != now:
        yield f"{key[1:]} was {before}, and is now {now}"
