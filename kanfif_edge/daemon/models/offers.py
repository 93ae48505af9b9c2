"""A model that is offered to a state folder, as a bundle or a pack, and the rules for taking it."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Sequence

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.manifest import Manifest, content_hash
from kanfif_edge.daemon.journal import Signature
from kanfif_edge.daemon.models.packs import Head, check_pack
from kanfif_edge.errors import BundleError, InputError

_SIGN_IT = "Sign it with `kanfif-edge pack BUNDLE -o FILE --key PRIVATE.pem`, and update with that file."


class UntrustedError(BundleError):
    """`--trust` rules a model out."""


class Offer(NamedTuple):
    """A model whose hashes matched when it was opened."""

    path: Path
    manifest: Manifest
    head: Head | None  # that of the pack which it came in

    @property
    def model_id(self) -> str:
        return id_of(self.manifest)

    @property
    def signature(self) -> Signature:
        return Signature.of(self.manifest.task.restore())

    def require_kind(self, served: Signature, state: Path) -> None:
        offered = self.signature
        for field in Signature.model_fields:
            if getattr(offered, field) != getattr(served, field):
                raise InputError(
                    f"{self.path} has the {field} {getattr(offered, field)}, but {state} holds results for "
                    f"{getattr(served, field)}. Give that model a state folder of its own."
                )

    def require_signed(self, keys: Sequence[str]) -> None:
        from kanfif_edge.daemon.models.signing import is_signed_by  # only --trust pays for loading OpenSSL

        head = self.head
        if head is None or head.signature is None:
            raise UntrustedError(
                f"{self.path} is not signed, and `--trust` takes only signed models. {_SIGN_IT}"
            )
        if head.manifest != self.manifest or not is_signed_by(keys, head.signature, head.message):
            raise UntrustedError(
                f"{self.path} has a signature that the trusted key did not make: another key signed it, "
                f"or it was altered. {_SIGN_IT}"
            )

    def require_trusted(self, keys: Sequence[str], current: Offer | None) -> None:
        """Whether it may replace `current`. With no `keys`, any model may."""
        if not keys:
            return
        self.require_signed(keys)
        if current is None or current.model_id == self.model_id:
            return
        verb, own, other = "converted", self.manifest.created, current.manifest.created
        is_older = self.manifest.is_older_than(current.manifest)
        if own == other and self.head and current.head:
            verb, own, other = "packed", self.head.statement.packed, current.head.statement.packed
            is_older = own < other
        if is_older:
            raise UntrustedError(
                f"{self.path} is older than the current model: it was {verb} {_when(own)}, and that one "
                f"{_when(other)}. Go back with `kanfif-edge rollback`, or convert and pack it again."
            )


def open_offer(path: Path) -> Offer:
    if not path.exists():
        raise BundleError(
            f"{path} does not exist. Name a folder that `convert` wrote, or a file that `pack` did."
        )
    if not path.is_file():
        return Offer(path, Bundle(path).manifest, None)
    try:
        head = check_pack(path)
    except OSError as error:
        raise BundleError(f"Cannot read {path}: {error.strerror}. Check the file's permissions.") from None
    return Offer(path, head.manifest, head)


def id_of(manifest: Manifest) -> str:
    """Names a stored model's folder. Unlike the model's hash, it changes when an .om is added or chosen."""
    choices = {chip: choice.model_dump() for chip, choice in manifest.choices.items()}
    since_version_1 = [choices, manifest.created and manifest.created.isoformat()]
    content = [manifest.files, manifest.task.model_dump(mode="json"), *filter(None, since_version_1)]
    return content_hash(content)[:16]


def _when(time: datetime | None) -> str:
    return f"at {time:%Y-%m-%dT%H:%M:%SZ}" if time else "before bundles had a date"
