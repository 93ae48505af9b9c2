"""The proof means what it says: what it passes is right, and what it has not covered is flagged."""

import logging

import numpy as np
import onnx_ir as ir
import pytest
import torch
from torch import nn

import kanfif_edge
from kanfif_edge.bundle.reference import Reference
from kanfif_edge.compiler import passes
from kanfif_edge.compiler.passes.editing import constant_of
from kanfif_edge.compiler.rewrites import rewrite
from kanfif_edge.compiler.rewrites.target import CPU, Target
from kanfif_edge.measure.parity import format_parity, measure_parity
from kanfif_edge.nets.kan.spline import SplineLayer
from kanfif_edge.runtime.known_answers import KnownAnswers, WrongAnswers
from kanfif_edge.tasks.agreement import compare, misses
from tests.pasted import random_knots
from tests.random_models import Calls, try_random_model


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def on_sim(bundle, x):
    with kanfif_edge.load(bundle.path, device="sim") as model:
        result = model.predict(x=x.numpy())
    return result, np.array(list(map(bool, result.flags)))


@pytest.mark.parametrize("seed", [7, 19])
def test_no_result_beyond_the_tolerance_lacks_a_flag(seed, tmp_path):
    outcome = try_random_model(seed, tmp_path / "out")
    assert 0 < outcome.worst <= 1 and outcome.false_alarms < 0.01, outcome.parts


def test_a_wrong_pass_is_named_and_nothing_is_written(monkeypatch, tmp_path):
    def slightly_wrong(model):
        model = model.clone()
        weight = max(model.graph.initializers.values(), key=lambda value: value.const_value.size)
        weight.const_value = ir.tensor(constant_of(weight) * np.float32(1.001), name=weight.name)
        return model

    monkeypatch.setitem(passes.NPU_PASSES, "subnormals", slightly_wrong)
    with pytest.raises(kanfif_edge.CheckError, match=r"In FP32, the NPU's graph.*in the pass subnormals"):
        kanfif_edge.convert(nn.Linear(3, 2), tmp_path / "out", example_inputs={"x": torch.randn(32, 3)})
    assert not (tmp_path / "out").exists()


def test_a_score_beside_a_price_has_its_own_tolerance(tmp_path):
    module = Calls(lambda x: torch.cat([3000 * x[:, :1], (x[:, 1:] - 1013).sigmoid()], 1))
    examples, fresh = (torch.randn(count, 2) + torch.tensor([0, 1013]) for count in (64, 1000))
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": examples})
    (result, flagged), expected = on_sim(bundle, fresh), module(fresh).numpy()
    assert flagged.mean() < 0.01
    assert (np.abs(result["output"] - expected)[~flagged] <= 0.0025 * np.ptp(expected, axis=0)).all()
    wrong = {"output": expected + np.array([0, 0.05])}
    assert "column 1" in misses(compare(wrong, {"output": expected}, bundle.manifest.tolerances("fp16")))[0]
    inputs, known, origin = bundle.reference()
    wrong = {"output": known["output"] + np.array([0, 0.05], np.float32)}
    with pytest.raises(WrongAnswers, match="column 1"):
        KnownAnswers(bundle, "sim").judge(wrong)
    with kanfif_edge.load(bundle.path, device="sim") as model:
        report = measure_parity(model, Reference(inputs, wrong, origin))
    assert not report["passed"] and "output[1]" in format_parity(report)


@pytest.mark.parametrize(
    ("examples", "cause"), [(torch.zeros(64, 2), "only 1 distinct"), (-torch.rand(64, 2), "same outputs")]
)
def test_examples_that_prove_nothing_are_refused(examples, cause, tmp_path):
    with pytest.raises(kanfif_edge.InputError, match=cause):
        kanfif_edge.convert(nn.ReLU(), tmp_path / "out", example_inputs={"x": examples})


