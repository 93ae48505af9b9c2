"""A B-spline basis with no comparison. Every function stays local, so no coefficients must cancel."""

import math

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.cox_de_boor.finding import Basis
from kanfif_edge.compiler.passes.editing import Emitter
from kanfif_edge.compiler.passes.rows import read_in_rows
from kanfif_edge.compiler.tensors import dimensions
from kanfif_edge.nets.declined import Declined

_HIGHEST_CLOSED_FORM = 3  # above this degree, its terms cancel too much for FP16
_KNOT_ROUNDING = 1e-5  # of their spacing


def emit_basis(x: ir.Value, basis: Basis, emit: Emitter) -> ir.Value:
    sizes, axis, knots = dimensions(basis.value), basis.axis, basis.knots.astype(np.float64)
    if len(sizes) != knots.ndim or sizes.count(None) > 1:
        raise Declined("the shape of its basis is not known")
    column = [1 if each == axis else size for each, size in enumerate(sizes)]
    if axis == len(sizes) - 1 and read_in_rows(basis.value, emit):
        axis, knots, column[-2:] = axis - 1, knots.swapaxes(-1, -2), [1, column[-2]]
    x, gaps = emit.reshaped(x, column), np.diff(knots, axis=axis)
    spacing = gaps.mean(axis, keepdims=True)
    if basis.degree <= _HIGHEST_CLOSED_FORM and (np.abs(gaps - spacing) < _KNOT_ROUNDING * spacing).all():
        functions = _closed_form(x, knots.take([0], axis), spacing, basis, axis, emit)
    else:
        functions = _recursion(x, knots, basis, axis, emit)
    return functions if axis == basis.axis else emit.reshaped(functions, sizes)


def _closed_form(
    x: ir.Value, first: np.ndarray, spacing: np.ndarray, basis: Basis, axis: int, emit: Emitter
) -> ir.Value:
    """On even knots, from the distance d to each function's centre, in spacings.

    With degree k and r = (k + 1) / 2, that is (relu(r - d)**k - (k + 1) * relu(r - 1 - d)**k) / k!.
    """
    degree, radius = basis.degree, (basis.degree + 1) / 2
    steps = np.arange(basis.knots.shape[basis.axis] - degree - 1).reshape(-1, *[1] * (first.ndim - axis - 1))
    distance = emit("Abs", emit("Sub", x, (first + spacing * (radius + steps)).astype(np.float32)))
    if spacing.size > 1:
        distance = emit("Mul", distance, (1 / spacing).astype(np.float32))
    unit = 1 if spacing.size > 1 else spacing.item()

    def term(reach: float, factor: float) -> ir.Value:
        """Over radius**degree, so that its root is a line clipped to 0..1: one HardSigmoid."""
        slope = factor ** (1 / degree) / radius
        power = root = emit("HardSigmoid", distance, alpha=-slope / unit, beta=slope * reach)
        for _ in range(degree - 1):
            power = emit("Mul", power, root)
        return power

    if degree == 1:
        return term(radius, 1)
    difference = emit("Sub", term(radius, 1), term(radius - 1, degree + 1))
    return emit("Mul", difference, radius**degree / math.factorial(degree))


def _recursion(x: ir.Value, knots: np.ndarray, basis: Basis, axis: int, emit: Emitter) -> ir.Value:
    """On any knots. Each level's weights are clipped to 0..1, which does the comparisons' work."""
    count = knots.shape[axis]

    def part(array: np.ndarray, start: int, stop: int) -> np.ndarray:
        return array.take(range(start, stop), axis)

    def with_next(these: ir.Value, those: ir.Value, size: int, op_type: str) -> ir.Value:
        return emit(op_type, emit.sliced(these, axis, 0, size - 1), emit.sliced(those, axis, 1, size))

    functions = None
    if basis.textbook:  # its functions jump at a repeated knot, which takes a true step
        steps = emit("Clip", emit("Sign", emit("Sub", x, knots.astype(np.float32))), -1.0, 0.0)
        functions = with_next(steps, steps, count, "Sub")
    for level in range(1, basis.degree + 1):
        size = count - level
        starts = part(knots, 0, size)
        spans = part(knots, level, count) - starts
        slopes = np.divide(1, spans, np.zeros_like(spans), where=spans > 0).astype(np.float32)
        ramps = emit("Clip", emit("Mul", emit("Sub", x, starts.astype(np.float32)), slopes), 0.0, 1.0)
        if functions is None:
            functions = with_next(ramps, ramps, size, "Sub")
        else:
            rising = emit("Mul", ramps, functions)
            functions = with_next(rising, emit("Sub", functions, rising), size, "Add")
        defined = (part(spans, 0, size - 1) > 0) & (part(spans, 1, size) > 0)
        if not basis.textbook and not defined.all():
            functions = emit("Mul", functions, defined.astype(np.float32))
    assert functions is not None
    return functions
