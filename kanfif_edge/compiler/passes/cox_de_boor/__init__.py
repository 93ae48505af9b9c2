"""Replaces the Cox-de Boor recursion wherever a graph holds it, whatever wrote it."""

import onnx_ir as ir

from kanfif_edge.compiler.passes.cox_de_boor.finding import find_basis, knot_comparisons
from kanfif_edge.compiler.passes.cox_de_boor.forms import emit_basis
from kanfif_edge.compiler.passes.editing import DECLINED, Emitter, substitute, tidy
from kanfif_edge.compiler.probing import probe
from kanfif_edge.compiler.tensors import COMPARISONS
from kanfif_edge.nets.declined import Declined


def lower_recursions(model: ir.Model) -> ir.Model:
    if not any(node.op_type in COMPARISONS for node in model.graph):
        return model
    model = model.clone()
    known = probe(model, batch=2)
    # From the back, so that no edit touches what an earlier recursion was found from.
    for x, comparisons in reversed(knot_comparisons(model.graph, known).items()):
        try:
            if basis := find_basis(x, comparisons, known):
                producer = basis.value.producer()
                assert producer is not None
                emit = Emitter(producer, tag="spline_")
                substitute(basis.value, emit_basis(x, basis, emit), emit)
        except Declined as reason:
            comparisons[0].meta[DECLINED] = f"it compares with knots as a B-spline does, but {reason}"
    return tidy(model)
