import pytest

from tests.commands import invoke

RECIPE = """
task = "tornado"
[network]
scale = 0.4
hidden = [16, 8]
dropout = 0
[loss]
tornado_weight = 2
[training]
epochs = 8
batch_size = 4
learning_rate = 0.001
"""


@pytest.fixture(scope="session")
def radar_scenes(tmp_path_factory):
    """30 synthetic scenes: 24 for training and 6 for testing. Copy them before changing them."""
    path = tmp_path_factory.mktemp("tornado") / "scenes"
    assert invoke("dataset", "synth", "--task", "tornado", "--count", 30, "-o", path).returncode == 0
    return path


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipes") / "tiny-kan.toml"
    path.write_text(RECIPE)
    return path
