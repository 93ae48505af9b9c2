import signal

import pytest

import kanfif_edge  # before torch, which reads its thread settings once
from tests.support import SHARED

# Under nohup or `&` these are inherited as ignored, and the tests that send them would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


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
    path = tmp_path_factory.mktemp("bundles") / "cyclone"
    kanfif_edge.convert(cyclone_checkpoint, path)
    return path


@pytest.fixture(scope="session")
def radar_scenes(tmp_path_factory):
    """30 synthetic scenes: 24 for training and 6 for testing. Copy them before changing them."""
    from tests.commands import invoke

    path = tmp_path_factory.mktemp("tornado") / "scenes"
    assert invoke("dataset", "synth", "--task", "tornado", "--count", 30, "-o", path).returncode == 0
    return path


@pytest.fixture(scope="session")
def tornado_recipe(tmp_path_factory):
    from tests.tornado import TINY_RECIPE

    path = tmp_path_factory.mktemp("recipes") / "tiny-kan.toml"
    path.write_text(TINY_RECIPE)
    return path


@pytest.fixture(scope="session")
def onboard_bundle(tmp_path_factory):
    """The shipped on-board model, converted. Copy it before changing it."""
    path = tmp_path_factory.mktemp("bundles") / "onboard"
    kanfif_edge.convert("kanfif-onboard", path)
    return path
