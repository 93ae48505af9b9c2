"""A place for files that Huawei's tools will read or write."""

from __future__ import annotations

import os
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder with a plain path. ATC, msprof and ais_bench refuse most punctuation."""
    root = os.path.realpath(tempfile.gettempdir())
    usable = re.fullmatch(r"[\w./-]+", root, re.ASCII)
    with tempfile.TemporaryDirectory(prefix="kanfif-", dir=root if usable else "/tmp") as folder:
        yield Path(folder)
