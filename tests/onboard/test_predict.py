import sys
from datetime import timedelta

import h5py
import numpy as np
import pytest
from PIL import Image

import kanfif_edge
from kanfif_edge.tasks.onboard.frames import resampled
from tests.commands import invoke
from tests.frames import START, predicted, storm_rows, winds_in, write_rows


@pytest.fixture
def rows(tmp_path):
    return storm_rows(tmp_path)


@pytest.fixture
def run(onboard_bundle, tmp_path):
    return lambda rows, *options, **named: predicted(
        onboard_bundle, write_rows(tmp_path / "frames.csv", rows), *options, **named
    )


def test_every_frame_has_a_wind_within_its_interval(run, rows):
    results = run(rows)
    assert list(results[0]) == ["storm", "time", "wind_kt", "wind_low_kt", "wind_high_kt", "flags"]
    assert [row["time"] for row in results] == [row["time"] for row in rows]
    assert all(
        float(row["wind_low_kt"]) < float(row["wind_kt"]) < float(row["wind_high_kt"]) for row in results
    )
    assert {row["flags"] for row in results} == {"estimated_calibration;hemisphere_assumed"}


@pytest.mark.parametrize("placing", [{"lat": 0}, {"storm": "14W"}, {"storm": "SH14"}])
def test_a_latitude_or_a_code_gives_the_hemisphere(run, rows, placing):
    assert {row["flags"] for row in run([{**row, **placing} for row in rows])} == {"estimated_calibration"}


def test_a_missing_extra_is_named_once(onboard_bundle, rows, tmp_path, monkeypatch):
    (tmp_path / "a.png").touch()
    table = write_rows(
        tmp_path / "t.csv", [{**row, "file": "a.png", "black_k": 300, "white_k": 180} for row in rows]
    )
    monkeypatch.setitem(sys.modules, "PIL", None)
    result = invoke("predict", onboard_bundle, table, "--device", "cpu")
    assert (result.returncode, result.stderr.count("[scans]")) == (2, 1) and "failed" not in result.stderr


def test_a_result_owes_nothing_to_labels_later_frames_other_storms_or_the_rows_order(run, rows, tmp_path):
    whole = winds_in(run(rows))
    others = storm_rows(tmp_path, "AARDVARK", winds=[150] * 3, seed=1)
    mixed = [{**row, "wind_kt": "secret"} for row in reversed(rows[:4] + others)]
    assert winds_in(run(mixed))[3:] == pytest.approx(whole[:4], abs=1e-3)
    assert abs(winds_in(run(rows[-1:]))[0] - whole[-1]) > 0.1


def test_a_bulletin_counts_from_when_it_is_received(run, rows, tmp_path):
    alone = run(rows)
    said = {"storm": "alpha", "time": START, "wind_kt": round(winds_in(alone)[0]) + 10}
    path = write_rows(tmp_path / "b.csv", [{**said, "received": START + timedelta(hours=8)}])
    aided = run(rows, "--bulletins", path)
    change = winds_in(aided) - winds_in(alone)
    assert not change[:3].any() and change[3] > 0.5
    assert ["no_bulletin" in row["flags"] for row in aided] == [True] * 3 + [False] * 3


def test_a_southern_storm_is_mirrored_by_its_latitude_its_code_or_its_bulletins(run, rows, tmp_path):
    northern = winds_in(run(rows))
    for row in rows:
        np.save(tmp_path / row["file"], np.load(tmp_path / row["file"])[::-1])
    assert np.abs(winds_in(run(rows)) - northern).max() > 0.1
    assert winds_in(run([{**row, "lat": -15} for row in rows])) == pytest.approx(northern, abs=0.01)
    coded = [{**row, "storm": code} for code in ("SH142024", "14p") for row in rows[:2]]
    assert winds_in(run(coded)) == pytest.approx([*northern[:2]] * 2, abs=0.01)
    path = write_rows(tmp_path / "b.csv", [{"storm": "ALPHA", "time": START, "lat": -15}])
    assert winds_in(run(rows, "--bulletins", path)) == pytest.approx(northern, abs=0.01)


