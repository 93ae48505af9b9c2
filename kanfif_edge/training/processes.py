"""This process's device, and its place among those that torchrun started."""

import atexit
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from kanfif_edge.errors import DeviceError, InputError, KanfifError

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes files and messages."""
        return self.rank == 0

    def parallel(self, network: nn.Module) -> nn.Module:
        """`network`, with its gradients averaged over the processes."""
        return nn.parallel.DistributedDataParallel(network) if self.count > 1 else network

    def share_buffers(self, network: nn.Module) -> None:
        """Gives every process the leader's batch-norm statistics, which are the ones saved."""
        for buffer in network.buffers() if self.count > 1 else ():
            distributed.broadcast(buffer, 0)

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def from_leader(self, work: Callable[[], T]) -> T:
        """The leader does the work; every process gets its result, or raises its error."""
        result: Any
        try:
            result = work() if self.leads else None
        except (KanfifError, OSError) as error:
            result = error
        result = self.gather(result)[0]
        if isinstance(result, Exception):
            raise result
        return result


def join_processes(device_name: str) -> Processes:
    device = _device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Processes(device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # One group serves every run in this process, such as a sweep's.
    if not distributed.is_initialized():
        _start_group("nccl" if device.type == "cuda" else "gloo")
    processes = Processes(device, distributed.get_rank(), distributed.get_world_size())
    if not processes.leads:
        logging.getLogger("kanfif_edge").setLevel(logging.ERROR)
    return processes


def _start_group(backend: str) -> None:
    """Starts a process group that ends before the interpreter does.

    A group's threads stop only once nothing refers to it, and one that frees a tensor while Python shuts
    down aborts the process.
    """
    # Its functions keep the current group as a default argument for ever, and any optimiser imports it.
    import torch.distributed.nn  # noqa: F401

    distributed.init_process_group(backend)
    atexit.register(distributed.destroy_process_group)


def _device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"Cannot train on the device {name!r}. Choose auto, cpu or cuda.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    needed, found = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    if found < needed:
        raise DeviceError(
            f"PyTorch finds {found} CUDA devices and needs {needed}, one for each process. "
            "Check the driver and PyTorch's build, or use --device cpu."
        )
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
