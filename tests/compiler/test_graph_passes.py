"""The passes that every graph goes through, against NumPy, SciPy and PyTorch."""

import logging

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from torch.nn import functional

import kanfif_edge
from kanfif_edge.ascend.chips import find_chip
from kanfif_edge.compiler import lowering
from kanfif_edge.compiler.lint import lint
from kanfif_edge.compiler.passes import CPU_PASSES, NPU_PASSES
from kanfif_edge.compiler.rewrites.target import CPU, Target
from kanfif_edge.compiler.sources import Description, open_source
from kanfif_edge.errors import CheckError
from tests.compiler.graphs import graph_of, operators, run_graph
from tests.pasted import Calls, save_onnx

rng = np.random.default_rng(0)
COMPARISONS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}


def reals(*shape):
    return rng.normal(size=shape).astype(np.float32)


def after(passes, model):
    for run in passes.values():
        model = run(model)
    return model


@st.composite
def equations(draw):
    sizes = {label: draw(st.integers(1, 3)) for label in "abcD"}
    terms = draw(st.lists(st.text("abcD", min_size=1, max_size=3), min_size=1, max_size=3))
    output = "".join(draw(st.permutations(sorted(set("".join(terms))))))[: draw(st.integers(0, 3))]
    shapes = [[sizes[label] for label in term] for term in terms]
    if len(set(terms[0])) == len(terms[0]) and draw(st.booleans()):
        shapes[0][0] = 1  # which broadcasts
    dots = draw(st.sampled_from(["", "..."]))
    shapes[0] = [2] * bool(dots) + shapes[0]
    return dots + ",".join(terms) + draw(st.sampled_from(["", f"->{dots}{output}"])), shapes


@settings(max_examples=150, derandomize=True, deadline=None)
@given(equations())
def test_any_einsum_becomes_products(drawn):
    equation, shapes = drawn
    x, *weights = (reals(*shape) for shape in shapes)
    names = {f"w{index}": array for index, array in enumerate(weights)}
    model = graph_of(f'y = Einsum<equation="{equation}">({", ".join(["x", *names])})', x, **names)
    model.graph.outputs[0].shape = None
    lowered = CPU_PASSES["einsum"](model)
    assert "Einsum" not in operators(lowered)
    np.testing.assert_allclose(run_graph(lowered, x), np.einsum(equation, x, *weights), atol=1e-4)


@pytest.mark.parametrize("length", [3, 4, 9])
@pytest.mark.parametrize(
    ("parts", "flags", "oracle"),
    [
        (1, "onesided=1", np.fft.rfft),
        (1, "onesided=0", np.fft.fft),
        (2, "onesided=0", np.fft.fft),
        (2, "inverse=1", np.fft.ifft),
        (2, "inverse=1, onesided=1", np.fft.irfft),
    ],
)
def test_a_fourier_transform_becomes_a_product(parts, flags, oracle, length):
    x = reals(2, 4, 3, parts)
    lowered = CPU_PASSES["fourier"](graph_of(f"y = DFT<axis=1, {flags}>(x, n)", x, n=np.int64(length)))
    actual = run_graph(lowered, x)
    assert "DFT" not in operators(lowered)
    expected = oracle(x @ [1, 1j] if parts == 2 else x[..., 0], length, axis=1)
    np.testing.assert_allclose(actual @ np.array([1, 1j])[: actual.shape[-1]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "constants", "oracle"),
    [
        ("y = Pad(x, p)", {"p": [0, 1, 0, 0, 0, 2, 0, 0]}, lambda x: functional.pad(x, (0, 0, 0, 0, 1, 2))),
        ("y = Pad(x, p)", {"p": [0, -1, 1, 0, 0, 2, 0, 2]}, lambda x: functional.pad(x, (0, 2, 1, 0, -1, 2))),
        ('y = Pad<mode="edge">(x, p, "", a)', {"p": [0, 1], "a": [1]}, lambda x: x[:, [0, 1, 2, 2]]),
        (
            'y = Resize<mode="linear">(x, "", s)',
            {"s": np.float32([1, 1, 1.7, 0.5])},
            lambda x: functional.interpolate(x, scale_factor=(1.7, 0.5), mode="bilinear"),
        ),
        (
            'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, "", "", s)',
            {"s": [2, 3, 9, 7]},
            lambda x: functional.interpolate(x, (9, 7), mode="bilinear"),
        ),
        (
            "v, i = TopK(x, k)  j = Add(i, k)  y = Cast<to=1>(j)",
            {"k": [2]},
            lambda x: x.topk(2).indices + 2,
        ),
    ],
)
def test_what_a_real_chip_got_wrong_is_rewritten(body, constants, oracle):
    x, chip = reals(2, 3, 4, 5), find_chip("Ascend310B4")
    model = graph_of(body, x, **constants)
    lowered = after(NPU_PASSES, model)
    assert [each for each in lint(lowered, chip) if each.verdict != "ai_cpu"] == []
    assert "Resize" not in operators(lowered) and (operators(lowered) != operators(model) or "TopK" in body)
    np.testing.assert_allclose(run_graph(lowered, x), oracle(torch.tensor(x)), atol=1e-5)