def test_each_kind_of_file_gives_the_same_wind(run, rows, tmp_path):
    row = rows[-1]
    kelvin = np.load(tmp_path / row["file"])
    grey = ((310 - kelvin) / 140 * 255).round().astype(np.uint8)
    Image.fromarray(grey).save(tmp_path / "a.png")
    Image.fromarray(255 - grey).convert("RGB").save(tmp_path / "b.JPG", quality=98)
    np.save(tmp_path / "c.npy", grey)
    np.save(tmp_path / "d.npy", np.stack([kelvin * 0 + 230, kelvin]))
    np.save(tmp_path / "e.npy", np.pad(kelvin.repeat(2, 0).repeat(2, 1), ((0, 0), (100, 100))))
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["Infrared"] = np.pad(kelvin, 156, "reflect").astype(float)
    forms = [
        {},
        {"file": "a.png", "black_k": 310, "white_k": 170},
        {"file": "b.JPG", "black_k": 170, "white_k": 310},
        {"file": "c.npy", "black_k": 310, "white_k": 170},
        {"file": "d.npy", "bands": "8 13"},
        {"file": "e.npy", "width_deg": 12.8},
        {"file": "f.h5", "width_deg": ""},
    ]
    winds = winds_in(run([{**row, "storm": number, **form} for number, form in enumerate(forms)]))
    assert winds == pytest.approx([winds[0]] * len(forms), abs=1.5)


@pytest.mark.parametrize(
    ("change", "save", "cause"),
    [
        ({"file": "absent.npy"}, None, "absent.npy"),
        ({"file": "a.png"}, None, "needs its scale"),
        ({"width_deg": ""}, None, "width_deg"),
        ({"width_deg": 4}, None, "larger picture"),
        ({"width_deg": 780}, None, "Check its units"),
        ({"time": "soon"}, None, "line 4"),
        ({"bands": "8"}, None, "the model takes 13"),
        ({}, lambda kelvin: kelvin - 273.15, "not kelvin"),
        ({}, lambda kelvin: (kelvin - 170) / 160, "not kelvin"),
        ({}, lambda kelvin: np.stack([kelvin] * 4), "list the bands"),
        ({}, lambda kelvin: kelvin * 0 + 250, "no picture"),
        ({}, lambda kelvin: np.where(np.arange(156) < 78, np.nan, kelvin), "missing"),
    ],
)
def test_a_bad_row_is_named_and_leaves_the_others_as_they_were(
    onboard_bundle, run, rows, tmp_path, change, save, cause
):
    without = run(rows[:2] + rows[3:])
    if save:
        np.save(tmp_path / rows[2]["file"], save(np.load(tmp_path / rows[2]["file"])))
    rows[2] |= change
    result = invoke("predict", onboard_bundle, write_rows(tmp_path / "frames.csv", rows), "--device", "cpu")
    assert result.returncode == 1 and cause in result.stderr
    winds = [float(line.split(",")[2]) for line in result.stdout.splitlines()[1:]]
    assert winds == pytest.approx(winds_in(without), abs=1e-3)


def test_a_damaged_frame_is_flagged_and_not_remembered(run, rows, tmp_path):
    without = winds_in(run(rows[:2] + rows[3:]))
    kelvin = np.load(tmp_path / rows[2]["file"])
    kelvin[60:70] = -999
    np.save(tmp_path / rows[2]["file"], kelvin)
    results = run(rows)
    assert "image_gaps" in results.pop(2)["flags"]
    assert winds_in(results) == pytest.approx(without, abs=1e-3)


def test_a_table_from_a_spreadsheet_gives_the_same(onboard_bundle, run, rows, tmp_path):
    lines = ["Frames of Alpha;;;", "File;Storm;Time;Width (deg)"]
    for step, row in enumerate(rows):
        lines.append(f".\\{row['file']};{'alpha' if step else 'ALPHA'};2024-08-01 {3 * step}:00;7,8")
    (tmp_path / "saved.csv").write_bytes("\r\n".join([*lines, ";;;"]).encode("utf-8-sig"))
    assert predicted(onboard_bundle, tmp_path / "saved.csv") == run(rows)


def test_python_gives_a_lone_frame_what_the_command_gives_a_first(onboard_bundle, run, rows, tmp_path):
    (first,) = run(rows[-1:])
    with kanfif_edge.load(onboard_bundle, "cpu") as model:
        view = model.task.view
        image = resampled(np.load(tmp_path / rows[-1]["file"])[None], 7.8, view.side, view.degrees_per_pixel)
        result = model.predict(image=image[None], lat=[15])
    for name in ("wind_kt", "wind_low_kt", "wind_high_kt"):
        assert result[name][0] == pytest.approx(float(first[name]), abs=0.002)
