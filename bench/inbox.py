"""Observations a second through the daemon's inbox, from a full inbox to the last durable result."""

import os
import random
import shutil
import time

from bench import subjects
from bench.timing import show
from kanfif_edge.daemon.journal import Journal
from tests.daemons import Daemon, assert_same, predicted
from tests.support import write_storm


def throughput(folder, storms, steps, shuffled_waves=1):
    """Each wave is moved in once the last has gone, so that with several, files come before their history."""
    source = folder / "source"
    files = [path for storm in range(storms) for path in write_storm(source, f"S{storm}", steps, seed=storm)]
    expected = predicted(subjects.bundle(), source)
    random.Random(0).shuffle(files)
    os.sync()
    daemon = Daemon(subjects.bundle(), folder / "state").wait_until_ready()
    try:
        with Journal(daemon.state) as journal:
            start = time.perf_counter()
            for wave in range(shuffled_waves):
                for path in files[wave::shuffled_waves]:
                    path.rename(daemon.inbox / path.name)
                daemon.wait_for_empty_inbox()
            daemon.wait_for(lambda: journal.count() == len(expected))
            seconds = time.perf_counter() - start
        assert_same(daemon.results(), expected)
    finally:
        daemon.stop()
        shutil.rmtree(folder)
    return [len(files), len(expected), len(files) / seconds]


def run(observations=2000):
    folder = subjects.scratch() / "inbox"
    rows = [
        ["10 storms", *throughput(folder, 10, observations // 10), 900],
        ["Storms of 5 observations", *throughput(folder, observations // 5, 5), 900],
        ["10 storms, in 4 shuffled waves", *throughput(folder, 10, observations // 10, 4), ""],
    ]
    show("The inbox, on cpu with one thread", ["", "Files", "Results", "Files a second", "Target"], rows)
