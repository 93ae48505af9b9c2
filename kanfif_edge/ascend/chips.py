"""The chip profiles and the operator table in atc/."""

from __future__ import annotations

from functools import lru_cache
from typing import Dict, List, Optional, Tuple

from typing_extensions import Literal

from kanfif_edge.errors import InputError
from kanfif_edge.files.settings import Settings, read_toml
from kanfif_edge.files.shipped import CHIPS

Verdict = Literal["rejected", "ai_cpu", "doubtful"]


class Chip(Settings):
    soc: str
    twins: List[str] = []  # chips with the same figures; each still needs its own .om
    family: str
    product: str
    ai_cores: int
    clock_mhz: int
    l2_mib: int
    # What the estimate assumes; docs/estimate.md says where each comes from.
    launch_us: float
    tera_macs_per_s: float
    gigabytes_per_s: float


class Limit(Settings):
    quantity: str
    max: int
    verdict: Verdict


class Operator(Settings):
    opsets: Tuple[int, int] = (8, 18)
    fp32: Optional[List[str]] = None
    int64: Optional[List[str]] = None
    ai_cpu: List[str] = []
    doubt: str = ""
    limits: List[Limit] = []

    def runs_in_fp32(self, chip: Chip) -> bool:
        return self.fp32 is None or chip.family in self.fp32

    def runs_in_int64(self, chip: Chip) -> bool:
        return self.int64 is None or chip.family in self.int64


class OperatorTable(Settings):
    max_rank: int
    operators: Dict[str, Operator]


@lru_cache(maxsize=None)
def all_chips() -> tuple[Chip, ...]:
    return tuple(read_toml(path, Chip) for path in sorted(CHIPS.glob("Ascend*.toml")))


def find_chip(soc: str) -> Chip:
    """Takes the name as ATC spells it, or as `npu-smi info` prints it."""
    profiles = {name: chip for chip in all_chips() for name in (chip.soc, *chip.twins)}
    asked = soc.lower().replace(" ", "")
    for name, chip in profiles.items():
        if name.lower() in (asked, f"ascend{asked}"):
            return chip.model_copy(update={"soc": name})
    known = ", ".join(profiles)
    raise InputError(
        f"There is no profile for the chip {soc!r}. Use one of {known}; `doctor` names a board's."
    )


@lru_cache(maxsize=None)
def operator_table() -> OperatorTable:
    return read_toml(CHIPS / "operators.toml", OperatorTable)
