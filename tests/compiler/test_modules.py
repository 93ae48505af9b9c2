"""Converting users' own modules."""

import threading

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import kanfif_edge
from tests.pasted import Calls, FastKANLayer, KANLinear


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_matches(bundle, expected, **inputs):
    """`cpu` within 1e-4 of each output's range, and `sim` within 1%."""
    for device, share in [("cpu", 1e-4), ("sim", 1e-2)]:
        with kanfif_edge.load(bundle.path, device=device) as model:
            result = model.predict(**{name: tensor.numpy() for name, tensor in inputs.items()})
        assert list(result) == list(expected)
        for name, tensor in expected.items():
            values = tensor.detach().numpy()
            np.testing.assert_allclose(result[name], values, atol=share * np.ptp(values))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.eyes = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2), nn.Dropout(0.5),
            nn.Conv2d(4, 4, 3, groups=4), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
        )  # fmt: skip
        self.lstm, self.gru = (
            nn.LSTM(3, 6, batch_first=True),
            nn.GRU(6, 6, batch_first=True, bidirectional=True),
        )
        self.spline, self.norm = KANLinear(16, 10, intervals=7, degree=2, uniform=False), nn.BatchNorm1d(10)
        self.fast, self.last = FastKANLayer(10, 5, denominator=0.9), FastKANLayer(5, 3, base=False)

    def forward(self, image, series):
        zeros = torch.zeros(2, series.size(0), self.gru.hidden_size)
        memory = self.gru(self.lstm(series)[0], zeros)[0][:, -1]
        joined = torch.cat([self.eyes(image), memory], 1).view(-1, self.spline.in_features)
        hidden = self.fast(self.norm(self.spline(joined)))
        return {"classes": self.last(hidden, use_layernorm=False).softmax(1), "size": hidden.pow(2).mean(1)}


def test_a_mixed_model_converts_and_is_left_as_it_was(tmp_path):
    module, inputs = Mixed(), {"series": torch.randn(100, 4, 3), "image": torch.randn(100, 2, 8, 8)}
    module(**inputs)
    before, random_state = (
        {key: value.clone() for key, value in module.state_dict().items()},
        torch.get_rng_state(),
    )
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs=inputs, batch=3)
    assert module.training and isinstance(module.spline, KANLinear)
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    assert torch.get_rng_state().equal(random_state)
    assert b"Less" not in (bundle.path / "model.onnx").read_bytes()
    unseen = {"series": torch.randn(37, 4, 3), "image": torch.randn(37, 2, 8, 8)}
    assert_matches(bundle, module.eval()(**unseen), **unseen)


def fitted_pykan(**options):
    from kan import KAN

    model = KAN(auto_save=False, noise_scale=1.0, **options)
    model.update_grid_from_samples(torch.randn(300, model.width_in[0]) / 2)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "node_" in name:
                parameter.add_(0.2 * torch.randn_like(parameter))
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("route", ["module", "files"])
def test_pykan_with_masks_symbols_and_products(route, tmp_path):
    model = fitted_pykan(
        width=[3, [2, 2], [1, 2], 2], grid=[4, 6, 3], k=[2, 4, 3], mult_arity=[[], [2, 3], [2, 2], []]
    )
    model.remove_edge(0, 1, 1)
    for layer, feature, output, name in [
        (0, 0, 0, "sin"),
        (0, 2, 3, "x^2"),
        (0, 1, 0, "sin"),
        (1, 1, 2, "gaussian"),
    ]:
        model.fix_symbolic(
            layer, feature, output, name, fit_params_bool=False, random=True, log_history=False
        )
    examples = torch.randn(200, 3) / 2
    model(examples)
    if route == "module":
        bundle = kanfif_edge.convert(model, tmp_path / "out", example_inputs={"x": examples})
    else:
        model.saveckpt(str(tmp_path / "fit"))
        bundle = kanfif_edge.convert(tmp_path / "fit_state", tmp_path / "out")
    x = torch.randn(50, 3) / 2
    assert_matches(bundle, {"output": model(x)}, x=x)


