"""The peer of `kanfif-edge predict`: a DataLoader and the eager network. Arguments: CHECKPOINT FOLDER."""

import sys
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import torch

from tests.support import RANGES
from tests.textbook import TextbookKanFif, scaled_track


class Windows(torch.utils.data.Dataset):
    def __init__(self, folder):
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

    def __len__(self):
        return len(self.windows)

    def __getitem__(self, index):
        window = self.windows[index]
        return torch.tensor([track for _, track, _ in window]), np.load(window[2][2]).astype(
            np.float32, copy=False
        )


if __name__ == "__main__":
    network = TextbookKanFif(torch.load(sys.argv[1], weights_only=True)["model_state_dict"]).eval()
    with torch.no_grad():
        for track, image in torch.utils.data.DataLoader(Windows(Path(sys.argv[2])), batch_size=32):
            for wind, rmw in zip(*network(scaled_track(track, RANGES), image)):
                print(f"{19 + 151 * wind:.3f},{5 + 195 * rmw:.3f}")
