"""The shapes and meanings of KAN-FIF's inputs."""

from datetime import timedelta

from kanfif_edge.scans import geometry, scan

STEPS = 3
STEP = timedelta(hours=3)
TRACK_FEATURES = ("lat", "lon", "t", "pre_category", "pressure")
TRACK_SHAPE = (STEPS, len(TRACK_FEATURES))

# Channels are these Himawari bands one step ago, then the same bands now.
BANDS = scan.BANDS
SIDE = 156
DEGREES_PER_PIXEL = geometry.DEGREES_PER_PIXEL
IMAGE_SHAPE = (2 * len(BANDS), SIDE, SIDE)
WINDOW_CHANNEL = 6  # band 13 now, which the rings read
VAPOUR_CHANNEL = 5  # band 8 now
