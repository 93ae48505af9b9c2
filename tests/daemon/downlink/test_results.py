"""`results` in its text formats."""

import csv
import io
import json

import pytest

from kanfif_edge.tasks.tensor.task import TensorTask
from tests.commands import invoke
from tests.journals import MODEL_HASH, onboard_result, onboard_task, record, result, storm_result

AWKWARD = '=1+1,"台风"\n'


@pytest.fixture
def state(tmp_path):
    results = [storm_result(step=1, flags=["wind_out_of_range"]), storm_result(), storm_result(AWKWARD)]
    return record(tmp_path / "state", results)


def fields_of(text):
    return [[field.strip() for field in line.split(",")] for line in text.splitlines()]


def test_csv_is_by_storm_and_time_and_names_stay_text(state):
    header, *rows = csv.reader(io.StringIO(invoke("results", "--state", state).stdout))
    assert header == ["storm", "time", "wind_kt", "rmw_nmi", "flags", "model_hash", "device", "sequence"]
    assert rows[0][0] == '\'=1+1,"台风"\\n'
    assert rows[1:] == [
        ["SURIGAE", "2021-04-17T06:00:00Z", "120.2500", "15.5000", "", MODEL_HASH, "cpu", "2"],
        [
            "SURIGAE",
            "2021-04-17T09:00:00Z",
            "120.2500",
            "15.5000",
            "wind_out_of_range",
            MODEL_HASH,
            "cpu",
            "1",
        ],
    ]


def test_json_lines_hold_everything(state):
    rows = list(map(json.loads, invoke("results", "--state", state, "--format", "jsonl").stdout.splitlines()))
    assert rows[0]["storm"] == AWKWARD and rows[2]["flags"] == ["wind_out_of_range"]
    assert rows[1] == {
        **{
            "storm": "SURIGAE",
            "time": "2021-04-17T06:00:00Z",
            "wind_kt": 120.25,
            "rmw_nmi": 15.5,
            "flags": [],
        },
        **{"model_hash": MODEL_HASH, "device": "cpu", "sequence": 2, "computed_at": "2021-04-17T06:05:00Z"},
        **{"lat": 12.34, "lon": 129.56},
    }


def test_other_tasks_have_csv_and_json_lines_only(tmp_path):
    rows = [result(("a.npy", "0"), {"output": [0.5, float("nan")]})]
    command = ("results", "--state", record(tmp_path / "s", rows, TensorTask({"x": (1,)}, {"output": (2,)})))
    assert invoke(*command).stdout.startswith("file,row,output_0,output_1,flags,")
    assert json.loads(invoke(*command, "--format", "jsonl").stdout)["output"] == [0.5, None]
    for form in ("atcf", "ccsds"):
        run = invoke(*command, "--format", form)
        assert (run.returncode, run.stdout) == (2, "") and "Use csv or jsonl" in run.stderr


def test_a_fix_has_the_columns_of_a_real_analysis_fix(tmp_path, shared):
    real = (shared / "cyclone/atcf/fal132023.dat").read_text().splitlines()
    line = next(line for line in real if ",  70, ANAL," in line and "JHT" in line)
    fix = storm_result("AL132023", wind=116.4, rmw=8.6, lat=17.9, lon=305.9)
    state = record(tmp_path / "state", [fix._replace(key=("AL132023", "2023-09-08T12:00:00Z"))])
    ours = invoke("results", "--state", state, "--format", "atcf").stdout.rstrip("\n").split(",")
    theirs = line.split(",")
    assert list(map(len, ours)) == list(map(len, theirs))
    for place in (0, 1, 2, 3, 4, 7, 8, 11, 27):
        assert ours[place] == theirs[place]


