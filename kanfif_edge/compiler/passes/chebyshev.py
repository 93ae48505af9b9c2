"""cos(k * acos(x)) as Chebyshev's recurrence, which is quicker, and accurate in FP16 near x = 1."""

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import (
    Emitter,
    apply_rules,
    bounds_within_one,
    constant_of,
    made_by,
    operand,
    unviewed,
)
from kanfif_edge.compiler.tensors import dimensions, operands
from kanfif_edge.nets.declined import Declined

_HIGHEST_ORDER = 64
_SQUASHES = ("Clip", "Sigmoid", "Tanh")


def lower_chebyshev(model: ir.Model) -> ir.Model:
    if not any(node.op_type == "Acos" for node in model.graph):
        return model
    return apply_rules(model, {"Cos": _cosine}, "chebyshev")


def _cosine(node: ir.Node, emit: Emitter) -> ir.Value | None:
    angles = unviewed(operand(node))
    angle, orders = _factors(angles)
    sizes = dimensions(angles)
    angle = _unexpanded(angle)
    arc = made_by(angle, "Acos")
    if arc is None or orders is None:
        return None
    axes = [axis - orders.ndim + len(sizes) for axis, size in enumerate(orders.shape) if size > 1]
    if len(axes) > 1 or (orders != orders.round()).any() or np.abs(orders).max() > _HIGHEST_ORDER:
        raise Declined(f"its multiples of acos are not one row of whole numbers up to {_HIGHEST_ORDER}")
    column = [1 if axis in axes else size for axis, size in enumerate(sizes)]
    # The recurrence needs one copy of x, where the model may have made one for each order.
    x = operand(arc)
    squashes: list[ir.Node] = []
    while squash := made_by(x, *_SQUASHES):
        x, squashes = operand(squash), [squash, *squashes]
    x = _unexpanded(x) if axes else x
    if not _is_column(x, angles, column):
        raise Declined("each order has an input of its own")
    for squash in squashes:
        x = emit(squash.op_type, x, *squash.inputs[1:])
    terms = _polynomials(_undefined_beyond_one(x, emit), int(np.abs(orders).max()), emit)
    chosen = [emit.reshaped(terms[abs(int(order))], column) for order in orders.flat]
    basis = emit("Concat", *chosen, axis=axes[0]) if axes else chosen[0]
    return basis if angles is node.inputs[0] else emit.reshaped(basis, dimensions(node.outputs[0]))


def _factors(value: ir.Value) -> tuple[ir.Value, np.ndarray | None]:
    """`value` as a tensor times a constant."""
    product = made_by(value, "Mul")
    if product is None:
        return value, np.ones(())
    left, right = operands(product)
    return (left, constant_of(right)) if constant_of(left) is None else (right, constant_of(left))


def _unexpanded(value: ir.Value) -> ir.Value:
    spread = made_by(unviewed(value), "Expand", "Tile")
    return unviewed(operand(spread) if spread else value)


def _is_column(x: ir.Value, angles: ir.Value, column: list[int | None]) -> bool:
    """Whether `angles` was made from `x` by copying it along the orders' axis, and by nothing else."""
    value, copies = angles, []
    while value is not x and (node := value.producer()) is not None:
        value = _factors(value)[0] if node.op_type == "Mul" else operand(node)
        step = dimensions(value), dimensions(node.outputs[0])
        if node.op_type in ("Expand", "Tile", "Mul") and step[0] != step[1]:
            copies.append(step)
    return copies == ([] if column == dimensions(angles) else [(column, dimensions(angles))])


def _undefined_beyond_one(x: ir.Value, emit: Emitter) -> ir.Value:
    """acos is NaN there, so the model's answer is flagged. The polynomials alone would give a number."""
    if bounds_within_one(unviewed(x)):
        return x
    return emit("Add", x, emit("Mul", emit("Sqrt", emit("Sub", 1.0, emit("Abs", x))), 0.0))


def _polynomials(x: ir.Value, highest: int, emit: Emitter) -> list[ir.Value]:
    terms, twice = [emit("Add", emit("Mul", x, 0.0), 1.0), x], emit("Add", x, x)
    for _ in range(highest - 1):
        terms.append(emit("Sub", emit("Mul", twice, terms[-1]), terms[-2]))
    return terms
