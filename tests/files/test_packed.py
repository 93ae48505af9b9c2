import gzip
import zipfile

import pytest

from kanfif_edge import InputError
from kanfif_edge.files.arrays import read_npz
from kanfif_edge.files.packed import unpacked


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_methods_that_unpack_without_limit_are_refused(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", method) as archive:
        archive.writestr("image.npy", bytes(100))
    with pytest.raises(InputError, match="deflate"):
        read_npz(tmp_path / "a.npz", 1000)


def test_a_huge_index_of_empty_members_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for index in range(100):
            archive.writestr(str(index).zfill(12_000), b"")
    with pytest.raises(InputError, match="over the limit"):
        read_npz(tmp_path / "a.npz", 1000)


def test_gzip_is_unpacked_up_to_the_limit():
    assert unpacked("a", gzip.compress(bytes(100)), 100) == unpacked("a", bytes(100), 100) == bytes(100)
    with pytest.raises(InputError, match="over the limit"):
        unpacked("a", gzip.compress(bytes(101)), 100)
