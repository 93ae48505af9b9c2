"""How a test and the stand-ins in other processes talk: a file of settings, and a file of events."""

import json
import os
from pathlib import Path


def _folder():
    return Path(os.environ["STANDIN_BOARD"])


def settings():
    return json.loads((_folder() / "control.json").read_bytes())


def clear_fault():
    draft = _folder() / f"control.{os.getpid()}"
    draft.write_text(json.dumps({**settings(), "fault": None, "once": False}))
    draft.replace(_folder() / "control.json")


def record(event, file="events"):
    with (_folder() / file).open("a") as stream:
        print(event, file=stream)