@pytest.mark.parametrize(
    "option", [{"temporal": "flatten"}, {"pooling": "two-stage"}, {"board_script": True}]
)
def test_another_familys_option_is_refused(option, tmp_path):
    with pytest.raises(kanfif_edge.InputError, match="does not apply to the tensor task"):
        kanfif_edge.convert(nn.ReLU(), tmp_path / "out", example_inputs={"x": torch.randn(8, 2)}, **option)


def test_a_nearly_flat_difference_of_large_terms_converts(tmp_path):
    layer = SplineLayer(4, 1).requires_grad_(False)
    layer.spline_weight[:] = torch.tensor([0.5, -0.5, 0.3, -0.29])[:, None]
    layer.spline_scaler[:], layer.base_weight[:] = 1, 1e-5
    x = 2 * torch.rand(64, 4) - 1
    bundle = kanfif_edge.convert(layer, tmp_path / "out", example_inputs={"x": x})
    np.testing.assert_allclose(on_sim(bundle, x)[0]["output"], layer.eval()(x), atol=2e-6)


def test_large_ids_and_near_ties_are_never_silently_wrong(tmp_path):
    def choose(x, table, scores):
        return scores(table(x[:, 0].long()) + x[:, 1:]).argmax(1)

    module = Calls(choose, nn.Embedding(5000, 4), nn.Linear(4, 5))
    examples, fresh = (torch.cat([torch.randint(5000, (n, 1)), torch.randn(n, 4)], 1) for n in (512, 4000))
    result, flagged = on_sim(
        kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": examples}), fresh
    )
    np.testing.assert_array_equal(result["output"][~flagged], module(fresh)[~flagged])
    assert ("output_near_tie",) in result.flags and flagged.mean() < 0.02


def test_a_threshold_is_never_silently_wrong(tmp_path):
    module = Calls(lambda x, f: f(x).sigmoid()[:, 0] > 0.5, nn.Linear(4, 1))
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": torch.randn(128, 4)})
    fresh = torch.randn(4000, 4)
    (result, flagged), expected = on_sim(bundle, fresh), module(fresh).numpy()
    np.testing.assert_array_equal(result["output"][~flagged], expected[~flagged])
    assert (result["output"] != expected).any() and flagged.mean() < 0.02


def test_the_default_tolerance_never_passes_a_hundredth_of_a_columns_range(tmp_path):
    module, x = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Flatten()), torch.rand(64, 2, 1)
    module[0].weight.data[..., 0], module[0].bias.data[:] = torch.eye(2), torch.tensor([40.0, 0])
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": x})  # FP16 errs by 1.6%
    assert bundle.manifest.tolerance.fp16["output"] <= 0.01 and on_sim(bundle, x)[1].all()


def test_a_failure_between_the_examples_is_flagged(tmp_path):
    module = Calls(lambda x, f: (500 * f(x)[:, 0]).sin(), nn.Conv1d(2, 1, 1, bias=False))
    module.parts[0].weight.data[0, :, 0] = torch.tensor([1.0, -1])
    examples = (
        torch.arange(32.0).div(32)[:, None, None]
        + torch.tensor([[0], [1]]) * torch.arange(32)[:, None, None].remainder(4) / 1024
    )
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": examples})
    fresh = torch.rand(50, 1, 1).expand(-1, 2, -1) * 0.9 + 0.01
    assert (
        "within their range" in bundle.manifest.refused_chips["Ascend310B1"]
        and on_sim(bundle, fresh)[1].all()
    )


def test_a_shift_of_a_whole_channel_is_flagged_where_fp16_cannot_hold_it(tmp_path):
    module = Calls(lambda x, f: f(x).mean((2, 3)), nn.Conv2d(1, 1, 1, bias=False))
    module.parts[0].weight.data[:] = 1 + 2**-11  # halfway between two FP16 numbers
    examples, fresh = (torch.rand(count, 1, 48, 48) - 0.5 for count in (64, 200))
    fresh[0] = 0.4 + fresh[0] / 10
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": examples})
    result, flagged = on_sim(bundle, fresh)
    wrong = (
        np.abs(result["output"] - module(fresh).detach().numpy())[:, 0]
        > bundle.manifest.tolerance.fp16["output"]
    )
    assert wrong[0] and flagged[wrong].all() and flagged.mean() < 0.1


