"""Einsum as transposes and matrix products. ATC rewrites only some equations, and onnxruntime's is slow."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import Emitter, apply_rules, attribute, constant_of
from kanfif_edge.compiler.tensors import dimensions, element_count, operands
from kanfif_edge.nets.declined import Declined

Sizes = dict[str, int | None]

_ELLIPSIS = "0123456789"  # labels for the axes that `...` stands for, from the right


class _Term(NamedTuple):
    value: ir.Value
    labels: str


def lower_einsums(model: ir.Model) -> ir.Model:
    return apply_rules(model, {"Einsum": _einsum}, "einsum")


def _einsum(node: ir.Node, emit: Emitter) -> ir.Value:
    values = operands(node)
    inputs, output = _parsed(attribute(node, "equation"), [len(dimensions(value)) for value in values])
    sizes: Sizes = {}
    terms = []
    for value, labels in zip(values, inputs):
        # An axis of size 1 broadcasts, so it has no part in the contraction.
        own = [(label, size) for label, size in zip(labels, dimensions(value)) if size != 1]
        sizes.update(own)
        terms.append(
            _Term(emit.reshaped(value, [size for _, size in own]), "".join(label for label, _ in own))
        )
    terms = [_diagonals(term, sizes, emit) for term in terms]
    result = _summed(terms[0], output + "".join(term.labels for term in terms[1:]), emit)
    for index, term in enumerate(terms[1:], 2):
        needed = output + "".join(later.labels for later in terms[index:])
        result = _product(result, _summed(term, needed + result.labels, emit), needed, sizes, emit)
    ordered = emit.transposed(result.value, [result.labels.index(each) for each in output if each in sizes])
    return emit.reshaped(ordered, [sizes.get(label, 1) for label in output])


def _parsed(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    inputs, widest = [], 0
    for labels, rank in zip(left.split(","), ranks):
        count = rank - len(labels.replace("...", ""))
        if count < 0:
            raise Declined("the rank of an operand is not known")
        widest = max(widest, count)
        inputs.append(labels.replace("...", _ELLIPSIS[:count][::-1]))
    if not arrow:
        right = "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    return inputs, right.replace("...", _ELLIPSIS[:widest][::-1])


def _diagonals(term: _Term, sizes: Sizes, emit: Emitter) -> _Term:
    """Takes the diagonal of any two axes that share a label."""
    while repeated := [label for label, count in Counter(term.labels).items() if count > 1]:
        label = repeated[0]
        size, pair = sizes[label], [term.labels.index(label), term.labels.rindex(label)]
        if size is None:
            raise Declined("it takes a diagonal over the batch")
        others = [axis for axis in range(len(term.labels)) if axis not in pair]
        labels = "".join(term.labels[axis] for axis in others)
        flat = emit.reshaped(
            emit.transposed(term.value, others + pair), [*map(sizes.get, labels), size * size]
        )
        term = _Term(emit("Gather", flat, np.arange(size) * (size + 1), axis=len(labels)), labels + label)
    return term


def _summed(term: _Term, needed: str, emit: Emitter) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    total = emit("ReduceSum", term.value, np.array(axes, np.int64), keepdims=0)
    return _Term(total, "".join(label for label in term.labels if label in needed))


def _product(left: _Term, right: _Term, needed: str, sizes: Sizes, emit: Emitter) -> _Term:
    if constant_of(left.value) is not None:  # weights go on the right, where runtimes pack them once
        left, right = right, left
    shared = "".join(label for label in left.labels if label in right.labels and label in needed)
    inner = "".join(label for label in left.labels if label not in needed)
    rows, columns = (
        "".join(each for each in term.labels if each not in shared + inner) for term in (left, right)
    )

    def arranged(term: _Term, *groups: str) -> ir.Value:
        moved = emit.transposed(term.value, [term.labels.index(label) for label in "".join(groups)])
        return emit.reshaped(moved, [element_count([sizes[label] for label in group]) for group in groups])

    stack = [shared] if shared else []
    product = emit(
        "MatMul" if inner else "Mul",
        arranged(left, *stack, rows, inner),
        arranged(right, *stack, inner, columns),
    )
    labels = shared + rows + columns
    return _Term(emit.reshaped(product, [sizes[label] for label in labels]), labels)
