import os
import random
import shutil
import zipfile
from datetime import datetime

import numpy as np
import pytest

import kanfif_edge
from kanfif_edge.bundle.folder import Bundle, publish
from kanfif_edge.daemon.inbox.bell import Bell
from kanfif_edge.daemon.inbox.folders import SizedFolder
from tests.commands import invoke
from tests.daemons import as_archive, assert_same, predicted
from tests.faults import launcher_with
from tests.support import write_storm


@pytest.fixture(scope="module")
def daemon(start_module_daemon):
    """Patient enough that no test's file is given up on, however slow the machine."""
    return start_module_daemon(config={"inbox.patience_seconds": 1000, "inbox.max_file_mb": 5})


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
    daemon.wait_for(lambda: len(daemon.results("ANA", "BILL_2")) == 10)
    assert_same(daemon.results("ANA", "BILL_2"), predicted(cyclone_bundle, tmp_path))
    assert not daemon.quarantined()


@pytest.mark.parametrize(("suffix", "cut"), [(".npy", 0), (".npy", 40), (".npy", 400_000), (".npz", 400_000)])
def test_a_file_that_is_cut_short_is_waited_for(daemon, tmp_path, suffix, cut):
    name = f"CUT{cut}{suffix}"
    *history, last = write_storm(tmp_path, name, 3)
    last = as_archive(last, tmp_path / "last.npz") if suffix == ".npz" else last
    content = last.read_bytes()
    (daemon.inbox / last.name).write_bytes(content[:cut])
    daemon.deliver(history)
    pass_a_round(daemon, tmp_path)
    assert not daemon.results(name)
    with (daemon.inbox / last.name).open("ab") as stream:
        stream.write(content[cut:])
    daemon.wait_for_empty_inbox()
    assert daemon.results(name)


def test_a_file_of_full_size_is_left_while_its_writer_has_it_open(daemon, tmp_path):
    *history, last = write_storm(tmp_path, "OPEN", 3)
    daemon.deliver(history)
    content = last.read_bytes()
    with (daemon.inbox / last.name).open("wb", buffering=0) as stream:
        stream.write(content[:1024])
        stream.truncate(len(content))
        pass_a_round(daemon, tmp_path)
        assert not daemon.results("OPEN")
        stream.write(content[1024:])
    daemon.wait_for_empty_inbox()
    assert daemon.results("OPEN")


