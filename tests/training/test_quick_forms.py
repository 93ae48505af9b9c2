"""Training mode takes short cuts. They must change neither outputs nor gradients."""

import pytest
import torch

from kanfif_edge.nets.kan.spline import SplineLayer
from tests.models import small_kanfif
from tests.textbook import Kan, TextbookKanFif


@pytest.mark.parametrize(
    ("intervals", "degree", "even"), [(5, 3, True), (1, 3, True), (9, 3, False), (5, 2, True)]
)
def test_a_spline_layer_trains_as_cox_de_boor_does(intervals, degree, even):
    torch.manual_seed(0)
    layer = SplineLayer(3, 4, intervals, degree).train()
    layer.spline_weight.data.uniform_(-1, 1)
    layer.grid *= torch.tensor([[1], [0.5], [2]])
    if not even:
        layer.grid += 0.05 * torch.rand_like(layer.grid)
    oracle = Kan({f"k.{key}": value for key, value in layer.state_dict().items()}, "k")
    x = torch.cat([3 * torch.randn(200, 3), layer.grid.T]).requires_grad_()
    results = []
    for module in (layer, oracle):
        y = module(x)
        results.append([y, *torch.autograd.grad(y.sin().mean(), [x, *module.parameters()])])
    torch.testing.assert_close(*results, atol=3e-6, rtol=1e-4)


def test_the_network_takes_the_same_step_as_the_textbooks():
    network = small_kanfif().train()
    oracle = TextbookKanFif(network.state_dict())
    track, image = torch.rand(6, 3, 5), torch.rand(6, 8, 156, 156)
    before = torch.stack(network(track, image))
    torch.testing.assert_close(before, torch.stack(oracle(track, image)), atol=1e-5, rtol=0)
    for module in (network, oracle):
        torch.stack(module(track, image)).square().mean().backward()
        torch.optim.SGD(module.parameters(), lr=0.1).step()
    first = network.shared_cnn.conv_block.main_conv[0]
    torch.testing.assert_close(first.weight.grad, oracle.first.weight.grad, atol=1e-7, rtol=1e-3)
    after = torch.stack(network(track, image))
    torch.testing.assert_close(after, torch.stack(oracle(track, image)), atol=1e-5, rtol=0)
    assert (after - before).abs().max() > 0.01
