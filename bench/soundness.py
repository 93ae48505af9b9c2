"""A census of random models on `sim`: results beyond the tolerance with no flag, and false alarms.

python -m bench.soundness [MODELS] [FIRST_SEED]
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.random_models import try_random_model


def main(models=60, first=0):
    logging.disable(logging.WARNING)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + models):
            row = try_random_model(seed, Path(folder) / "bundle", samples=1000)
            kept, refused = len(row.manifest.keep_fp32), len(row.manifest.refused_chips)
            print(
                f"{seed:3} worst {row.worst:5.2f}  alarms {row.false_alarms:6.2%}  FP32 nodes {kept:3}  "
                f"chips refused {refused}  {row.parts}",
                flush=True,
            )
            rows.append(row)
    print(
        f"{sum(row.worst > 1 for row in rows)} of {models} models passed their tolerance with no flag, in "
        f"{sum(row.unflagged for row in rows):,} unflagged samples; the worst reached "
        f"{max(row.worst for row in rows):.2f} of it. Of samples like the examples, "
        f"{np.mean([row.false_alarms for row in rows]):.2%} were flagged."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
