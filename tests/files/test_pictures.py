"""One picture, however it was saved."""

import numpy as np
import pytest
from PIL import Image

from kanfif_edge import InputError
from kanfif_edge.files import pictures
from kanfif_edge.files.pictures import read_grey

GREY = np.add.outer(np.arange(64) * 2, np.arange(96)).astype(np.uint8)


def saved(path, picture, **options):
    picture.save(path, **options)
    return read_grey(path)


def test_every_depth_palette_and_orientation_gives_the_same_levels(tmp_path):
    path, plain = tmp_path / "a.png", Image.fromarray(GREY)
    palette = Image.fromarray(255 - GREY)
    palette.putpalette([255 - index for index in range(256) for _ in "RGB"])
    deep = Image.fromarray(GREY.astype(np.uint16) * 257)
    for picture in (plain, palette, deep, *map(plain.convert, ("LA", "RGB", "RGBA"))):
        levels = saved(path, picture)
        assert levels.dtype == np.float32
        np.testing.assert_array_equal(levels, GREY)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    turned = Image.fromarray(np.rot90(GREY)).convert("RGB")
    np.testing.assert_allclose(saved(tmp_path / "a.jpg", turned, exif=exif, quality=95), GREY, atol=2)


def test_what_is_transparent_or_drawn_over_is_nan(tmp_path):
    path, hole = tmp_path / "a.png", GREY == 40
    alpha = Image.fromarray(np.dstack([GREY, ~hole * np.uint8(255)]))
    assert (np.isnan(saved(path, alpha)) == hole).all()
    assert (np.isnan(saved(path, Image.fromarray(GREY), transparency=40)) == hole).all()
    colours = np.dstack([GREY] * 3)
    colours[hole] = (255, 255, 0)
    assert (np.isnan(saved(path, Image.fromarray(colours))) == hole).all()
    colours[20:36, 20:36] = (255, 0, 0)
    with pytest.raises(InputError, match=r"a\.png is colour-enhanced"):
        saved(path, Image.fromarray(colours))


def test_bad_files_are_named(tmp_path, monkeypatch):
    path = tmp_path / "a.png"
    saved(path, Image.fromarray(GREY))
    whole = path.read_bytes()
    for content, words in ((whole[: len(whole) // 2], "cut short"), (b"<html>", "not a PNG or JPEG")):
        path.write_bytes(content)
        with pytest.raises(InputError, match=words):
            read_grey(path)
    monkeypatch.setattr(pictures, "MAX_PIXELS", GREY.size - 1)
    with pytest.raises(InputError, match="over the limit"):
        saved(path, Image.fromarray(GREY))
