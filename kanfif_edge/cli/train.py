from __future__ import annotations

import logging
import shlex
from pathlib import Path
from typing import Optional

import typer

log = logging.getLogger(__name__)


def command(
    recipe: str = typer.Argument(..., help="A recipe's name, such as kanfif or kanfif-s, or a TOML file."),
    data: Path = typer.Option(..., metavar="DIR", help="The dataset."),
    out: Path = typer.Option(
        ..., "-o", "--out", metavar="DIR", help="The folder for best.pth and the curves."
    ),
    epochs: Optional[int] = typer.Option(None, metavar="N", help="The most epochs, counting any resumed."),
    optimizer: Optional[str] = typer.Option(
        None, metavar="NAME", help="sgd, adam, rmsprop, adagrad or lion."
    ),
    learning_rate: Optional[float] = typer.Option(None, metavar="RATE", help="The first learning rate."),
    batch_size: Optional[int] = typer.Option(None, metavar="N", help="Samples a step, over all processes."),
    seed: Optional[int] = typer.Option(None, metavar="N", help="Seeds the weights and the order."),
    device: str = typer.Option("auto", metavar="auto|cpu|cuda", help="auto takes CUDA if there is one."),
    workers: Optional[int] = typer.Option(
        None, min=0, metavar="N", help="Processes that read samples. The default is 4 on CUDA, else 0."
    ),
) -> None:
    """Train a model from a recipe.

    Options override the recipe. Run the same command again to resume.

    Example: kanfif-edge train kanfif --data storms -o run
    """
    from kanfif_edge.training.loop import train
    from kanfif_edge.training.recipe import read_recipe

    chosen = read_recipe(recipe).with_training(
        epochs=epochs, optimizer=optimizer, learning_rate=learning_rate, batch_size=batch_size, seed=seed
    )
    outcome = train(chosen, data, out, device, workers)
    log.info("Wrote %s, from epoch %d. Next:", outcome.best, outcome.best_epoch)
    log.info("  kanfif-edge convert %s -o BUNDLE", shlex.quote(str(outcome.best)))
    if outcome.synthetic:
        log.info("The data is synthetic, so these scores say nothing about accuracy on real data.")
    if outcome.rejected:
        log.warning("Bad files left out: %d. They are named above.", outcome.rejected)
        raise typer.Exit(1)