@pytest.mark.filterwarnings("ignore")
def test_a_pruned_float64_pykan_converts(tmp_path):
    torch.set_default_dtype(torch.float64)
    try:
        model = fitted_pykan(width=[4, 3, 1], base_fun="zero")
        x = torch.randn(50, 4) / 2
        model(x)
        model = model.prune_input(active_inputs=[0, 2], log_history=False)
        bundle = kanfif_edge.convert(model, tmp_path / "out", example_inputs={"x": x})
        assert torch.get_default_dtype() == torch.float64
        assert_matches(bundle, {"output": model(x)}, x=x)
    finally:
        torch.set_default_dtype(torch.float32)


class CountsItsBatch(nn.Linear):
    def forward(self, x):
        return super().forward(x.reshape(len(x), -1))


def test_a_module_tied_to_its_batch_size_still_takes_any_number(tmp_path):
    module, x = CountsItsBatch(6, 2), torch.randn(9, 2, 3)
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": x}, batch=4)
    assert_matches(bundle, {"output": module(x)}, x=x)


@pytest.mark.parametrize(
    "layer",
    [
        Calls(lambda x: x if x.sum() > 0 else -x),
        Calls(lambda x: torch.fft.rfft(x, 4096).abs()),
        Calls(torch.special.bessel_j0),
    ],
    ids=["branch", "long transform", "no ONNX form"],
)
def test_what_cannot_be_lowered_is_refused_by_name(layer, tmp_path):
    module = nn.Sequential(nn.Linear(3, 100))
    module.add_module("culprit", layer)
    with pytest.raises(kanfif_edge.KanfifError, match="culprit"):
        kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": torch.randn(16, 3)})
    assert not (tmp_path / "out").exists()


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.norm = nn.LSTM(7, 4, proj_size=3, batch_first=True), nn.LayerNorm(3, bias=False)
        self.pools = nn.Sequential(
            nn.Upsample(scale_factor=3), nn.AvgPool1d(2, ceil_mode=True),
            nn.MaxPool1d(2, 2, 1, ceil_mode=True), nn.AdaptiveAvgPool1d(4), nn.CELU(0.5),
        )  # fmt: skip

    def forward(self, x):
        squeezed = self.lstm(x)[0][:, -1:].squeeze()
        return {"squeezed": self.norm(squeezed), "pooled": self.pools(x).cumsum(2)}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_awkward_layers_convert_to_forms_that_old_runtimes_agree_on(tmp_path):
    module, x = Awkward(), torch.randn(70, 2, 7)
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": x})
    expected = module(x)
    assert_matches(bundle, expected, x=x)
    with kanfif_edge.load(bundle.path, device="cpu") as model:
        assert model.predict(x=x[:1].numpy())["squeezed"].shape == (1, 3)
    onnx.checker.check_model(bundle.path / "model.onnx", full_check=True)
    nodes = {node.op_type: node for node in onnx.load(bundle.path / "model.cpu.onnx").graph.node}
    assert len(nodes["LayerNormalization"].input) == 3
    assert "count_include_pad" not in [each.name for each in nodes["AveragePool"].attribute]
    assert "ceil_mode" not in [each.name for each in nodes["MaxPool"].attribute]


