"""Asks ATC where it put each operator of an .om."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from kanfif_edge.ascend.atc_errors import AtcError
from kanfif_edge.ascend.atc_run import run_atc
from kanfif_edge.ascend.cann import Cann
from kanfif_edge.ascend.scratch import scratch_folder

_DUMP_SECONDS = 300
# By kernel library; the others hold only constants, views and stream control.
_ENGINES = {
    "AIcoreEngine": "ai_core",
    "VectorEngine": "ai_core",
    "aicpu_ascend_kernel": "ai_cpu",
    "aicpu_tf_kernel": "ai_cpu",
    "DNN_VM_HOST_CPU_OP_STORE": "host_cpu",
}


class Kernel(NamedTuple):
    node: str
    operator: str
    engine: str


def read_placement(cann: Cann, om: Path) -> list[Kernel]:
    with scratch_folder() as folder:
        shutil.copyfile(om, folder / "model.om")
        flags = {"mode": "1", "om": "model.om", "json": "model.json"}
        run_atc(cann, flags, folder, folder / "atc.log", _DUMP_SECONDS)
        try:
            dump = json.loads((folder / "model.json").read_text("utf-8", "replace"))
            operators = [operator for graph in dump["graph"] for operator in graph.get("op", ())]
            placed = [(each["name"], each["type"], _ENGINES.get(_library(each), "")) for each in operators]
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise AtcError(
                f"ATC's dump of {om.name} is missing or in an unknown form ({error!r}). "
                "Read it with `atc --mode=1`."
            ) from None
    return [Kernel(*each) for each in placed if each[-1]]


def _library(operator: dict[str, Any]) -> str:
    attributes = {each["key"]: each.get("value", {}) for each in operator.get("attr", ())}
    return attributes.get("_ge_attr_op_kernel_lib_name", {}).get("s", "")
