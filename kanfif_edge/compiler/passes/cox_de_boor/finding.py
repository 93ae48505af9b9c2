"""Finds the tensors that are a B-spline basis, by what they compute and not by how they were written.

What is made from x by arithmetic and by comparing x with knots is a polynomial in each interval. Two
polynomials that agree at a random point are the same, so a few runs show a tensor to be the basis everywhere.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import VIEWS, made_by, operand, unviewed
from kanfif_edge.compiler.passes.infinities import is_unbounded_clip
from kanfif_edge.compiler.probing import Probe, function_of
from kanfif_edge.compiler.tensors import COMPARISONS, operands
from kanfif_edge.nets.declined import Declined

_FEWEST_KNOTS = 4
_SAME = 2e-5  # basis functions lie within 0..1
_FAR = 1e3  # widths of the grid

_POLYNOMIAL = {"Add", "And", "Concat", "IsNaN", "Mul", "Neg", "Not", "Or", "Sub", "Sum", "Where"}
# Polynomial in their first operand, if the others are fixed.
_IN_THE_FIRST = {*VIEWS, "Div", "Expand", "Gather", "Pad", "Slice", "Split", "Tile", "Transpose"}


class Basis(NamedTuple):
    value: ir.Value
    axis: int  # along which its functions lie
    degree: int
    knots: np.ndarray  # along `axis`; the other axes broadcast with `value`
    # On repeated knots, the textbook drops a term that divides by zero, and pykan the whole function.
    textbook: bool


def knot_comparisons(graph: ir.Graph, known: Probe) -> dict[ir.Value, list[ir.Node]]:
    """The comparisons of each real tensor with constants."""
    found = defaultdict(list)
    for node in graph:
        free = [value for value in operands(node) if value not in known.fixed]
        if node.op_type in COMPARISONS and len(free) == 1 and free[0].dtype == ir.DataType.FLOAT:
            found[_origin(_unexpanded(free[0]), known)].append(node)
    return found


def _unexpanded(value: ir.Value) -> ir.Value:
    spread = made_by(value, "Expand")
    return operand(spread) if spread else value


def _origin(value: ir.Value, known: Probe) -> ir.Value:
    """The first tensor with these elements. pykan indexes an axis of size 1 at each level."""
    value = unviewed(value)
    node = made_by(value, "Gather", "Slice", "Cast")
    if node is None or operand(node).dtype != value.dtype:
        return value
    before, after = ([size for size in known.shapes[each] if size != 1] for each in (operand(node), value))
    if before != after or any(each not in known.fixed for each in operands(node)[1:]):
        return value
    picks = [known.fixed[each] for each in operands(node)[1:]]
    reorders = picks[0].size > 1 if node.op_type == "Gather" else len(picks) > 3 and np.any(picks[3] != 1)
    return value if reorders else _origin(operand(node), known)


def find_basis(x: ir.Value, comparisons: list[ir.Node], known: Probe) -> Basis | None:
    """None if these comparisons are too few to be a spline's. Raises Declined."""
    knots = _knots(comparisons, known)
    if knots is None:
        return None
    nodes, candidates = _region(x, comparisons, known)
    run = function_of(x, nodes, candidates, known.fixed)
    points = _points(knots)
    for value in reversed(candidates):
        shape = known.shapes[value]
        for axis, count in enumerate(shape):
            degree = knots.shape[1] - count - 1
            if degree < 1 or np.prod(shape) != count * len(knots):
                continue
            column = (*shape[:axis], 1, *shape[axis + 1 :])
            laid_out = knots.reshape(*column, -1).swapaxes(axis, -1)[..., 0]
            for textbook in (False, True) if (np.diff(knots) == 0).any() else (False,):
                basis = Basis(value, axis, degree, _collapsed(laid_out, axis), textbook)
                if all(map(partial(_agrees, basis, run, known.shapes[x], column), points)):
                    return basis
    raise Declined("no tensor made from them is a B-spline basis of degree 1 or more at every input")


