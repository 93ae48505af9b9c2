"""The cyclone task: `track` and `image` in, `wind_kt` and `rmw_nmi` out."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np

from kanfif_edge.files.settings import validate
from kanfif_edge.tasks.base import Arrays, Flags, Item, Prediction, Scan, Task, Tolerance
from kanfif_edge.tasks.cyclone.history import judge_track
from kanfif_edge.tasks.cyclone.kelvin import reconciler
from kanfif_edge.tasks.cyclone.layout import (
    IMAGE_SHAPE,
    TRACK_FEATURES,
    TRACK_SHAPE,
    VAPOUR_CHANNEL,
    WINDOW_CHANNEL,
)
from kanfif_edge.tasks.cyclone.quality import judge
from kanfif_edge.tasks.cyclone.ranges import Ranges
from kanfif_edge.tasks.cyclone.scaling import Scaler, sample_name
from kanfif_edge.tasks.cyclone.windows import scan_windows


class CycloneTask(Task):
    name = "cyclone"
    served_name = "kanfif"
    key_columns = ("storm", "time")

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.inputs = {"track": TRACK_SHAPE, "image": IMAGE_SHAPE}
        self.outputs = {"wind_kt": (), "rmw_nmi": ()}
        # The names and order of the authors' board script.
        self.graph_inputs = {"seq_input": TRACK_SHAPE, "img_input": IMAGE_SHAPE}
        self.graph_outputs = {"wind": (), "rmw": ()}
        self._scaler = Scaler(ranges)
        self._decoding = [
            (output, np.float32(span.min), np.float32(span.max - span.min), f"{label}_out_of_range")
            for output, label, span in zip(self.outputs, self.graph_outputs, (ranges.wind, ranges.RMW))
        ]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> CycloneTask:
        ranges = validate(Ranges, settings.get("ranges"), "the stored ranges")
        if settings.get("board_script"):
            from kanfif_edge.tasks.cyclone.board_script import BoardScriptTask

            return BoardScriptTask(ranges)
        return cls(ranges)

    def settings(self) -> dict[str, Any]:
        return {"ranges": self.ranges.model_dump(mode="json")}

    def input_scale(self) -> dict[str, Any]:
        kelvin = self.ranges.kelvin
        return {"kelvin limits": [[span.min, span.max] for span in kelvin]} if kelvin else {}

    def encode(self, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], Flags]:
        feeds, flags = self.scale(inputs)
        return feeds, self.judge(feeds, flags)

    def scale(self, inputs: Mapping[str, Any]) -> tuple[list[np.ndarray], Flags]:
        track, image = self.checked(inputs)
        feeds, flags = self._scaled(track, image)
        for sample, rows in enumerate(track.tolist()):
            flags[sample] += judge_track(rows, sample_name("track", sample, flags))
        return feeds, flags

    def feeds(self, inputs: Mapping[str, Any]) -> list[np.ndarray]:
        return self._scaled(*self.checked(inputs))[0]

    def _scaled(self, track: np.ndarray, image: np.ndarray) -> tuple[list[np.ndarray], Flags]:
        flags: Flags = [()] * len(track)
        return [self._scaler.track(track, flags), self._scaler.image(image, flags)], flags

    def judge(self, feeds: Sequence[np.ndarray], flags: Flags) -> Flags:
        return [
            own + judge(feeds[1][sample], WINDOW_CHANNEL, sample_name("image", sample, flags), VAPOUR_CHANNEL)
            for sample, own in enumerate(flags)
        ]

    def decode(self, outputs: Sequence[np.ndarray], flags: Flags) -> Prediction:
        result = Prediction({}, list(flags))
        for (name, low, width, flag), scaled in zip(self._decoding, outputs):
            result[name] = scaled * width + low
            for sample, value in enumerate(scaled.tolist()):
                if not 0 <= value <= 1:
                    result.flags[sample] += (flag,)
        return result

    def tolerance(self, reference: Mapping[str, np.ndarray]) -> Tolerance:
        return Tolerance(fp32=dict.fromkeys(self.outputs, 0.005), fp16=dict.fromkeys(self.outputs, 0.5))

    def example_inputs(self, count: int, seed: int) -> Arrays:
        from kanfif_edge.tasks.cyclone.vortex import SYNTHETIC_KELVIN, draw_bands

        rng = np.random.default_rng(seed)
        strength = rng.permutation(np.linspace(0.02, 0.98, count))
        latest = rng.uniform(0.05, 0.95, (count, len(TRACK_FEATURES)))
        latest[:, -2:] = np.stack([strength, 1 - strength], axis=1)
        drift = rng.normal(0, 0.01, (count, 1, len(TRACK_FEATURES))) * np.array([[2], [1], [0]])
        spans = [getattr(self.ranges, feature) for feature in TRACK_FEATURES]
        low, high = np.array([(span.min, span.max) for span in spans]).T
        track = low + np.clip(latest[:, None] + drift, 0, 1) * (high - low)
        track[..., :2] = track[:, -1:, :2] + np.clip(track[..., :2] - track[:, -1:, :2], -2, 2)
        track[..., 2] = np.maximum(track[:, -1:, 2], low[2] + 6) - [6, 3, 0]
        track[..., 3] = track[..., 3].round()
        coldest, warmest = np.array(SYNTHETIC_KELVIN * 2).T[..., None, None]
        image = np.empty((count, *IMAGE_SHAPE), np.float32)
        for frame, level in zip(image, strength):
            wind, rmw = 20 + 145 * level, rng.uniform(6, 90 - 70 * level)
            kelvin = np.concatenate([draw_bands(wind, rmw, rng) for _ in range(2)])
            # Multiples of 1/1000 compress well in a bundle's reference, and are not exact in FP16.
            frame[...] = ((kelvin - coldest) / (warmest - coldest)).round(3)
        return {"track": track.astype(np.float32), "image": image}

    def scan(self, path: Path) -> Scan:
        total, entries, _ = scan_windows(path)
        reconciled = reconciler(path.parent if path.is_file() else path, self.ranges.kelvin)
        return Scan(total, (reconciled(entry) if isinstance(entry, Item) else entry for entry in entries))
