"""From a full FY-4 disk with five storms to five durable fixes, beside satpy, pyresample and PyTorch."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path

import h5py
import numpy as np

import kanfif_edge
from bench.subjects import scratch
from bench.timing import show
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.datasets.drawn_scans import draw_window, scene
from kanfif_edge.tasks.cyclone.vortex import Vortex
from tests.daemons import Daemon
from tests.datasets.satellite_files import write_agri
from tests.support import ROOT

START = datetime(2024, 8, 1)
PLACES = [(20, 125), (14, 140), (16, 88), (-14, 110), (-18, 75)]
PEERS = {
    "nearest": "satpy's resample, nearest",
    "gradient_search": "satpy's resample, gradient search",
    "sliced": "satpy's reader, sliced and interpolated by hand",
}


def write_disk(folder):
    """All 2748 x 2748 pixels of the eight infrared channels, with noise."""
    rng, drawn = np.random.default_rng(0), []

    def earth(lats, lons):
        if not drawn:
            storms = [(place, draw_window(Vortex(rng), 115)) for place in PLACES]
            drawn.append(scene(lats, lons, storms) + rng.normal(0, 0.2, lats.shape))
        return drawn[0]

    return write_agri(folder, START, "A", (0, 124.7), scene=earth, disk=True)


def redated(disk, folder, step):
    """A copy, as the scan `step` quarters of an hour later."""
    start = START + timedelta(minutes=15 * step)
    path = Path(shutil.copy(disk, folder / disk.name.replace(f"{START:%Y%m%d%H%M}", f"{start:%Y%m%d%H%M}")))
    with h5py.File(path, "r+") as file:
        for word, moment in ("Beginning", start), ("Ending", start + timedelta(minutes=4)):
            file.attrs[f"Observing {word} Time"] = np.bytes_(f"{moment:%H:%M:%S}.000")
    os.sync()
    return path


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def ours(disk, folder, rounds):
    """Each time runs from the file's arrival in the inbox of a daemon that is idle, to its last fix."""
    bundle = kanfif_edge.convert("kanfif-onboard", folder / "bundle").path
    daemon, seconds = Daemon(bundle, folder / "state").wait_until_ready(), []
    try:
        rows = (f"WP8{at},{START.isoformat()}Z,{lat + 0.2},{lon}\n" for at, (lat, lon) in enumerate(PLACES))
        (daemon.inbox / "bulletins.csv").write_text("storm,time,lat,lon\n" + "".join(rows))
        daemon.wait_for_empty_inbox()
        with Journal(daemon.state) as journal:
            for step in range(rounds + 1):
                path = redated(disk, folder, step)
                time.sleep(2 + step / rounds / 4)  # at every phase of its idle watch
                start, deadline = time.perf_counter(), time.monotonic() + 60
                path.rename(daemon.inbox / path.name)
                while journal.last_sequence < len(PLACES) * (step + 1):
                    assert time.monotonic() < deadline, daemon.log
                    time.sleep(0.002)
                seconds.append(time.perf_counter() - start)
            first = list(journal.results())[: len(PLACES)]
        assert all(result.outputs["eye"] for result in first)
        memory = sum(map(peak_mb, [daemon.process.pid, *daemon.workers()]))
    finally:
        daemon.stop()
    return statistics.median(seconds[1:]), memory, [result.outputs["wind_kt"] for result in first]


def peer(method, disk, folder, rounds):
    """It is told of each file at once, and keeps whatever it caches from one to the next."""
    command = [sys.executable, "-m", "bench.satpy_peer", method, folder / f"{method}.db", json.dumps(PLACES)]
    seconds = []
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        for _ in range(rounds + 1):
            start = time.perf_counter()
            print(disk, file=run.stdin, flush=True)
            winds = json.loads(run.stdout.readline())
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds[1:]), peak_mb(run.pid), winds


def run(rounds=5):
    folder = scratch() / "disk"
    disk = write_disk(folder / "source")
    seconds, memory, winds = ours(disk, folder, rounds)
    rows = [["kanfif-edge serve", 1000 * seconds, "", memory, ""]]
    for method, name in PEERS.items():
        theirs, memory, their_winds = peer(method, disk, folder, rounds)
        rows.append(
            [name, 1000 * theirs, theirs / seconds, memory, abs(np.subtract(winds, their_winds)).max()]
        )
    header = ["", "ms a disk", "Times ours (target: 5)", "Peak MB (target: 250)", "Wind differs by, kt"]
    show(f"A disk of {disk.stat().st_size / 1e6:.0f} MB with five storms, once warm", header, rows)
