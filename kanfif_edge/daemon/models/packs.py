"""The pack file: a model in one compressed piece. docs/operating.md gives its layout.

Its head states the hash and size of all that follows, so a signature of the head covers the whole.
"""

from __future__ import annotations

import hashlib
import io
import json
import shutil
import zlib
from datetime import datetime, timezone
from pathlib import Path
from typing import IO, Callable, Dict, Mapping, NamedTuple

import numpy as np
from pydantic import AwareDatetime, Field
from typing_extensions import Literal

from kanfif_edge.bundle.folder import MANIFEST
from kanfif_edge.bundle.manifest import Manifest, manifest_bytes, parse_manifest
from kanfif_edge.errors import BundleError, InputError
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.files.settings import Settings, Versioned, validate

MAGIC = b"kanfif-edge pack\n"
MOST_UNPACKED_BYTES = 2_000_000_000
HEAD = "pack.head"  # kept beside an unpacked model, so that its signature can be checked again

_MOST_STATEMENT_BYTES, _MOST_FILES = 8 << 20, 64
_UNSIGNED = bytes(64)
_BLOCK = 1 << 20


class Member(Settings):
    size: int = Field(ge=0)
    packed_size: int = Field(ge=0)
    stride: Literal[1, 4]  # with 4, each block has its bytes sorted by their place in a float


class Statement(Versioned):
    packed: AwareDatetime
    manifest: str
    members: Dict[str, Member] = Field(max_length=_MOST_FILES)  # in the body's order
    body_sha256: str

    @property
    def size(self) -> int:
        """Once unpacked."""
        return sum(member.size for member in self.members.values())


class Head(NamedTuple):
    message: bytes  # what is signed
    signature: bytes | None
    statement: Statement
    manifest: Manifest

    def to_bytes(self) -> bytes:
        return _sealed(self.message + (self.signature or _UNSIGNED))


class Squeezed(NamedTuple):
    member: Member
    content: bytes


def squeeze(content: bytes) -> Squeezed:
    """Deflate, since a board's own build of Python often lacks lzma. Sorting the bytes gains as much."""
    blocks = [content[start : start + _BLOCK] for start in range(0, len(content), _BLOCK)]
    tries = {
        1: zlib.compress(content),
        4: zlib.compress(b"".join(_transposed(each, (-1, 4)) for each in blocks)),
    }
    stride = min(tries, key=lambda each: len(tries[each]))
    member = {"size": len(content), "packed_size": len(tries[stride]), "stride": stride}
    return Squeezed(Member.model_validate(member), tries[stride])


def pack_bytes(
    manifest: Manifest, files: Mapping[str, Squeezed], sign: Callable[[bytes], bytes] | None
) -> bytes:
    body = b"".join(each.content for each in files.values())
    statement = Statement(
        packed=datetime.now(timezone.utc),
        manifest=json.dumps(json.loads(manifest_bytes(manifest)), separators=(",", ":")),
        members={name: each.member for name, each in files.items()},
        body_sha256=hashlib.sha256(body).hexdigest(),
    )
    text = statement.model_dump_json().encode()
    message = MAGIC + len(text).to_bytes(4, "big") + text
    return _sealed(message + (sign(message) if sign else _UNSIGNED)) + body


def read_head(stream: IO[bytes], origin: Path) -> Head:
    start = stream.read(len(MAGIC) + 4)
    if not start.startswith(MAGIC):
        raise BundleError(
            f"{origin} is not a file that `kanfif-edge pack` wrote, or its start is damaged. "
            "Name such a file, or a bundle's folder."
        )
    length = int.from_bytes(start[len(MAGIC) :], "big")
    message = start + stream.read(min(length, _MOST_STATEMENT_BYTES))
    signature = stream.read(len(_UNSIGNED))
    if stream.read(32) != hashlib.sha256(message + signature).digest():
        raise _damaged(origin)
    try:
        statement = validate(Statement, json.loads(message[len(start) :]), origin)
    except InputError as error:
        raise BundleError(f"{error} Or pack the bundle again.") from None
    except (ValueError, RecursionError):
        raise _damaged(origin) from None
    manifest = parse_manifest(statement.manifest.encode(errors="replace"), origin)
    names = set(statement.members)
    if names != set(manifest.files) or not all(map(_is_plain, names)):
        raise _damaged(origin)
    if statement.size > MOST_UNPACKED_BYTES:
        raise BundleError(
            f"{origin} unpacks to {statement.size:,} bytes, over the limit of {MOST_UNPACKED_BYTES:,}. "
            "Use a smaller model."
        )
    return Head(message, None if signature == _UNSIGNED else signature, statement, manifest)