class Ordinary(nn.Module):
    """What real models do around their KAN layers."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(5000, 2), nn.Embedding(7, 2)
        self.kan, self.lock = KANLinear(4, 4), threading.Lock()
        self.register_buffer("adjacency", torch.rand(4, 4).round().to_sparse())

    def get_extra_state(self):
        return {"version": 1}

    def forward(self, ids, mask):
        x = torch.cat([self.words(ids[:, 0]), self.places(ids[:, 1])], 1) * mask
        x = x.to(self.kan.base_weight.dtype).clamp(max=self.kan.grid[0, -4].item())
        scores = self.kan(torch.sparse.mm(self.adjacency, x.T).T)
        return {"scores": scores, "best": scores.argmax(1), "none": None, "loss": self.kan.grid.abs().mean()}


def test_integers_extras_and_attributes_are_taken_as_they_are(tmp_path):
    def draw(count, words):
        ids = torch.stack([torch.randint(*words, (count,)), torch.randint(7, (count,))], 1)
        return {"ids": ids, "mask": torch.rand(count, 4) > 0.2}

    module, unseen = Ordinary(), draw(20, (4000, 5000))
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs=draw(200, (0, 2000)))
    expected = module(**unseen)
    assert_matches(bundle, {name: expected[name] for name in ("scores", "best")}, **unseen)
    with kanfif_edge.load(bundle.path, device="cpu") as model:
        assert model.predict(ids=[[4999, 6]], mask=np.ones((1, 4), bool))["best"].dtype == np.int64
        for ids, limit in [([5000, 0], 4999), ([0, 7], 6), ([-1, 0], 4999), ([0.5, 0], 4999)]:
            with pytest.raises(kanfif_edge.InputError, match=f"whole numbers from 0 to {limit}"):
                model.predict(ids=[ids], mask=np.ones((1, 4)))


def test_spectra_and_assigned_bases_convert(tmp_path):
    def function(self, x):
        wider = torch.zeros(x.shape[0], 5, dtype=torch.cfloat)
        wider[:, :3] = torch.fft.rfft(x)
        x = (torch.fft.irfft(wider) + torch.fft.irfft(torch.fft.rfft(x), 8)).tanh()
        basis = torch.ones(x.shape[0], 8, 3)
        basis[:, :, 1] = x
        basis[:, :, 2] = 2 * x * basis[:, :, 1].clone() - basis[:, :, 0].clone()
        return torch.einsum("bid,iod->bo", basis, self.weights)

    module, x = Calls(function, weights=nn.Parameter(torch.randn(8, 2, 3))), torch.randn(70, 4)
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": x})
    assert_matches(bundle, {"output": module(x)}, x=x)
    for name in ("model.onnx", "model.cpu.onnx"):
        assert not {node.op_type for node in onnx.load(bundle.path / name).graph.node} & {
            "DFT",
            "Einsum",
            "ScatterElements",
            "ScatterND",
        }


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_module_is_told_so(tmp_path):
    module = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(3, 2)))
    with pytest.raises(kanfif_edge.InputError, match="layer 0 is quantised"):
        kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": torch.randn(9, 3)})


def test_a_module_that_mixes_its_samples_is_refused(tmp_path):
    with pytest.raises(kanfif_edge.CheckError, match="each sample on its own"):
        kanfif_edge.convert(
            Calls(lambda x: x - x.mean(0)), tmp_path / "out", example_inputs={"x": torch.randn(70, 3)}
        )


def test_only_the_nodes_that_overflow_stay_fp32(tmp_path):
    module, x = nn.Sequential(Calls(lambda x: (x * x).sqrt()), nn.Linear(3, 2)), 500 * torch.randn(70, 3)
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": x})
    assert [name for name in bundle.manifest.keep_fp32 if "Add" not in name] == [
        "model.0/Mul_0",
        "model.0/Sqrt_0",
    ]
    assert not bundle.manifest.refused_chips
    assert_matches(bundle, {"output": module(x)}, x=x)


def test_a_model_too_precise_for_every_chip_still_runs_on_the_cpu(tmp_path):
    module, x = nn.Conv1d(2, 2, 3), torch.randn(70, 2, 9)
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": x}, tolerance=1e-6)
    assert set(bundle.manifest.refused_chips) == {"Ascend310", "Ascend310B1", "Ascend310B4"}
    assert_matches(bundle, {"output": module(x)}, x=x)


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        (None, "example_inputs"),
        ({"x": torch.ones(2, 3, dtype=torch.cfloat)}, "real numbers"),
        ({"x": torch.ones(2, 4)}, "fails on a batch"),
        ({"x": torch.full((2, 3), torch.nan)}, "NaN"),
    ],
)
def test_bad_examples_are_explained(examples, message, tmp_path):
    with pytest.raises(kanfif_edge.InputError, match=message):
        kanfif_edge.convert(nn.Linear(3, 1), tmp_path / "out", example_inputs=examples)
