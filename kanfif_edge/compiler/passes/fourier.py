"""A short discrete Fourier transform as a product with a constant matrix. ATC has no parser for DFT."""

import numpy as np
import onnx_ir as ir

from kanfif_edge.compiler.passes.editing import Emitter, apply_rules, attribute, operand, optional_constant
from kanfif_edge.compiler.tensors import dimensions, element_count
from kanfif_edge.errors import CheckError

_LONGEST = 1024  # its matrix then has up to 4 million weights


def lower_fourier_transforms(model: ir.Model) -> ir.Model:
    return apply_rules(model, {"DFT": _transform}, "dft")


def _transform(node: ir.Node, emit: Emitter) -> ir.Value:
    """ONNX keeps a number's one or two parts along the last axis."""
    sizes = dimensions(operand(node))
    axis, parts = attribute(node, "axis", 1) % len(sizes), sizes[-1]
    inverse, onesided, count = attribute(node, "inverse"), attribute(node, "onesided"), sizes[axis]
    given = optional_constant(node, 1)
    length = (
        int(given.item())
        if given is not None
        else count and (2 * count - 2 if inverse and onesided else count)
    )
    if not count or not parts or not length or max(count, length) > _LONGEST:
        raise CheckError(
            f"{node.name}: only a Fourier transform of a fixed length, up to {_LONGEST}, can be converted. "
            "Transform the inputs before the model, or use shorter windows."
        )
    # Row (i, part) of the matrix is the transform of that unit input.
    units = np.kron(np.eye(count), np.array([[1], [1j]])[:parts])
    if inverse and onesided:
        matrix = np.fft.irfft(units, length)[..., None]
    else:
        spectra = (np.fft.ifft if inverse else np.fft.fft)(units, length)
        spectra = spectra[:, : length // 2 + 1] if onesided else spectra
        matrix = np.stack([spectra.real, spectra.imag], -1)
    others = [each for each in range(len(sizes) - 1) if each != axis]
    order, leading = [*others, axis, len(sizes) - 1], [sizes[each] for each in others]
    rows = emit.reshaped(emit.transposed(operand(node), order), [element_count(leading), count * parts])
    product = emit("MatMul", rows, matrix.reshape(count * parts, -1).round(12).astype(np.float32))
    return emit.transposed(emit.reshaped(product, [*leading, *matrix.shape[1:]]), np.argsort(order).tolist())
