"""The journal: what it keeps, and that any one of its files can be damaged or lost."""

import os
import random
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from bench.journal import RESULTS, flipped, images, outcome, ruined, scratch
from kanfif_edge.daemon.journal import (
    JOURNAL,
    MIRROR,
    Event,
    Journal,
    JournalError,
    Receipt,
    Recorder,
    Signature,
)
from kanfif_edge.daemon.journal.files import Files
from kanfif_edge.errors import KanfifError
from tests.commands import invoke
from tests.journals import CYCLONE, read_only, record, storm_result

COPIES = [JOURNAL, MIRROR]
FILES = [name + suffix for name in COPIES for suffix in ("", "-wal", "-shm")]


@pytest.fixture
def recorder(tmp_path):
    with Recorder(tmp_path, Signature.of(CYCLONE)) as opened:
        opened.record([storm_result(step=step, wind=158.55 - step) for step in range(3)])
        yield opened


@pytest.fixture(scope="module")
def killed_and_stopped(tmp_path_factory):
    return images(tmp_path_factory.mktemp("images") / "state")


def sequences(journal):
    return [each.sequence for each in journal.results()]


def edit(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


def lay_out(image, state):
    for name, content in image.items():
        (state / name).write_bytes(content)


def test_a_result_with_other_values_is_revised_and_stays_so(recorder):
    key, seen = storm_result().key, []
    for wind in (158.55, 90, 90):
        recorder.record([storm_result(wind=wind)])
        seen.append((recorder.result(key).sequence, recorder.result(key).flags))
    assert seen == [(4, ()), (5, ("revised",)), (6, ("revised",))]
    assert recorder.mark_suspect() == 3 and recorder.result(key).flags == ("revised", "suspect")


def test_results_receipts_notes_and_events_are_committed_together_or_not_at_all(recorder, tmp_path):
    key, receipt = ("A", "t"), Receipt("\udcff.npy", (1.5,), 7, "\udcff.npy", "abc")
    entries = [storm_result("B")], {key: receipt}
    with pytest.raises(TypeError):
        recorder.record(*entries, {("storm", "B"): object()})
    assert (recorder.count(), recorder.receipt(key)) == (3, None)
    recorder.record(*entries, {("storm", '台\udcff"'): [0.1]}, [Event("t", "error", "lost", "\udcff")])
    with Recorder(tmp_path, None) as later:
        assert (later.count(), later.receipts_between(key, key), later.held()) == (
            4,
            {key: receipt},
            {receipt.held: key},
        )
        assert later.notes("storm") == {'台\udcff"': [0.1]}
        assert later.events() == [Event("t", "error", "lost", "\udcff", 1)]
        later.record(receipts={key: None}, notes={("storm", '台\udcff"'): None})
        assert (later.receipt(key), later.notes("storm")) == (None, {})


def test_only_the_newest_events_are_kept(recorder):
    for _ in range(2):
        recorder.record(events=[Event.now("info", "start", "x" * 9999)] * 600)
    assert [event.number for event in recorder.events(9999)] == list(range(1200, 200, -1))
    assert len(recorder.events(1)[0].text) == 500


def test_eviction_frees_no_sequence_number(recorder):
    recorder.mark_checked(3)
    recorder.acknowledge(3)
    assert recorder.evict(9, 0) == 3
    recorder.record([storm_result()])
    recorder.scrub()
    assert (sequences(recorder), recorder.events()) == ([4], [])


def test_any_one_damaged_or_missing_file_costs_nothing(killed_and_stopped):
    rng = random.Random(1)
    for image in killed_and_stopped:
        cases = [*ruined(image), *(flipped(image, rng) for _ in range(15))]
        with scratch() as folder:
            assert {outcome(case, Path(folder, "state")) for case in cases} == {"repaired", "harmless"}


@pytest.mark.parametrize("name", COPIES)
def test_a_changed_digit_is_repaired_and_recorded(tmp_path, name):
    state = record(tmp_path, [storm_result(wind=158.55)])
    (state / name).write_bytes((state / name).read_bytes().replace(b"158.55", b"118.55"))
    run = invoke("results", "--state", state)
    assert run.returncode == 0 and "158.55" in run.stdout and "restored" in run.stderr
    assert b"118.55" not in (state / name).read_bytes()
    with Journal(state) as journal:
        assert [(event.code, name in event.text) for event in journal.events()] == [
            ("journal_repaired", True)
        ]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE notes SET value = 3 WHERE name = 'acknowledged'",
        "UPDATE seal SET commits = commits + 1",
        "DELETE FROM results WHERE sequence = 2",
        "DROP TRIGGER events_insert",
        "PRAGMA user_version = 3",
    ],
)
def test_a_scrub_finds_what_sqlite_takes_for_sound(recorder, tmp_path, statement):
    edit(tmp_path / JOURNAL, statement)
    recorder.scrub()
    assert (sequences(recorder), recorder.acknowledged) == ([1, 2, 3], 0)
    assert [JOURNAL in event.text for event in recorder.events()] == [True]