def _knots(comparisons: list[ir.Node], known: Probe) -> np.ndarray | None:
    """(elements of x, knots), in order."""
    columns = {}
    for node in comparisons:
        free, fixed = sorted(operands(node), key=lambda value: value in known.fixed)
        shape, own = known.shapes[node.outputs[0]], known.shapes[_unexpanded(free)]
        own = (1,) * (len(shape) - len(own)) + own
        order = sorted(range(len(shape)), key=lambda axis: own[axis] != shape[axis])
        array = np.broadcast_to(known.fixed[fixed], shape).transpose(order).reshape(np.prod(own), -1)
        columns[node.op_type, array.tobytes()] = array
    bounds = np.sort(np.concatenate(list(columns.values()), 1))
    # Each inner knot is met twice where it ends one interval and starts the next.
    if bounds.shape[1] % 2 == 0 and np.array_equal(bounds[:, 1:-1:2], bounds[:, 2::2]):
        bounds = np.concatenate([bounds[:, :1], bounds[:, 1::2]], 1)
    return bounds if bounds.shape[1] >= _FEWEST_KNOTS and np.isfinite(bounds).all() else None


def _region(x: ir.Value, comparisons: list[ir.Node], known: Probe) -> tuple[list[ir.Node], list[ir.Value]]:
    """The nodes that are piecewise polynomial in x, and their real outputs that draw on a comparison."""
    assert x.graph is not None
    nodes, compared = [], {x: False}
    for node in x.graph:
        free = [value for value in operands(node) if value not in known.fixed]
        if free and all(value in compared for value in free) and _is_polynomial(node, free, comparisons):
            nodes.append(node)
            draws = node in comparisons or any(compared[value] for value in free)
            compared.update(dict.fromkeys(node.outputs, draws))
    return nodes, [value for value, draws in compared.items() if draws and value.dtype == ir.DataType.FLOAT]


def _is_polynomial(node: ir.Node, free: list[ir.Value], comparisons: list[ir.Node]) -> bool:
    if node.op_type == "Cast":
        return free[0].dtype != ir.DataType.FLOAT or node.outputs[0].dtype == ir.DataType.FLOAT
    if node.op_type in _IN_THE_FIRST:
        return free == [node.inputs[0]]
    if node.op_type in ("ScatterElements", "ScatterND"):
        return node.inputs[1] not in free
    return node.op_type in _POLYNOMIAL or node in comparisons or is_unbounded_clip(node)


def _points(knots: np.ndarray) -> np.ndarray:
    """Inputs that take every element to each knot, into each interval, and beyond both ends."""
    rng, count = np.random.default_rng(0), knots.shape[1]
    width = np.maximum(knots[:, -1:] - knots[:, :1], 1e-3)
    beyond = width * np.array([0.1, _FAR], np.float32)
    edges = np.concatenate([knots[:, :1] - beyond[:, ::-1], knots, knots[:, -1:] + beyond], 1)
    inside = edges[:, :-1] + np.diff(edges) * rng.uniform(0.2, 0.8, (len(knots), count + 3)).astype(
        np.float32
    )
    # Each element has its own order, which exposes a tensor whose elements read their neighbours.
    return rng.permuted(np.concatenate([inside, knots], 1), axis=1).T


def _collapsed(knots: np.ndarray, axis: int) -> np.ndarray:
    for other in range(knots.ndim):
        if other != axis and (knots == knots.take([0], other)).all():
            knots = knots.take([0], other)
    return knots


def _agrees(
    basis: Basis,
    run: Callable[[np.ndarray, ir.Value], np.ndarray],
    shape: tuple[int, ...],
    column: tuple[int, ...],
    point: np.ndarray,
) -> bool:
    actual = run(point.reshape(shape), basis.value).swapaxes(0, basis.axis)
    x, knots = (each.swapaxes(0, basis.axis) for each in (point.reshape(column), basis.knots))
    expected = ((x >= knots[:-1]) & (x < knots[1:])).astype(np.float32)
    for level in range(1, basis.degree + 1):
        span = knots[level:] - knots[:-level]
        rising = (x - knots[:-level]) / np.where(span > 0, span, 1) * expected
        expected = rising[:-1] + (expected - rising)[1:]
        if not basis.textbook:
            expected *= (span[:-1] > 0) & (span[1:] > 0)
    return bool((np.abs(actual - expected) <= _SAME).all())
