"""Each rewrite preserves outputs."""

from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from kanfif_edge.compiler.rewrites import rewrite
from kanfif_edge.compiler.rewrites.target import CPU, SplineForm, Target
from kanfif_edge.nets.kan.rbf import RbfLayer
from kanfif_edge.nets.kan.spline import SplineLayer
from tests.models import small_kanfif
from tests.pasted import FastKANLayer, KANLinear, random_knots, scipy_spline_layer
from tests.textbook import TextbookKanFif

NPU = Target(npu=True)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    inputs=st.sampled_from([1, 3, 8, 9, 14]),
    outputs=st.sampled_from([1, 5, 70, 400]),
    intervals=st.sampled_from([1, 2, 5, 13, 40]),
    degree=st.sampled_from([1, 2, 3, 4, 5, 6, 9, 14]),
    uniform=st.booleans(),
    shift=st.sampled_from([0, 0.3, -5]),
    scaled=st.booleans(),
    target=st.sampled_from([CPU, NPU, *(NPU._replace(splines=form) for form in get_args(SplineForm))]),
    seed=st.integers(0, 999),
)
def test_a_lowered_spline_equals_scipys(
    inputs, outputs, intervals, degree, uniform, shift, scaled, target, seed
):
    torch.manual_seed(seed)
    layer = SplineLayer(inputs, outputs, intervals, degree)
    layer.load_state_dict(KANLinear(inputs, outputs, intervals, degree, uniform).state_dict())
    layer.grid.mul_(torch.rand(inputs, 1) + 0.5 if scaled else 1).add_(shift)
    low, high = layer.grid[:, 0], layer.grid[:, -1]
    x = torch.cat([low + (high - low) * (1.4 * torch.rand(40, inputs) - 0.2), layer.grid.T])
    expected = scipy_spline_layer(layer, x)
    np.testing.assert_allclose(rewrite(layer, target)(x), expected, atol=5e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 2), (12, 2), (12, 800)])
@pytest.mark.parametrize("degree", [1, 3, 5])
@pytest.mark.parametrize("target", [CPU, NPU])
def test_collapsed_knots_lower_as_pykan_evaluates_them(target, inputs, outputs, degree):
    from kan.spline import coef2curve

    layer = SplineLayer(inputs, outputs, 9, degree).requires_grad_(False)
    layer.grid.copy_(random_knots(inputs, 9, degree, uniform=False))
    layer.grid[0] = 0.25
    layer.grid[1, 5:7] = layer.grid[1, 5].clone()
    layer.grid[2, 3:9] = layer.grid[2, 3].clone()
    layer.base_weight.zero_()
    layer.spline_scaler.fill_(1)
    layer.spline_weight.normal_()
    x = torch.cat([5 * torch.rand(200, inputs) - 2.5, layer.grid.T])
    expected = coef2curve(x, layer.grid, layer.spline_weight.transpose(0, 1), degree).sum(1)
    torch.testing.assert_close(rewrite(layer, target)(x), expected, atol=5e-5, rtol=0)


@pytest.mark.parametrize("shape", [(6, 1), (6, 5), (6, 2, 3)])
@pytest.mark.parametrize(("inputs", "uniform"), [(3, True), (12, True), (12, False)])
@pytest.mark.parametrize("target", [CPU, NPU])
def test_a_spline_reads_the_last_axis_of_any_shape(target, shape, inputs, uniform):
    original, layer = KANLinear(inputs, 300, uniform=uniform), SplineLayer(inputs, 300)
    layer.load_state_dict(original.state_dict())
    x = torch.randn(*shape, inputs)
    torch.testing.assert_close(rewrite(layer, target)(x), original(x), atol=2e-5, rtol=0)


@pytest.mark.parametrize("inputs", [3, 20])
@pytest.mark.parametrize("norm", [True, False])
@pytest.mark.parametrize("base", [True, False])
@pytest.mark.parametrize("target", [CPU, NPU])
def test_a_lowered_gaussian_layer_equals_fastkans(target, inputs, norm, base):
    original = FastKANLayer(inputs, 6, norm=norm, base=base)
    layer = RbfLayer(inputs, 6, layer_norm_eps=1e-5 if norm else None, base=base)
    layer.load_state_dict(original.state_dict())
    x = torch.randn(30, 2, inputs) * torch.logspace(-1, 1.5, 30)[:, None, None]
    torch.testing.assert_close(rewrite(layer, target)(x), original(x), atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"batch_first": True}),
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "proj_size": 3}),
        (nn.LSTM, {"bias": False}),
        (nn.GRU, {"batch_first": True}),
        (nn.GRU, {"num_layers": 2, "bidirectional": True, "bias": False}),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_an_unrolled_network_equals_torchs(kind, options):
    network, x = kind(4, 6, **options), torch.randn(5, 7, 4)
    output, state = network(x)
    torch.testing.assert_close(rewrite(network, NPU)(x), (output, state))
    torch.testing.assert_close(rewrite(network, NPU)(x, state), network(x, state))


@pytest.mark.parametrize(
    "kinds",
    [
        {},
        {"temporal": "flatten"},
        {"temporal": "last"},
        {"past": "mlp"},
        {"past": "mlp", "scene": "mlp"},
        {"attention": "mlp"},
        {"constraint": "fourier"},
        {"decoder": "mlp"},
    ],
    ids=str,
)
@pytest.mark.parametrize("target", [CPU, NPU, Target(npu=True, pooling="two-stage", fused=False)])
def test_every_kanfif_variant_equals_the_textbook_network(kinds, target):
    network = small_kanfif(**kinds)
    inputs = 1.4 * torch.rand(3, 3, 5) - 0.2, torch.rand(3, 8, 156, 156) * torch.rand(3, 1, 156, 1)
    expected = TextbookKanFif(network.state_dict())(*inputs)
    torch.testing.assert_close(network(*inputs), expected, atol=5e-6, rtol=0)
    torch.testing.assert_close(rewrite(network, target)(*inputs), expected, atol=5e-6, rtol=0)
