"""Typed JSON and TOML files, validated by pydantic."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from kanfif_edge.errors import InputError

MAX_SETTINGS_BYTES = 1 << 20

ModelT = TypeVar("ModelT", bound=BaseModel)


class Settings(BaseModel):
    """Immutable, finite, and strict about unknown keys, since those are usually typing mistakes."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Versioned(Settings):
    """A stored format. A subclass raises the default version when its format changes."""

    format_version: int = 1

    @model_validator(mode="before")
    @classmethod
    def _is_not_newer(cls, content: Any) -> Any:
        version = content.get("format_version") if isinstance(content, dict) else None
        known = cls.model_fields["format_version"].default
        if isinstance(version, int) and version > known:
            raise ValueError(f"format version {version} is newer than {known}; upgrade kanfif-edge")
        return content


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
