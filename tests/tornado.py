"""Untrained tornado detectors whose outputs vary, for checking conversions, and a tiny recipe."""

import torch
from torch import nn

from kanfif_edge.nets.checkpoint import Record, save_checkpoint
from kanfif_edge.nets.tornado import build_tornado_net
from kanfif_edge.tasks.tornado.task import TornadoTask

SMALL = {"scale": 0.125, "hidden": [12, 8]}
TINY_RECIPE = """
task = "tornado"
[network]
scale = 0.4
hidden = [16, 8]
dropout = 0
[loss]
tornado_weight = 2
[training]
epochs = 8
batch_size = 4
learning_rate = 0.001
"""


@torch.no_grad()
def calibrated(network, task, samples, seed=0):
    """With the batch-norm statistics of synthetic scenes, on which its logits have mean 0 and deviation 1."""
    torch.manual_seed(seed)
    module = build_tornado_net(network, task).eval()
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
    for layer in norms:
        layer.train().momentum = 1
    logits = module(torch.from_numpy(task.encode(task.example_inputs(samples, seed + 1))[0][0]))
    last = module.head[-1]
    last.bias.sub_(logits.mean()).div_(logits.std())
    last.weight.div_(logits.std())
    return module.eval()


def save_tornado(path, network, samples, seed=0, pipeline="v2", threshold=0.5):
    task = TornadoTask(pipeline, threshold)
    record = Record(task=task.record(), network=network, synthetic=True)
    save_checkpoint(path, calibrated(network, task, samples, seed), record)
    return path


def save_small_tornado(path, seed=0, pipeline="v2", threshold=0.5, **network):
    return save_tornado(path, {**SMALL, **network}, 12, seed, pipeline, threshold)
