"""What the checks on pictures say of real and drawn storms, as they are and inverted."""

from collections import Counter

import numpy as np

from bench.real_frames import goes_frames, recut
from bench.timing import interleaved, show
from kanfif_edge.tasks.cyclone.layout import VAPOUR_CHANNEL, WINDOW_CHANNEL
from kanfif_edge.tasks.cyclone.quality import INVERTED, judge
from kanfif_edge.tasks.cyclone.vortex import draw_bands
from tests.support import SHARED


def _judged(image):
    return judge(image, WINDOW_CHANNEL, vapour=VAPOUR_CHANNEL) if image.ndim == 3 else judge(image)


def run():
    rng = np.random.default_rng(1)
    samples = [np.load(path).astype(np.float32) for path in sorted((SHARED / "kanfif/samples").iterdir())]
    drawn = (draw_bands(rng.uniform(20, 170), rng.uniform(5, 90), rng) for _ in range(1000))
    sets = {
        "GOES, whole": (kelvin for _, _, kelvin, _ in goes_frames()),
        "GOES, 156 pixels": (recut(kelvin, scale, 156) for _, _, kelvin, scale in goes_frames()),
        "GOES, 128 pixels": (recut(kelvin, scale, 128) for _, _, kelvin, scale in goes_frames()),
        "Digital Typhoon": np.load(SHARED / "cyclone/imagery/crops156_200718.npz")["centikelvin"] / 100,
        "Reference samples": samples,
        "Drawn": (np.concatenate([bands, bands]).astype(np.float16) for bands in drawn),
    }
    rows = []
    for name, images in sets.items():
        verdicts = [(_judged(image), INVERTED in _judged(-image)) for image in images]
        flagged = Counter(flag for flags, _ in verdicts for flag in flags)
        rows.append(
            [name, len(verdicts), dict(flagged) or 0, 100 * np.mean([caught for _, caught in verdicts])]
        )
    show("Checks on pictures", ["", "Images", "Flagged", "Caught when inverted, %"], rows)
    seconds = interleaved({"judge": lambda: _judged(samples[0])})["judge"]
    print(f"\nA sound image of eight bands takes {1e6 * seconds:.0f} microseconds.")
