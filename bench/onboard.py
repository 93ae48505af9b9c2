"""`kanfif-onboard`, scored by cross-validation over whole storms, and the making of its shipped weights.

    python -m bench.onboard FRAMES.csv WORK [--head mlp] [--ship models/kanfif-onboard.pth] [--figure PNG]

The folder WORK keeps each fold's run, so that the benchmark resumes.
"""

import argparse
import logging
from datetime import timedelta
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import kanfif_edge
from kanfif_edge.datasets.onboard import lives, write_table
from kanfif_edge.evaluation.cyclone.scores import Scorer
from kanfif_edge.evaluation.drawing import line_style
from kanfif_edge.evaluation.onboard.baselines import baselines
from kanfif_edge.evaluation.onboard.series import bulletins_from, cases_of, winds_of
from kanfif_edge.nets.checkpoint import load_trained, read_record, save_checkpoint
from kanfif_edge.nets.state import read_checkpoint
from kanfif_edge.tasks.onboard.frames import list_frames, read_kelvin, resampled
from kanfif_edge.tasks.onboard.task import OnboardTask
from kanfif_edge.tasks.onboard.tracking import Memory, Tracking, estimate
from kanfif_edge.training.loop import train
from kanfif_edge.training.onboard.calibration import drawn_cases, fitted
from kanfif_edge.training.recipe import read_recipe

FOLDS = 5
# The fits start here, since the defaults have seen every storm.
ROUND_GUESS = Tracking(
    wind_spread=0.4,
    wind_hours=36,
    quick_spread=0.1,
    quick_hours=12,
    frame_lead_hours=3,
    frame_gain=1,
    frame_offset=0,
    trend_weight=0.5,
    frame_noise=0.1,
    frame_drift=0.1,
    drift_hours=6,
    storm_bias=0.05,
    bulletin_noise=0.05,
    width_power=0,
)
# Errors put into the pictures: degrees off centre, a factor on the depth below 300 K, and one on the width.
UPSETS = {
    "none": (0, 1, 1),
    "centre off by 0.3 degrees": (0.3, 1, 1),
    "coldest tops 12 K colder": (0, 1.1, 1),
    "coldest tops 12 K warmer": (0, 0.9, 1),
    "width 15% larger": (0, 1, 1.15),
    "width 15% smaller": (0, 1, 0.85),
}


def folds_of(frames):
    """Storms are dealt to and fro in order of their peak, so that each fold has strong and weak ones."""
    storms = sorted(lives(frames), key=lambda life: -max(frames[at].labels["wind_kt"] for at in life[1]))
    folds = np.empty(len(frames), int)
    for rank, (_, at) in enumerate(storms):
        folds[at] = rank % FOLDS if rank // FOLDS % 2 == 0 else FOLDS - 1 - rank % FOLDS
    return folds


def trained_on(frames, recipe, folder):
    folder.mkdir(parents=True, exist_ok=True)
    listed = [frame._replace(source=str(frame.path.resolve()), split="train") for frame in frames]
    write_table(folder / "frames.csv", listed)
    return train(recipe, folder / "frames.csv", folder / "run").best


def upset_image(frame, kelvin, view, degrees, depth, scale):
    pixel = frame.width_deg / kelvin.shape[-1]
    heading = 2.4 * frame.time.toordinal()  # one direction a day, as a first guess's error lasts
    shift = [round(degrees / pixel * part) for part in (np.sin(heading), np.cos(heading))]
    kelvin = 300 - (300 - np.roll(kelvin, shift, (1, 2))) * depth
    return resampled(kelvin, frame.width_deg * scale, view.side, view.degrees_per_pixel)


def sightings(bundle, frames):
    """The network's wind and trend, as (upsets, frames, 2)."""
    rows = []
    with kanfif_edge.load(bundle, "cpu") as model:
        view = model.task.view
        for frame in frames:
            kelvin = read_kelvin(frame, view.bands)
            images = np.stack([upset_image(frame, kelvin, view, *upset) for upset in UPSETS.values()])
            result = model.predict(image=images, lat=np.full(len(images), frame.lat or 0))
            rows.append(np.stack([result["frame_wind_kt"], result["frame_trend_kt"]], 1))
    return np.stack(rows, 1)


def picked(frames, chosen):
    return [frame for frame, is_chosen in zip(frames, chosen) if is_chosen]


def cross_validate(frames, folds, recipe, work):
    """Each frame's sightings, from the network that did not learn from its storm."""
    sighted = np.empty((len(UPSETS), len(frames), 2))
    for fold in range(FOLDS):
        folder, held_out = work / f"fold{fold}", folds == fold
        if not (folder / "sighted.npy").exists():
            kanfif_edge.convert(trained_on(picked(frames, ~held_out), recipe, folder), folder / "bundle")
            np.save(folder / "sighted.npy", sightings(folder / "bundle", picked(frames, held_out)))
        sighted[:, held_out] = np.load(folder / "sighted.npy")
    return sighted


def tracking_for(frames, sighted, path):
    if not path.exists():
        path.write_text(fitted(ROUND_GUESS, drawn_cases(frames, sighted)).model_dump_json())
    return Tracking.model_validate_json(path.read_text())