def test_bad_files_are_quarantined_whole_with_their_reasons(daemon, tmp_path):
    files = write_storm(tmp_path, "BAD", 5)
    np.save(files[0], np.ones((4, 4)))
    np.save(files[1], np.full((8, 156, 156), np.nan, np.float32))
    np.save(files[2], np.array([print], object), allow_pickle=True)
    files[3].write_bytes(b"not NumPy at all")
    np.save(files[4], np.ones(6_000_000, np.uint8))
    np.savez_compressed(tmp_path / "bomb.npz", image=np.zeros(2_000_000, np.uint8))  # 8 MB as float32
    (good,) = write_storm(tmp_path, "GOOD", 1)
    with zipfile.ZipFile(tmp_path / "bzip2.npz", "w", zipfile.ZIP_BZIP2) as archive:
        for name in ("storm", "time", "track", "image"):
            archive.writestr(f"{name}.npy", bytes(1000))
    with zipfile.ZipFile(tmp_path / "index.npz", "w") as archive:
        for number in range(20):
            archive.writestr(f"{number:060000}.npy", b"")
    expected = {
        tmp_path / "bzip2.npz": "bzip2",
        tmp_path / "index.npz": "its index has",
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
    name = "\u98a8" * 83 + ".npy"
    before = set(daemon.quarantined())
    for content in (b"the first", b"the second"):
        (daemon.inbox / name).write_bytes(content)
        daemon.wait_for_empty_inbox()
    kept = {(daemon.state / "quarantine" / name).read_bytes() for name in set(daemon.quarantined()) - before}
    assert kept == {b"the first", b"the second"}


def test_a_bad_image_is_still_history_and_a_good_copy_may_follow(daemon, cyclone_bundle, tmp_path):
    files = write_storm(tmp_path, "DORA", 5)
    np.save(daemon.inbox / files[2].name, np.ones(3))
    daemon.deliver(files[:2] + files[3:])
    daemon.wait_for(lambda: len(daemon.results("DORA")) == 2)
    daemon.wait_for_empty_inbox()
    assert all("history_quarantined" in result.flags for result in daemon.results("DORA"))
    daemon.deliver([files[2]])
    daemon.wait_for_empty_inbox()
    assert not any("history_quarantined" in result.flags for result in daemon.results("DORA"))
    assert_same(daemon.results("DORA"), predicted(cyclone_bundle, tmp_path))


def test_links_are_taken_and_what_is_not_input_is_left(daemon, tmp_path):
    files = write_storm(tmp_path, "LINK", 3)
    others = [daemon.inbox / name for name in (".hidden.npy", "upload.npy.part", "pipe.npy", "folder")]
    others[0].touch(), others[1].touch(), os.mkfifo(others[2]), others[3].mkdir()
    for path in files:
        (daemon.inbox / path.name).symlink_to(path)
    daemon.wait_for(lambda: set(daemon.inbox.iterdir()) == set(others))
    assert daemon.results("LINK")
    assert (daemon.state / "waiting" / files[0].name).read_bytes() == files[0].read_bytes()
    assert not (daemon.state / "waiting" / files[0].name).is_symlink()
    assert not (daemon.state / "waiting" / files[0].name).stat().st_mode & 0o077
    daemon.wait_for(lambda: daemon.problems("ignored").keys() == {"pipe.npy", "folder"})
    assert "directly in the inbox" in daemon.problems("ignored")["folder"]
    others.pop().rmdir()
    for path in others:
        path.unlink()
    daemon.wait_for(lambda: not daemon.problems("ignored"))


def test_a_bad_link_is_quarantined_as_a_link_and_is_a_problem_until_it_is_removed(daemon, tmp_path):
    private, kept = tmp_path / "private", daemon.state / "quarantine" / "link.npy"
    private.write_text("for its owner alone")
    private.chmod(0o600)
    (daemon.inbox / "link.npy").symlink_to(os.path.relpath(private, daemon.inbox))
    daemon.wait_for(lambda: "not a plain NumPy" in daemon.problems("quarantine").get("link.npy", ""))
    assert (kept.is_symlink(), kept.resolve()) == (True, private)
    kept.unlink()
    daemon.wait_for(lambda: "link.npy" not in daemon.problems("quarantine"))
    assert private.exists()


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_that_its_writer_set_aside_and_closed_is_left_to_be_filled(daemon, tmp_path, share):
    *history, last = write_storm(tmp_path, f"BLANK{share}", 3)
    content = last.read_bytes()
    daemon.deliver(history)
    (daemon.inbox / last.name).write_bytes(content[: 128 + int(share * 778_752)].ljust(len(content), b"\0"))
    pass_a_round(daemon, tmp_path)
    with (daemon.inbox / last.name).open("r+b") as stream:
        stream.write(content)
    daemon.wait_for_empty_inbox()
    assert [result.flags for result in daemon.results(f"BLANK{share}")] == [("synthetic_model",)]


def test_what_holds_no_picture_is_refused_and_a_damaged_one_is_flagged(daemon, tmp_path):
    *_, striped, flat, noise = files = write_storm(tmp_path, "SPOILT", 5)
    image = np.load(striped)
    image[:, 70:74] = 0
    np.save(striped, image)
    np.save(flat, np.full_like(image, 0.5))
    np.save(noise, np.random.default_rng(0).random(image.shape, np.float32))
    daemon.deliver(files)
    daemon.wait_for_empty_inbox()
    assert ["image_gaps" in result.flags for result in daemon.results("SPOILT")] == [True]
    assert all("no picture" in daemon.quarantined()[path.name] for path in (flat, noise))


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
    second = start_daemon(state=first.state, **options)
    second.wait_for_results(10)
    second.wait_for(lambda: not any(tmp_path.iterdir()))
    assert_same(second.results(), storm_results)
    assert "cut short" in second.problems("quarantine")["stalled.npy"]


def test_the_images_that_open_storms_neither_count_as_waiting_nor_pile_up(
    start_daemon, cyclone_bundle, tmp_path
):
    daemon = start_daemon(config={"inbox.history_days": 1e-9})
    early, *old = write_storm(tmp_path, "OLD", 9)
    missing = [old.pop(4), old.pop(4)]
    daemon.deliver(old)
    daemon.wait_for_empty_inbox()
    for number in range(9):
        daemon.deliver(write_storm(tmp_path, f"NEW{number}", 3))
    daemon.wait_for_empty_inbox()
    waiting = daemon.state / "waiting"
    daemon.wait_for(lambda: len(list(waiting.iterdir())) == 16 + 2)
    assert {path.name for path in waiting.glob("*OLD*")} == {path.name for path in old[-2:]}
    assert (daemon.metric("waiting_observations"), list(daemon.problems("storm"))) == (2, ["OLD"])
    assert not daemon.quarantined()
    daemon.deliver([early, *missing, old[1]])  # old[0] counts as history, though its image is gone
    assert_same(daemon.wait_for_results(7 + 9), predicted(cyclone_bundle, tmp_path))


def test_junk_odd_names_and_faults_of_the_folders_stop_no_good_file(
    start_daemon, storm_results, storm, tmp_path
):
    inbox = tmp_path / "parent" / "inbox"
    inbox.mkdir(parents=True)
    for number in range(300):
        (inbox / f"1_1_1_1_990_50_20_90_1_JUNK{number}_2001010100.npy").write_text("not an array")
    for path in storm[:3]:
        shutil.copyfile(path, inbox / path.name.replace("ALPHA", "\u6d77\u68e0"))
    # Permissions do not bind root, so the fault is raised where the system would raise it.
    faulty = launcher_with(
        f"from tests.faults import refuse_moves; refuse_moves({str(tmp_path / 'fault')!r})"
    )
    ascii_locale = {"LC_ALL": "POSIX", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    config = {"inbox.patience_seconds": 0.001}
    daemon = start_daemon(arguments=["--inbox", inbox], env=ascii_locale, launcher=faulty, config=config)
    daemon.inbox = inbox
    (inbox / ("\u98a8" * 80 + ".npy")).write_text("not an array")
    daemon.wait_for_empty_inbox()
    assert [result.key[0] for result in daemon.results()] == ["\u6d77\u68e0"]
    assert len(daemon.quarantined()) == 301
    good, *_ = (daemon.state / "recent").iterdir()
    first_junk = min(path.lstat().st_ctime_ns for path in (daemon.state / "quarantine").glob("*JUNK*"))
    assert good.stat().st_ctime_ns <= first_junk

    (tmp_path / "fault").touch()
    daemon.deliver(storm[:6])
    daemon.wait_for(lambda: len(daemon.problems("file")) == 6)
    assert "Permission denied" in daemon.problems("file")[storm[0].name]
    (tmp_path / "fault").unlink()
    daemon.wait_for_empty_inbox()
    daemon.wait_for(lambda: not daemon.problems("file"))

    shutil.rmtree(inbox.parent)
    daemon.wait_for(inbox.exists)
    daemon.deliver(storm[6:])
    daemon.wait_for_empty_inbox()
    assert_same(daemon.results("ALPHA"), storm_results)


def test_a_file_that_takes_the_name_of_one_just_moved_out_is_left(tmp_path, monkeypatch):
    folder, path = SizedFolder(tmp_path / "waiting"), tmp_path / "a.npy"
    path.write_text("first")
    folder.move_in(path, "a.npy")
    os.link(folder.path("a.npy"), path)
    folder.move_in(path, "a.npy")
    assert not path.exists()

    def replace(source, target):
        os.replace(source, target)  # noqa: PTH105
        source.write_text("third")

    path.write_text("second")
    monkeypatch.setattr(type(path), "replace", replace)
    folder.move_in(path, "a.npy")
    assert (folder.path("a.npy").read_text(), path.read_text()) == ("second", "third")


def test_an_idle_inbox_is_woken_by_a_file_that_is_closed_or_moved_in(tmp_path):
    bell = Bell()
    bell.watch(tmp_path)
    with (tmp_path / ".copy").open("w"):
        assert not bell.wait(0)
    assert [bell.wait(0), bell.wait(0)] == [True, False]
    (tmp_path / ".copy").rename(tmp_path / "a.npy")
    assert bell.wait(0)


def test_a_bundle_whose_known_answers_are_of_noise_still_serves(
    start_daemon, cyclone_bundle, storm, tmp_path
):
    bundle = Bundle(cyclone_bundle)
    reference = bundle.reference()
    image = reference.inputs["image"]
    image[...] = np.random.default_rng(0).random(image.shape, np.float32)
    with kanfif_edge.load(cyclone_bundle, "cpu") as model:
        with pytest.raises(kanfif_edge.InputError, match="no picture"):
            model.predict(**reference.inputs)
        outputs = model.queue.receive(model.queue.send(bundle.task.feeds(reference.inputs)))
    reference.outputs.update(bundle.task.decode(outputs, [()] * len(image)))
    names = set(bundle.manifest.files) - {"reference.npz"}
    contents = {name: (bundle.path / name).read_bytes() for name in names}
    daemon = start_daemon(publish(tmp_path / "noisy", bundle.manifest, contents, reference).path)
    daemon.deliver(storm[:3])
    assert "suspect" not in daemon.wait_for_results(1)[0].flags
    assert invoke("bench", tmp_path / "noisy", "--device", "cpu", "--runs", 11).returncode == 0
    assert daemon.stop() == 0
