"""`kanfif` against the track-only baseline, on JTWC's real tracks with synthetic imagery.

KANFIF_BENCH_TRACKS names the folder of bwp2015.zip to bwp2022.zip. KANFIF_BENCH_WORK may name a folder
that keeps the samples (3.3 GB) and the training run, so that the benchmark resumes.
"""

import os
from pathlib import Path

import kanfif_edge
from bench.subjects import scratch
from bench.timing import show
from kanfif_edge.datasets.splits import TARGETS
from kanfif_edge.datasets.synth import synthesize
from kanfif_edge.evaluation.api import evaluate
from kanfif_edge.training.loop import train
from kanfif_edge.training.recipe import read_recipe

EPOCHS = 8
YEARS = range(2015, 2023)


def with_interval(scores):
    low, high = scores["mae_interval"]
    return f"{scores['mae']:.2f} [{low:.2f}, {high:.2f}]"


def run():
    if "KANFIF_BENCH_TRACKS" not in os.environ:
        print(
            "\nSkipped accuracy: set KANFIF_BENCH_TRACKS to the folder of JTWC's bwp2015.zip to bwp2022.zip."
        )
        return
    work = Path(os.environ.get("KANFIF_BENCH_WORK") or scratch())
    data = work / "data"
    if not data.exists():
        synthesize(data, [Path(os.environ["KANFIF_BENCH_TRACKS"], f"bwp{year}.zip") for year in YEARS])
    best = train(read_recipe("kanfif").with_training(epochs=EPOCHS), data, work / "run").best
    exact = kanfif_edge.convert(best, work / "exact")
    flat = kanfif_edge.convert(best, work / "flat", temporal="flatten", data=data / "train")
    summary = evaluate([exact.path, flat.path], data, ["cpu"]).summary

    (ours, flattened), baseline = summary["models"].values(), summary["baseline"]
    rows = {"Track-only baseline": baseline, "`kanfif`": ours, "`kanfif`, flattened": flattened}
    show(
        f"Test split of 2021-2022: {summary['samples']} windows of {summary['storms']} storms. "
        "The imagery is synthetic, so this says nothing about accuracy on real imagery",
        ["", "Wind MAE, kt", "Wind RMSE", "RMW MAE, nmi", "RMW RMSE"],
        [
            [
                name,
                *(cell for key in TARGETS for cell in (with_interval(each[key]), f"{each[key]['rmse']:.2f}")),
            ]
            for name, each in rows.items()
        ],
    )
    wind, rmw = (with_interval(ours["less_baseline"][key]) for key in TARGETS)
    lost = flattened["wind_kt"]["mae"] / ours["wind_kt"]["mae"] - 1
    errors = [f"{each.max:.2f} / {each.mean:.3f}" for each in flat.manifest.approximation.values()]
    rows = [
        ["Wind MAE less the baseline's, kt", wind, "below 0"],
        ["RMW MAE less the baseline's, nmi", rmw, "below 0"],
        ["Wind MAE added by `flatten`", f"{lost:+.2%}", "under 3%"],
        ["`flatten` against the original, max / mean", f"{errors[0]} kt, {errors[1]} nmi", ""],
    ]
    show("Targets", ["", "Measured", "Target"], rows)
