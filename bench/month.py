"""The daemon's memory and state folder through a month of 15-minute scans, with storms that come and go."""

from datetime import datetime, timedelta

import numpy as np
import psutil

import kanfif_edge
from bench.subjects import scratch
from bench.timing import show
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.datasets.drawn_scans import draw_window, write_sector
from kanfif_edge.tasks.cyclone.vortex import Vortex
from tests.daemons import Daemon

START = datetime(2024, 8, 1)
PLACES = [(22, 131.8), (16, 136.2)]
_LIFE_DAYS, _SCANS_A_DAY = 5, 96


def code(day, lane):
    """Each storm is an invest for its first day. After five, another takes its place while it retires."""
    series, age = divmod(day, _LIFE_DAYS)
    return f"WP{2 * series + lane + 1:02}" if age else f"WP{90 + (2 * series + lane) % 10}"


def run(days=30):
    folder = scratch() / "month"
    bundle = kanfif_edge.convert("kanfif-onboard", folder / "bundle").path
    rng, rows = np.random.default_rng(0), []
    storms = [(place, draw_window(Vortex(rng), 100)) for place in PLACES]
    picture = write_sector(folder, START, (19, 134), storms).read_bytes()
    daemon = Daemon(bundle, folder / "state", {"healing.check_seconds": 1}).wait_until_ready()
    try:
        for day in range(days):
            for step in range(_SCANS_A_DAY):
                time = (START + timedelta(days=day + step / _SCANS_A_DAY)).isoformat()
                if step % 24 == 0:
                    lines = (
                        f"{code(day, at)},{time}Z,{lat},{lon},95\n" for at, (lat, lon) in enumerate(PLACES)
                    )
                    (daemon.inbox / f"{time}.csv").write_text("storm,time,lat,lon,wind_kt\n" + "".join(lines))
                scan = picture.replace(START.isoformat().encode(), time.encode(), 1)
                (daemon.inbox / f"{time}.nc").write_bytes(scan)
            daemon.wait_for_empty_inbox()
            with Journal(daemon.state, "rw") as journal:
                fixes = journal.last_sequence
                journal.acknowledge(fixes)
            assert fixes >= len(PLACES) * _SCANS_A_DAY * (day + 1) and not daemon.quarantined(), daemon.log
            if day == 0 or (day + 1) % 5 == 0 or day + 1 == days:
                processes = map(psutil.Process, [daemon.process.pid, *daemon.workers()])
                memory = sum(process.memory_info().rss for process in processes)
                size = sum(path.stat().st_size for path in daemon.state.rglob("*") if path.is_file())
                rows.append([day + 1, fixes, memory / 1e6, size / 1e6])
    finally:
        daemon.stop()
    show("A month of scans, acknowledged daily", ["Day", "Fixes", "Memory, MB", "State folder, MB"], rows)