class Report:
    def __init__(self, frames, folds, trackings):
        self.frames, self.folds, self.trackings = frames, folds, trackings
        self.truth = np.array([frame.labels["wind_kt"] for frame in frames])
        self.storms = np.array([frame.storm for frame in frames])

    def winds(self, sighted, bulletins=(), remembers=True):
        cases = cases_of(self.frames, sighted, bulletins)
        cases = [case if remembers else case._replace(memory=Memory()) for case in cases]
        return np.concatenate(
            [winds_of(self.trackings[fold], [case]) for fold, case in zip(self.folds, cases)]
        )

    def show(self, title, winds, within=slice(None)):
        truth, (wind, *ends) = self.truth[within], winds[within].T
        scores = Scorer(self.storms[within]).scores((wind - truth)[:, None])["wind_kt"]
        cells = [
            "{} {:5.2f} [{:5.2f}, {:5.2f}]".format(name, scores[name], *scores[f"{name}_interval"])
            for name in ("mae", "rmse", "bias")
        ]
        coverage = f"in interval {((ends[0] <= truth) & (truth <= ends[1])).mean():.0%}" if ends else ""
        print(f"{title:<46}", *cells, coverage, sep="  ")

    def show_wrong_bulletins(self, sighted):
        """The latest bulletin is made 40 kt wrong. It drags a result that is over 5 kt nearer without it."""
        cases = cases_of(self.frames, sighted, bulletins_from(self.frames, 6))
        alarms, dragged = [], []
        for fold, (sighting, memory, reports, truth) in zip(self.folds, cases):
            if reports:
                (*earlier, (time, wind)), tracking = reports, self.trackings[fold]
                alarms.append(bool(estimate(tracking, sighting, memory, reports).flags))
                unaided_error = abs(estimate(tracking, sighting, memory, earlier).wind_kt - truth)
                for wrong_wind in [wind + 40] + [wind - 40] * (wind >= 55):
                    wrong = estimate(tracking, sighting, memory, [*earlier, (time, wrong_wind)])
                    dragged.append(not wrong.flags and abs(wrong.wind_kt - truth) > unaided_error + 5)
        print(f"Right bulletins are flagged in {np.mean(alarms):.1%} of results.")
        print(f"One that is 40 kt wrong drags {sum(dragged)} of {len(dragged):,} results unflagged.")

    def show_all(self, sighted):
        clean = sighted[0]
        self.show("One frame", self.winds(clean, remembers=False))
        alone = self.winds(clean)
        self.show("Frames alone", alone)
        self.show("  where the truth is 113 kt or more", alone, self.truth >= 113)
        for name, upset in list(zip(UPSETS, sighted))[1:]:
            self.show(f"  {name}", self.winds(upset))
        for delay in (12, 24):
            rivals = baselines(self.frames, [], delay)
            aided = np.isfinite(next(iter(rivals.values())))
            for step, kind in ((5, "rounded to 5 kt"), (1, "exact")):
                winds = self.winds(clean, bulletins_from(self.frames, delay, step))
                self.show(f"Bulletins {delay} h late, {kind}", winds, aided)
            for name, wind in rivals.items():
                self.show(f"  {name}, rounded", wind[:, None], aided)
        self.show_wrong_bulletins(clean)

    def draw(self, sighted, path):
        """The README's picture: of the major hurricanes, the one whose error is the median."""
        winds = self.winds(sighted[0])
        hurricanes = [at for _, at in lives(self.frames) if self.truth[at].max() >= 96]
        hurricanes.sort(key=lambda at: np.square(winds[at, 0] - self.truth[at]).mean())
        at = hurricanes[len(hurricanes) // 2]
        days = [(self.frames[index].time - self.frames[at[0]].time) / timedelta(days=1) for index in at]
        (wind, low, high), colour = winds[at].T, line_style(0, 1)["color"]
        figure = Figure((7.5, 2.2), layout="constrained")
        axes = figure.subplots()
        axes.fill_between(days, low, high, color=colour, alpha=0.2, linewidth=0, label="80% interval")
        axes.plot(days, wind, color=colour, label="estimate, from pictures alone")
        axes.plot(days, self.truth[at], color="black", linewidth=1, label="best track")
        axes.set(xlabel="days", ylabel="wind, kt", xlim=(0, days[-1]), ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
        figure.savefig(path, dpi=110, metadata={"Software": None})


def ship(checkpoint, tracking, path):
    """The weights with the fitted constants, and without the optimiser's state."""
    trained, record = load_trained(checkpoint), read_record(read_checkpoint(checkpoint), checkpoint)
    task = OnboardTask(trained.task.config.model_copy(update={"tracking": tracking}))
    save_checkpoint(path, trained.module, record.model_copy(update={"task": task.record()}))
    print(f"Wrote {path}, with {tracking!r}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--head", choices=["kan", "mlp"], default="kan")
    parser.add_argument("--ship", type=Path, help="Also train on every storm, and write the weights here.")
    parser.add_argument("--figure", type=Path, help="Also draw one storm's winds here.")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    recipe, work = read_recipe("kanfif-onboard"), options.work / options.head
    recipe = recipe.model_copy(update={"network": {**recipe.network, "head": options.head}})
    frames, _ = list_frames(options.table, labelled=True)
    folds = folds_of(frames)
    sighted = cross_validate(frames, folds, recipe, work)
    trackings = [
        tracking_for(picked(frames, folds != fold), sighted[0, folds != fold], work / f"tracking{fold}.json")
        for fold in range(FOLDS)
    ]
    print(f"{len(frames):,} frames, {options.head} head, in kt, with 95% intervals over storms")
    report = Report(frames, folds, trackings)
    report.show_all(sighted)
    if options.figure:
        report.draw(sighted, options.figure)
    if options.ship:
        tracking = tracking_for(frames, sighted[0], work / "tracking.json")
        ship(trained_on(frames, recipe, work / "all"), tracking, options.ship)


if __name__ == "__main__":
    main()