def test_a_large_journal_is_scrubbed_in_the_background(recorder, tmp_path, monkeypatch):
    monkeypatch.setattr("kanfif_edge.daemon.journal.recorder.QUICK_BYTES", 0)
    edit(tmp_path / MIRROR, "UPDATE results SET device = 'npu'")
    recorder.scrub()
    for thread in threading.enumerate():
        if thread.name == "scrub":
            thread.join()
    assert len(recorder.events()) == 1


@pytest.mark.parametrize("lost", [*([name] for name in FILES), FILES])
def test_files_removed_under_a_running_daemon_are_made_again(recorder, tmp_path, lost):
    for name in lost:
        (tmp_path / name).unlink()
    recorder.record([storm_result(step=9)])
    for name in COPIES:  # each alone, as a kill would leave it
        (tmp_path / name[0]).mkdir()
        for path in tmp_path.glob(f"{name}*"):
            shutil.copy(path, tmp_path / name[0])
        with Journal(tmp_path / name[0]) as journal:
            assert sequences(journal) == [1, 2, 3, 4]


def test_a_commands_repair_reaches_the_daemon_and_its_readers(recorder, tmp_path):
    with Journal(tmp_path) as reader:
        for name in COPIES:
            os.truncate(tmp_path / name, 0)
            Journal(tmp_path).close()
        recorder.record([storm_result(step=9)])
        assert sequences(reader) == [1, 2, 3, 4]


def test_one_copy_serves_until_the_other_can_be_restored(recorder, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Files, "restore", refuse)
        (tmp_path / JOURNAL).unlink()
        recorder.record([storm_result(step=9)])
        assert "No space left" in recorder.fault
    recorder.scrub()
    assert (recorder.fault, sequences(recorder), (tmp_path / JOURNAL).exists()) == ("", [1, 2, 3, 4], True)


def test_a_journal_that_is_wholly_lost_or_newer_is_refused(tmp_path):
    record(tmp_path, [storm_result()])
    for name in COPIES:
        edit(tmp_path / name, "PRAGMA user_version = 3")
    with pytest.raises(KanfifError, match="format version 3"):
        Journal(tmp_path)
    for name in COPIES:
        (tmp_path / name).write_bytes(b"not a database" * 99)
    with pytest.raises(JournalError, match="Neither copy"):
        Recorder(tmp_path, Signature.of(CYCLONE))
    for name in COPIES:
        (tmp_path / name).unlink()
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "choice").touch()
    with pytest.raises(JournalError, match="would reuse sequence numbers"):
        Recorder(tmp_path, Signature.of(CYCLONE))


@pytest.mark.parametrize("case", ["stopped", "without shared memory", "damaged"])
def test_results_come_from_a_read_only_folder(killed_and_stopped, tmp_path, case):
    killed, stopped = killed_and_stopped
    logged = {name: content for name, content in killed.items() if not name.endswith("-shm")}
    lay_out({"stopped": stopped, "damaged": {**stopped, JOURNAL: b""}}.get(case, logged), tmp_path)
    with read_only(tmp_path):
        run = invoke("results", "--state", tmp_path, "--pending")
        assert (run.returncode, len(run.stdout.splitlines())) == (0, 1 + RESULTS)
        assert "--ack will not know" in run.stderr and ("one copy" in run.stderr) == (case == "damaged")
