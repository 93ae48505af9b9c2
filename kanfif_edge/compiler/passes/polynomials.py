"""A polynomial basis that a product reads, as the fewest multiplications that span the same polynomials.

Chebyshev's, Jacobi's and the like take several operators for each degree. Any basis of that degree serves if
the weights are changed to match, and its constant term is a bias. That cancels too much for FP16.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import torch
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyval

from kanfif_edge.compiler.passes.editing import (
    VIEWS,
    Emitter,
    apply_rules,
    attribute,
    attributes_of,
    bounds_within_one,
    constant_of,
    made_by,
    operand,
    unviewed,
)
from kanfif_edge.compiler.tensors import dimensions, element_count, operands

_HIGHEST_DEGREE = 16
_HIGHEST_PLAIN_DEGREE = 4  # past it, powers cancel, so each square is centred as Chebyshev's are
_MOST_CANCELLATION = 100  # of a term's largest value, which costs FP32 two of its seven digits
_ARITHMETIC = {"Add": Polynomial.__add__, "Sub": Polynomial.__sub__, "Mul": Polynomial.__mul__}
_X = Polynomial([0, 1])


class _Term(NamedTuple):
    """A tensor whose elements are, in order, a polynomial in those of `x`. A constant has no `x`."""

    x: ir.Value | None
    polynomial: Polynomial


_Terms = dict[ir.Value, _Term]


def respan_polynomials(model: ir.Model) -> ir.Model:
    rule = partial(_product, cache(_terms))
    return apply_rules(model, dict.fromkeys(("MatMul", "Gemm", "Conv"), rule), "powers")


def _product(terms_of: Callable[[Any], _Terms], node: ir.Node, emit: Emitter) -> ir.Value | None:
    weights, sizes = _weights(node), dimensions(operand(node))
    axis = 1 if node.op_type == "Conv" else len(sizes) - 1
    moves: list[ir.Node] = []
    value = operand(node)
    while move := made_by(value, *VIEWS, "Transpose"):
        moves, value = [move, *moves], operand(move)
    stack = made_by(value, "Concat")
    if weights is None or stack is None or len(sizes) < 2 or None in sizes[1:]:
        return None
    terms = [term for part in operands(stack) if (term := terms_of(node.graph).get(part))]
    sources = {term.x for term in terms if term.x is not None}
    if len(terms) < len(stack.inputs) or len(sources) != 1:
        return None
    (x,), degree = sources, max(term.polynomial.degree() for term in terms)
    order = _order(stack, moves, axis, len(terms))
    if order is None or not 0 < degree <= len(terms) or _count(operand(stack)) != _count(x):
        return None

    column = [*sizes[:axis], len(order) // len(terms), *sizes[axis + 1 :]]
    values, polynomials = _basis(emit.reshaped(x, column), degree, emit)
    new, old = (_coefficients(each, degree) for each in (polynomials, [term.polynomial for term in terms]))
    change, points = np.linalg.solve(new, old), np.linspace(*bounds_within_one(x) or (-1, 1))
    old_sizes, new_sizes = (np.abs(polyval(points, each)).max(1) for each in (old, new))
    if (new_sizes @ np.abs(change) > _MOST_CANCELLATION * old_sizes).any():
        return None
    by_term = weights[order].astype(np.float64).reshape(len(terms), -1, *weights.shape[1:])
    constant, *rest = np.tensordot(change, by_term, 1)
    rows, changed = emit("Concat", *values, axis=axis), np.concatenate(rest).astype(np.float32)
    if node.op_type == "Conv":
        # The padding is zero, not the constant, so the bias differs at the edges.
        bias = _response_to_ones(node, constant.sum(0), column[2:])
        product = emit("Conv", rows, changed.swapaxes(0, 1), *node.inputs[2:], **attributes_of(node))
        return emit("Add", product, bias.astype(np.float32))
    product = emit("Add", emit("MatMul", rows, changed), constant.sum(0).astype(np.float32))
    return emit("Add", product, node.inputs[2]) if len(operands(node)) > 2 else product


def _weights(node: ir.Node) -> np.ndarray | None:
    """With the axis that is summed over first, if the product is of a plain kind."""
    weights = constant_of(node.inputs[1])
    usual = {"alpha": 1, "beta": 1, "transA": 0, "group": 1, "auto_pad": "NOTSET"}
    if weights is None or any(attribute(node, name, plain) != plain for name, plain in usual.items()):
        return None
    if node.op_type == "Conv":
        return weights.swapaxes(0, 1) if weights.ndim <= 5 else None
    return None if weights.ndim != 2 else weights.T if attribute(node, "transB") else weights


def _terms(graph: ir.Graph) -> _Terms:
    known: _Terms = {}
    for value in [*graph.initializers.values(), *(node.outputs[0] for node in graph)]:
        term = _derived(value, known) if value.dtype == ir.DataType.FLOAT else None
        if term and term.polynomial.degree() <= _HIGHEST_DEGREE:
            known[value] = term
    return known


def _derived(value: ir.Value, known: _Terms) -> _Term | None:
    array, node = constant_of(value), value.producer()
    if array is not None and array.size and array.min() == array.max() and np.isfinite(array.flat[0]):
        return _Term(None, Polynomial([float(array.flat[0])]))
    if node is None:
        return None
    if node.op_type in VIEWS:
        return known.get(operand(node))
    if bounds_within_one(value):  # further out, powers of unlike sizes would cancel
        return _Term(value, _X)
    if node.op_type == "ConstantOfShape":
        fill = attribute(node, "value")
        return _Term(None, Polynomial([0.0 if fill is None else fill.numpy().item()]))
    if node.op_type in ("Expand", "Slice", "Gather"):
        term = known.get(operand(node))
        return term if term and term.x is None else None
    if node.op_type not in (*_ARITHMETIC, "Div", "Pow"):
        return None
    left, right = map(known.get, operands(node))
    if not left or not right or (left.x is not None and right.x is not None and left.x is not right.x):
        return None
    if any(term.x is not None and _count(term.x) != _count(value) for term in (left, right)):
        return None
    if node.op_type in _ARITHMETIC:
        x = right.x if left.x is None else left.x
        return _Term(x, _ARITHMETIC[node.op_type](left.polynomial, right.polynomial).trim())
    number = right.polynomial.coef[0]
    if right.x is None and node.op_type == "Div" and number:
        return _Term(left.x, left.polynomial / number)
    if right.x is None and node.op_type == "Pow" and number in range(_HIGHEST_DEGREE + 1):
        return _Term(left.x, left.polynomial ** int(number))
    return None


def _count(value: ir.Value) -> tuple[int, int]:
    """Its axes of unknown size, and the elements along the others."""
    sizes = dimensions(value if value.shape is not None else unviewed(value))
    return sizes.count(None), math.prod(size for size in sizes if size is not None)


def _order(stack: ir.Node, moves: list[ir.Node], axis: int, count: int) -> np.ndarray | None:
    """Where the product reads each term of each feature, if all along its other axes is still in order."""
    shapes = [dimensions(value) for value in (operand(stack), *(move.outputs[0] for move in moves))]
    if any(None in shape[1:] or not shape for shape in shapes) or len(set(map(_count, operands(stack)))) > 1:
        return None
    part = [size or 2 for size in shapes[0]]
    labels = np.concatenate(
        list(np.arange(count * math.prod(part), dtype=np.int32).reshape(-1, *part)), attribute(stack, "axis")
    )
    for move, shape in zip(moves, shapes[1:]):
        if labels.size % (element_count(shape[1:]) or 1):  # an axis comes out of the batch's
            return None
        is_turn = move.op_type == "Transpose"
        labels = labels.transpose(attribute(move, "perm")) if is_turn else labels.reshape(-1, *shape[1:])
    if labels.shape[axis] % count:
        return None
    order = np.moveaxis(labels, axis, -1).reshape(-1, labels.shape[axis])[0].argsort()
    in_order = np.split(labels.take(order, axis), count, axis)
    return order if np.array_equal(np.ravel(in_order), np.arange(labels.size)) else None


def _basis(x: ir.Value, degree: int, emit: Emitter) -> tuple[list[ir.Value], list[Polynomial]]:
    """The tensors of degree 1 and up, each a product of two before it, and the polynomials of 0 and up."""
    values, polynomials = {1: x}, [Polynomial([1]), _X]
    for power in range(2, degree + 1):
        high = 1 << (power - 1).bit_length() - 1
        values[power] = emit("Mul", values[high], values[power - high])
        polynomials.append(polynomials[high] * polynomials[power - high])
        if power == 2 * high and degree > _HIGHEST_PLAIN_DEGREE:
            values[power] = emit("Sub", values[power], 2.0 ** (1 - power))
            polynomials[power] -= 2.0 ** (1 - power)
    return list(values.values()), polynomials


def _coefficients(polynomials: list[Polynomial], degree: int) -> np.ndarray:
    """A column for each."""
    return np.stack([np.pad(each.coef, (0, degree - each.degree())) for each in polynomials], 1)


def _response_to_ones(convolution: ir.Node, kernels: np.ndarray, sides: list[Any]) -> np.ndarray:
    pads = np.reshape(attribute(convolution, "pads", [0] * 2 * len(sides)), (2, -1)).T
    ones = torch.from_numpy(np.pad(np.ones(sides), pads))[None, None]
    steps = {name: attribute(convolution, f"{name}s", 1) for name in ("stride", "dilation")}
    convolve = getattr(torch.nn.functional, f"conv{len(sides)}d")
    return convolve(ones, torch.from_numpy(kernels[:, None]), **steps).numpy()