def test_a_storm_number_is_never_made_up(tmp_path):
    state = record(tmp_path / "state", [storm_result(name) for name in ("02w", "Goni", "SURIGAE")])
    run = invoke("results", "--state", state, "--format", "atcf", "--storm-id", "surigae=wp022021")
    assert [row[:2] for row in fields_of(run.stdout)] == [["WP", "02"], ["WP", "00"], ["WP", "02"]]
    assert run.returncode == 0 and "'Goni'" in run.stderr and "SURIGAE" not in run.stderr
    assert invoke("results", "--state", state, "--format", "atcf", "--storm-id", "Goni=XX01").returncode == 2


def test_positions_give_hemispheres_and_basins(tmp_path):
    places = {
        (15, 88): ["IO", "1500N", "8800E"],
        (15.004, 180): ["WP", "1500N", "18000E"],
        (20, 193.7): ["CP", "2000N", "16630W"],
        (14.7, -99.6): ["EP", "1470N", "9960W"],
        (21, -95): ["AL", "2100N", "9500W"],
        (12, -82): ["AL", "1200N", "8200W"],
        (-17.26, 178): ["SH", "1726S", "17800E"],
        (-29, -45): ["SL", "2900S", "4500W"],
    }
    results = [storm_result(step=step, lat=lat, lon=lon) for step, (lat, lon) in enumerate(places)]
    rows = fields_of(invoke("results", "--state", record(tmp_path / "s", results), "--format", "atcf").stdout)
    assert [[row[0], *row[7:9]] for row in rows] == list(places.values())


def test_odd_names_and_values_never_shift_a_fixs_columns(tmp_path):
    results = [storm_result(name) for name in (AWKWARD, "台风" * 60 + "a", "台风" * 60 + "b", "\udcff")]
    results.append(
        storm_result("\udcffz", wind=1234, rmw=float("nan"), flags=["wind_out_of_range", "suspect"])
    )
    text = invoke("results", "--state", record(tmp_path / "state", results), "--format", "atcf").stdout
    rows = fields_of(text)
    assert text.isascii() and len(set(map(len, text.splitlines()))) == 1
    assert set(map(len, rows)) == {39} and len({row[38] for row in rows}) == 5
    (odd,) = [row for row in rows if "suspect" in row[38]]
    assert (odd[6], odd[11], odd[12], odd[27]) == ("F", "", "3", "")


def test_an_onboard_fix_has_its_number_its_centre_and_a_confidence_from_the_interval(tmp_path):
    usual = ["estimated_calibration"]
    cases = [
        ({"width": 15, "flags": usual}, ["CI", "", "1", "1"]),
        ({"width": 16, "flags": ["revised"]}, ["CI", "", "1", "2"]),
        ({"width": 31, "eye": 0}, ["I", "", "3", "3"]),
        ({"width": 10, "flags": [*usual, "image_gaps"]}, ["CI", "", "2", "3"]),
        ({"width": 10, "flags": ["synthetic_model"]}, ["CI", "F", "2", "3"]),
    ]
    results = [onboard_result(step=step, **options) for step, (options, _) in enumerate(cases)]
    run = invoke("results", "--state", record(tmp_path / "s", results, onboard_task()), "--format", "atcf")
    rows = fields_of(run.stdout)
    assert [[row[place] for place in (5, 6, 10, 12)] for row in rows] == [fields for _, fields in cases]
    assert [rows[0][place] for place in (0, 1, 2, 7, 8, 11, 27, 38)] == [
        *("WP", "02", "202104170603", "1234N", "12956E", "100", "", "SURIGAE estimated_calibration")
    ]
    assert run.stderr == ""


def test_mistakes_are_explained_and_harm_nothing(state, tmp_path):
    assert "holds no journal" in invoke("results", "--state", tmp_path).stderr
    assert "Add --pending" in invoke("results", "--state", state, "--limit", 1).stderr
    assert invoke("results", "--state", state, "-o", state / "journal.sqlite").returncode == 2
    assert invoke("results", "--state", state, "--format", "xml").returncode == 2
    assert len(invoke("results", "--state", state).stdout.splitlines()) == 4
