"""The data folders that sit beside the package in a checkout, and inside it in a wheel."""

from __future__ import annotations

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent

RECIPES = _ROOT / "models"
CHIPS = _ROOT / "atc"


def checkpoint_named(source: str | os.PathLike[str]) -> Path:
    """The user's file or, if there is none, the shipped weights of that name."""
    path = Path(source)
    shipped = {weights.stem: weights for weights in RECIPES.glob("*.pth")}
    return path if path.is_file() else shipped.get(str(path), path)
