import itertools
import signal
from pathlib import Path

from tests.daemons import assert_same, wait_for
from tests.faults import kill_repeatedly, launcher_with


def test_sigkill_at_random_moments_loses_and_doubles_nothing(cyclone_bundle, tmp_path):
    results, interrupted = kill_repeatedly(cyclone_bundle, tmp_path, kills=5)
    assert results == 50
    assert interrupted > 0


def test_a_kill_between_the_commit_and_each_move_loses_nothing(start_daemon, storm, storm_results, tmp_path):
    state = tmp_path / "state"
    (state / "inbox").mkdir(parents=True)
    # Each life gets one change further, in the inbox or the waiting folder.
    for life, folder in zip(range(6), itertools.cycle(["inbox", "waiting"])):
        dying = launcher_with(
            f"from tests.faults import die_at_step; die_at_step(2, {str(state / folder)!r})"
        )
        daemon = start_daemon(state=state, launcher=dying, wait=False)
        daemon.deliver({0: storm[5:8], 2: storm[3:5] + storm[8:], 4: storm[:3]}.get(life, []))
        wait_for(lambda: daemon.process.poll() or ("Ready" in daemon.log and not any(daemon.inbox.iterdir())))  # noqa: B023
        assert folder != "inbox" or daemon.process.returncode == -signal.SIGKILL
        daemon.kill()
    daemon = start_daemon(state=state)
    assert_same(daemon.wait_for_results(10), storm_results)
    daemon.wait_for(
        lambda: {path.name for path in (state / "waiting").iterdir()} == {storm[0].name, storm[1].name}
    )
    assert max(result.sequence for result in daemon.results()) == 10


def test_the_worker_does_not_outlive_a_killed_daemon(start_daemon):
    daemon = start_daemon()
    (worker,) = daemon.workers()
    daemon.process.kill()

    def is_gone():
        try:
            return not Path(f"/proc/{worker}/cmdline").read_bytes()
        except OSError:
            return True

    wait_for(is_gone, "the worker to end")
