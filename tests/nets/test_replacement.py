"""A layer is replaced only by the same function."""

import pytest
import torch
from torch import nn

from kanfif_edge.compiler.rewrites import rewrite
from kanfif_edge.compiler.rewrites.target import Target
from kanfif_edge.nets.libraries.modules import adopt_module
from kanfif_edge.nets.libraries.replacement import Replaced
from tests.pasted import Calls, FastKANLayer, KANLinear


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def replaced(module, x):
    lowerable = adopt_module(module, {"x": x}).lowerable
    return lowerable, [type(each.original) for each in lowerable.modules() if isinstance(each, Replaced)]


def in_place(x):
    x = x.clone()
    x[:, 0].clamp_(max=1e7)
    return x


GUARDS = {
    "clamp": lambda x: x.clamp(-1e7, 1e7),
    "narrow band": lambda x: torch.where((x > 33) & (x < 33.001), 0, x),
    "sentinel": lambda x: x * (x != -9999),
    "branch": lambda x: x / 2 if x.max() > 1e7 else x,
    "in place": in_place,
    "soft limit": lambda x: 1e4 * torch.tanh(x / 1e4),
    "half precision": lambda x: x + 0 * x.half().float(),
}


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("kind", [KANLinear, FastKANLayer])
def test_a_guarded_layer_is_left_and_told_of(kind, guard, caplog):
    class Guarded(kind):
        def forward(self, x):
            return super().forward(GUARDS[guard](x))

    assert replaced(nn.Sequential(Guarded(3, 3), kind(3, 2)), torch.randn(20, 3))[1] == [kind]
    assert "model.0 resembles a known one" in caplog.text


def test_a_guard_in_a_hook_counts_and_an_activations_corner_does_not():
    hooked, plain = FastKANLayer(3, 3), FastKANLayer(3, 3)
    hooked.base_activation = plain.base_activation = nn.Hardtanh()
    hooked.register_forward_hook(lambda layer, inputs, y: nn.functional.hardtanh(y, -1e9, 1e9))
    lowerable, _ = replaced(nn.Sequential(hooked, plain), torch.randn(20, 3))
    assert [isinstance(each, Replaced) for each in lowerable.model] == [False, True]


@pytest.mark.parametrize("hooked", [False, True])
def test_a_rewritten_layer_keeps_its_hooks_and_attributes(hooked):
    lstm, x = nn.LSTM(2, 3, batch_first=True), 9 * torch.randn(4, 2, 2)
    if hooked:
        lstm.register_forward_pre_hook(lambda layer, inputs: inputs[0].clamp(-1, 1))
    module = Calls(lambda self, x: self.lstm(x)[0] * self.lstm.weight_hh_l0[0], lstm=lstm)
    torch.testing.assert_close(rewrite(module, Target(npu=True))(x), module(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("avoiding", [False, True])
def test_pykan_keeps_avoiding_its_singularities(avoiding):
    from kan import KAN

    model = KAN([1, 1], auto_save=False)
    model(torch.rand(9, 1))
    model.fix_symbolic(0, 0, 0, "1/x", fit_params_bool=False, verbose=False, log_history=False)
    model.symbolic_fun[0].affine.data[0, 0] = torch.tensor([1.0, -500, 1, 0])
    module = Calls(lambda self, x: self.kan(x, singularity_avoiding=avoiding), kan=model)
    (lowerable, kinds), x = replaced(module, torch.rand(20, 1)), torch.tensor([[500.01], [499.0]])
    assert (KAN in kinds) != avoiding
    torch.testing.assert_close(lowerable(x)[0], module(x), rtol=1e-3, atol=0)
