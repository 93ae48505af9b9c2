"""Tells what kind of file a user gave as a model, from its content."""

import zipfile
import zlib
from pathlib import Path

from kanfif_edge.errors import InputError

CHECKPOINT, SAFETENSORS, ONNX, PT2 = "checkpoint", "safetensors", "ONNX", "pt2"

_DATA = "Name the model first, and give this file with --data"
_EXPORT = "Export the model to ONNX, and convert that file"
_SIGNATURES = {
    b"\x89PNG": f"a PNG picture. {_DATA}",
    b"\xff\xd8\xff": f"a JPEG picture. {_DATA}",
    b"\x93NUMPY": f"a NumPy array. {_DATA}",
    b"\x89HDF": f"an HDF5 file, as Keras and netCDF write. {_EXPORT}",
    b"GGUF": f"a GGUF file. {_EXPORT}",
    b"IMOD": "an .om, which is compiled already. Read it with kanfif-edge inspect",
    b"\x1f\x8b": "a gzip archive. Unpack it, and name the model inside",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with git lfs pull",
}
_SUFFIXES = {
    **dict.fromkeys((".csv", ".tsv", ".xlsx"), f"a table. {_DATA}"),
    **dict.fromkeys((".keras", ".pb", ".tflite"), f"a TensorFlow or Keras model. {_EXPORT}"),
    ".npz": f"an archive of NumPy arrays. {_DATA}",
    ".py": "Python source. Name the checkpoint first, and its class with --module FILE.py:CLASS",
}
_TORCHSCRIPT = (
    "TorchScript, which holds code. Save the model with torch.export.save or torch.onnx.export, "
    "or its state dict for --module"
)
_CHECKPOINT_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")
_DOS_FOLDER = 0x10


def model_format(path: Path) -> str:
    """One of the four formats above. Raises InputError for a damaged archive, or a file of another kind."""
    try:
        with path.open("rb") as stream:
            head = stream.read(256)
    except OSError as error:
        named_class = ".py:" in path.name and not path.exists()
        remedy = f"Name a checkpoint, and add --module {path}" if named_class else "Name a model's file"
        raise InputError(f"Cannot read {path}: {error.strerror}. {remedy}.") from None
    if head[8:9] == b"{" and not any(head[4:8]):
        return SAFETENSORS
    other = next((kind for signature, kind in _SIGNATURES.items() if head.startswith(signature)), None)
    if head.startswith(b"PK\x03\x04"):
        members = {name.partition("/")[2] for name in _sound_members(path)}
        if "archive_format" in members:
            return PT2
        if "data.pkl" in members and "constants.pkl" not in members:
            return CHECKPOINT
        other = "a zip archive. Unpack it, and name the model inside"
        other = _TORCHSCRIPT if "constants.pkl" in members else _SUFFIXES.get(path.suffix.lower(), other)
    elif head.startswith(b"\x80"):  # a pickle, as torch wrote before 1.6
        return CHECKPOINT
    other = other or _SUFFIXES.get(path.suffix.lower())
    if not other and head.startswith(b"\x08"):  # the tag of its first field
        return ONNX
    # Text under a checkpoint's name is a download that went wrong.
    if not other and _is_text(head) and path.suffix.lower() not in _CHECKPOINT_SUFFIXES:
        other = "a text file. Name a checkpoint, an ONNX file or a .pt2"
    if other:
        raise InputError(f"{path} is {other}.")
    return ONNX if path.suffix.lower() == ".onnx" else CHECKPOINT


def _is_text(head: bytes) -> bool:
    return bool(head) and head.isascii() and "".join(head.decode().split()).isprintable()


def _sound_members(path: Path) -> list[str]:
    """torch reads its own archives without looking at their checksums."""
    name = "its table of contents"
    try:
        with zipfile.ZipFile(path) as archive:
            # torch can be told to write no checksums.
            checked = any(member.CRC for member in archive.infolist())
            for member in archive.infolist():
                name = member.filename
                if member.file_size and member.external_attr & _DOS_FOLDER:  # torch would leave it unread
                    raise zipfile.BadZipFile("a file is marked as a folder")
                with archive.open(member) as stream:
                    while checked and stream.read(1 << 20):
                        pass
            return archive.namelist()
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{path} is cut short, damaged or edited: {name} fails its checksum or cannot be read. "
            "Copy or save it again."
        ) from error
