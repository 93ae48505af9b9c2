import pytest

from tests.support import SHARED


@pytest.fixture(scope="session")
def shared():
    """The folder of real checkpoints and files that sits beside a developer's checkout."""
    if not SHARED.is_dir():
        pytest.skip(f"needs the real data in {SHARED}, which is not part of the project")
    return SHARED


@pytest.fixture(scope="session")
def cyclone_checkpoint(tmp_path_factory):
    """A small, seeded, untrained KAN-FIF that records its ranges."""
    from tests.models import save_small_kanfif

    return save_small_kanfif(tmp_path_factory.mktemp("checkpoint") / "small.pth", seed=0)


@pytest.fixture(scope="session")
def cyclone_bundle(cyclone_checkpoint, tmp_path_factory):
    """`cyclone_checkpoint`, converted. Copy it before changing it."""
    import kanfif_edge

    path = tmp_path_factory.mktemp("bundles") / "cyclone"
    kanfif_edge.convert(cyclone_checkpoint, path)
    return path
