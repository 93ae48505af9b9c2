"""Text for terminals and logs."""

from __future__ import annotations

import re
from typing import Sequence

# Control characters, and the stand-ins for those bytes of a file name that are not valid text.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text on one line, with escapes for whatever a terminal would obey or UTF-8 would refuse."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def aligned(rows: Sequence[Sequence[str]], labels: int = 1) -> list[str]:
    """A table's lines. The first `labels` columns are set to the left, and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    aligns = [str.ljust if column < labels else str.rjust for column in range(len(widths))]
    return ["  ".join(align(*cell) for align, cell in zip(aligns, zip(row, widths))).rstrip() for row in rows]
