"""The graph passes, by name and in order.

A pass leaves its argument alone. It returns a new model, or may return the same one if it has nothing to do.
"""

from collections.abc import Callable

import onnx_ir as ir

from kanfif_edge.compiler.passes.assignments import concatenate_assignments
from kanfif_edge.compiler.passes.chebyshev import lower_chebyshev
from kanfif_edge.compiler.passes.cox_de_boor import lower_recursions
from kanfif_edge.compiler.passes.einsum import lower_einsums
from kanfif_edge.compiler.passes.fourier import lower_fourier_transforms
from kanfif_edge.compiler.passes.hazards import avoid_hazards
from kanfif_edge.compiler.passes.infinities import clip_infinities
from kanfif_edge.compiler.passes.opset11 import lower_to_opset11
from kanfif_edge.compiler.passes.polynomials import respan_polynomials
from kanfif_edge.compiler.passes.quicker import use_quicker_operators
from kanfif_edge.compiler.passes.rows import stack_in_rows
from kanfif_edge.compiler.passes.sizes import settle_sizes, skip_expansions
from kanfif_edge.compiler.passes.subnormals import lift_subnormal_weights
from kanfif_edge.compiler.passes.views import merge_views

Passes = dict[str, Callable[[ir.Model], ir.Model]]

_FOR_EVERY_TARGET: Passes = {
    "infinities": clip_infinities,
    "assignments": concatenate_assignments,
    "einsum": lower_einsums,
    "fourier": lower_fourier_transforms,
    "chebyshev": lower_chebyshev,
    "cox-de-boor": lower_recursions,
}
_LAYOUT: Passes = {"rows": stack_in_rows, "views": merge_views}
OPTIMISATIONS = ("chebyshev", "cox-de-boor", "rows", "views")  # a baseline goes without
RESPANNING = "polynomials"
CPU_PASSES: Passes = {
    **_FOR_EVERY_TARGET,
    "sizes": settle_sizes,
    RESPANNING: respan_polynomials,
    "expansions": skip_expansions,
    **_LAYOUT,
    "quicker": use_quicker_operators,
    "last sizes": settle_sizes,
}
NPU_PASSES: Passes = {
    **_FOR_EVERY_TARGET,
    **_LAYOUT,
    "hazards": avoid_hazards,
    "opset11": lower_to_opset11,
    "subnormals": lift_subnormal_weights,
}
