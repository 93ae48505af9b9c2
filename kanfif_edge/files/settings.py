"""Typed JSON and TOML files, validated by pydantic, and the versions of every stored format."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from kanfif_edge.errors import InputError

MAX_SETTINGS_BYTES = 1 << 20

ModelT = TypeVar("ModelT", bound=BaseModel)


class Settings(BaseModel):
    """Immutable, finite, and strict about unknown keys, since those are usually typing mistakes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Format:
    """A stored format's history. It starts at version 1, and each migration leads to the next version.

    A migration takes the content, such as a dict or an open database, and returns it one version on.
    """

    def __init__(self, *migrations: Callable[[Any], Any]) -> None:
        self._migrations = migrations
        self.version = len(migrations) + 1

    def check(self, found: int, origin: object) -> None:
        """Raises InputError, naming `origin`, unless this release reads the version `found`."""
        if not 1 <= found <= self.version:
            remedy = "Upgrade kanfif-edge" if found > 0 else "Versions start at 1"
            raise InputError(
                f"{origin} has format version {found}; this release reads {self.version}. {remedy}."
            )

    def upgrade(self, content: Any, found: int, origin: object) -> Any:
        """`content`, which has the version `found`, in the current version."""
        self.check(found, origin)
        for migrate in self._migrations[found - 1 :]:
            content = migrate(content)
        return content


class Versioned(Settings):
    """Settings that are stored. A subclass whose format changes sets `FORMAT = Format(migration, ...)`.

    Content that gives no version is taken to be current.
    """

    FORMAT: ClassVar[Format] = Format()
    format_version: int = 1

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            return content
        found = content.get("format_version", cls.FORMAT.version)
        known = cls.FORMAT.version
        if not isinstance(found, int) or found < 1:
            raise ValueError(f"format_version must be a whole number from 1 up, not {found!r:.60}")
        if found > known:
            raise ValueError(f"format version {found} is newer than {known}; upgrade kanfif-edge")
        return {**cls.FORMAT.upgrade(dict(content), found, cls.__name__), "format_version": known}


def validate(schema: type[ModelT], content: Any, origin: object) -> ModelT:
    """`content` as a `schema`, or an error that names `origin` and each key at fault."""
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        faults = "; ".join(_describe(fault) for fault in error.errors())
        raise InputError(f"{origin}: {faults}.") from None


def _describe(fault: Any) -> str:
    key = ".".join(map(str, fault["loc"])) or "the content"
    if fault["type"] == "extra_forbidden":
        return f"{key} is not a known key (check its spelling, or remove it)"
    if fault["type"] == "missing":
        return f"{key} is missing (add it)"
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}"
    return f"{key}: {fault['msg']}, not {fault['input']!r:.60}"


def read_json(path: Path, schema: type[ModelT]) -> ModelT:
    text = read_limited(path)
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct it there.") from None
    return validate(schema, content, path)


def read_toml(path: Path, schema: type[ModelT]) -> ModelT:
    import tomli

    try:
        content = tomli.loads(read_limited(path).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct it there.") from None
    return validate(schema, content, path)


def read_limited(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_SETTINGS_BYTES:
        raise InputError(f"{path} is over 1 MiB, the limit for a settings file. Check the path.")
    return content


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r} appears twice")
        content[key] = value
    return content