@pytest.fixture
def lowered(tmp_path):
    """A function's graph for a target, by way of an ONNX file, since that exporter is the quicker."""

    def lower(function, shape, target=CPU, check=lambda stage, graph: None):
        x = torch.rand(8, *shape) - 0.5
        path = save_onnx(Calls(function), x, tmp_path / "f.onnx")
        with open_source(path, Description(example_inputs={"x": x}), None) as trained:
            return lowering.lower(trained, target, [x.numpy()], 3 if target.npu else None, check)

    return lower


W = torch.tensor(reals(3, 2, 5))
ORDERS = torch.arange(5.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.einsum(
            "bid,iod->bo", (x.tanh()[..., None].expand(-1, -1, 5).acos() * ORDERS).cos(), W
        ),
        lambda x: (x[..., None].expand(-1, -1, 5).tanh().clamp(max=0.9).acos() * ORDERS).cos(),
        lambda x: (x.clamp(-0.9, 0.9).acos()[:, None] * -ORDERS[:, None]).flatten(1).cos(),
        lambda x: torch.stack([(order * x.acos()).cos() for order in (1, 2, 7)], -1),
    ],
    ids=["ChebyKAN", "squashed after copying", "orders first", "undefined beyond 1"],
)
def test_chebyshev_bases_become_recurrences(function, lowered):
    graph, x = lowered(function, (3,)), reals(50, 3)
    assert not operators(graph) & {"Acos", "Cos"}
    np.testing.assert_allclose(run_graph(graph, x), function(torch.tensor(x)), atol=3e-5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: (x.tanh().acos()[..., None] * (ORDERS + 0.5)).cos(), "whole numbers"),
        (lambda x: (x.tanh().acos() * ORDERS[:3]).cos(), "input of its own"),
    ],
)
def test_a_pass_that_declines_says_why(function, reason, lowered, caplog):
    graph, x = lowered(function, (3,)), reals(5, 3)
    assert reason in caplog.text
    np.testing.assert_allclose(run_graph(graph, x), function(torch.tensor(x)), atol=1e-5)


def polynomial_layer(seed):
    """A seeded basis of any recurrence, stacked along any axis, and read by any kind of product."""
    draw = np.random.default_rng(seed)
    degree, kind = int(draw.integers(1, 11)), ("einsum", "linear", "convolution", "channels")[seed % 4]
    steps = draw.uniform([1.5, -0.2, 0.5], [2, 0.2, 1], (degree, 3)).tolist()
    weight, bias = torch.tensor(reals(2, 4 * (degree + 1), 3, 3)), torch.tensor(reals(2))
    options = {name: int(draw.integers(1, 3)) for name in ("stride", "padding", "dilation")}

    def layer(x):
        x = x.sigmoid() if seed % 3 else x.tanh()
        terms = [torch.zeros_like(x), torch.ones_like(x)]
        for slope, shift, fall in steps:
            terms.append((slope * x + shift) * terms[-1] - terms[-2] * fall / 1.1)
        terms = terms[:0:-1]
        if kind == "einsum":
            return torch.einsum("bhwid,oid->bhwo", torch.stack(terms, -1), weight[..., 0, 0].view(2, 4, -1))
        if kind == "linear":
            return functional.linear(torch.cat(terms, -1).flatten(0, 2), weight[..., 0, 0], bias).view(-1, 40)
        maps = (
            torch.cat(terms, 1) if kind == "channels" else torch.stack(terms, -1).movedim(4, 2).flatten(1, 2)
        )
        return functional.conv2d(maps, weight, bias, **options)

    return layer, degree


@pytest.mark.parametrize("seed", range(16))
def test_a_polynomial_basis_takes_one_multiplication_a_degree(seed, lowered):
    layer, degree = polynomial_layer(seed)
    graph, x = lowered(layer, (4, 5, 4)), 2 * reals(7, 4, 5, 4)
    expected = layer(torch.tensor(x)).numpy()
    assert [node.op_type for node in graph.graph].count("Mul") == degree - 1
    np.testing.assert_allclose(run_graph(graph, x), expected, atol=1e-5 * np.abs(expected).max())


