"""Results as CSV, JSON Lines or ATCF, from the journal or from packets."""

from __future__ import annotations

import json
import math
from typing import Any, Iterable, Mapping, Sequence, TextIO

from kanfif_edge.daemon.journal import Result, Signature
from kanfif_edge.errors import InputError
from kanfif_edge.families import having, part_of
from kanfif_edge.report.results_csv import ResultsCsv

_PROVENANCE = ("model_hash", "device", "sequence")


def write_text(
    results: Iterable[Result], signature: Signature, form: str, storm_ids: Sequence[str], out: TextIO
) -> None:
    if form == "csv":
        table = ResultsCsv(out, signature.key_columns, signature.outputs, _PROVENANCE)
        for result in results:
            provenance = [getattr(result, name) for name in _PROVENANCE]
            table.write_row(result.key, result.outputs, result.flags, provenance)
    elif form == "jsonl":
        out.writelines(json.dumps(_members(result, signature)) + "\n" for result in results)
    elif signature.task in having("atcf"):
        out.writelines(part_of(signature.task, "atcf")(results, storm_ids))
    else:
        raise InputError(
            f"ATCF describes cyclones, and these are {signature.task} results. Use csv or jsonl."
        )


def _members(result: Result, signature: Signature) -> Mapping[str, Any]:
    outputs = {name: _finite(result.outputs[name]) for name in signature.outputs}
    members = {**dict(zip(signature.key_columns, result.key)), **outputs, "flags": result.flags}
    members.update({name: getattr(result, name) for name in _PROVENANCE}, **result.context)
    return {**members, "computed_at": result.computed_at} if result.computed_at else members


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, list):
        return list(map(_finite, value))
    return value if math.isfinite(value) else None
