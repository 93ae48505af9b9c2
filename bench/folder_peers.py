"""The peers of `predict`. Arguments: onnxruntime GRAPH or eager CHECKPOINT, then FOLDER RANGES."""

import json
import os
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

_FEATURES = ("lat", "lon", "t", "pre_category", "pressure")


class Windows:
    def __init__(self, folder, ranges):
        storms = defaultdict(list)
        for path in folder.glob("*.npy"):
            fields = path.stem.split("_")
            storms[fields[9]].append(
                (datetime.strptime(fields[10], "%Y%m%d%H"), [*map(float, fields[:5])], path)
            )
        self.windows = [
            window
            for rows in map(sorted, storms.values())
            for window in zip(rows, rows[1:], rows[2:])
            if window[2][0] - window[0][0] == timedelta(hours=6)
        ]
        self.low, self.high = (
            np.float32([ranges[name][end] for name in _FEATURES]) for end in ("min", "max")
        )

    def __len__(self):
        return len(self.windows)

    def __getitem__(self, index):
        window = self.windows[index]
        track = (np.float32([track for _, track, _ in window]) - self.low) / (self.high - self.low)
        return track, np.load(window[2][2]).astype(np.float32, copy=False)


def with_onnxruntime(graph, windows):
    """A thread on each core reads and runs a batch at a time. The windows must fill whole batches."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)
    batch = session.get_inputs()[0].shape[0]

    def run(start):
        tracks, images = zip(*(windows[start + row] for row in range(batch)))
        return session.run(None, {"seq_input": np.stack(tracks), "img_input": np.stack(images)})

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(run, range(0, len(windows), batch))


def eagerly(checkpoint, windows):
    """Each worker runs the network too, which spares sending the images between processes."""
    import torch

    from tests.textbook import TextbookKanFif

    network = TextbookKanFif(torch.load(checkpoint, weights_only=True)["model_state_dict"]).eval()

    @torch.no_grad()
    def run(samples):
        return [output.tolist() for output in network(*map(torch.from_numpy, map(np.stack, zip(*samples))))]

    return torch.utils.data.DataLoader(windows, batch_size=16, num_workers=os.cpu_count(), collate_fn=run)


if __name__ == "__main__":
    way, model, folder, ranges = sys.argv[1:]
    peer = {"onnxruntime": with_onnxruntime, "eager": eagerly}[way]
    for outputs in peer(model, Windows(Path(folder), json.loads(ranges))):
        for wind, rmw in zip(*outputs):
            print(f"{19 + 151 * wind:.3f},{5 + 195 * rmw:.3f}")
