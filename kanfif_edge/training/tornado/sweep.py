"""Trains each model with each optimiser on each pipeline, and scores them all on the test split."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from tqdm import tqdm

from kanfif_edge.datasets.output import require_unused
from kanfif_edge.datasets.tornado.folder import Listing, labels_of, list_files
from kanfif_edge.errors import CheckError, InputError
from kanfif_edge.evaluation.tornado.scores import score
from kanfif_edge.files.settings import read_json
from kanfif_edge.nets.checkpoint import load_trained
from kanfif_edge.tasks.tornado.netcdf import read_frame
from kanfif_edge.training.loop import train
from kanfif_edge.training.processes import join_processes
from kanfif_edge.training.recipe import Optimizer, Recipe, read_recipe, recipe_names
from kanfif_edge.training.run_folder import BEST, locked
from kanfif_edge.training.tornado.family import read_tables
from kanfif_edge.training.tornado.results import RESULTS, TABLES, Results, Run

log = logging.getLogger(__name__)

_V1_EPOCHS = 40
_SPELLINGS = {"cnn": "CNN", "vgg19": "VGG19", "kan": "KAN", "sgd": "SGD", "rmsprop": "RMSprop"}


def sweep(
    data: Path,
    out: Path,
    recipes: Sequence[str] = (),
    optimizers: Sequence[str] = (),
    pipelines: Sequence[str] = (),
    epochs: int | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> Results:
    """An empty list means all of the paper's. Runs already in `out` are kept, and unfinished ones resume."""
    plan = dict(_plan(recipes, optimizers, pipelines, epochs))
    processes, listing = join_processes(device), list_files(data)
    listing.for_testing()  # refused now, and not after hours of training
    with ExitStack() as held:

        def claim_folder() -> Results:
            held.enter_context(locked(out))
            return _resume(out, listing)

        results = processes.from_leader(claim_folder)
        for number, (folder, run) in enumerate(plan.items(), 1):
            recipe = Recipe.model_validate(run.recipe)
            known, best = results.runs.get(folder), out / folder / BEST
            done = known is not None and Recipe.model_validate(known.recipe) == recipe and best.exists()
            log.info("Run %d of %d: %s%s", number, len(plan), folder, ", already done" * done)
            if done:
                continue
            try:
                outcome = train(recipe, data, out / folder, device, workers)
            except CheckError as error:
                log.warning("%s", error)
            else:
                run, left_out = processes.from_leader(
                    partial(_tested, run, best, listing, str(processes.device))
                )
                results.left_out.update(left_out)
                if outcome.rejected:
                    results.left_out["training"] = (
                        f"Bad files: {outcome.rejected}. `dataset check` names them."
                    )
            results.runs[folder] = run
            processes.from_leader(partial(results.save, out))
        processes.from_leader(partial(results.save, out))
    return results


def _plan(
    sources: Sequence[str], optimizers: Sequence[str], pipelines: Sequence[str], epochs: int | None
) -> Iterator[tuple[str, Run]]:
    recipes: dict[str, Recipe] = {}
    for source in sources or [name for name in recipe_names() if name.startswith("tornado-")]:
        # The name goes into a path and a spreadsheet.
        recipe, model = read_recipe(source), re.sub(r"\W+", "-", Path(source).stem).strip("-").lower()
        if recipe.task != "tornado":
            raise InputError(f"{source} is a {recipe.task} recipe. A sweep takes tornado recipes.")
        if recipes.setdefault(model, recipe) != recipe:
            raise InputError(f"Two recipes are called {model}. Rename one of the files.")
        read_tables(recipe)
    for pipeline, model, optimizer in product(
        pipelines or TABLES, recipes, optimizers or get_args(Optimizer)
    ):
        pipeline = pipeline.lower()
        if pipeline not in TABLES:
            raise InputError(f"There is no pipeline {pipeline!r}. Choose from: {', '.join(TABLES)}.")
        recipe = _on_pipeline(recipes[model], pipeline).with_training(optimizer=optimizer, epochs=epochs)
        optimizer = recipe.training.optimizer
        name = f"{_spelled(model.removeprefix('tornado-'))}_{_spelled(optimizer)}"
        run: dict[str, Any] = {"name": name, "pipeline": pipeline, "recipe": recipe.model_dump(mode="json")}
        yield f"{pipeline}/{model}-{optimizer}", Run(**run)


def _on_pipeline(recipe: Recipe, pipeline: str) -> Recipe:
    """V1 is the paper's baseline: shorter, with no augmentation and nothing against imbalance."""
    data = {**recipe.data, "pipeline": pipeline}
    if pipeline == "v2":
        return recipe.model_copy(update={"data": data})
    data.update(augment=False, tomek_links=False, oversample=0)
    loss = {**recipe.loss, "kind": "cross-entropy", "tornado_weight": 1}
    shorter = recipe.with_training(epochs=min(recipe.training.epochs, _V1_EPOCHS))
    return shorter.model_copy(update={"data": data, "loss": loss})


def _spelled(name: str) -> str:
    return "-".join(_SPELLINGS.get(word, word.capitalize()) for word in name.split("-"))


def _resume(out: Path, listing: Listing) -> Results:
    data = listing.fingerprint([name for _, names in sorted(listing.splits.items()) for name in names])
    if (out / RESULTS).exists():
        results = read_json(out / RESULTS, Results)
        if results.data == data:
            return results
        if results.runs:
            raise InputError(f"{out} holds a sweep on other data. Choose another output folder.")
    else:
        require_unused(out)
    results = Results(data=data, synthetic=listing.synthetic)
    results.save(out)
    return results


@torch.no_grad()
def _tested(run: Run, checkpoint: Path, listing: Listing, device: str) -> tuple[Run, dict[str, str]]:
    """The run with its scores, at the threshold chosen on validation data, and the files left out."""
    trained = load_trained(checkpoint)
    network, task = trained.module.to(device), trained.task
    samples, skipped = listing.labelled(listing.for_testing())
    left_out = {entry.source: entry.reason for entry in skipped}
    logits = []
    for sample in tqdm(samples, desc="Testing", unit="sample", disable=None, leave=False):
        try:
            (radar,), _ = task.encode(read_frame(listing.root / sample.source))
        except InputError as error:
            left_out[sample.source] = str(error)
        else:
            logits.append(network(torch.from_numpy(radar).to(device)).item())
    if not logits:
        raise InputError(f"No test file in {listing.root} can be scored. {next(iter(left_out.values()))}")
    labels = labels_of([sample for sample in samples if sample.source not in left_out])
    scores = score(labels, task.decode([np.array(logits)], []))
    return run.model_copy(update={"scores": scores, "threshold": task.settings()["threshold"]}), left_out
