"""The tornado task: a radar frame in TorNet's variables in, `probability` and `alert` out."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np
from pydantic import Field

from kanfif_edge.errors import InputError
from kanfif_edge.files.listing import data_files
from kanfif_edge.files.settings import Settings, validate
from kanfif_edge.tasks.base import Arrays, Flags, Item, Prediction, Scan, Skipped, Task, Tolerance
from kanfif_edge.tasks.times import format_time
from kanfif_edge.tasks.tornado.layout import AZIMUTHS, CHANNELS, GATES, INPUT_SHAPES, MASK, SPANS, Pipeline
from kanfif_edge.tasks.tornado.netcdf import SUFFIXES, read_frame, read_header
from kanfif_edge.tasks.tornado.preprocess import preprocess
from kanfif_edge.tasks.tornado.scenes import draw_frame


class _Stored(Settings):
    pipeline: Pipeline
    threshold: float = Field(ge=0, le=1)


class TornadoTask(Task):
    name = "tornado"
    served_name = "tornado"
    key_columns = ("file", "site", "time")

    def __init__(self, pipeline: Pipeline = "v2", threshold: float = 0.5) -> None:
        """An alert is a probability of `threshold` or more."""
        self.pipeline, self.threshold = pipeline, threshold
        self.inputs = INPUT_SHAPES
        self.outputs = {"probability": (), "alert": ()}
        self.graph_inputs = {"radar": (CHANNELS[pipeline], AZIMUTHS, GATES)}
        # The sigmoid is left to the host: FP16 cannot tell apart probabilities near 1.
        self.graph_outputs = {"logit": ()}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> TornadoTask:
        stored = validate(_Stored, settings, "the stored tornado settings")
        return cls(stored.pipeline, stored.threshold)

    def settings(self) -> dict[str, Any]:
        return {"pipeline": self.pipeline, "threshold": self.threshold}

    def encode(self, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], Flags]:
        arrays = self.checked(inputs)
        radar = np.empty((len(arrays[0]), *self.graph_inputs["radar"]), np.float32)
        frames = (dict(zip(self.inputs, frame)) for frame in zip(*arrays))
        return [radar], [preprocess(frame, self.pipeline, out) for frame, out in zip(frames, radar)]

    def checked(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        # netCDF4 gives missing gates as masked values.
        masked = [name for name in SPANS if isinstance(inputs.get(name), np.ma.MaskedArray)]
        filled = {name: inputs[name].astype(np.float32).filled(np.nan) for name in masked}
        if isinstance(inputs.get(MASK), np.ndarray) and inputs[MASK].dtype == bool:
            filled[MASK] = inputs[MASK].astype(np.float32)
        return super().checked({**inputs, **filled})

    def decode(self, outputs: Sequence[np.ndarray], flags: Flags) -> Prediction:
        probability = np.exp(-np.logaddexp(0, -outputs[0].astype(np.float64))).astype(np.float32)
        alert = (probability >= np.float32(self.threshold)).astype(np.float32)
        return Prediction({"probability": probability, "alert": alert}, list(flags))

    def tolerance(self, reference: Mapping[str, np.ndarray]) -> Tolerance:
        return Tolerance(fp32={"probability": 1e-4}, fp16={"probability": 0.01})

    def example_inputs(self, count: int, seed: int) -> Arrays:
        rng = np.random.default_rng(seed)
        frames = [draw_frame(index % 2 == 0, rng) for index in range(count)]
        return {name: np.stack([frame[name] for frame in frames]) for name in self.inputs}

    def scan(self, path: Path) -> Scan:
        if path.is_file():
            return scan_files(path.parent, [path.name])
        return scan_files(path, sorted(data_files(path, SUFFIXES)))


def scan_files(folder: Path, names: Sequence[str]) -> Scan:
    return Scan(len(names), (_entry(folder, name) for name in names))


def _entry(folder: Path, name: str) -> Item | Skipped:
    try:
        header = read_header(folder / name)
    except InputError as error:
        return Skipped(name, str(error))
    key = (name, header.site, format_time(header.time))
    labels = {} if header.tornadic is None else {"alert": float(header.tornadic)}
    return Item(name, key, partial(read_frame, folder / name), labels)
