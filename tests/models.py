"""Small, seeded models for tests."""

import torch

from kanfif_edge.nets.checkpoint import Record, save_checkpoint
from kanfif_edge.nets.kanfif.config import KanFifConfig, Widths
from kanfif_edge.nets.kanfif.network import KanFif
from kanfif_edge.tasks.cyclone.ranges import read_ranges
from kanfif_edge.tasks.cyclone.task import CycloneTask
from tests.support import RANGES

SMALL = Widths(
    lstm=12,
    past_hidden=20,
    past=8,
    conv1=4,
    conv2=6,
    multiscale=5,
    residual=7,
    fusion=9,
    scene_hidden=24,
    scene=10,
    attention=16,
    task=14,
    fourier=6,
)


def small_kanfif(seed=0, **kinds):
    """Untrained, with weights large enough that every stage moves the outputs."""
    torch.manual_seed(seed)
    network = KanFif(KanFifConfig(widths=SMALL, **kinds)).eval()
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if name.endswith("spline_weight"):
                parameter.uniform_(-1, 1)
            elif "conv_block" in name:
                parameter.mul_(2)
    return network


def save_small_kanfif(path, seed=0, ranges=RANGES, **kinds):
    network = small_kanfif(seed, **kinds)
    task = CycloneTask(read_ranges(ranges))
    save_checkpoint(
        path, network, Record(task=task.record(), network=network.config.model_dump(), synthetic=True)
    )
    return path
