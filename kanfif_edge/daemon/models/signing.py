"""Ed25519 keys as openssl writes them, and signatures. Public keys are kept as hexadecimal text."""

from __future__ import annotations

import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Iterable

from kanfif_edge.errors import InputError
from kanfif_edge.files.settings import read_limited

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # on Python 3.7, that its support ends
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key

_PASSWORD = "KANFIF_EDGE_KEY_PASSWORD"
_MAKE_PRIVATE = "Make one with `openssl genpkey -algorithm ed25519 -out private.pem`."
_MAKE_PUBLIC = "Make that with `openssl pkey -in private.pem -pubout -out public.pem`."


def read_private_key(path: Path) -> Ed25519PrivateKey:
    blocks = _blocks(path, "PRIVATE")
    if not blocks and _blocks(path, "PUBLIC"):
        raise InputError(f"{path} is a public key. Sign with the private one.")
    is_locked = bool(blocks) and b"ENCRYPTED" in blocks[0]
    password = os.fsencode(os.environ.get(_PASSWORD, "")) if is_locked else None
    with suppress(IndexError, ValueError, TypeError, UnsupportedAlgorithm):
        key = load_pem_private_key(blocks[0], password)
        if isinstance(key, Ed25519PrivateKey):
            return key
        is_locked = False
    if is_locked:
        raise InputError(f"{path} is encrypted. Put its right password in {_PASSWORD}.")
    raise InputError(f"{path} is not an Ed25519 private key in PEM form. {_MAKE_PRIVATE}")


def read_public_keys(path: Path) -> tuple[str, ...]:
    """Every key in the file. Two let a new key take over from an old one."""
    if _blocks(path, "PRIVATE"):
        raise InputError(f"{path} is a private key, and a board needs only the public one. {_MAKE_PUBLIC}")
    with suppress(ValueError, UnsupportedAlgorithm):
        keys = [load_pem_public_key(block) for block in _blocks(path, "PUBLIC")]
        usable = tuple(key.public_bytes_raw().hex() for key in keys if isinstance(key, Ed25519PublicKey))
        if keys and len(usable) == len(keys):
            return usable
    raise InputError(f"{path} is not an Ed25519 public key in PEM form. {_MAKE_PUBLIC}")


def is_signed_by(keys: Iterable[str], signature: bytes, message: bytes) -> bool:
    for key in keys:
        with suppress(InvalidSignature):
            Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(signature, message)
            return True
    return False


def _blocks(path: Path, kind: str) -> list[bytes]:
    pattern = rf"-----BEGIN [A-Z ]*{kind} KEY-----[^-]*-----END [A-Z ]*-----"
    return re.findall(pattern.encode(), read_limited(path))
