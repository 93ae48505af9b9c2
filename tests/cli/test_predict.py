import csv
import io
import os
import re
import subprocess
import sys
from datetime import timedelta

import numpy as np
import pytest
import torch

import kanfif_edge
from kanfif_edge.datasets.drawn_scans import write_sector
from kanfif_edge.runtime import folders
from kanfif_edge.tasks.base import Item, Scan, Skipped
from tests.commands import invoke
from tests.frames import START
from tests.passes import write_bulletins, write_scans
from tests.standins.board import Board
from tests.support import run_cli, write_storm


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_rows_match_the_python_api_and_nothing_heavy_is_imported(cyclone_bundle, tmp_path):
    paths = write_storm(tmp_path, count=12)
    result = run_cli("predict", cyclone_bundle, tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0
    assert not re.search(r"\| +(torch|onnx|tqdm|aiohttp|rich)$", result.stderr, re.MULTILINE)
    assert re.search(r"\| +onnxruntime$", result.stderr, re.MULTILINE)
    for words in ("Device: cpu", "synthetic", f"skipped {paths[0].name}", "10 of 12 files"):
        assert words in result.stderr
    assert result.stdout.startswith("storm,time,wind_kt,rmw_nmi,flags\nALPHA,2021-04-16T06:00:00Z,")
    tracks = [[float(field) for field in path.name.split("_")[:5]] for path in paths]
    with kanfif_edge.load(cyclone_bundle, "cpu") as model:
        expected = model.predict(
            track=[tracks[index : index + 3] for index in range(10)],
            image=[np.load(path) for path in paths[2:]],
        )
    for name, values in expected.items():
        np.testing.assert_allclose([float(row[name]) for row in rows_of(result.stdout)], values, atol=1e-4)


@pytest.mark.parametrize("threads", [1, 3])
def test_bad_files_are_named_and_the_rest_are_processed(cyclone_bundle, tmp_path, threads):
    paths = write_storm(tmp_path, count=12)
    clean = rows_of(invoke("predict", cyclone_bundle, tmp_path).stdout)
    paths[3].write_bytes(paths[3].read_bytes()[:999])
    np.save(paths[4], 200 + 90 * np.load(paths[4]))
    paths[7].unlink()
    paths[8].unlink()
    (tmp_path / "new\nline.npy").touch()
    result = invoke("predict", cyclone_bundle, tmp_path, "--threads", threads)
    assert result.returncode == 1
    assert rows_of(result.stdout) == [clean[index - 2] for index in (2, 5, 6, 11)]
    for name, cause in [
        (paths[3].name, "cut short"),
        (paths[4].name, "kelvin"),
        (paths[9].name, "lacks its history"),
        ("new\\nline.npy", "Rename"),
    ]:
        assert re.search(rf"^rejected {re.escape(name)}: .*{cause}", result.stderr, re.MULTILINE)


def test_with_nothing_predicted_an_earlier_file_is_kept(cyclone_bundle, tmp_path):
    out = tmp_path / "out" / "winds.csv"
    paths = write_storm(tmp_path / "data", count=3)
    first = invoke("predict", cyclone_bundle, tmp_path / "data", "-o", out)
    assert (first.returncode, first.stdout, len(rows_of(out.read_text()))) == (0, "", 1)
    assert f"Replaced {out}" in invoke("predict", cyclone_bundle, paths[2], "-o", out).stderr
    kept = out.read_text()
    paths[2].unlink()
    assert invoke("predict", cyclone_bundle, tmp_path / "data", "-o", out).returncode == 2
    assert (list(out.parent.iterdir()), out.read_text()) == ([out], kept)


def test_mistakes_cost_nothing(cyclone_bundle, tmp_path):
    sample = write_storm(tmp_path, count=3)[0]
    for arguments, words in [
        ((tmp_path, cyclone_bundle), "not a bundle"),
        ((cyclone_bundle, tmp_path / "absent"), "Cannot read"),
        ((cyclone_bundle, tmp_path, "--device", "npu"), "No Ascend NPU"),
        ((cyclone_bundle, tmp_path, "--threads", 0), "threads"),
        ((cyclone_bundle, tmp_path, "-o", tmp_path), "folder"),
        ((cyclone_bundle, tmp_path, "-o", sample / "winds.csv"), "Cannot write"),
        ((cyclone_bundle, tmp_path, "-o", sample), "would replace"),
        ((cyclone_bundle, tmp_path, "-o", cyclone_bundle / "manifest.json"), "would replace"),
    ]:
        result = invoke("predict", *arguments)
        assert (result.returncode, result.stdout) == (2, "")
        assert words in result.stderr


def test_among_the_data_only_earlier_results_are_replaced_and_they_stay_private(cyclone_bundle, tmp_path):
    write_storm(tmp_path, count=3)
    for name in ("bwp012024.dat", "winds.tsv"):
        out = tmp_path / name
        out.write_text("the only copy")
        assert invoke("predict", cyclone_bundle, tmp_path, "-o", out).returncode == 2
        assert out.read_text() == "the only copy"
        out.write_text("storm,time,wind_kt,rmw_nmi,flags\n")
        out.chmod(0o600)
        assert invoke("predict", cyclone_bundle, tmp_path, "-o", out).returncode == 0
        assert len(rows_of(out.read_text())) == 1 and out.stat().st_mode & 0o777 == 0o600


def test_names_stay_text_in_any_locale(cyclone_bundle, tmp_path):
    for storm in ("=1+1", 'TD "2", A_b', "舒力基", os.fsdecode(b"caf\xe9")):
        write_storm(tmp_path, storm, count=3)
    result = run_cli("predict", cyclone_bundle, tmp_path, env={"PYTHONIOENCODING": "ascii"}, encoding="utf-8")
    assert [row["storm"] for row in rows_of(result.stdout)] == [
        "'=1+1",
        'TD "2", A_b',
        "caf\\udce9",
        "舒力基",
    ]


def test_a_closed_pipe_is_quiet(cyclone_bundle, tmp_path):
    write_storm(tmp_path, count=3)
    command = [sys.executable, "-m", "kanfif_edge", "predict", cyclone_bundle, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert "pipe" not in process.stderr.read().lower()
    assert process.returncode == 0


def test_long_runs_report_progress_without_a_terminal(cyclone_bundle, tmp_path, monkeypatch):
    write_storm(tmp_path, count=12)
    monkeypatch.setattr(folders, "_FIRST_REPORT_SECONDS", 0)
    assert "3 of 12 files (25%)" in invoke("predict", cyclone_bundle, tmp_path).stderr


def test_scans_are_counted_by_file_and_parity_takes_them_too(onboard_bundle, tmp_path):
    scans = write_scans(tmp_path / "scans", hours=(1, 3))[0].parent
    write_sector(scans, START + timedelta(days=5), (19, 134), [])
    options = scans, "--bulletins", write_bulletins(tmp_path / "bulletins.csv")
    result = invoke("predict", onboard_bundle, *options)
    assert len(rows_of(result.stdout)) == 4
    assert result.stderr.endswith("2 of 3 files predicted on cpu, 1 skipped.\n")
    parity = invoke("parity", onboard_bundle, "--data", *options)
    assert parity.returncode == 0 and "Reference  4 samples" in parity.stdout


def test_a_file_that_entries_share_has_one_fate(onboard_bundle, tmp_path):
    a, b, c, d = (tmp_path / name for name in "abcd")
    with kanfif_edge.load(onboard_bundle, "cpu") as model:
        item = Item("storm", (), lambda: model.task.example_inputs(1, 0))
        elsewhere, damaged = Skipped("storm", "", rejected=False), Skipped("storm", "")
        shares = {(a, b): (item, elsewhere, item), (c,): (damaged, item), (d,): (elsewhere, damaged)}
        entries = (entry._replace(files=files) for files, own in shares.items() for entry in own)
        run = folders.FolderRun(model, Scan(4, entries))
        assert len(list(run)) == 3
    assert run.summary() == "3 of 4 files predicted on cpu, 1 of them only in part, 1 rejected."
    assert run.rejected == 2


def test_the_npu_prints_only_csv_and_a_device_that_keeps_failing_stops_the_run(cyclone_bundle, tmp_path):
    board = Board(tmp_path / "board", fault="crash", once=True, after=9)
    bundle, paths = board.build(cyclone_bundle), write_storm(tmp_path / "data", count=16)
    result = run_cli("predict", bundle, tmp_path / "data", "--threads", 1, env=board.env)
    assert result.returncode == 1
    assert f"rejected {paths[3].name}: The npu worker crashed" in result.stderr
    assert [row["storm"] for row in rows_of(result.stdout)] == ["ALPHA"] * 13
    board.set(fault="crash", once=False, after=8)
    result = run_cli("predict", bundle, tmp_path / "data", "--threads", 1, env=board.env)
    assert (result.returncode, result.stderr.count("worker crashed")) == (2, 3)


def test_any_model_gets_a_row_for_each_sample_and_a_column_for_each_value(tmp_path):
    torch.manual_seed(0)
    module, x = torch.nn.Linear(3, 2), torch.randn(11, 3)
    with torch.no_grad():
        module.weight[1] *= 1e-7
        module.bias[1] = 0
    kanfif_edge.convert(module, tmp_path / "bundle", example_inputs={"x": x}, batch=4)
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "a.npy", x[:9].numpy())
    np.save(tmp_path / "data" / "b.npy", x[9:].numpy())
    rows = rows_of(invoke("predict", tmp_path / "bundle", tmp_path / "data").stdout)
    assert [(row["file"], row["row"]) for row in rows[8:]] == [("a.npy", "8"), ("b.npy", "0"), ("b.npy", "1")]
    values = [[float(row["output_0"]), float(row["output_1"])] for row in rows]
    np.testing.assert_allclose(values, module(x).detach(), rtol=1e-4)
    simulated = rows_of(invoke("predict", tmp_path / "bundle", tmp_path / "data", "--device", "sim").stdout)
    np.testing.assert_allclose(
        [float(row["output_0"]) for row in simulated], np.array(values)[:, 0], atol=5e-3
    )
