"""What release 0.1.0 stored opens whole, and gives the numbers that it gave then. make.py wrote the files."""

import csv
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.daemon.journal import Recorder
from tests.commands import invoke
from tests.daemons import Daemon
from tests.journals import read_only

CLOSE = 2e-3
MODELS = [
    ("bundle", "dataset/test", "predict.csv"),
    ("tensor-bundle", "rows.npy", "tensor.csv"),
    ("tornado-bundle", "scenes/test", "tornado.csv"),
]
STATES = [("state", "cyclone"), ("tornado-state", "tornado")]


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    """Each test runs in a fresh copy of the files."""
    with tarfile.open(Path(__file__).with_name("version1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    result = invoke(*arguments)
    assert result.returncode == 0, result.stderr
    return result


def expected(name):
    return Path("expected", name).read_text()


def csv_rows(text):
    return list(csv.DictReader(text.splitlines()))


def json_rows(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_rows(rows, old_rows):
    """Later releases may add columns and flags."""
    assert len(rows) == len(old_rows) > 0
    for row, old in zip(rows, old_rows):
        for name in old.keys() - {"flags"}:
            assert row[name] == old[name] or float(row[name]) == pytest.approx(float(old[name]), abs=CLOSE)


def assert_predicts(bundle, data, name):
    assert_rows(csv_rows(run("predict", bundle, data, "--device", "cpu").stdout), csv_rows(expected(name)))


def stored_results(name):
    """Their models were trained on synthetic data, for which that release had no flag."""
    rows = json_rows(expected(f"{name}-results.jsonl"))
    return [{**row, "flags": [*row["flags"], "synthetic_model"]} for row in rows]


def exported(state, *options):
    return json_rows(run("results", "--state", state, "--format", "jsonl", *options).stdout)


@pytest.mark.parametrize(("bundle", "data", "name"), MODELS)
def test_a_bundle_gives_the_same_numbers_and_keeps_its_manifest(bundle, data, name):
    assert_predicts(bundle, data, name)
    run("parity", bundle, "--device", "sim")
    run("inspect", bundle)
    opened, stored = Bundle(bundle), json.loads(Path(bundle, "manifest.json").read_text())
    read = opened.manifest.model_dump(mode="json")
    for key in ("files", "checks", "tolerance", "options", "synthetic", "trained_on", "source_sha256"):
        assert read[key] == stored[key]
    assert len(opened.curves()) == len(json.loads(Path(bundle, "curves.json").read_text())["curves"])


def test_a_reference_file_is_still_met():
    run("parity", "bundle", "--reference", "reference.npz", "--device", "cpu")


@pytest.mark.parametrize(
    ("checkpoint", "model"), [("run/best.pth", MODELS[0]), ("sweep/v1/tiny-adam/best.pth", MODELS[2])]
)
def test_a_checkpoint_converts_to_the_same_numbers(checkpoint, model):
    old, data, name = model
    run("convert", checkpoint, "-o", "new", "--data", data)
    assert_predicts("new", data, name)
    assert Bundle("new").manifest.trained_on == Bundle(old).manifest.trained_on
    assert Bundle("new").manifest.synthetic


def test_a_run_resumes_from_its_recipe_and_dataset():
    before = csv_rows(Path("run/history.csv").read_text())
    run("train", "recipe.toml", "--data", "dataset", "-o", "run", "--device", "cpu", "--epochs", 3)
    *kept, added = csv_rows(Path("run/history.csv").read_text())
    assert_rows(kept, before)
    assert float(added["epoch"]) == 3


def test_a_dataset_has_the_same_counts_and_ranges():
    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items())
        return new == old

    new, old = map(
        json.loads, (run("dataset", "check", "dataset", "--json").stdout, expected("dataset.json"))
    )
    assert holds(new, {key: old[key] for key in ("task", "synthetic", "kelvin", "splits")})


def test_a_sweep_keeps_its_finished_run():
    table, best = Path("sweep/table4.csv"), Path("sweep/v1/tiny-adam/best.pth")
    before, weights = csv_rows(table.read_text()), best.read_bytes()
    table.unlink()
    choices = ["--optimizers", "adam", "--pipelines", "v1", "--epochs", 1, "--device", "cpu"]
    assert "already done" in run("sweep", "tiny.toml", "--data", "scenes", "-o", "sweep", *choices).stderr
    assert_rows(csv_rows(table.read_text()), before)
    assert best.read_bytes() == weights


@pytest.mark.parametrize(("state", "name"), STATES)
def test_a_journal_and_its_packets_hold_the_same_results(state, name):
    assert exported(state) == stored_results(name)
    decoded = run("decode", f"{name}.ccsds", "--format", "jsonl")
    assert json_rows(decoded.stdout) == json_rows(expected(f"{name}-decoded.jsonl"))
    assert "--ack 1-3" in decoded.stderr


@pytest.mark.parametrize(("state", "name"), STATES)
def test_a_journal_is_read_where_it_cannot_be_written_and_is_whole_once_migrated(state, name):
    old, stored = stored_results(name), Path(state, "journal.sqlite").read_bytes()
    with read_only(Path(state)):
        assert exported(state) == old
    assert exported(state) == old and Path(state, "journal.sqlite").read_bytes() == stored
    with Recorder(Path(state), None) as journal:
        models = {receipt.model for receipt in journal.receipts_between(("",), ("~",)).values()}
    assert models - {""} == {old[0]["model_hash"]}
    Path(state, "journal.sqlite").unlink()
    assert exported(state) == old


def test_a_model_that_is_gone_leaves_its_results_as_they_were():
    shutil.rmtree("state/models")
    assert exported("state") == json_rows(expected("cyclone-results.jsonl"))


@pytest.mark.parametrize(
    ("column", "old", "new"),
    [
        ("context", '"lat"', '"lad"'),
        ("context", "17.", "170"),
        ("key", "-08-", "-18-"),
        ("key", '", "', '", 1, "'),
        ("model_hash", "a", "q"),
        ("outputs", "wind_kt", "wind_ku"),
    ],
)
def test_damage_from_before_the_migration_is_named(column, old, new):
    with closing(sqlite3.connect("state/journal.sqlite")) as database, database:
        database.execute(f"UPDATE results SET {column} = replace({column}, ?, ?)", (old, new))
    refused = invoke("results", "--state", "state", "--format", "ccsds", "-o", "pass.bin")
    assert refused.returncode == 2 and "is damaged" in refused.stderr


def test_a_result_that_went_down_before_the_upgrade_can_be_acknowledged():
    assert [row["sequence"] for row in exported("state", "--pending")] == [3]
    run("results", "--state", "state", "--ack", "1-3")
    assert exported("state", "--pending") == []


def test_a_daemon_carries_on_with_its_history_waiting_images_and_cursor(tmp_path):
    old = stored_results("cyclone")
    daemon = Daemon(tmp_path / "bundle", tmp_path / "state")
    try:
        daemon.wait_until_ready().deliver(Path("expected").glob("*.npy"))
        daemon.wait_for_results(6)
        run("results", "--state", "state", "--pending", "--format", "ccsds", "-o", "pass.bin")
        assert daemon.stop() == 0
    finally:
        daemon.kill()
    results = exported("state")
    assert results[:3] == old
    assert_rows(results, csv_rows(expected("predict.csv")))
    assert {row["model_hash"] for row in results} == {old[0]["model_hash"]}
    assert [row["sequence"] for row in exported("state", "--pending")] == [3, 4, 5, 6]
    assert list(daemon.quarantined()) == ["junk.npy"]
    assert "damaged" not in daemon.log and "restored" not in daemon.log
    assert "--ack 1-6" in run("decode", "cyclone.ccsds", "pass.bin", "--housekeeping", "health").stderr
    (health,) = json_rows(Path("health").read_text())
    assert (health["ready"], health["pending"], health["model_hash"]) == (True, 4, old[0]["model_hash"][:8])
