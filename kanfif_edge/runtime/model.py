"""A loaded bundle, as programs use it."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.runtime.devices import open_runner
from kanfif_edge.runtime.runner import Runner
from kanfif_edge.tasks.base import Prediction


class Model:
    def __init__(self, bundle: Bundle, runner: Runner) -> None:
        self.bundle, self.task, self.device = bundle, bundle.task, runner.device
        self._runner = runner

    def predict(self, **inputs: Any) -> Prediction:
        if any(
            isinstance(value, np.ndarray) and value.ndim and len(value) > self._runner.batch
            for value in inputs.values()
        ):
            arrays = dict(zip(self.task.inputs, self.task.checked(inputs)))
            size = self._runner.batch
            parts = [
                self.predict(**{name: array[start : start + size] for name, array in arrays.items()})
                for start in range(0, len(next(iter(arrays.values()))), size)
            ]
            return Prediction(
                {name: np.concatenate([part[name] for part in parts]) for name in parts[0]},
                [flags for part in parts for flags in part.flags],
            )
        feeds, flags = self.task.encode(inputs)
        if not flags:
            empty = [np.empty((0, *shape), np.float32) for shape in self.task.graph_outputs.values()]
            return self.task.decode(empty, flags)
        return self.task.decode(self._runner.run(feeds), flags)

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def load(bundle: str | os.PathLike[str], device: str = "auto", threads: int = 1) -> Model:
    opened = Bundle(bundle)
    return Model(opened, open_runner(opened, device, threads))
