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
