"""Runs an unconverted model, to record what a conversion must reproduce."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.metadata import version

import numpy as np
import torch
from torch import nn

from kanfif_edge.bundle.reference import Origin, Reference
from kanfif_edge.errors import DeviceError, InputError
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.nets.copies import copied
from kanfif_edge.runtime.runner import joined
from kanfif_edge.tasks.base import Arrays

_BATCH_BYTES = 16 << 20


def recording_device(name: str) -> str:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"PyTorch records on cpu or cuda, not on {name!r}. Leave out --device.")
    if name != "cpu" and torch.cuda.is_available():
        return "cuda"
    if name == "cuda":
        raise DeviceError("PyTorch finds no CUDA device. Check the driver and PyTorch's build.")
    return "cpu"


@contextmanager
def _allowing_tf32(allowed: bool) -> Iterator[None]:
    """Left alone, PyTorch uses TF32 in convolutions and LSTMs but not in products."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.allow_tf32, matmul.allow_tf32
    cudnn.allow_tf32 = matmul.allow_tf32 = allowed
    try:
        yield
    finally:
        cudnn.allow_tf32, matmul.allow_tf32 = before


def run_original(module: nn.Module, feeds: Sequence[np.ndarray], device: str = "cpu") -> list[np.ndarray]:
    """The graph outputs that a module on `device` gives for any number of samples."""
    batch = max(1, _BATCH_BYTES // sum(feed[0].nbytes for feed in feeds))
    parts = []
    with torch.no_grad():
        for start in range(0, len(feeds[0]), batch):
            result = module(*(torch.tensor(feed[start : start + batch], device=device) for feed in feeds))
            parts.append(
                [output.cpu().numpy() for output in ((result,) if torch.is_tensor(result) else result)]
            )
    return joined(parts)


def record_reference(
    trained: TrainedModel, inputs: Arrays, device: str = "cpu", tf32: bool = False
) -> Reference:
    feeds, flags = trained.task.encode(inputs)
    on_cuda = torch.device(device).type == "cuda"
    module = copied(trained.module).to(device) if on_cuda else trained.module
    with _allowing_tf32(tf32) if on_cuda else nullcontext():
        outputs = dict(trained.task.decode(run_original(module, feeds, device), flags))
    for name, output in outputs.items():
        if not np.isfinite(output).all():
            raise InputError(
                f"The unconverted model gives NaN or infinite {name} on the check inputs. "
                "Give inputs that it is defined on with --data, or use a healthy checkpoint."
            )
    versions = {name: version(name) for name in ("kanfif-edge", "torch", "numpy")}
    if on_cuda:
        versions.update(cuda=str(torch.version.cuda), cudnn=str(torch.backends.cudnn.version()))
    origin = Origin(
        device=f"cuda ({torch.cuda.get_device_name(device)})" if on_cuda else "cpu",
        versions=versions,
        tf32=tf32 if on_cuda else None,
        source_sha256=trained.source_sha256,
    )
    return Reference(inputs, outputs, origin)
