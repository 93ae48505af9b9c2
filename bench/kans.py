"""Users' own KANs through `model.predict`, beside their plain exports and inkan."""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import nn

import kanfif_edge
from bench import subjects
from bench.kan_families import families
from bench.timing import interleaved, show
from tests.pasted import FastKANLayer, KANLinear, Stack


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.memory, self.head = kind(6, 32, batch_first=True), KANLinear(32, 4)

    def forward(self, x):
        return self.head(self.memory(x)[0][:, -1])


def _stack(layer, widths, **options):
    return Stack(*(layer(*pair, **options) for pair in pairwise(widths)))


def _stacks():
    """Each one's name, module and input shape, and its widths if inkan can build its like."""
    for widths in ([2, 5, 1], [17, 48, 48, 3], [784, 64, 10]):
        yield f"Cubic {widths}", _stack(KANLinear, widths), widths[:1], widths
        yield f"Cubic {widths}, uneven", _stack(KANLinear, widths, uniform=False), widths[:1]
    for widths, options in [([2, 1, 1], {"intervals": 100}), ([24, 24, 6], {"intervals": 12, "degree": 5})]:
        label = ", ".join(f"{key} {value}" for key, value in options.items())
        yield f"{widths}, uneven, {label}", _stack(KANLinear, widths, uniform=False, **options), widths[:1]
    for widths in ([3, 8, 2], [784, 64, 10]):
        yield f"FastKAN {widths}", _stack(FastKANLayer, widths), widths[:1]
    for kind in (nn.LSTM, nn.GRU):
        yield f"{kind.__name__} of 8 steps, then cubic", Recurrent(kind), [8, 6]


def _row(batch, name, module, shape, widths=None):
    """For one sample and then for `batch`: our time, and how many times longer each peer takes."""
    from inkan import KANNetwork

    folder, row = subjects.scratch() / "kan", [name]
    kanfif_edge.convert(module.eval(), folder, example_inputs={"x": 2 * torch.rand(batch, *shape) - 1})
    with kanfif_edge.load(folder, device="cpu", threads=1) as model:
        for x in (2 * torch.rand(count, *shape) - 1 for count in (1, batch)):
            path = subjects.export_plainly(module, [x], subjects.scratch() / "kan.onnx", ["x"], opset=17)
            calls = {
                "ours": partial(model.predict, x=x.numpy()),
                "plain": partial(subjects.plain_session(path).run, None, {"x": x.numpy()}),
            }
            np.testing.assert_allclose(calls["ours"]()["output"], calls["plain"]()[0], atol=1e-3)
            if widths:
                calls["inkan"] = partial(KANNetwork(widths).eval(), x)
            times = interleaved(calls)
            ratios = (times[peer] / times["ours"] if peer in times else "" for peer in ("plain", "inkan"))
            row += [1e3 * times["ours"], *ratios]
    return row


@torch.no_grad()
def run():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for title, models, batch in (("Stacks", _stacks(), 256), ("Other families", families(), 64)):
        header = [cell for count in (1, batch) for cell in (f"Batch {count}: ms", "Plain", "inkan")]
        show(f"{title}, one thread", ["", *header], (_row(batch, *model) for model in models))
