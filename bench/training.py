"""One training step of KAN-FIF, beside the textbook network's."""

import torch

from bench.timing import interleaved, show
from kanfif_edge.nets.kanfif.config import KanFifConfig
from kanfif_edge.nets.kanfif.network import KanFif
from kanfif_edge.training.optimizers import build_optimizer
from kanfif_edge.training.recipe import Training
from tests.textbook import TextbookKanFif


def step_of(network, optimizer, track, image, labels):
    def step():
        wind, rmw = network(track, image)
        optimizer.zero_grad()
        (0.3 * (wind - labels[0]).abs().mean() + 0.7 * (rmw - labels[1]).abs().mean()).backward()
        optimizer.step()

    return step


def compare(batch, rounds=7):
    """Seconds a step. Both start from the same weights, and are given the same float32 tensors."""
    torch.manual_seed(0)
    ours = KanFif(KanFifConfig()).train()
    textbook = TextbookKanFif(ours.state_dict()).train()
    data = torch.rand(batch, 3, 5), torch.rand(batch, 8, 156, 156), torch.rand(2, batch)
    steps = {
        "textbook": step_of(textbook, torch.optim.Adam(textbook.parameters()), *data),
        "ours": step_of(ours, build_optimizer(ours, Training()), *data),
    }
    return interleaved(steps, rounds)


def run():
    rows, usual = [], torch.get_num_threads()
    for threads, batch in ((1, 128), (2, 128), (1, 32)):
        torch.set_num_threads(threads)
        textbook, ours = compare(batch).values()
        rows.append([threads, batch, 1e3 * textbook, 1e3 * ours, textbook / ours, 2])
    torch.set_num_threads(usual)
    header = ["Threads", "Batch", "Textbook, ms", "kanfif-edge, ms", "Speed-up", "Target"]
    show("A training step: forward, backward and Adam", header, rows)
