"""The six full-size tornado detectors, on synthetic scenes. Only `speed` and `files` time anything."""

from functools import cache, partial

import numpy as np
import onnx_ir as ir
import torch

import kanfif_edge
from bench.subjects import export_plainly, plain_session, scratch
from bench.timing import interleaved, show
from bench.tornado_peer import channels_of
from kanfif_edge.ascend.chips import all_chips
from kanfif_edge.bundle.folder import NPU_GRAPH
from kanfif_edge.compiler.check_inputs import check_inputs
from kanfif_edge.compiler.lint import lint
from kanfif_edge.datasets.tornado import synthesize
from kanfif_edge.evaluation.contenders import Contender
from kanfif_edge.evaluation.tornado import evaluate
from kanfif_edge.nets.checkpoint import load_trained
from kanfif_edge.runtime.devices import DEVICES, open_runner, ways_to_run
from kanfif_edge.training.loop import train
from kanfif_edge.training.recipe import read_recipe, recipe_names
from tests.support import SHARED
from tests.tornado import save_tornado

MODELS = [name for name in recipe_names() if name.startswith("tornado-")]


@cache
def scenes(count):
    synthesize(scratch() / f"scenes-{count}", count)
    return scratch() / f"scenes-{count}"


@cache
def checkpoint(name):
    return save_tornado(scratch() / f"{name}.pth", read_recipe(name).network, samples=16)


@cache
def bundle(name):
    return kanfif_edge.convert(checkpoint(name), scratch() / name)


def optimisers():
    rows = []
    for name in ("sgd", "adam", "rmsprop", "adagrad", "lion"):
        recipe = read_recipe("tornado-cnn-kan").with_training(optimizer=name, epochs=4, batch_size=8)
        first, *_, last = train(recipe, scenes(90), scratch() / f"tornado-{name}", "cpu").history
        losses = [row[column] for column in ("train_loss", "valid_loss") for row in (first, last)]
        rows.append((name, *losses))
    header = ("optimiser", "training, epoch 1", "epoch 4", "validation, epoch 1", "epoch 4")
    show("tornado-cnn-kan's loss on synthetic scenes (target: each optimiser lowers it)", header, rows)


def accuracy():
    recipe = read_recipe("tornado-cnn-kan").with_training(epochs=4)
    best = train(recipe, scenes(400), scratch() / "tornado-run", "cpu").best
    trained = kanfif_edge.convert(best, scratch() / "tornado-trained")
    with kanfif_edge.load(trained.path, "cpu") as cpu, kanfif_edge.load(trained.path, "sim") as sim:
        summary = evaluate([Contender("cpu", cpu), Contender("sim", sim)], scenes(400)).summary
    rows = [
        (device, scores["roc_auc"], scores["f1"], trained.manifest.checks[device]["probability"].max)
        for device, scores in summary["models"].items()
    ]
    title = f"tornado-cnn-kan on {summary['samples']} held-out synthetic scenes (target: ROC-AUC 0.95)"
    show(title, ("device", "ROC-AUC", "F1", "largest error against PyTorch"), rows)


def parity(names=MODELS):
    rows = []
    for name in names:
        graph = ir.load(bundle(name).path / NPU_GRAPH)
        findings = sum(len(lint(graph, chip)) for chip in all_chips())
        errors = [
            bundle(name).manifest.checks[device]["probability"].max for device in ("cpu", "sim", "sim-flush")
        ]
        with kanfif_edge.load(bundle(name).path, "cpu") as model:
            probability = model.predict(**check_inputs(model.task, None))["probability"]
        parameters = sum(each.numel() for each in load_trained(checkpoint(name)).module.parameters())
        spread = f"{probability.min():.2f} to {probability.max():.2f}"
        rows.append(
            (name, f"{parameters:,}", findings, len(bundle(name).manifest.keep_fp32), spread, *errors)
        )
    show(
        "Largest error in probability, untrained (targets: no lint finding, cpu 1e-4, sim 0.01)",
        ("model", "parameters", "lint findings", "FP32 nodes", "probabilities", "cpu", "sim", "sim-flush"),
        rows,
    )


def speed(names=MODELS, batches=(1, 16)):
    """The graphs alone: both would share the preprocessing."""
    rows = []
    for name in names:
        (cpu,) = ways_to_run(bundle(name), DEVICES["cpu"])
        trained, ours = load_trained(checkpoint(name)), open_runner(bundle(name), cpu, 1)
        for batch in batches:
            (radar,), _ = trained.task.encode(trained.task.example_inputs(batch, seed=0))
            path = export_plainly(
                trained.module, [torch.from_numpy(radar)], scratch() / "plain.onnx", ["radar"]
            )
            calls = {
                "plain": partial(plain_session(path).run, None, {"radar": radar}),
                "ours": partial(ours.run, [radar]),
            }
            times = interleaved(calls, rounds=10 if batch == 1 else 3)
            rows.append(
                (name, batch, 1e3 * times["plain"], 1e3 * times["ours"], times["plain"] / times["ours"])
            )
        ours.close()
    header = ("model", "batch", "plain export, ms", "ours, ms", "speed-up")
    show("Tornado detectors on one CPU thread (target: no slower than the plain export)", header, rows)


def files(name="tornado-cnn-kan"):
    """From a file's name to its probability."""
    example = torch.zeros(1, 14, 120, 240)
    plain = plain_session(
        export_plainly(load_trained(checkpoint(name)).module, [example], scratch() / "plain.onnx", ["radar"])
    )
    paths = {"Synthetic": min(scenes(90).rglob("*.nc")), "Real": SHARED / "tornet/retagged.nc"}
    rows = []
    with kanfif_edge.load(bundle(name).path, "cpu") as model:

        def ours(path):
            (item,) = model.task.scan(path).entries
            return model.predict(**item.read())["probability"]

        def theirs(path):
            return 1 / (1 + np.exp(-plain.run(None, {"radar": channels_of(path)})[0]))

        for kind, path in paths.items():
            if path.exists():
                np.testing.assert_allclose(ours(path), theirs(path), atol=1e-4)
                own, peer = interleaved(
                    {way: partial(way, path) for way in (ours, theirs)}, seconds=0.1
                ).values()
                rows.append((kind, 1e3 * own, 1e3 * peer, peer / own))
    header = ("File", "Ours, ms", "xarray, SciPy and the plain export, ms", "Times ours")
    show(f"A TorNet file through {name}, one thread", header, rows)


def run():
    optimisers()
    accuracy()
    parity()
    speed()
    files()
