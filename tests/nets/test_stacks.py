"""Checkpoints of efficient-kan, pykan and FastKAN."""

import shutil

import numpy as np
import pytest
import torch

import kanfif_edge
from kanfif_edge.compiler.rewrites import rewrite
from kanfif_edge.compiler.rewrites.target import CPU
from kanfif_edge.nets.checkpoint import load_trained
from kanfif_edge.nets.kan.nodes import SYMBOLIC
from tests.commands import invoke
from tests.pasted import FastKANLayer, KANLinear, Stack
from tests.textbook import Kan


@pytest.fixture
def saved(tmp_path):
    def save(state):
        torch.save(state, tmp_path / "stack.pth")
        return tmp_path / "stack.pth"

    torch.manual_seed(0)
    return save


@pytest.mark.parametrize(
    "build",
    [
        lambda: KANLinear(3, 2),
        lambda: Stack(*(KANLinear(3, 3, 4 + index, 1 + index % 5, uniform=index % 2) for index in range(12))),
        lambda: Stack(FastKANLayer(3, 4), FastKANLayer(4, 4, 5, norm=False), FastKANLayer(4, 1, base=False)),
        lambda: torch.nn.Sequential(FastKANLayer(3, 4), KANLinear(4, 2)),
    ],
)
def test_a_stack_is_rebuilt_from_its_tensors(build, saved):
    original, x = build(), torch.randn(20, 3)
    known = {"x": x.numpy(), "output": original(x).detach().numpy()}
    trained = load_trained(saved(original.state_dict()), read_examples=lambda shapes: known)
    torch.testing.assert_close(trained.module(3 * x), original(3 * x))


class Faster(FastKANLayer):
    """FasterKAN saves FastKAN's keys. Its later releases also save a width, which they do not apply."""

    def __init__(self, inputs, outputs, width):
        super().__init__(inputs, outputs, base=False)
        self.width = width
        if width == 1:
            self.rbf.inv_denominator = torch.nn.Parameter(torch.tensor(0.5))

    def forward(self, x):
        distance = (self.layernorm(x)[..., None] - self.rbf.grid) / self.width
        return self.spline_linear((distance.cosh() ** -2).flatten(1))


def with_activation(activation):
    layer = FastKANLayer(3, 2, norm=False)
    layer.base_activation = activation
    return layer


def own_outputs(module, x):
    return lambda shapes: {"x": x.numpy(), "output": module(x).detach().numpy()}


@pytest.mark.parametrize(
    ("build", "library"),
    [
        (lambda: KANLinear(3, 2), "efficient-kan"),
        (lambda: FastKANLayer(3, 2), "fastkan"),
        (lambda: Faster(3, 2, 0.33), "fasterkan"),
        (lambda: Faster(3, 2, 1), "fasterkan"),
        (lambda: with_activation(torch.nn.functional.gelu), None),
    ],
)
def test_what_a_checkpoint_does_not_record_is_never_guessed(build, library, saved):
    original, x = Stack(build()), torch.randn(30, 3)
    path = saved(original.state_dict())
    with pytest.raises(kanfif_edge.InputError, match=r"--library.*--module.*--data"):
        load_trained(path)
    for given in [{"read_examples": own_outputs(original, x)}, *[{"library": library}] * bool(library)]:
        module = rewrite(load_trained(path, **given).module, CPU)
        torch.testing.assert_close(module(2 * x), original(2 * x))


def test_outputs_that_fit_no_reading_or_several_are_refused(saved):
    original, x = with_activation(torch.relu), torch.rand(30, 3)
    path = saved(original.state_dict())
    with pytest.raises(kanfif_edge.InputError, match="fit both"):
        load_trained(path, read_examples=own_outputs(original, x))
    with pytest.raises(kanfif_edge.CheckError, match="No known reading"):
        load_trained(path, library="fastkan", read_examples=own_outputs(lambda x: original(x).tanh(), x))
    with pytest.raises(kanfif_edge.InputError, match="efficient-kan's keys"):
        load_trained(path, library="efficient-kan")


