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
TRACK = [
    [[15.0, 140.0, 48, 2, 970], [15.5, 139.5, 51, 2, 965], [16.0, 139.0, 54, 3, 960]]
]  # one sound window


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


def pictures(count=1, seed=0):
    """Images that pass for storms, as (count, 8, 156, 156) float32 in 0..1. No two are alike."""
    rng = np.random.default_rng(seed)
    rows, columns = np.ogrid[-1:1:156j, -1:1:156j]
    spread = np.exp(-((np.linspace(0, 11, 156)[:, None] - np.arange(12)) ** 2)).astype(np.float32)
    depth, width = rng.uniform(0.3, 0.6, (2, count, 1, 1, 1))
    shield = (0.8 - depth * np.exp(-(rows**2 + columns**2) / width)).astype(np.float32)
    clouds = spread @ (0.1 * rng.random((count, 8, 12, 12), np.float32) - 0.05) @ spread.T
    return shield + clouds


def write_storm(folder, storm="ALPHA", count=5, start=datetime(2021, 4, 16), seed=0):
    """Writes 3-hourly observations in the authors' naming; returns their paths, oldest first."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for step in range(count):
        time = start + timedelta(hours=3 * step)
        phase = 39 - abs(step % 78 - 39)  # out and back, so that a long track stays in range
        track = f"{10 + phase / 4}_{135 - phase / 2}_{3.0 * step}_1_{990.0 - 2 * phase}"
        wind = 50.0 + 2 * phase
        category = sum(wind >= floor for floor in (64, 83, 96, 113))
        paths.append(folder / f"{track}_{wind}_20.0_90.0_{category}_{storm}_{time:%Y%m%d%H}.npy")
        np.save(paths[-1], pictures(1, [seed, step])[0])
    return paths
