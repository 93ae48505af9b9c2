"""Faults for real daemons. The tests run each briefly, and bench/faults.py at length."""

import errno
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np

from kanfif_edge.bundle.folder import Bundle, publish
from kanfif_edge.tasks.cyclone.ranges import Range, read_ranges
from kanfif_edge.tasks.cyclone.task import CycloneTask
from tests.daemons import Daemon, assert_same, predicted, wait_for
from tests.support import write_storm


def shifted_bundle(source, path, shift_kt, honest=True, **changes):
    """`source` with every wind `shift_kt` higher. Unless `honest`, its known answers say otherwise."""
    bundle = Bundle(source)
    ranges, reference = bundle.task.ranges, bundle.reference()
    wind = Range(min=ranges.wind.min + shift_kt, max=ranges.wind.max + shift_kt)
    task = CycloneTask(read_ranges({**ranges.model_dump(), "wind": wind, **changes}))
    reference.outputs["wind_kt"] += np.float32(shift_kt * honest)
    names = set(bundle.manifest.files) - {"reference.npz"}
    contents = {name: (bundle.path / name).read_bytes() for name in names}
    return publish(path, bundle.manifest.model_copy(update={"task": task.record()}), contents, reference).path


def flip_bit(path, position=0.5):
    with path.open("r+b") as stream:
        offset = int(position * path.stat().st_size)
        stream.seek(offset)
        byte = stream.read(1)[0]
        stream.seek(offset)
        stream.write(bytes([byte ^ 0x10]))


def die_at_step(step, folder):
    """Kills this process just before its `step`th change to the files in `folder`, counting from 1."""
    left = step

    def count(event, arguments):
        nonlocal left
        if event in ("os.rename", "os.remove", "shutil.rmtree") and str(folder) in str(arguments[0]):
            left -= 1
            if not left:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)


def refuse_moves(switch):
    """While the file `switch` exists, this process may take nothing out of an inbox."""

    def refuse(event, arguments):
        is_move = event in ("os.rename", "os.remove") and Path(arguments[0]).parent.name == "inbox"
        if is_move and Path(switch).exists():
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    sys.addaudithook(refuse)


def launcher_with(code):
    """For `Daemon`: runs `code`, then the command line, in one process."""
    return [sys.executable, "-c", f"{code}\nfrom kanfif_edge.cli import main\nmain()"]


def _deliver_whole(daemon, paths):
    for path in paths:
        shutil.copyfile(path, daemon.inbox / ".copy")
        (daemon.inbox / ".copy").rename(daemon.inbox / path.name)


def _kill_at_work(daemon, paths, rng):
    """Lets the daemon run in short spells, and kills it in one. Whether it had files in hand by then."""
    process = daemon.process
    process.send_signal(signal.SIGSTOP)
    _deliver_whole(daemon, paths)
    started, spells = _bytes_read(process) + paths[0].stat().st_size, rng.randint(1, 60)
    delivered = set(daemon.inbox.iterdir())
    while spells and set(daemon.inbox.iterdir()) == delivered and process.poll() is None:
        process.send_signal(signal.SIGCONT)
        time.sleep(0.001)
        process.send_signal(signal.SIGSTOP)
        spells -= _bytes_read(process) >= started
    process.kill()
    process.wait()
    return any(daemon.inbox.iterdir())


def _bytes_read(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split()[1])


def kill_repeatedly(bundle, folder, kills, seed=0):
    """SIGKILLs a daemon at random moments as shuffled observations arrive; checks that each counted once.

    Returns the number of results, and of the kills that cut work short: one in five comes during the
    start, and each of the others once the daemon has begun to read a delivery.
    """
    rng, source, state = random.Random(seed), folder / "source", folder / "state"
    files = [path for storm in range(kills) for path in write_storm(source, f"S{storm}", 12, seed=storm)]
    files = [
        path for _, path in sorted((index + rng.uniform(0, 40), path) for index, path in enumerate(files))
    ]
    (state / "inbox").mkdir(parents=True)
    interrupted = 0
    for kill in range(kills):
        daemon = Daemon(bundle, state)
        try:
            if kill % 5:
                daemon.wait_until_ready()
            arrivals = files[12 * kill : 12 * kill + 12] + rng.sample(files[: 12 * kill + 1], 1)
            if kill % 5:
                interrupted += _kill_at_work(daemon, arrivals, rng)
            else:
                _deliver_whole(daemon, arrivals)
                time.sleep(rng.uniform(0, 1))
            assert daemon.process.poll() in (None, -signal.SIGKILL), daemon.log
        finally:
            daemon.kill()
    daemon = Daemon(bundle, state)
    try:
        daemon.wait_until_ready().wait_for_empty_inbox()
        wait_for(lambda: len(list((state / "waiting").iterdir())) == 2 * kills, "only openers to wait")
        results = daemon.results()
    finally:
        daemon.kill()
    assert_same(results, predicted(bundle, source))
    # A result that was written twice would have taken a second number. One that was bridged at first may.
    revised = sum("revised" in result.flags for result in results)
    assert max(result.sequence for result in results) <= 10 * kills + 3 * revised
    assert not daemon.quarantined()
    return len(results), interrupted
