import numpy as np
import pytest
import torch

import kanfif_edge
from kanfif_edge.nets.checkpoint import load_trained
from kanfif_edge.nets.kan.rbf import RbfLayer
from kanfif_edge.nets.tornado import build_tornado_net
from kanfif_edge.nets.tornado.backbones import BACKBONES
from kanfif_edge.tasks.tornado.task import TornadoTask
from kanfif_edge.training.recipe import read_recipe
from kanfif_edge.training.tornado.family import read_tables
from tests.tornado import SMALL, save_small_tornado


@pytest.mark.parametrize(("name", "published"), [("vgg19", 20_024_384), ("xception", 20_806_952)])
def test_backbones_have_the_published_parameter_counts_on_three_channels(name, published):
    with torch.device("meta"):
        backbone, _ = BACKBONES[name](3, 1)
    assert sum(parameter.numel() for parameter in backbone.parameters()) == published


@pytest.mark.parametrize("backbone", ["cnn", "vgg19", "xception"])
@pytest.mark.parametrize("suffix", ["", "-kan"])
def test_the_six_recipes_follow_the_paper(backbone, suffix):
    recipe = read_recipe(f"tornado-{backbone}{suffix}")
    network, data, loss = read_tables(recipe)
    assert (network.backbone, data.pipeline, loss.tornado_weight, loss.spline_l2) == (backbone, "v2", 7, 1e-4)
    assert (recipe.training.batch_size, recipe.training.stop_after, recipe.training.epochs) == (32, 6, 60)
    module = build_tornado_net({**recipe.network, "scale": 0.02}, TornadoTask())
    layers = [layer for layer in module.modules() if isinstance(layer, RbfLayer)]
    assert [layer.out_features for layer in layers] == ([512, 256, 128] if suffix else [])
    for layer in layers:
        assert (layer.rbf.width, layer.base_linear) == (0.2, None)
        np.testing.assert_allclose(layer.rbf.grid, np.linspace(-1, 1, 10), atol=1e-7)


def test_a_batch_of_one_trains():
    module = build_tornado_net(SMALL, TornadoTask("v1")).train()
    module(torch.randn(1, 12, 120, 240)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("backbone", "head", "pipeline"), [("vgg19", "dense", "v1"), ("xception", "kan", "v2")]
)
def test_a_converted_detector_matches_pytorch(tmp_path, backbone, head, pipeline):
    path = save_small_tornado(tmp_path / "a.pth", pipeline=pipeline, backbone=backbone, head=head)
    trained = load_trained(path)
    kanfif_edge.convert(path, tmp_path / "out")
    inputs = trained.task.example_inputs(5, seed=9)
    with torch.no_grad():
        expected = trained.module(torch.from_numpy(trained.task.encode(inputs)[0][0])).sigmoid().numpy()
    assert np.ptp(expected) > 0.1
    for device, tolerance in (("cpu", 1e-4), ("sim", 0.01)):
        with kanfif_edge.load(tmp_path / "out", device) as model:
            np.testing.assert_allclose(model.predict(**inputs)["probability"], expected, atol=tolerance)
