"""The real infrared frames that the benchmarks of pictures and centres share."""

import csv

import numpy as np
from PIL import Image
from scipy.ndimage import map_coordinates

from tests.support import SHARED


def goes_frames():
    """Yields each frame's file name, best-track wind, kelvin, and pixels to a degree."""
    with (SHARED / "goes/frames.csv").open() as table:
        for row in csv.DictReader(table):
            grey = np.asarray(Image.open(SHARED / "goes" / row["file"]), np.float32)
            black, white = float(row["black_k"]), float(row["white_k"])
            kelvin = black + (white - black) * grey / 255
            yield row["file"], float(row["wind_kt"]), kelvin, len(grey) / float(row["width_deg"])


def recut(kelvin, per_degree, side, north=0.0, east=0.0):
    """A crop at 0.05 degrees, centred that far from the frame's middle."""
    offsets, middle = (np.arange(side) - (side - 1) / 2) * 0.05, (len(kelvin) - 1) / 2
    rows, columns = middle + (offsets - north) * per_degree, middle + (offsets + east) * per_degree
    return map_coordinates(kelvin, np.meshgrid(rows, columns, indexing="ij"), order=1)
