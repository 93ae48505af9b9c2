"""Tables of generated storm-centred pictures, and what `predict` makes of them."""

import csv
import io
from datetime import datetime, timedelta

import numpy as np

from kanfif_edge.tasks.cyclone.vortex import Vortex
from tests.commands import invoke

START = datetime(2024, 8, 1)


def storm_rows(folder, storm="ALPHA", winds=range(40, 100, 10), hours=3, seed=0, start=START, **columns):
    """Writes a storm's window band as kelvin .npy files, and returns their rows."""
    folder.mkdir(parents=True, exist_ok=True)
    vortex, rows = Vortex(np.random.default_rng(seed)), []
    for step, wind in enumerate(winds):
        name, time = f"{storm}_{step}.npy", start + timedelta(hours=hours * step)
        np.save(folder / name, vortex.draw(wind, 20)[2])
        row = {"file": name, "storm": storm, "time": f"{time.isoformat()}Z", "wind_kt": wind}
        rows.append({**row, "width_deg": 7.8, **columns})
    return rows


def write_rows(path, rows):
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list({column: None for row in rows for column in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path


def predicted(bundle, data, *options, status=0):
    result = invoke("predict", bundle, data, "--device", "cpu", *options)
    assert result.returncode == status, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


def winds_in(results):
    return np.array([float(row["wind_kt"]) for row in results])
