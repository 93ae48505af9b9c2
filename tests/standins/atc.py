"""Installs the stand-in atc (atc_program.py) as Huawei's installer lays out the real one."""

import json
import os
import platform
import shlex
import sys
import tempfile
from pathlib import Path

from kanfif_edge.bundle.folder import Bundle
from tests.standins.atc_om import om_bytes

PROGRAM = Path(__file__).with_name("atc_program.py")


class Toolkit:
    """A CANN under `user_home`/Ascend, so that it is found when $HOME is `user_home`."""

    def __init__(self, user_home, version="6.0.1", with_atc=True):
        package = Path(user_home) / "Ascend" / ("ascend-toolkit" if with_atc else "nnrt")
        self.home, self.script = package / "latest", package / "set_env.sh"
        platform_folder = self.home / f"{platform.machine()}-linux"
        for folder in (self.home / "bin", self.home / "opp", platform_folder / "devlib"):
            folder.mkdir(parents=True)
        (platform_folder / "ascend_toolkit_install.info").write_text(
            f"package_name=Ascend-cann-toolkit\nversion={version}\ninnerversion=V100R001\n"
        )
        self.script.write_text(
            f"export ASCEND_HOME_PATH={shlex.quote(str(self.home))}\n"
            'export ASCEND_OPP_PATH="$ASCEND_HOME_PATH/opp" PATH="$ASCEND_HOME_PATH/bin:$PATH"\n'
            'export PYTHONPATH="$ASCEND_HOME_PATH/python/site-packages:$PYTHONPATH"\n'
            "echo CANN is ready\n"
        )
        if with_atc:
            atc = self.home / "bin" / "atc"
            command = shlex.join([sys.executable, str(PROGRAM), str(self.home)])
            atc.write_text(f'#!/bin/sh\n{command} "$@"\n')
            atc.chmod(0o755)

    @property
    def env(self):
        """What a shell gains by sourcing set_env.sh. The tests' own virtual environment is left out."""
        folders = [each for each in os.get_exec_path() if not Path(each, "..", "pyvenv.cfg").exists()]
        return {
            "ASCEND_HOME_PATH": str(self.home),
            "ASCEND_OPP_PATH": str(self.home / "opp"),
            "PATH": os.pathsep.join([str(self.home / "bin"), *folders]),
        }

    def misbehave(self, how):
        """One of the behaviours that atc_program.py lists."""
        (self.home / "behaviour").write_text(how)

    @property
    def calls(self):
        """The flags, environment, process id and keep_dtype lines of each run so far."""
        path = self.home / "calls.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def add_om(bundle_path, soc="Ascend310B1", built_for=None, form="default"):
    """Adds what the stand-in would build, without starting it. `built_for` mislabels it."""
    bundle = Bundle(bundle_path)
    with tempfile.NamedTemporaryFile() as om:
        om.write(om_bytes(built_for or soc, bundle.onnx_path(form).read_bytes()))
        om.flush()
        return bundle.add_om(Path(om.name), soc, form)
