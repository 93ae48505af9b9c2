"""Switches on a stand-in Ascend board: npu-smi, pyACL and an inference library, over onnxruntime.

board = Board(tmp_path / "board")
bundle = board.build(cyclone_bundle)        # a copy that has a stand-in .om
run_cli("parity", bundle, "--device", "npu", env=board.env)
board.install(monkeypatch)                  # or: in this process and the workers that it starts
board.set(fault="hang")                     # takes effect at the next call, in every process
"""

import json
import os
import shutil
import sys
from pathlib import Path

from kanfif_edge.files.atomic import atomic_file
from tests.standins.atc import add_om

HERE = Path(__file__).resolve().parent
# Each one's folders for PYTHONPATH.
LIBRARIES = {"ais_bench": ["ais_bench"], "acllite": ["acllite", "pyacl"], "pyacl": ["pyacl"]}
DEFAULTS = {
    "soc": "Ascend310B1",
    "devices": 1,
    "run_mode": 0,  # 0 on a module, 1 beside a PCIe card
    "year": 2025,  # of ais_bench's interface: 2023, 2024 or 2025
    "fault": None,  # hang, crash, wrong (numbers), error (a failed call), load (a failed load)
    "only": None,  # the one runtime that the fault strikes
    "only_batch": None,  # the batch size of the models that it strikes
    "after": 0,  # calls that each new session answers before the fault; its known answers count
    "once": False,  # whether the fault clears itself when it strikes
    "delay_ms": 0,  # added to each call, holding the GIL
    "memoize": False,  # answer inputs seen before without computing, so that a call costs only its delay
    "instant": False,  # the same for ais_bench from its next load, without even a copy or a fault
    "driver": "OK",  # npu-smi's health column, or `refuse` for a failure
    "temperature_c": 51,
    "power_w": 8.2,
}


class Board:
    def __init__(self, folder, libraries=("ais_bench",), python=sys.executable, **settings):
        self.folder = Path(folder)
        (self.folder / "bin").mkdir(parents=True)
        program = self.folder / "bin" / "npu-smi"
        program.write_text(f'#!/bin/sh\nexec "{python}" -S "{HERE}/driver/npu_smi.py" "$@"\n')
        program.chmod(0o755)
        names = ["driver", *(name for library in libraries for name in LIBRARIES[library])]
        self._paths = [str(HERE / name) for name in names]
        (self.folder / "control.json").write_text(json.dumps(DEFAULTS))
        (self.folder / "events").touch()
        self.set(**settings)

    @property
    def env(self):
        """What to add to a process's environment."""
        return {
            "STANDIN_BOARD": str(self.folder),
            "PATH": os.pathsep.join([str(self.folder / "bin"), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(filter(None, [*self._paths, os.environ.get("PYTHONPATH")])),
        }

    def install(self, monkeypatch):
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        for path in self._paths:
            monkeypatch.syspath_prepend(path)
        return self

    @property
    def settings(self):
        return json.loads((self.folder / "control.json").read_text())

    def set(self, **settings):
        assert settings.keys() <= DEFAULTS.keys(), settings
        with atomic_file(self.folder / "control.json") as draft:
            draft.write_text(json.dumps({**self.settings, **settings}))

    def events(self):
        """What happened to the chip, in every process: init, load, unload, finalize, and each fault."""
        return (self.folder / "events").read_text().split()

    def devices_opened(self):
        return [int(index) for index in (self.folder / "devices").read_text().split()]

    def build(self, bundle, soc=None, name="bundle"):
        """A copy of `bundle` with a stand-in .om for this board's chip, or for `soc`."""
        path = shutil.copytree(bundle, self.folder / name)
        add_om(path, soc or self.settings["soc"])
        return path
