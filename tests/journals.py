"""Journals with chosen results, for tests of what reads them."""

from datetime import datetime, timedelta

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


def record(state, results, task=CYCLONE):
    """Adds `results` to the journal in `state`, which is made if need be. Returns `state`."""
    state.mkdir(exist_ok=True)
    with Recorder(state, Signature.of(task)) as recorder:
        recorder.record(results)
    return state
