import pytest
import torch

from kanfif_edge import InputError
from kanfif_edge.nets.kanfif.config import KanFifConfig
from kanfif_edge.nets.kanfif.network import KanFif
from kanfif_edge.nets.kanfif.restore import restore_kanfif
from kanfif_edge.training.loop import train
from kanfif_edge.training.recipe import Training, read_recipe, recipe_names

KANFIFS = [name for name in recipe_names() if read_recipe(name).task == "cyclone"]


def network_of(name):
    return KanFif(KanFifConfig(**read_recipe(name).network))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("kanfif", 996_112),
        ("kanfif-deploy", 915_216),
        ("kanfif-mlp", 258_694),
        ("kanfif-s", pytest.approx(220_000, abs=5_000)),
    ],
)
def test_parameter_counts_are_the_papers(name, expected):
    assert sum(parameter.numel() for parameter in network_of(name).parameters()) == expected


def test_nine_variants_share_one_schedule_and_are_recognised_from_their_weights():
    configs = set()
    for name in KANFIFS:
        network = network_of(name)
        assert repr(restore_kanfif(network.state_dict(), name)) == repr(network)
        assert read_recipe(name).training == Training()
        configs.add(network.config)
    assert len(configs) == 9


def test_kanfif_keeps_the_authors_keys(shared):
    theirs = torch.load(shared / "kanfif/kan.pth", weights_only=True)["model_state_dict"]
    ours = network_of("kanfif").state_dict()
    assert {key: ours[key].shape for key in ours} == {key: theirs[key].shape for key in theirs}


def test_a_recipe_saved_on_windows_reads_the_same(small_recipe_file, small_recipe, tmp_path):
    (tmp_path / "r.toml").write_bytes(small_recipe_file.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_recipe(tmp_path / "r.toml") == small_recipe


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format_version = 2\nnovelty = 1", "upgrade kanfif-edge"),
        ("[training]\nepoch = 3", "training.epoch is not a known key"),
        ("[training]\noptimizer = 'adamw'", "'lion'"),
        ("[training]\nlearning_rate = nan", "training.learning_rate"),
        ("[network.widths]\nattention = 30", "network.widths.attention"),
        ("[network.widths]\nscene_hidden = 100000000", "widths.scene_hidden is over the limit"),
        ("[data]\nrotation = true", "data.rotation is not a known key"),
    ],
)
def test_a_faulty_recipe_is_refused_by_key(text, cause, storms, tmp_path):
    (tmp_path / "r.toml").write_text(f"task = 'cyclone'\n{text}")
    with pytest.raises(InputError, match=cause):
        train(read_recipe(tmp_path / "r.toml"), storms, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_unknown_name_lists_the_recipes():
    with pytest.raises(InputError, match="kanfif-deploy"):
        read_recipe("kanfiff")
