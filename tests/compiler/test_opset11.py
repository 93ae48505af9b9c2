"""Every lowering to opset 11, in FP32, against ONNX's reference implementation of the operator."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from kanfif_edge.compiler.passes.fp16 import to_fp16
from kanfif_edge.compiler.passes.opset11 import LOWERINGS, lower_to_opset11
from kanfif_edge.compiler.simulator import open_simulator
from kanfif_edge.errors import CheckError
from tests.compiler.graphs import graph_of, run_graph

rng = np.random.default_rng(0)
X = rng.normal(size=(2, 3, 4)).astype(np.float32)


def reals(*shape):
    return rng.uniform(0.5, 2, shape).astype(np.float32)


def case(body, x=X, **constants):
    return pytest.param(body, x, constants, id=body)


REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare")
NORM = {"s": reals(3), "b": reals(3), "m": reals(3), "v": reals(3)}
CASES = [
    *(case(f"y = Reduce{kind}<keepdims=0>(x, a)", a=[-1, 0]) for kind in REDUCTIONS),
    case("y = ReduceSum<noop_with_empty_axes=0>(x)"),
    case("y = Squeeze(x, a)", X[:1, :, :1], a=[-1]),
    case("y = Unsqueeze(x, a)", a=[-1, 1]),
    case("y = BatchNormalization<epsilon=0.3, training_mode=0>(x, s, b, m, v)", **NORM),
    case("y = BatchNormalization(x, s, b, m, v)", X[:, :, 0], **NORM),
    case("y = Celu<alpha=0.5>(x)"),
    case("y = Concat<axis=-2>(x, c)", c=reals(2, 1, 4)),
    case("y = Gather<axis=-1>(x, i)", i=[-1, 0, -3]),
    case("y = Gemm<alpha=2.0, beta=0.5, transB=1>(x, w, b)", X[0], w=reals(5, 4), b=reals(5)),
    case("y = Gemm<transA=1>(x, w)", X[0], w=reals(3, 5)),
    case("z = Gemm<transB=1>(x, x)  y = Gemm<alpha=3.0, beta=2.0, transB=1>(x, x, z)", X[0]),
    *(case(f"t = {name}(x, c)  y = Cast<to=1>(t)", c=X[0]) for name in ("GreaterOrEqual", "LessOrEqual")),
    *(
        case(f"t = IsInf{signs}(x)  y = Cast<to=1>(t)", np.float32([[0, -1, 3e38, np.inf, -np.inf, np.nan]]))
        for signs in ("", "<detect_negative=0>", "<detect_positive=0>")
    ),
    *(
        case(f"i = Cast<to=7>(x)  j = {call}  y = Cast<to=1>(j)", 3 * X, a=np.int64(-1), b=np.int64(2))
        for call in ("Clip(i, a, b)", 'Clip(i, "", b)', "Max(i, a, b)", "Min(i, a)")
    ),
    case("y = HardSwish(x)", 3 * X),
    case("y = Mish(x)", 3 * X),
    *(
        case(f"y = LayerNormalization<axis={axis}, epsilon={epsilon}>(x, s, b)",
             size * X, s=reals(*shape), b=reals(*shape))
        for axis, shape in ((-1, (4,)), (1, (3, 4)))
        for epsilon, size in ((0.5, 1), (1e-5, 3e-3), (1e-12, 1e-6), (1e-5, 1e4), (1e-5, 0))
    ),
    *(case(f"y = {name}<axis={axis}>(x)") for name in ("Softmax", "LogSoftmax") for axis in (-1, 0, 1)),
    case('y = Pad<mode="edge">(x, p, "", a)', p=[1, 0, 2, 1], a=[-1, 1]),
    case("y = Pad(x, p, c)", p=[0, 1, 0, 0, 2, 1], c=np.float32(2)),
    *(case("y = Pow(x, p)", np.abs(X), p=np.float32(power)) for power in (0.5, 1, 1.5, -2)),
    *(case("y = Pow(x, p)", p=power) for power in (np.int64(2), np.float32(3), np.float32(8))),
    case("y = Pow(x, p)", np.abs(X), p=reals(4)),
    case("y = Reshape<allowzero=0>(x, s)", s=[0, -1]),
    case('y = Resize<mode="nearest", antialias=0>(x, "", s)', s=np.float32([1, 1, 2])),
    case('y = Resize<mode="linear">(x, "", "", s)', s=[2, 3, 7]),
    case("a, b = Split<axis=-2, num_outputs=2>(x)  y = Sub(a, b)"),
    case("a, b = Split<axis=2>(x, s)  y = Sub(a, b)", s=[1, 3]),
]  # fmt: skip


@pytest.mark.parametrize(("body", "x", "constants"), CASES)
def test_a_lowering_keeps_the_function(body, x, constants):
    model = graph_of(body, x, **constants)
    (expected,) = ReferenceEvaluator(ir.to_proto(model)).run(None, {"x": x})
    lowered = lower_to_opset11(model)
    assert lowered.opset_imports == {"": 11}
    onnx.checker.check_model(ir.to_proto(lowered), full_check=True)
    np.testing.assert_allclose(run_graph(lowered, x), expected, rtol=1e-5, atol=2e-6)


def test_every_lowering_has_a_case():
    bodies = " ".join(each.values[0] for each in CASES)
    assert [name for name in LOWERINGS if f"= {name}(" not in bodies and f"= {name}<" not in bodies] == []


def test_what_has_no_form_is_refused_by_name():
    with pytest.raises(CheckError, match="make_y: this Trilu"):
        lower_to_opset11(graph_of("y = Trilu(x)", X))


@pytest.mark.parametrize("size", [0, 1e-2, 1, 400, 2e4])
@pytest.mark.parametrize("flush", [False, True])
def test_layer_norm_holds_in_fp16_at_any_size(size, flush):
    x = size * X
    model = graph_of("y = LayerNormalization(x, s, b)", x, s=np.ones(4, "f"), b=np.zeros(4, "f"))
    half = ir.to_proto(to_fp16(lower_to_opset11(model))).SerializeToString()
    np.testing.assert_allclose(open_simulator(half, flush, 1).run([x])[0], run_graph(model, x), atol=0.02)
