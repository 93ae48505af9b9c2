"""Whole commands, from a cold start to their exit."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from bench import subjects
from bench.timing import show
from tests.support import RANGES, ROOT, write_storm

_CLI = Path(sys.executable).with_name("kanfif-edge")
_TWICE = '"$0" demo & "$0" demo && wait $!'
_STORM_LENGTH = 102  # 100 windows
# A child starts with its parent's peak memory, so a small process in between does the measuring.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def _measure(*command, runs=3):
    """The median seconds and peak MB."""
    meter = [sys.executable, "-c", _METER, *map(str, command)]
    results = [
        subprocess.run(meter, cwd=ROOT, capture_output=True, check=True).stdout.split() for _ in range(runs)
    ]
    return [statistics.median(map(float, column)) for column in zip(*results)]


def _folder(windows, originals):
    """Storms that are links to one storm's files."""
    folder = subjects.scratch() / f"windows{windows}"
    folder.mkdir()
    for storm in range(windows // 100):
        for path in originals:
            os.link(path, folder / path.name.replace("ALPHA", f"S{storm}"))
    return folder


def run():
    scratch, bundle = subjects.scratch(), subjects.bundle()
    (scratch / "ranges.json").write_text(json.dumps(RANGES))
    write_storm(scratch / "window", count=3)
    convert = ["convert", subjects.checkpoint(), "--ranges", scratch / "ranges.json", "-o", scratch / "again"]
    rows = [
        ["`--help`", *_measure(_CLI, "--help", runs=9), 0.2],
        ["`predict`, one window", *_measure(_CLI, "predict", bundle, scratch / "window", runs=9), 0.7],
        ["`convert`", *_measure(_CLI, *convert), 20.0],
        [
            "`convert kanfif-onboard`",
            *_measure(_CLI, "convert", "kanfif-onboard", "-o", scratch / "shipped"),
            20.0,
        ],
        ["`demo`", *(demo := _measure(_CLI, "demo", runs=1)), 60.0],
        ["Two `demo`s at once", *_measure("sh", "-c", _TWICE, _CLI, runs=1), 2.5 * demo[0]],
    ]
    show("Commands", ["", "s", "Peak MB", "Target, s"], rows)

    originals = write_storm(scratch / "storm", count=_STORM_LENGTH)
    small, large = _folder(5000, originals), _folder(50_000, originals)
    ours = _measure(_CLI, "predict", bundle, small)
    rows = [["`predict`", 5000, *ours, ""]]
    for name, way, model in [
        ("A loop over the plain export, onnxruntime", "onnxruntime", subjects.plain_export(4)),
        ("A DataLoader with workers, and the eager network", "eager", subjects.checkpoint()),
    ]:
        peer = _measure(sys.executable, "-m", "bench.folder_peers", way, model, small, json.dumps(RANGES))
        rows.append([name, 5000, *peer, peer[0] / ours[0]])
    rows.append(["`predict`", 50_000, *_measure(_CLI, "predict", bundle, large, runs=1), ""])
    show("A folder, on every core", ["", "Windows", "s", "Peak MB", "Times ours"], rows)
