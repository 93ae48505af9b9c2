"""Helpers that tests share."""

import os
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"

RANGES = {
    "lat": {"min": -32.0377, "max": 44.9},
    "lon": {"min": 86.27, "max": 193.7},
    "t": {"min": 0, "max": 400},
    "pre_category": {"min": -1, "max": 5},
    "pressure": {"min": 890, "max": 1010},
    "wind": {"min": 19, "max": 170},
    "RMW": {"min": 5, "max": 200},
}


def run_cli(*arguments, env=None, python=sys.executable, timeout=240, **options):
    """Runs the command line as a user would. No command may end in a traceback."""
    result = subprocess.run(
        [str(python), "-m", "kanfif_edge", *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert "Traceback" not in result.stderr, result.stderr
    return result


def write_storm(folder, storm="ALPHA", count=5, start=datetime(2021, 4, 16), seed=0):
    """Writes 3-hourly observations in the authors' naming; returns their paths, oldest first."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for step in range(count):
        time = start + timedelta(hours=3 * step)
        phase = step % 40
        track = f"{10 + phase / 4}_{135 - phase / 2}_{3.0 * phase}_1_{990.0 - 2 * phase}"
        paths.append(folder / f"{track}_{50.0 + 2 * phase}_20.0_90.0_1_{storm}_{time:%Y%m%d%H}.npy")
        np.save(paths[-1], rng.random((8, 156, 156), np.float32))
    return paths