def check_pack(path: Path) -> Head:
    """Checks every byte of the file, and unpacks none."""
    with path.open("rb") as stream:
        head = read_head(stream, path)
        stated = stream.tell() + sum(member.packed_size for member in head.statement.members.values())
        found, digest = path.stat().st_size, hashlib.sha256()
        if found != stated:
            raise BundleError(f"{path} has {found:,} bytes, and was packed with {stated:,}. Send it again.")
        for block in iter(lambda: stream.read(_BLOCK), b""):
            digest.update(block)
    if digest.hexdigest() != head.statement.body_sha256:
        raise _damaged(path)
    return head


def unpack(path: Path, head: Head, folder: Path) -> None:
    """Writes the bundle that `head` states. No file grows past its size, or appears without its hash."""
    folder.mkdir(parents=True, exist_ok=True)
    needed = 2 * head.statement.size  # with its spare copy
    if shutil.disk_usage(folder).free < needed:
        raise InputError(f"{path} needs {needed / 1e6:.1f} MB once unpacked. Free some space on the disk.")
    with path.open("rb") as stream:
        stream.seek(len(head.to_bytes()))
        for name, member in head.statement.members.items():
            with atomic_file(folder / name) as draft, draft.open("wb") as target:
                try:
                    digest = _inflate(stream, member, target)
                except zlib.error:
                    digest = ""
                if digest != head.manifest.files[name]:
                    raise _damaged(path)
    for name, content in ((MANIFEST, head.statement.manifest.encode()), (HEAD, head.to_bytes())):
        with atomic_file(folder / name) as draft:
            draft.write_bytes(content)


def stored_head(folder: Path) -> Head | None:
    """None unless the folder holds an intact one."""
    try:
        content = (folder / HEAD).read_bytes()
        head = read_head(io.BytesIO(content), folder)
    except (OSError, BundleError):
        return None
    return head if head.to_bytes() == content else None


def _inflate(stream: IO[bytes], member: Member, target: IO[bytes]) -> str:
    """One member, a block at a time. Returns the hash of what it wrote."""
    inflater, digest = zlib.decompressobj(), hashlib.sha256()
    end = stream.tell() + member.packed_size
    for start in range(0, member.size, _BLOCK):
        block, wanted = b"", min(_BLOCK, member.size - start)
        while len(block) < wanted:
            given = inflater.unconsumed_tail or stream.read(min(_BLOCK, end - stream.tell()))
            more = inflater.decompress(given, wanted - len(block))
            if not more and (inflater.eof or not given):
                raise zlib.error("It ends early.")
            block += more
        block = _transposed(block, (member.stride, -1))
        digest.update(block)
        target.write(block)
    stream.seek(end)
    return digest.hexdigest()


def _transposed(block: bytes, shape: tuple[int, int]) -> bytes:
    whole = len(block) // 4 * 4
    return (
        np.frombuffer(block, np.uint8, whole).reshape(shape).T.tobytes() + block[whole:] if whole else block
    )


def _is_plain(name: str) -> bool:
    """Whether it can only name a new file in the model's own folder."""
    is_simple = name.isascii() and name.isprintable() and "/" not in name and 0 < len(name) < 200
    return is_simple and not name.startswith(".") and name not in (MANIFEST, HEAD)


def _sealed(content: bytes) -> bytes:
    return content + hashlib.sha256(content).digest()


def _damaged(path: Path) -> BundleError:
    return BundleError(f"{path} is damaged or was altered, so its hash does not match. Send it again.")
