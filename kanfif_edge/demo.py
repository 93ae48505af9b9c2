"""The whole path, from storms to a model and from scans to fixes, at a size that takes seconds."""

import logging
from pathlib import Path

import numpy as np

import kanfif_edge
from kanfif_edge.datasets.drawn_scans import write_pass
from kanfif_edge.datasets.output import require_unused
from kanfif_edge.datasets.splits import TARGETS, labelled_windows
from kanfif_edge.datasets.synth import synthesize
from kanfif_edge.report.findings import Findings, Table, synthetic_notes
from kanfif_edge.runtime.folders import FolderRun
from kanfif_edge.tasks.onboard.task import WINDS
from kanfif_edge.training.loop import train
from kanfif_edge.training.recipe import read_recipe

log = logging.getLogger(__name__)

_STORMS, _STEPS = 24, 14
# Small batches, and a rate that falls at once, suit a run of a few hundred steps.
_TRAINING = {"epochs": 5, "batch_size": 16, "learning_rate": 0.004, "decay_after": 1}
_ROWS, _SCANS = 9, 6


def run_demo(folder: Path, onboard_only: bool = False) -> list[Findings]:
    """Fills `folder` with data/, run/ and bundle/, and then with onboard/, scans/ and bulletins.dat."""
    require_unused(folder)
    folder.mkdir(parents=True, exist_ok=True)
    return [part(folder) for part in ((_fly,) if onboard_only else (_learn, _fly))]


def _learn(folder: Path) -> Findings:
    data, bundle = folder / "data", folder / "bundle"
    log.info("1/4 Drawing %d synthetic storms.", _STORMS)
    synthesize(data, count=_STORMS, steps=_STEPS)
    log.info("2/4 Training kanfif-s.")
    outcome = train(read_recipe("kanfif-s").with_training(**_TRAINING), data, folder / "run", "cpu")
    log.info("3/4 Converting it, and checking both graphs against the checkpoint.")
    checks = kanfif_edge.convert(outcome.best, bundle, data=data / "test").manifest.checks
    log.info("4/4 Predicting storms that it has not seen.")
    windows, _ = labelled_windows(data / "test")
    with kanfif_edge.load(bundle, device="cpu") as model:
        results = [model.predict(**window.read()) for window in windows]

    predicted = np.array([[result[target][0] for target in TARGETS] for result in results])
    true = np.array([[window.labels[target] for target in TARGETS] for window in windows])
    rows = [
        [*window.key, f"{wind:.1f}", f"{true_wind:.0f}", f"{rmw:.1f}", f"{true_rmw:.0f}"]
        for window, (wind, rmw), (true_wind, true_rmw) in zip(windows, predicted, true)
    ]
    errors = np.abs(predicted - true).mean(0)
    tables = [
        Table(
            "Largest error against the checkpoint (sim is the NPU's FP16 graph, run on the CPU)",
            ["device", *TARGETS],
            [[device, *(f"{checks[device][name].max:.5f}" for name in TARGETS)] for device in ("cpu", "sim")],
        ),
        Table(
            f"Predictions on cpu; over all {len(windows)}, MAE {errors[0]:.1f} kt and {errors[1]:.1f} nmi",
            ["storm", "time", "wind_kt", "true", "rmw_nmi", "true"],
            rows[:: max(1, len(rows) // _ROWS)],
            labels=2,
        ),
    ]
    return Findings("KAN-FIF-s on generated storms", synthetic_notes(data=True, model=True), tables, {})


def _fly(folder: Path) -> Findings:
    bundle, scans, bulletins = folder / "onboard", folder / "scans", folder / "bulletins.dat"
    log.info("Converting kanfif-onboard, and giving it a bulletin and %d drawn scans.\n", _SCANS)
    kanfif_edge.convert("kanfif-onboard", bundle)
    places = write_pass(scans, bulletins, _SCANS)
    with kanfif_edge.load(bundle, device="cpu") as model:
        fixes = list(FolderRun(model, model.task.scan(scans, bulletins)))  # type: ignore[call-arg]
    rows = [
        [
            *item.key,
            "eye" if fix["eye"][0] else "guess",
            *(f"{fix[name][0]:.0f}" for name in WINDS),
            *(f"{degrees:.2f}" for degrees in (fix["lat"][0], fix["lon"][0], *place)),
        ]
        for (item, fix), place in zip(fixes, places, strict=True)
    ]
    header = ["storm", "time", "centre", "wind_kt", "low", "high", "lat", "lon", "true lat", "true lon"]
    table = Table("Fixes, with their 80% intervals", header, rows, labels=3)
    note = "SYNTHETIC: these scans were drawn, so the winds say nothing of the model's accuracy."
    return Findings("From a bulletin and scans to fixes, as on a satellite", [note], [table], {})
