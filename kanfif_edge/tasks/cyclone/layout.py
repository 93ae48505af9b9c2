"""The shapes and meanings of KAN-FIF's inputs."""

from datetime import timedelta

STEPS = 3
STEP = timedelta(hours=3)
TRACK_FEATURES = ("lat", "lon", "t", "pre_category", "pressure")
TRACK_SHAPE = (STEPS, len(TRACK_FEATURES))

# Channels are these Himawari bands one step ago, then the same bands now.
BANDS = (7, 8, 13, 15)
SIDE = 156
DEGREES_PER_PIXEL = 0.05
IMAGE_SHAPE = (2 * len(BANDS), SIDE, SIDE)
WINDOW_CHANNEL = 6  # band 13 now, which the rings read
VAPOUR_CHANNEL = 5  # band 8 now
