"""Rewrites a dataset of scaled images in kelvin, so that its files suit any model that records its limits."""

import shutil
from pathlib import Path

import numpy as np
from tqdm import tqdm

from kanfif_edge.datasets.output import new_dataset
from kanfif_edge.errors import InputError
from kanfif_edge.files.arrays import read_npz
from kanfif_edge.tasks.cyclone.kelvin import as_kelvin
from kanfif_edge.tasks.cyclone.observation import MAX_OBSERVATION_BYTES, SUFFIXES, read_image
from kanfif_edge.tasks.description import read_description


def upgrade_dataset(data: Path, out: Path) -> int:
    """Copies `data` to the new folder `out`, with every image in float32 kelvin; returns their number."""
    description = read_description(data)
    if not description or not description.kelvin:
        raise InputError(
            f"{data} has no dataset.json with kelvin limits, so its temperatures are unknown. "
            "Name a dataset that `dataset build` or `dataset synth` wrote."
        )
    files = sorted(path for path in data.rglob("[!.]*") if path.is_file())
    with new_dataset(out, description) as draft:
        for path in tqdm(files, unit="file", disable=None, leave=False):
            copy = draft / path.relative_to(data)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix.lower() not in SUFFIXES:
                shutil.copyfile(path, copy)
                continue
            try:
                image = as_kelvin(read_image(path), description.kelvin)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            with copy.open("wb") as stream:
                if path.suffix.lower() == ".npy":
                    np.save(stream, image)
                else:
                    arrays: dict = read_npz(path, MAX_OBSERVATION_BYTES) | {"image": image}
                    np.savez(stream, **arrays)
    return sum(path.suffix.lower() in SUFFIXES for path in files)
