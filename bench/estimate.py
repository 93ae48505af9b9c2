"""Fits the rates in atc/ to some published timings, and shows the estimate's error on the others.

python -m bench.estimate
"""

from functools import cache

import numpy as np
from scipy.optimize import least_squares

from bench import published_nets as nets
from kanfif_edge.ascend.chips import find_chip
from kanfif_edge.ascend.estimate import estimate
from kanfif_edge.compiler.inspection.kernels import predict_kernels

# A network, its input's side, the chip, and milliseconds by batch size. docs/estimate.md names the sources.
FITTED = [
    (nets.mobilenet_v1, 224, "310B1", {1: 0.682, 4: 1.812, 32: 13.45}),
    (nets.vgg16, 224, "310B1", {1: 9.20, 4: 20.78, 64: 249.2}),
    (nets.vgg19, 224, "310B1", {1: 10.26, 4: 24.45, 64: 304.3}),
    (nets.ssd300, 300, "310B1", {1: 13.26, 4: 51.3}),
    (nets.unet, 572, "310B1", {1: 78.2, 4: 340}),
    (nets.mobilenet_v1, 224, "310", {1: 0.879, 4: 2.375}),
    (nets.vgg16, 224, "310", {1: 8.68, 4: 19.17}),
    (nets.vgg19, 224, "310", {1: 9.62, 4: 22.41}),
    (nets.ssd300, 300, "310", {1: 22.3, 4: 77.1}),
]
HELD_OUT = [
    (nets.squeezenet, 224, "310B1", {1: 0.318, 4: 0.874}),
    (nets.googlenet, 224, "310B1", {1: 0.882, 4: 3.202}),
    (nets.mobilenet_v2, 224, "310B1", {4: 2.688}),
    (nets.efficientnet_b0, 224, "310B1", {1: 1.719, 4: 5.334}),
    (nets.yolo_v4, 608, "310B1", {1: 23.6, 4: 96.9}),
    (nets.resnet50, 224, "310", {1: 2.47, 4: 7.40}),
    (nets.yolo_v3, 416, "310", {1: 10.4}),
    (nets.resnet18, 64, "310B4", {1: 3.14}),
]
RATES = ("tera_macs_per_s", "gigabytes_per_s")


@cache
def kernels(net, batch, side):
    return predict_kernels(nets.graph(net, batch, side))


def estimates(rows, chip_named=find_chip):
    """The network's name, the chip, the batch, the published time and the estimate, for each timing."""
    for net, side, soc, timings in rows:
        for batch, published in timings.items():
            yield net.__name__, soc, batch, published, estimate(kernels(net, batch, side), chip_named(soc))


def fit(soc):
    """The launch's cost is not fitted: these networks are too large to show it."""

    def errors(rates):
        chip = find_chip(soc).model_copy(update=dict(zip(RATES, rates)))
        found = estimates([row for row in FITTED if row[2] == soc], lambda _: chip)
        return [np.log(each.likeliest / published) for *_, published, each in found]

    best = least_squares(errors, [4.0, 46.0], diff_step=0.01, loss="soft_l1", f_scale=0.1)
    return dict(zip(RATES, best.x.round(2).tolist()))


def show(title, rows):
    print(f"\n{title}")
    for name, soc, batch, published, (low, high, likeliest, _) in estimates(rows):
        error = likeliest / published - 1
        print(f"| {name} | {soc} | {batch} | {published} | {low:.3g} to {high:.3g} | {error:+.0%} |")


if __name__ == "__main__":
    print({soc: fit(soc) for soc in ("310B1", "310")})
    show("Fitted", FITTED)
    show("Held out", HELD_OUT)
