"""A recipe: a TOML file that says what to train, and how."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from kanfif_edge.errors import InputError
from kanfif_edge.families import having
from kanfif_edge.files.settings import Settings, Versioned, read_toml, validate
from kanfif_edge.files.shipped import RECIPES

Optimizer = Literal["sgd", "adam", "rmsprop", "adagrad", "lion"]


class Training(Settings):
    """The loop's settings. The defaults are those of KAN-FIF's authors."""

    epochs: PositiveInt = 200
    batch_size: PositiveInt = 128  # over all processes
    optimizer: Optimizer = "adam"
    learning_rate: PositiveFloat = 0.001
    learning_rates: dict[Optimizer, PositiveFloat] = {}  # for optimisers that need another rate
    weight_decay: NonNegativeFloat = 0
    # "cosine" lowers the rate to zero over `epochs`, keeps the last epoch, and makes adam AdamW.
    schedule: Literal["plateau", "cosine"] = "plateau"
    decay_after: PositiveInt = 5  # epochs without a lower validation loss
    decay_factor: float = Field(default=0.5, gt=0, lt=1)
    min_learning_rate: NonNegativeFloat = 0.0001
    stop_after: PositiveInt = 10  # epochs without a lower validation loss
    seed: int = Field(default=0, ge=0, lt=2**63)

    @field_validator("optimizer", mode="before")
    @classmethod
    def _any_case(cls, name: Any) -> Any:
        return name.strip().lower() if isinstance(name, str) else name


class Recipe(Versioned):
    """`network`, `data` and `loss` belong to the task's family, which validates them."""

    task: str
    network: dict[str, Any] = {}
    data: dict[str, Any] = {}
    loss: dict[str, Any] = {}
    training: Training = Training()

    @field_validator("task")
    @classmethod
    def _can_be_trained(cls, task: str) -> str:
        if task not in having("training"):
            raise ValueError(f"{task!r} is not one of {', '.join(having('training'))}")
        return task

    def with_training(self, **changes: Any) -> "Recipe":
        """A copy with those `training` settings that are not None replaced."""
        given = {name: value for name, value in changes.items() if value is not None}
        if "learning_rate" in given:
            given["learning_rates"] = {}
        training = validate(Training, {**self.training.model_dump(), **given}, "the options")
        return self.model_copy(update={"training": training})


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def read_recipe(source: str | os.PathLike[str]) -> Recipe:
    """The shipped recipe of that name, or a TOML file."""
    path = Path(source)
    if source in recipe_names():
        path = RECIPES / f"{source}.toml"
    elif not path.is_file():
        raise InputError(
            f"There is no recipe called {source}. Name a TOML file, or one of: {', '.join(recipe_names())}."
        )
    return read_toml(path, Recipe)
