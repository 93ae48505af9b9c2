"""Journals with chosen results, for tests of what reads them."""

import os
from contextlib import contextmanager
from datetime import datetime, timedelta
from types import SimpleNamespace
from unittest import mock

from kanfif_edge.daemon.journal import Recorder, Result, Signature
from kanfif_edge.tasks.cyclone.ranges import Ranges
from kanfif_edge.tasks.cyclone.task import CycloneTask
from tests.support import RANGES

CYCLONE = CycloneTask(Ranges.model_validate(RANGES))
MODEL_HASH = "0123abcd" * 8


def result(key, outputs, flags=(), context=None, device="cpu"):
    return Result(key, outputs, tuple(flags), MODEL_HASH, device, "2021-04-17T06:05:00Z", context or {})


def storm_result(storm="SURIGAE", step=0, wind=120.25, rmw=15.5, lat=12.34, lon=129.56, **rest):
    time = datetime(2021, 4, 17, 6) + timedelta(hours=3 * step)
    outputs, position = {"wind_kt": wind, "rmw_nmi": rmw}, {"lat": lat, "lon": lon}
    return result((storm, f"{time.isoformat()}Z"), outputs, context=position, **rest)


def onboard_result(storm="WP02", step=0, wind=100.0, width=12.0, eye=1, name="SURIGAE", extras=(), **rest):
    time = datetime(2021, 4, 17, 6, 3, 27) + timedelta(minutes=15 * step)
    winds = {"wind_kt": wind, "wind_low_kt": wind - width / 2, "wind_high_kt": wind + width / 2}
    position = {"lat": 12.34, "lon": 129.56}
    outputs = {**winds, **dict(extras), **position, "eye": eye, "bulletin_age_hours": 6.25}
    context = {**position, "name": name} if name else position
    return result((storm, f"{time.isoformat()}Z"), outputs, context=context, **rest)


def onboard_task(extras=()):
    """As much of the on-board task as a journal asks for."""
    columns = dict.fromkeys(onboard_result(extras=extras).outputs, ())
    return SimpleNamespace(name="onboard", key_columns=("storm", "time"), inputs={}, outputs=columns)


def record(state, results, task=CYCLONE):
    """Adds `results` to the journal in `state`, which is made if need be. Returns `state`."""
    state.mkdir(exist_ok=True)
    with Recorder(state, Signature.of(task)) as recorder:
        recorder.record(results)
    return state


@contextmanager
def read_only(state):
    """Root may write anywhere, so the journal is told that it may not, and then held to that."""

    def contents():
        return {path.name: path.read_bytes() for path in state.iterdir() if path.is_file()}

    before = contents()
    with mock.patch("os.access", lambda path, mode: not mode & os.W_OK):
        yield
    assert contents() == before
