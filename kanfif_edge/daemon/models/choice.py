"""The record of which model serves, and of what the ground has ordered. It is kept in three copies."""

from __future__ import annotations

import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Optional, Tuple

from kanfif_edge.bundle.manifest import content_hash
from kanfif_edge.daemon.state import CHOICE, remove
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.files.settings import Format, Versioned, validate

_IN_MODEL = "spare/chosen"  # the copy in the active model's folder

_log = logging.getLogger(__name__)


def _name_the_installed(content: dict[str, Any]) -> dict[str, Any]:
    return {**content, "installed": content.get("named")}


class Choice(Versioned):
    """Writing this record is what switches models."""

    FORMAT: ClassVar[Format] = Format(_name_the_installed)

    active: str
    previous: Optional[str] = None
    on_trial: bool = False
    named: str  # the ID of the bundle that `serve` last named
    named_path: str  # from `path_text`
    installed: Optional[str] = None  # the ID of the installer's model, which needs no signature
    trusted_keys: Tuple[str, ...] = ()  # those of the last `serve --trust`, for commands to go by
    paused: bool = False

    @property
    def named_folder(self) -> Path:
        return Path(os.fsdecode(self.named_path.encode()))

    def keys_for(self, model_id: str) -> tuple[str, ...]:
        """The keys of which one must have signed a stored model, if any must."""
        return () if model_id == self.installed else self.trusted_keys

    def but(self, **changes: Any) -> Choice:
        return self.model_copy(update=changes)

    def switched_to(self, model_id: str) -> Choice:
        if model_id == self.active:
            return self
        return self.but(active=model_id, previous=self.active, on_trial=True)

    def reverted_to(self, model_id: str) -> Choice:
        return self.but(active=model_id, previous=None, on_trial=False)


def path_text(path: Path) -> str:
    """A path as text that is the same under every locale."""
    return os.fsencode(path).decode(errors="backslashreplace")


def read_choice(models: Path) -> Choice | None:
    """None if there is none, or if every copy is damaged."""
    for path in (*_copies(models), *models.glob(f"*/{_IN_MODEL}")):
        try:
            seal, _, text = path.read_bytes().decode(errors="replace").partition("\n")
        except OSError:
            continue
        if seal == content_hash(text):
            return validate(Choice, json.loads(text), path)
        _log.warning("%s is damaged.", path)
    return None


def write_choice(models: Path, choice: Choice) -> None:
    """Writes the copies that differ from `choice`, and so also repairs them."""
    text = choice.model_dump_json(indent=1)
    content = f"{content_hash(text)}\n{text}".encode()
    (main, spare), third = _copies(models), models / choice.active / _IN_MODEL
    _ensure_content(main, content)
    with suppress(OSError):  # the choice is made
        for outdated in set(models.glob(f"*/{_IN_MODEL}")) - {third}:
            remove(outdated)
        _ensure_content(spare, content)
        _ensure_content(third, content)


def _copies(models: Path) -> tuple[Path, Path]:
    return models / CHOICE, models / f"{CHOICE}.spare"


def _ensure_content(path: Path, content: bytes) -> None:
    with suppress(OSError):
        if path.read_bytes() == content:
            return
    with atomic_file(path) as draft:
        draft.write_bytes(content)
