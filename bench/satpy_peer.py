"""The peer of the daemon on a full disk: satpy, pyresample, PyTorch and SQLite, in a process that stays up.

Arguments: METHOD DATABASE PLACES. It fixes the scan that each line of its input names, and prints the winds.
It is given the centres, and so is spared the bulletins, the search for an eye and each storm's history.
"""

import json
import sqlite3
import sys
import warnings

import dask
import numpy as np
import torch
from pyresample import create_area_def
from satpy import Scene
from scipy.ndimage import map_coordinates

from kanfif_edge.files.shipped import checkpoint_named
from kanfif_edge.nets.checkpoint import load_trained
from kanfif_edge.tasks.onboard.task import HALF_RANGE_K, MIDDLE_K

CHANNEL = "C12"


def resampled(scene, areas, method):
    """satpy's own way: each area from the part of the disk under it, all computed at once."""
    return dask.compute(*(scene.resample(area, resampler=method)[CHANNEL].data for area in areas))


def sliced(scene, areas, method):
    """By hand, with pyresample only for the pixels' places."""
    channel, places, boxes = scene[CHANNEL], [], []
    for area in areas:
        columns, rows = channel.attrs["area"].get_array_coordinates_from_lonlat(*area.get_lonlats())
        top, left = int(rows.min()), int(columns.min())
        boxes.append(channel.data[top : int(rows.max()) + 2, left : int(columns.max()) + 2])
        places.append([rows - top, columns - left])
    return [map_coordinates(box, at, order=1) for box, at in zip(dask.compute(*boxes), places)]


@torch.inference_mode()
def main(method, database, places):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    trained = load_trained(checkpoint_named("kanfif-onboard"))
    network, view = trained.module.eval(), trained.task.view
    lats, half = np.array(places)[:, 0], view.side * view.degrees_per_pixel / 2
    extents = [(lon - half, lat - half, lon + half, lat + half) for lat, lon in places]
    areas = [create_area_def("", 4326, shape=(view.side,) * 2, area_extent=extent) for extent in extents]
    journal = sqlite3.connect(database)
    journal.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE fixes (wind)")
    for line in sys.stdin:
        scene = Scene(filenames=[line.strip()], reader="agri_fy4a_l1")
        scene.load([CHANNEL])
        kelvin = np.array((sliced if method == "sliced" else resampled)(scene, areas, method), np.float32)
        kelvin[np.isnan(kelvin)] = np.nanmean(kelvin)  # gradient search leaves a few holes
        kelvin[lats < 0] = kelvin[lats < 0, ::-1]
        outputs = network(torch.from_numpy((MIDDLE_K - kelvin[:, None]) / HALF_RANGE_K)).numpy()
        winds = trained.task.decode([outputs], [()] * len(areas))["wind_kt"].tolist()
        with journal:
            journal.executemany("INSERT INTO fixes VALUES (?)", zip(winds))
        print(json.dumps(winds), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))
