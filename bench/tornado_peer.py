"""A TorNet file as the network's channels, with xarray and SciPy, as a careful user would write it."""

import numpy as np
import xarray
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter

from kanfif_edge.tasks.tornado.layout import SPANS


def _smoothed(field, sigma):
    present = ~np.isnan(field)
    total, weight = (
        gaussian_filter(each, (0, sigma, sigma), output=np.float32, mode="constant")
        for each in (np.where(present, field, 0), present)
    )
    return np.divide(total, weight, out=field.copy(), where=present)


def _median(field):
    """SciPy's has no notion of a missing value, and NumPy's `nanmedian` is several times slower."""
    present = ~np.isnan(field)
    padded = np.pad(field, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    windows = np.sort(sliding_window_view(padded, (1, 3, 3))[present].reshape(-1, 9))
    rows, count = np.arange(len(windows)), 9 - np.isnan(windows).sum(axis=1)
    field[present] = (windows[rows, (count - 1) // 2] + windows[rows, count // 2]) / 2
    return field


def channels_of(path):
    with xarray.open_dataset(
        path, engine="netcdf4", decode_times=False, create_default_indexes=False
    ) as file:
        frame = file.isel(time=-1)
        fields = {
            name: (frame[name].values.transpose(2, 0, 1) - (low + high) / 2) / ((high - low) / 2)
            for name, (low, high) in SPANS.items()
        }
        folded, (near, far) = frame["range_folded_mask"].values, frame["range_limits"].values
    ranges = np.float32(near + (far - near) * (np.arange(240) + 0.5) / 240)
    fields["ZDR"][np.isnan(fields["DBZ"])] = np.nan
    fields = {name: field.clip(-10, 10) for name, field in fields.items()}
    share = (ranges / 230e3).clip(0, 1)
    fields["DBZ"] = (1 - share) * _smoothed(fields["DBZ"], 1) + share * _smoothed(fields["DBZ"], 2)
    fields.update(
        VEL=_median(fields["VEL"]), KDP=_smoothed(fields["KDP"], 0.5), ZDR=_smoothed(fields["ZDR"], 1)
    )
    geometry = np.maximum(folded[..., 0], folded[..., 1]), np.tile(1e4 / np.maximum(ranges, 1e4), (120, 1))
    planes = np.concatenate([*fields.values(), geometry], dtype=np.float32)[None]
    return np.where(np.isnan(planes), 0, planes)
