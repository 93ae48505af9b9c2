"""Profiles a program with Huawei's msprof."""

from __future__ import annotations

import os
import shlex
import shutil
from typing import Mapping, Sequence

from kanfif_edge.ascend.cann import Cann
from kanfif_edge.ascend.scratch import scratch_folder
from kanfif_edge.errors import DeviceError
from kanfif_edge.qualify.children import Children

_MOST_BYTES = 32 << 20


def find_msprof(environment: Mapping[str, str]) -> str | None:
    """The toolkit has it beside its profiler, and a module's driver in /var."""
    home = Cann(environment, None).home
    folders = [environment.get("PATH", os.defpath), *([f"{home}/tools/profiler/bin"] if home else []), "/var"]
    return shutil.which("msprof", path=os.pathsep.join(folders))


def profile(msprof: str, command: Sequence[str], children: Children, seconds: float) -> dict[str, bytes]:
    """The files that it wrote: its tables first, then the raw data, which some modules cannot parse."""
    with scratch_folder() as folder:
        # msprof splits the application's arguments at spaces, and refuses most punctuation.
        script, output = folder / "trial.sh", folder / "profile"
        script.write_bytes(os.fsencode(f"#!/bin/sh\nexec {' '.join(map(shlex.quote, command))}\n"))
        script.chmod(0o700)
        output.mkdir(0o700)
        status = children.run([msprof, f"--application={script}", f"--output={output}"], seconds)
        paths = sorted(output.rglob("*"), key=lambda path: (path.suffix != ".csv", path))
        files, room = {}, _MOST_BYTES
        for path in paths:
            if path.is_file() and path.stat().st_size <= room:
                files[str(path.relative_to(folder))] = path.read_bytes()
                room -= path.stat().st_size
    if not files:
        raise DeviceError(f"msprof wrote no profile. {children.last_words(status)}")
    return files
