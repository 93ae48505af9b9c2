"""The daemon's settings: defaults, then an optional TOML file, then the command line."""

from __future__ import annotations

import ipaddress
import os
from pathlib import Path
from typing import Any, Optional

from pydantic import Field, field_validator

from kanfif_edge.errors import InputError
from kanfif_edge.files.settings import Settings, read_toml, validate
from kanfif_edge.runtime.devices import device_named

MB = 1_000_000
MIN_TOKEN_CHARACTERS = 8


class HttpConfig(Settings):
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=0, le=65535)  # 0 takes a free one
    token: Optional[str] = Field(None, repr=False)
    max_body_mb: float = Field(26, gt=0)  # as sent, once decoded, and for all requests together
    max_batch: int = Field(1024, ge=1)  # samples in a request
    max_queue: int = Field(32, ge=1)  # inference requests under way
    max_connections: int = Field(128, ge=1)
    client_seconds: float = Field(30, gt=0)  # for a client to send its request


class InboxConfig(Settings):
    folder: Optional[Path] = None  # None is `inbox` in the state folder
    patience_seconds: float = Field(30, gt=0)  # how long a file that is cut short may go without growing
    history_days: float = Field(30, gt=0)  # how long the files that open a series wait for earlier ones
    max_file_mb: float = Field(64, gt=0)
    max_rows: int = Field(100_000, ge=1)  # results from one file

    @field_validator("folder", mode="before")
    @classmethod
    def _is_named(cls, folder: Any) -> Any:
        # As a path, "" is the current folder, whose files the daemon would then take.
        if folder == "":
            raise ValueError("it is empty; name the inbox, or leave it out")
        return folder


class StorageConfig(Settings):
    quota_mb: float = Field(4000, gt=0)  # the state folder, less the inbox
    reserve_mb: float = Field(8, ge=0)  # the disk counts as full with less than this free


class HealingConfig(Settings):
    hang_seconds: float = Field(10, gt=0, le=86_400)  # for the worker to answer one call
    probe_seconds: float = Field(5, gt=0)  # between single known answers
    check_seconds: float = Field(60, gt=0)  # between full checks
    max_restarts: int = Field(3, ge=0)  # before `auto` leaves the NPU, or a model on trial is reverted
    npu_retry_seconds: float = Field(600, gt=0)
    trial_seconds: float = Field(600, ge=0)  # how long a new model is on trial


class Config(Settings):
    device: str = "auto"
    runtime: Optional[str] = None
    threads: int = Field(1, ge=1)
    trust: Optional[Path] = None  # the public keys that must have signed any new model
    http: HttpConfig = Field(default_factory=lambda: HttpConfig.model_validate({}))
    inbox: InboxConfig = Field(default_factory=lambda: InboxConfig.model_validate({}))
    storage: StorageConfig = Field(default_factory=lambda: StorageConfig.model_validate({}))
    healing: HealingConfig = Field(default_factory=lambda: HealingConfig.model_validate({}))


def read_config(path: Path | None, options: dict[str, Any]) -> Config:
    """`options` has keys such as "http.port"; those that are not None override the file."""
    content = _read_file(path) if path else {}
    for name, value in options.items():
        section, _, key = name.rpartition(".")
        if value is not None:
            (content.setdefault(section, {}) if section else content)[key] = value
    config = validate(Config, content, "The options")
    _check_access(config.http)
    if path and config.inbox.folder and config.inbox.folder.resolve() == path.parent.resolve():
        raise InputError(
            f"The daemon would take {path} out of its inbox. Give the inbox a folder of its own."
        )
    return config.model_copy(update={"device": device_named(config.device)})


def _read_file(path: Path) -> dict[str, Any]:
    """The file's settings, with its relative paths taken from its own folder."""
    content = read_toml(path, Config).model_dump()
    for table, key in ((content["inbox"], "folder"), (content, "trust")):
        if table[key]:
            # The file is UTF-8, whatever the locale takes names to be.
            table[key] = path.parent / Path(os.fsdecode(str(table[key]).encode())).expanduser()
    return content


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _check_access(http: HttpConfig) -> None:
    if http.token is None:
        if not is_loopback(http.host):
            raise InputError(
                f"{http.host} is not a loopback address, so it needs a token. "
                "Set KANFIF_EDGE_TOKEN, or `token` under [http] in the configuration."
            )
    elif len(http.token) < MIN_TOKEN_CHARACTERS or not all("!" <= letter <= "~" for letter in http.token):
        raise InputError(
            f"The token must be {MIN_TOKEN_CHARACTERS} or more ASCII characters, without spaces. "
            "Make one with `openssl rand -hex 16`."
        )