@pytest.mark.parametrize(
    "between", [torch.nn.BatchNorm1d(4), torch.nn.LayerNorm(4), torch.nn.PReLU(), torch.nn.Tanh()]
)
def test_a_prefix_drops_nothing_from_between_the_layers(between, saved):
    model, x = Stack(KANLinear(3, 4), KANLinear(4, 2)), torch.randn(30, 3)
    model.steps = torch.nn.ModuleList([between])
    path = saved(model.state_dict())
    with pytest.raises(kanfif_edge.InputError, match="--module") as refusal:
        load_trained(path, library="efficient-kan")
    assert "--prefix" not in str(refusal.value)
    with pytest.raises(kanfif_edge.InputError, match="steps may run between"):
        load_trained(path, prefix="layers", library="efficient-kan")
    alone = load_trained(path, prefix="layers", read_examples=own_outputs(model, x))
    torch.testing.assert_close(alone.module(x), model(x))


def test_a_prefix_selects_among_kans(saved):
    pair = torch.nn.ModuleDict({"left": Stack(KANLinear(3, 2)), "left2": Stack(FastKANLayer(3, 1))})
    path, x = saved(pair.state_dict()), torch.randn(5, 3)
    with pytest.raises(kanfif_edge.InputError, match="--prefix left or --prefix left2"):
        load_trained(path)
    for prefix in ("left", "left.", "left.layers"):
        torch.testing.assert_close(
            load_trained(path, None, prefix, "efficient-kan").module(x), pair["left"](x)
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.update({"layers.0.bn.weight": torch.ones(4)}), "layers.0.bn.weight is surplus"),
        (lambda state: state.update({"head.weight": torch.ones(4)}), "head.weight"),
        (lambda state: state.update({"layers.1.grid": torch.linspace(-1, 1, 6)}), "layers.1.grid has shape"),
        (lambda state: state.update({"layers.1.grid": state["layers.1.grid"][:, :6]}), "degree -3"),
        (lambda state: state.update({"layers.1.grid": -state["layers.1.grid"]}), "layers.1.grid decrease"),
        (lambda state: state.pop("layers.0.base_weight"), "layers.0.base_weight is missing"),
        (lambda state: state.update(KANLinear(2, 2).state_dict(prefix="layers.3.")), "lies between"),
        (lambda state: state.update(KANLinear(5, 2).state_dict(prefix="layers.2.")), "no plain stack"),
    ],
)
def test_a_lookalike_is_refused(change, message, saved):
    state = Stack(KANLinear(3, 4), KANLinear(4, 2)).state_dict()
    change(state)
    with pytest.raises(kanfif_edge.InputError, match=message):
        load_trained(saved(state))


