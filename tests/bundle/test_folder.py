"""A bundle is whole and unaltered, or it is refused."""

import json
import shutil

import pytest

import kanfif_edge
from kanfif_edge import BundleError, InputError
from kanfif_edge.bundle.folder import Bundle, check_replaceable, publish
from kanfif_edge.bundle.manifest import write_manifest
from kanfif_edge.files.settings import Format, Versioned, validate


@pytest.fixture
def copy(cyclone_bundle, tmp_path):
    return shutil.copytree(cyclone_bundle, tmp_path / "bundle")


def test_any_changed_or_missing_file_is_named(copy):
    for path in list(copy.iterdir()):
        content = path.read_bytes()
        middle = content.index(b"890") if path.name == "manifest.json" else len(content) // 2
        path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
        with pytest.raises(BundleError, match=f"{path.name} .*hash"):
            kanfif_edge.load(copy, device="cpu")
        path.unlink()
        with pytest.raises(BundleError, match=path.name):
            kanfif_edge.load(copy, device="cpu")
        path.write_bytes(content)
    assert Bundle(copy).task.name == "cyclone"


def test_a_newer_format_asks_for_an_upgrade(copy):
    manifest = copy / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format_version": 3}))
    with pytest.raises(BundleError, match="Upgrade"):
        Bundle(copy)


def test_publishing_replaces_a_bundle_whole_or_not_at_all(copy):
    old = Bundle(copy)
    contents = {"model.onnx": b"new", "model.cpu.onnx": b"new"}
    with pytest.raises(OSError):
        publish(copy, old.manifest, {**contents, "no/such/folder": b""}, old.reference())
    assert Bundle(copy).manifest == old.manifest
    assert publish(copy, old.manifest, contents, old.reference()).model_hash != old.model_hash
    assert list(copy.parent.iterdir()) == [copy]


def test_users_files_are_never_erased(copy, cyclone_checkpoint, tmp_path):
    (copy / "results.csv").write_text("mine")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "model.onnx").write_text("mine")
    for out in (copy, tmp_path / "theirs", copy / "results.csv"):
        with pytest.raises(kanfif_edge.InputError, match="Choose"):
            kanfif_edge.convert(cyclone_checkpoint, out)
    assert (copy / "results.csv").read_text() == (tmp_path / "theirs" / "model.onnx").read_text() == "mine"


def test_the_current_folder_is_not_swapped_away(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="current folder"):
        check_replaceable(tmp_path)


def with_om(bundle, chip):
    om = bundle.path.parent / "built.om"
    om.write_bytes(chip.encode())
    return bundle.add_om(om, chip)


def test_a_copy_for_one_board_is_the_same_model(copy):
    whole = Bundle(copy)
    with_om(whole, "Ascend310")
    with_om(whole, "Ascend310B1")
    whole.choose("Ascend310B1", "default", "acl")
    manifest = whole.manifest.keeping({"model.Ascend310B1.om", "model.cpu.onnx", "reference.npz"})
    for name in manifest.left_out:
        (copy / name).unlink()
    write_manifest(manifest, copy / "manifest.json")
    packed = Bundle(copy)
    assert packed.model_hash == whole.model_hash and packed.built_socs == ["Ascend310B1"]
    assert [packed.manifest.choice(chip).runtime for chip in ("Ascend310", "Ascend310B1")] == [None, "acl"]
    with pytest.raises(BundleError, match="packed for one board"):
        packed.onnx_path()


@pytest.mark.parametrize("damage", [b"", b"{}", None])
def test_a_bundle_with_a_damaged_manifest_can_be_converted_again(copy, damage):
    with_om(Bundle(copy), "Ascend310B1")
    (copy / "manifest.json").unlink()
    if damage is not None:
        (copy / "manifest.json").write_bytes(damage)
    check_replaceable(copy)
    (copy / "model.mine.onnx").write_text("mine")
    with pytest.raises(InputError, match=r"model\.mine\.onnx"):
        check_replaceable(copy)


def test_a_format_migrates_from_each_older_version():
    class Stored(Versioned):
        FORMAT = Format(lambda old: {"b": old["a"] + 1}, lambda old: {"c": old["b"] * 10})
        c: int

    for content in ({"format_version": 1, "a": 1}, {"format_version": 2, "b": 2}, {"c": 20}):
        assert validate(Stored, content, "file").model_dump() == {"format_version": 3, "c": 20}
    for version, remedy in ((4, "upgrade"), (0, "from 1 up"), ("1", "whole number")):
        with pytest.raises(InputError, match=remedy):
            validate(Stored, {"format_version": version}, "file")
