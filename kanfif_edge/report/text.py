"""Users' text in messages and reports."""

from __future__ import annotations

import re
from typing import Sequence

# Control characters, line breaks, direction overrides, and the bytes of a file name that are not valid text.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Escapes control characters, which a file name may hold."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], str(text))


def aligned(rows: Sequence[Sequence[str]], labels: int = 1) -> list[str]:
    """A table's lines. The first `labels` columns are set to the left, and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    aligns = [str.ljust if column < labels else str.rjust for column in range(len(widths))]
    return ["  ".join(align(*cell) for align, cell in zip(aligns, zip(row, widths))).rstrip() for row in rows]