def test_a_model_that_no_chip_can_run_says_so_once_and_is_flagged(caplog, tmp_path):
    x = torch.randn(16, 2, 5)
    with caplog.at_level(logging.WARNING):
        bundle = kanfif_edge.convert(
            nn.Conv1d(2, 2, 3), tmp_path / "out", example_inputs={"x": x}, tolerance=1e-6
        )
    (message,) = caplog.messages
    assert "Nor can any other chip" in message and "--soc" not in message
    assert on_sim(bundle, x)[1].all()


def test_an_offset_between_columns_does_not_widen_their_tolerance(tmp_path):
    module, x = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Flatten()), torch.randn(64, 2, 1)
    module[0].bias.data[0] = 900  # where FP16's steps are 0.5
    assert on_sim(kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": x}), x)[1].all()


def test_forbidding_fp32_fails_rather_than_widen_the_tolerance_far(tmp_path):
    x = torch.rand(64, 2)
    with pytest.raises(kanfif_edge.CheckError, match="--allow-fp32"):
        module = Calls(lambda x: x * torch.tensor([1.0, 100]) + 20)
        kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": x}, allow_fp32=False)


def test_neither_a_jump_at_an_example_nor_a_constant_column_loosens_a_tolerance(tmp_path):
    module = Calls(lambda x: torch.cat([x + (x > 0.5).float(), 3000 * x, (x - 9).relu()], 1))
    bundle = kanfif_edge.convert(
        module, tmp_path / "out", example_inputs={"x": torch.arange(17)[:, None] / 16}
    )
    for precision, most in (("fp32", 0.001), ("fp16", 0.02)):
        assert bundle.manifest.tolerances(precision)["output"][[0, 2]].max() < most


def test_inputs_that_were_proved_beyond_fp16_are_flagged_only_as_outliers(tmp_path):
    module = Calls(lambda pascals: ((pascals - 101_325) / 900).tanh())
    examples, fresh = (101_325 + 900 * torch.randn(count, 1) for count in (64, 300))
    fresh[0] = 1e9
    bundle = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": examples})
    result, flagged = on_sim(bundle, fresh)
    assert flagged[0] and flagged.mean() < 0.01
    np.testing.assert_allclose(result["output"][~flagged], module(fresh)[~flagged], atol=0.005)


def test_a_confident_classifier_keeps_every_chip_without_a_warning(caplog, tmp_path):
    module, x = nn.Sequential(nn.Linear(4, 3), nn.Softmax(1)), torch.randn(64, 4)
    module[0].weight.data *= 16
    with caplog.at_level(logging.WARNING):
        manifest = kanfif_edge.convert(module, tmp_path / "out", example_inputs={"x": x}).manifest
    assert not manifest.refused_chips and not caplog.messages
    assert 0.005 < manifest.tolerance.fp16["output"] <= 0.01


@pytest.mark.parametrize("uniform", [True, False])
@pytest.mark.parametrize("target", [CPU, Target(npu=True)])
def test_a_huge_coefficient_harms_nothing_outside_its_own_knots(target, uniform):
    layer = SplineLayer(2, 3).eval().requires_grad_(False)
    layer.grid.copy_(random_knots(2, 5, 3, uniform))
    layer.spline_weight.normal_()[0, 0, 0] = 4e4
    x = layer.grid[0, 4] + 4 * torch.rand(100, 2)
    torch.testing.assert_close(rewrite(layer, target)(x), layer(x), atol=5e-6, rtol=0)
