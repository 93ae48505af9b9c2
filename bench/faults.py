"""The long fault run. It fails on any result that is lost, doubled or unlike `predict`'s."""

import os
import random
import shutil
import signal
from contextlib import suppress

from bench import subjects
from bench.timing import show
from kanfif_edge.daemon.models.store import ModelStore
from tests.daemons import Daemon, assert_same, predicted
from tests.faults import flip_bit, kill_repeatedly
from tests.support import write_storm


def torment(bundle, folder, rounds):
    """One daemon; before each storm, its worker is killed or frozen, or a bit flips in its model's files."""
    rng, source = random.Random(0), folder / "source"
    config = {"healing.hang_seconds": 1, "healing.check_seconds": 1}
    daemon = Daemon(bundle, folder / "state", config).wait_until_ready()
    store = ModelStore(daemon.state)
    try:
        for number in range(rounds):
            files = write_storm(source, f"S{number}", 6, seed=number)
            restarts = daemon.metric("worker_restarts_total")
            if number % 3 == 2:
                graphs = sorted(store.folder.glob("*/*/*.onnx"))
                flip_bit(rng.choice(graphs), rng.random())
            else:
                for worker in daemon.wait_for(daemon.workers):
                    with suppress(ProcessLookupError):
                        os.kill(worker, (signal.SIGKILL, signal.SIGSTOP)[number % 3])
            daemon.deliver(files)
            daemon.wait_for_empty_inbox()
            daemon.wait_for(lambda before=restarts: daemon.metric("worker_restarts_total") > before)
            daemon.wait_for(lambda: daemon.metric("ready") == 1 and len(daemon.workers()) == 1)
        results = daemon.wait_for_results(4 * rounds)
        assert_same(results, predicted(bundle, source))
        assert store.damage(store.read_choice().active) is None
        return len(results), int(daemon.metric("worker_restarts_total"))
    finally:
        daemon.stop()


def run(kills=200, rounds=60):
    bundle, folder = subjects.bundle(), subjects.scratch() / "faults"
    survived, interrupted = kill_repeatedly(bundle, folder, kills)
    shutil.rmtree(folder)
    healed, restarts = torment(bundle, folder, rounds)
    shutil.rmtree(folder)
    rows = [
        ["SIGKILL of the daemon", kills, survived, f"{interrupted} kills left files in the inbox"],
        ["Worker killed or frozen, or a bit flipped", rounds, healed, f"{restarts} workers replaced"],
    ]
    show("Faults", ["Fault", "Times", "Results, each once and equal to predict's", ""], rows)
