import os
import random
import shutil
from datetime import datetime

import numpy as np
import pytest

from kanfif_edge.tasks.cyclone.observation import parse_name
from tests.daemons import assert_same, predicted
from tests.support import write_storm


@pytest.fixture(scope="module")
def daemon(start_module_daemon):
    """Patient enough that no test's file is given up on, however slow the machine."""
    return start_module_daemon(config={"inbox.patience_seconds": 1000, "inbox.max_file_mb": 5})


def results_of(daemon, *storms):
    return [result for result in daemon.results() if result.key[0] in storms]


def as_archive(path, target, **changes):
    seen = parse_name(path.name)
    arrays = {"storm": seen.storm, "time": seen.time.isoformat(), "track": seen.track, "image": np.load(path)}
    np.savez(target, **{**arrays, **changes})
    return target


def pass_a_round(daemon, folder):
    """Returns once the daemon has looked at everything that is in the inbox now."""
    (marker,) = write_storm(
        folder / "markers", f"MARKER{len(list(folder.glob('markers/*')))}{folder.name}", 1
    )
    for _ in range(2):
        daemon.deliver([marker])
        daemon.wait_for(lambda: not (daemon.inbox / marker.name).exists())


def test_late_repeated_and_interleaved_files_give_the_numbers_of_predict(daemon, cyclone_bundle, tmp_path):
    files = write_storm(tmp_path, "ANA", 6) + write_storm(tmp_path, "ANA", 4, datetime(2015, 5, 8), seed=1)
    for number, path in enumerate(write_storm(tmp_path, "BILL_2", 6, seed=2)):
        files.append(as_archive(path, tmp_path / f"{number}.npz"))
        path.unlink()
    arrivals = files + files[::3]
    random.Random(0).shuffle(arrivals)
    for path in arrivals:
        daemon.deliver([path])
        daemon.wait_for_empty_inbox()
    daemon.wait_for(lambda: len(results_of(daemon, "ANA", "BILL_2")) == 10)
    assert_same(results_of(daemon, "ANA", "BILL_2"), predicted(cyclone_bundle, tmp_path))
    assert not daemon.quarantined()


def test_a_repeat_changes_nothing_and_another_version_is_quarantined(daemon, tmp_path):
    files = write_storm(tmp_path, "CLEO", 3)
    daemon.deliver(files)
    daemon.wait_for_empty_inbox()
    (first,) = results_of(daemon, "CLEO")
    daemon.deliver(
        [
            as_archive(files[2], tmp_path / "same.npz"),
            as_archive(files[2], tmp_path / "other-image.npz", image=np.load(files[0])),
            as_archive(files[1], tmp_path / "other-track.npz", track=[11, 130, 3, 1, 950]),
        ]
    )
    daemon.wait_for_empty_inbox()
    assert results_of(daemon, "CLEO") == [first]
    reasons = daemon.quarantined()
    assert "same.npz" not in reasons
    assert files[2].name in reasons["other-image.npz"]
    assert files[1].name in reasons["other-track.npz"]


@pytest.mark.parametrize(("suffix", "cut"), [(".npy", 0), (".npy", 40), (".npy", 400_000), (".npz", 400_000)])
def test_a_file_that_is_cut_short_is_waited_for(daemon, tmp_path, suffix, cut):
    name = f"CUT{cut}{suffix}"
    *history, last = write_storm(tmp_path, name, 3)
    last = as_archive(last, tmp_path / "last.npz") if suffix == ".npz" else last
    content = last.read_bytes()
    (daemon.inbox / last.name).write_bytes(content[:cut])
    daemon.deliver(history)
    pass_a_round(daemon, tmp_path)
    assert not results_of(daemon, name)
    with (daemon.inbox / last.name).open("ab") as stream:
        stream.write(content[cut:])
    daemon.wait_for_empty_inbox()
    assert results_of(daemon, name)


def test_a_file_of_full_size_is_left_while_its_writer_has_it_open(daemon, tmp_path):
    *history, last = write_storm(tmp_path, "OPEN", 3)
    daemon.deliver(history)
    content = last.read_bytes()
    with (daemon.inbox / last.name).open("wb", buffering=0) as stream:
        stream.write(content[:1024])
        stream.truncate(len(content))
        pass_a_round(daemon, tmp_path)
        assert not results_of(daemon, "OPEN")
        stream.write(content[1024:])
    daemon.wait_for_empty_inbox()
    assert results_of(daemon, "OPEN")


