import pytest

from kanfif_edge.datasets.synth import synthesize
from kanfif_edge.training.loop import train
from kanfif_edge.training.recipe import read_recipe
from tests.models import SMALL


@pytest.fixture(scope="session")
def storms(tmp_path_factory):
    """15 training windows, 3 for validation and 3 for test."""
    folder = tmp_path_factory.mktemp("training") / "storms"
    synthesize(folder, count=7, steps=5)
    return folder


@pytest.fixture(scope="session")
def small_recipe_file(tmp_path_factory):
    widths = "\n".join(f"{name} = {width}" for name, width in SMALL.model_dump().items())
    path = tmp_path_factory.mktemp("recipe") / "small.toml"
    path.write_text(
        f'task = "cyclone"\n[network.widths]\n{widths}\n[data]\nrotations = false\n'
        "[training]\nepochs = 4\nbatch_size = 6\nlearning_rate = 0.005\ndecay_after = 1\n"
    )
    return path


@pytest.fixture(scope="session")
def small_recipe(small_recipe_file):
    return read_recipe(small_recipe_file)


@pytest.fixture(scope="session")
def small_run(small_recipe, storms, tmp_path_factory):
    return train(small_recipe, storms, tmp_path_factory.mktemp("run"), "cpu")