def test_layers_without_weights_are_not_dropped_silently(saved):
    ending = torch.nn.Sequential(KANLinear(3, 2), torch.nn.Softmax(1))
    with pytest.raises(kanfif_edge.InputError, match=r"without weights beside its KAN \(1\)"):
        load_trained(saved({"model_state_dict": torch.nn.DataParallel(ending).state_dict()}))
    starting = torch.nn.Sequential(torch.nn.Tanh(), KANLinear(3, 3), KANLinear(3, 2))
    with pytest.raises(kanfif_edge.InputError, match="before them"):
        load_trained(saved(dict(starting.state_dict())))
    wrapper = torch.nn.ModuleDict({"kan": Stack(KANLinear(3, 2)), "squash": torch.nn.Sigmoid()})
    path = saved(wrapper.state_dict())
    with pytest.raises(kanfif_edge.InputError, match=r"squash.*--prefix kan\.layers"):
        load_trained(path)
    assert load_trained(path, None, "kan.layers", "efficient-kan").task.outputs == {"output": (2,)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("base", ["silu", "identity", "zero"])
def test_pykans_files_after_pruning_inputs(base, tmp_path, monkeypatch):
    from kan import KAN

    monkeypatch.chdir(tmp_path)
    model, x = KAN(width=[3, 2, 1], base_fun=base, auto_save=False), torch.randn(20, 3)
    model(x)
    model = model.prune_input(active_inputs=[0, 2], log_history=False)
    model.saveckpt("m")
    torch.testing.assert_close(load_trained(tmp_path / "m_state").module(x[:, [0, 2]]), model(x))


def test_symbolic_functions_are_pykans():
    from kan.utils import SYMBOLIC_LIB

    x = torch.linspace(-0.95, 0.95, 20)
    assert set(SYMBOLIC) == set(SYMBOLIC_LIB)
    for name, function in SYMBOLIC.items():
        torch.testing.assert_close(function(x), SYMBOLIC_LIB[name][0](x), equal_nan=True)


def test_a_pykan_config_is_needed_and_never_run(tmp_path):
    from kan import KAN

    KAN(width=[2, 1], auto_save=False).saveckpt(str(tmp_path / "m"))
    config, marker = tmp_path / "m_config.yml", tmp_path / "ran"
    config.write_text(config.read_text() + f"extra: !!python/object/apply:os.mkdir ['{marker}']\n")
    assert load_trained(tmp_path / "m_state").task.inputs == {"x": (2,)}
    assert not marker.exists()
    config.unlink()
    with pytest.raises(kanfif_edge.InputError, match=r"m_config\.yml"):
        load_trained(tmp_path / "m_state")


@pytest.mark.parametrize(("name", "intervals"), [("0.3", 5), ("0.11", 100)])
def test_pykans_tutorial_checkpoints(name, intervals, shared, tmp_path):
    from kan import KAN

    path = shared / "kan" / f"pykan_{name}_state"
    original = KAN(width=[2, 1, 1], grid=intervals, symbolic_enabled=False, auto_save=False)
    original.load_state_dict(torch.load(path, weights_only=True))
    x = 2.6 * torch.rand(500, 2) - 1.3
    expected = original(x).detach().numpy()
    bundle = kanfif_edge.convert(path, tmp_path / "out")
    with kanfif_edge.load(bundle.path, device="cpu") as model:
        np.testing.assert_allclose(
            model.predict(x=x.numpy())["output"], expected, atol=1e-4 * np.ptp(expected)
        )
    if intervals == 100:
        assert bundle.manifest.keep_fp32


def test_a_kan_inside_a_larger_checkpoint_through_the_command_line(shared, tmp_path):
    path = shutil.copy(shared / "kan" / "efficientkan_silverbox.pth", tmp_path)
    options = "--prefix", "state_kan_model.kan", "--library", "efficient-kan"
    assert invoke("convert", path, *options, "-o", tmp_path / "out").returncode == 0
    x = torch.randn(7, 3)
    np.savez(tmp_path / "x.npz", x=x.numpy())
    header, *rows = invoke("predict", tmp_path / "out", tmp_path / "x.npz").stdout.splitlines()
    assert header == "file,row,output_0,output_1,flags"
    state = torch.load(path, weights_only=True)
    expected = Stack(*(Kan(state, f"state_kan_model.kan.layers.{index}") for index in range(2)))(x).detach()
    np.testing.assert_allclose([list(map(float, row.split(",")[2:4])) for row in rows], expected, atol=1e-5)


def test_fastkans_real_checkpoint(shared):
    path, stem = shared / "kan" / "fastkan_silverbox.pth", "state_kan_model.kan.layers.0."
    original, x = FastKANLayer(3, 2, norm=False, denominator=3 / 7), torch.randn(9, 3)
    state = torch.load(path, weights_only=True)
    original.load_state_dict({key: state[stem + key] for key in original.state_dict()})
    torch.testing.assert_close(load_trained(path, None, "state_kan_model", "fastkan").module(x), original(x))
