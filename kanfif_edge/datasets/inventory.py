"""Reads every file of a cyclone dataset once, and keeps what `dataset check` needs of it."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from kanfif_edge.datasets.splits import StormKey, label_fault, storm_keys
from kanfif_edge.errors import InputError
from kanfif_edge.files.listing import data_files
from kanfif_edge.tasks.cyclone.layout import VAPOUR_CHANNEL, WINDOW_CHANNEL
from kanfif_edge.tasks.cyclone.observation import SUFFIXES, Observation, read_image
from kanfif_edge.tasks.cyclone.quality import judge
from kanfif_edge.tasks.cyclone.ranges import Range, read_ranges
from kanfif_edge.tasks.cyclone.scaling import Scaler
from kanfif_edge.tasks.cyclone.windows import read_checked


class Sample(NamedTuple):
    split: str
    storm: StormKey
    observation: Observation
    image_range: tuple[float, float]  # scaled
    image_digest: bytes


def take_inventory(folders: Mapping[str, Path], kelvin: list[Range] | None) -> tuple[list[Sample], list[str]]:
    """The sound samples in each split's folder, and the faults of the other files."""
    scaler = Scaler(read_ranges({**dict(read_ranges("published")), "kelvin": kelvin}))
    files = [
        (split, name) for split, folder in folders.items() for name in sorted(data_files(folder, SUFFIXES))
    ]
    found, faults = [], []
    first_names: dict[tuple, str] = {}
    for split, name in tqdm(files, unit="file", disable=None, leave=False):
        path = folders[split] / name
        try:
            observation = read_checked(path)
            image = _sound_image(path, scaler)
            if fault := label_fault(observation.labels):
                raise InputError(fault)
            key = split, observation.storm, observation.time, observation.rotation
            if first_names.setdefault(key, name) != name:
                raise InputError(f"{first_names[key]} has the same storm and time. Keep one of them.")
        except InputError as error:
            faults.append(f"{path}: {error}")
        else:
            span = float(image.min()), float(image.max())
            found.append((split, observation, span, hashlib.sha256(image.data).digest()))
    storms = storm_keys([(observation.storm, observation.time) for _, observation, _, _ in found])
    return [Sample(each[0], storm, *each[1:]) for each, storm in zip(found, storms)], faults


def _sound_image(path: Path, scaler: Scaler) -> np.ndarray:
    image = read_image(path)
    if image.dtype.kind not in "fiu":
        raise InputError(f"The image has dtype {image.dtype}. Save it as float32.")
    image = scaler.image(np.ascontiguousarray(image[None], np.float32), [()])[0]
    if flags := judge(image, WINDOW_CHANNEL, "Its image", VAPOUR_CHANNEL):
        raise InputError(f"Its image is damaged ({', '.join(flags)}). Replace or remove the file.")
    return image
