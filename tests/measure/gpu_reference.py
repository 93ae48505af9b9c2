"""Records the reference that holds `cpu` and `sim` to a real GPU: `python -m tests.measure.gpu_reference`."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.commands import invoke
from tests.models import save_small_kanfif
from tests.support import write_storm

GPU_REFERENCE = Path(__file__).with_name("gpu_reference.npz")


def record(path, device):
    """Records the `cyclone_checkpoint` fixture's model, on images coarse enough to compress to little."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for sample in write_storm(folder / "samples", count=10):
            np.save(sample, np.load(sample)[:, ::13, ::13].repeat(13, axis=1).repeat(13, axis=2))
        checkpoint = save_small_kanfif(folder / "small.pth", seed=0)
        return invoke(
            "parity", checkpoint, "--record", path, "--device", device, "--data", folder / "samples"
        )


if __name__ == "__main__":
    result = record(GPU_REFERENCE, "cuda")
    print(result.stderr, end="", file=sys.stderr)
    sys.exit(result.returncode)