def test_a_basis_that_would_cancel_on_its_own_inputs_is_kept(tmp_path):
    def function(x):
        small = (x / 30).tanh()
        return torch.cat([small**power for power in range(1, 7)], 1) @ weight

    weight = torch.tensor(reals(18, 2)) * 15.0 ** torch.arange(1, 7).repeat_interleave(3)[:, None]
    x = torch.tensor(reals(64, 3))
    path = save_onnx(Calls(function), x, tmp_path / "f.onnx")
    with kanfif_edge.load(kanfif_edge.convert(path, tmp_path / "b", example_inputs={"x": x}), "cpu") as model:
        np.testing.assert_allclose(*model.predict(x=x).values(), function(x), 1e-5, 1e-5)


def shifted_chebyshev(x):
    terms = [torch.ones_like(x), 2 * x - 1]
    while len(terms) < 10:
        terms.append(2 * terms[1] * terms[-1] - terms[-2])
    return torch.stack(terms, -1)


def powers(x, axis=-1):
    return torch.stack([x**power for power in range(5)], axis)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: powers(100 + x).flatten(1) @ W.view(15, 2) / 1e8,
        lambda x: torch.cat([x.tanh(), x.tanh() ** 2, x.sigmoid(), x.tanh(), x.tanh()], 1) @ W.view(15, 2),
        lambda x: (powers(x.tanh()) * W[:, 0]).flatten(1) @ W.view(15, 2),
        lambda x: powers(x.tanh(), 1) @ W[..., 0],
        lambda x: powers(x.tanh()).view(-1, 5, 3) @ W[..., 0],
        lambda x: (powers(x) * W[:, 0]).sum(-1) / (1 + powers(x)[..., 1:3].sum(-1).abs()),
        lambda x: x[:, None].expand(-1, 5, -1) * x[..., None, :].expand(-1, 5, 3) + W[:, 0].T.expand(1, 5, 3),
        lambda x: shifted_chebyshev(x.sigmoid()).flatten(1) @ W.view(30, 1),
        lambda x: powers(x.view(-1, 3, 1) * W[:, 0], 1),
        lambda x: torch.stack([x.tanh() ** 0, x.tanh() ** 0 * 2], -1).flatten(1) @ W[..., 0].reshape(6, 1),
        lambda x: powers(x.view(-1, 1).tanh()).view(-1, 15) @ W.view(15, 2),
    ],
    ids=[
        "unbounded", "two sources", "scaled", "not summed", "regrouped", "rational", "expanded", "cancelling",
        "stacked", "constant", "folded into the batch",
    ],
)  # fmt: skip
def test_what_only_resembles_a_basis_keeps_its_values(function, lowered):
    x = reals(9, 3)
    np.testing.assert_allclose(run_graph(lowered(function, (3,)), x), function(torch.tensor(x)), 1e-5, 1e-5)


@pytest.mark.parametrize("target", [CPU, Target(npu=True)], ids=["cpu", "npu"])
def test_a_basis_is_made_in_the_order_that_a_convolution_reads(target, lowered):
    def function(x):
        bumps = (-((x[..., None] - ORDERS / 4) ** 2)).exp()
        return functional.conv1d(bumps.movedim(3, 2).flatten(1, 2), W.view(1, 15, 2))

    graph, x = lowered(function, (3, 6), target), reals(3, 3, 6)
    assert "Transpose" not in operators(graph)
    np.testing.assert_allclose(run_graph(graph, x), function(torch.tensor(x)), atol=1e-5)


@pytest.mark.parametrize("start", [0.0, 0.5])
def test_only_a_state_of_zeros_is_left_out(start, lowered):
    lstm = torch.nn.LSTM(3, 4, batch_first=True).requires_grad_(False)

    def function(x):
        state = torch.full_like(x[None, :, 0, :1], start).repeat(1, 1, 4)
        return lstm(x, (state, state))[0]

    graph, x = lowered(function, (2, 3)), reals(6, 2, 3)
    assert ("Shape" in operators(graph)) == bool(start)
    np.testing.assert_allclose(run_graph(graph, x), function(torch.tensor(x)), atol=1e-5)


