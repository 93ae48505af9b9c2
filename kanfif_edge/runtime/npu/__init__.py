"""The Ascend back end. `check_npu` is safe anywhere; `open_npu` belongs in a worker process."""

from kanfif_edge.runtime.npu.selection import RUNTIMES, NpuPlan, check_npu, open_npu

__all__ = ["RUNTIMES", "NpuPlan", "check_npu", "open_npu"]