def test_bad_files_are_quarantined_whole_with_their_reasons(daemon, tmp_path):
    files = write_storm(tmp_path, "BAD", 5)
    np.save(files[0], np.zeros((4, 4)))
    np.save(files[1], np.full((8, 156, 156), np.nan, np.float32))
    np.save(files[2], np.array([print], object), allow_pickle=True)
    files[3].write_bytes(b"not NumPy at all")
    np.save(files[4], np.zeros(6_000_000, np.uint8))
    np.savez_compressed(tmp_path / "bomb.npz", image=np.zeros(50_000_000, np.uint8))
    (good,) = write_storm(tmp_path, "GOOD", 1)
    expected = {
        **dict(
            zip(files, ["shape (4, 4)", "NaN", "not a plain NumPy", "not a plain NumPy", "limit of 5 MB"])
        ),
        tmp_path / "bomb.npz": "limit of 5 MB",
        shutil.copy(good, tmp_path / "two\nlines.npy"): "does not follow",
        shutil.copy(good, good.with_name(good.stem + "_rotate90.npy")): "rotated copy",
        as_archive(good, tmp_path / "pascals.npz", track=[11, 130, 3, 1, 95000]): "in Pa",
    }
    daemon.deliver(expected)
    daemon.wait_for_empty_inbox()
    reasons = daemon.quarantined()
    for path, cause in expected.items():
        assert cause in reasons[path.name]
        assert (daemon.state / "quarantine" / path.name).read_bytes() == path.read_bytes()
    assert "\nlines.npy" not in daemon.log


def test_quarantine_keeps_every_file_of_one_name_however_long(daemon):
    name = "n" * 251 + ".npy"
    before = set(daemon.quarantined())
    for content in (b"the first", b"the second"):
        (daemon.inbox / name).write_bytes(content)
        daemon.wait_for_empty_inbox()
    kept = {(daemon.state / "quarantine" / name).read_bytes() for name in set(daemon.quarantined()) - before}
    assert kept == {b"the first", b"the second"}


def test_a_bad_image_is_still_history_and_a_good_copy_may_follow(daemon, cyclone_bundle, tmp_path):
    files = write_storm(tmp_path, "DORA", 5)
    np.save(daemon.inbox / files[2].name, np.zeros(3))
    daemon.deliver(files[:2] + files[3:])
    daemon.wait_for(lambda: len(results_of(daemon, "DORA")) == 2)
    daemon.wait_for_empty_inbox()
    daemon.deliver([files[2]])
    daemon.wait_for_empty_inbox()
    assert_same(results_of(daemon, "DORA"), predicted(cyclone_bundle, tmp_path))


def test_links_are_taken_and_what_is_not_input_is_left(daemon, tmp_path):
    files = write_storm(tmp_path, "LINK", 3)
    others = [daemon.inbox / name for name in (".hidden.npy", "upload.npy.part", "pipe.npy", "folder")]
    others[0].touch(), others[1].touch(), os.mkfifo(others[2]), others[3].mkdir()
    for path in files:
        (daemon.inbox / path.name).symlink_to(path)
    daemon.wait_for(lambda: set(daemon.inbox.iterdir()) == set(others))
    assert results_of(daemon, "LINK")
    assert (daemon.state / "waiting" / files[0].name).read_bytes() == files[0].read_bytes()
    assert not (daemon.state / "waiting" / files[0].name).is_symlink()
    others.pop().rmdir()
    for path in others:
        path.unlink()


def test_history_and_waiting_images_outlast_a_restart(start_daemon, storm, storm_results, tmp_path):
    options = {"arguments": ["--inbox", tmp_path], "config": {"inbox.patience_seconds": 0.3}}
    first = start_daemon(**options)
    first.inbox = tmp_path
    first.deliver(storm[::2])
    (tmp_path / "stalled.npy").write_bytes(storm[0].read_bytes()[:999])
    first.wait_for_empty_inbox()
    assert list(first.quarantined()) == ["stalled.npy"]
    first.kill()
    first.deliver(storm[1::2])
    assert_same(start_daemon(state=first.state, **options).wait_for_results(10), storm_results)


def test_the_images_that_open_storms_neither_count_as_waiting_nor_pile_up(
    start_daemon, cyclone_bundle, tmp_path
):
    daemon = start_daemon(config={"inbox.history_days": 1e-9})
    early, *old = write_storm(tmp_path, "OLD", 8)
    missing = old.pop(4)
    daemon.deliver(old)
    daemon.wait_for_empty_inbox()
    for number in range(9):
        daemon.deliver(write_storm(tmp_path, f"NEW{number}", 3))
    daemon.wait_for_empty_inbox()
    waiting = daemon.state / "waiting"
    daemon.wait_for(lambda: len(list(waiting.iterdir())) == 16 + 2)
    assert {path.name for path in waiting.glob("*OLD*")} == {path.name for path in old[-2:]}
    assert (daemon.metric("waiting_observations"), daemon.metric("problems")) == (2, 0)
    assert not daemon.quarantined()
    daemon.deliver([early, missing, old[1]])  # old[0] counts as history, though its image is gone
    assert_same(daemon.wait_for_results(6 + 9), predicted(cyclone_bundle, tmp_path))