def cox_de_boor(x, knots, degree, closed=False):
    """The textbook's, along a new last axis: a term that divides by zero is dropped."""
    x = x[..., None]
    basis = ((x >= knots[..., :-1]) & ((x <= knots[..., 1:]) if closed else (x < knots[..., 1:]))).float()
    for level in range(1, degree + 1):
        span = knots[..., level:] - knots[..., :-level]
        weight = (x - knots[..., :-level]) / torch.where(span > 0, span, 1)
        basis = weight[..., :-1] * basis[..., :-1] + (1 - weight[..., 1:]) * basis[..., 1:]
    return basis


def one_by_one(x, knots, degree):
    def function(index, level):
        t = knots[index : index + level + 2].tolist()
        if not level:
            return ((x >= t[0]) & (x < t[1])).float()
        rising = (x - t[0]) / (t[-2] - t[0]) * function(index, level - 1)
        return rising + (t[-1] - x) / (t[-1] - t[1]) * function(index + 1, level - 1)

    return torch.stack([function(index, degree) for index in range(len(knots) - degree - 1)], -1)


EVEN, UNEVEN = torch.linspace(-2, 2, 11), torch.tensor(np.sort(reals(11)))
CLAMPED = torch.tensor([-1, -1, -1, -1, -0.2, 0.5, 0.5, 1, 1, 1, 1])


@pytest.mark.parametrize("target", [CPU, Target(npu=True)], ids=["cpu", "npu"])
@pytest.mark.parametrize(
    ("written", "knots", "degree"),
    [
        *((cox_de_boor, EVEN, degree) for degree in (1, 2, 3, 7)),
        (cox_de_boor, UNEVEN, 3),
        (cox_de_boor, CLAMPED, 3),
        (one_by_one, UNEVEN[:6], 2),
        (lambda *given: cox_de_boor(*given).nan_to_num(), EVEN, 3),
    ],
)
def test_a_recursion_loses_its_comparisons(written, knots, degree, target, lowered):
    graph = lowered(lambda x: written(x, knots, degree), (2, 20), target)
    x = 2 * reals(3, 2, 20)
    x.flat[: len(knots) + 1] = [*knots, 1e6]
    pieces = (knots[at : at + degree + 2] for at in range(len(knots) - degree - 1))
    expected = np.stack(
        [BSpline.basis_element(each, extrapolate=False)(x) * (x < float(each[-1])) for each in pieces], -1
    )
    assert not operators(graph) & {*COMPARISONS, "IsNaN"}
    np.testing.assert_allclose(run_graph(graph, x), np.nan_to_num(expected), atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: cox_de_boor(x, EVEN[:9] * torch.tensor([[1], [2], [3.0]]), 3).flatten(1) @ W.view(15, 2),
        lambda x: cox_de_boor(x, UNEVEN[:9], 3).transpose(1, 2),
        lambda x: cox_de_boor(x.clamp(-1.5, 1.5), EVEN, 3),
        lambda x: cox_de_boor(x, EVEN, 3).clamp(max=0.66),
        lambda x: cox_de_boor(x, EVEN, 3).flip(1) + x[..., None] ** 2,
    ],
    ids=["knots for each feature", "transposed", "guarded before", "guarded after", "mixed"],
)  # fmt: skip
def test_what_surrounds_a_recursion_is_kept(function, lowered):
    graph, x = lowered(function, (3,)), 2 * reals(200, 3)
    assert not operators(graph) & COMPARISONS
    np.testing.assert_allclose(run_graph(graph, x), function(torch.tensor(x)), atol=1e-5)


def test_a_recursion_that_differs_only_at_its_knots_is_left(lowered, caplog):
    graph, x = lowered(lambda x: cox_de_boor(x, EVEN, 3, closed=True), (11,)), EVEN[None]
    assert "compares with knots" in caplog.text
    np.testing.assert_allclose(run_graph(graph, x.numpy()), cox_de_boor(x, EVEN, 3, closed=True), atol=1e-5)


def test_each_pass_that_changes_the_graph_is_checked(lowered, monkeypatch, caplog):
    stages = []
    with caplog.at_level(logging.WARNING):
        lowered(
            lambda x: torch.einsum("bi,io->bo", x, W[..., 0]),
            (3,),
            check=lambda stage, _: stages.append(stage),
        )
    assert stages[:2] == ["the export", "the pass einsum"] and "the pass fourier" not in stages

    def breaking(model):
        model = model.clone()
        model.graph[0].op_type = "Nonsense"
        return model

    monkeypatch.setitem(CPU_PASSES, "rows", breaking)
    with pytest.raises(CheckError, match="The pass rows"):
        lowered(torch.sin, (3,))
