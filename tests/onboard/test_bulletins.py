import gzip
from datetime import datetime, timedelta

import pytest

from kanfif_edge import InputError
from kanfif_edge.tasks.onboard.bulletins import Bulletins, read_bulletins

NOON = datetime(2024, 8, 1, 12)
REST = "TS, 34, NEQ, 0, 0, 0, 0, 1008, 200, 20, 0, 0, W, 0, X"
FORMS = {
    "b-deck": f"WP, 41, 2024080112, , BEST, 0, 152N, 1304E, 70, 975, {REST}, 290, 10, ALPHA, D,\n",
    "a-deck": f"WP, 41, 2024080112, 01, CARQ, 0, 152N, 1304E, 70, 975, {REST}, 290, 10, ALPHA,\n"
    "WP, 41, 2024080112, 03, HWRF, 0, 100N, 1000E, 140, 900, XX,\n",
    "tcvitals": "JTWC 41W ALPHA     20240801 1200 152N 1304E 290 051 0975 1008 0370 36 037 -999 -999 D\n",
    "csv": "Storm;Time;Wind (kt);lat;lon;pressure_hpa\nalpha;2024-08-01 14:00+02:00;70;15,2;130,4;975\n",
}


def read(tmp_path, text):
    (tmp_path / "bulletins.txt").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_bulletins(tmp_path / "bulletins.txt")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "saved",
    [
        str,
        str.lower,
        lambda text: "\ufeffStorms\n\n" + text.replace("\n", "\r\n"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_every_form_says_the_same(tmp_path, form, saved):
    bulletins = Bulletins(read(tmp_path, saved(FORMS[form])))
    assert not bulletins.known_at("Alpha", NOON - timedelta(seconds=1))
    for storm in ["Alpha", "alpha.", "\uff21lpha"] + ["wp412024", "41W"] * (form != "csv"):
        (said,) = bulletins.known_at(storm, NOON)
        assert (said.time, said.received) == (NOON, NOON)
        assert (said.wind_kt, said.lat, said.lon, said.pressure_hpa) == pytest.approx((70, 15.2, 130.4, 975))
        assert form == "csv" or said.motion == pytest.approx((290, 10), abs=0.1)


def test_an_a_decks_history_arrives_with_its_analysis_and_a_forecast_is_no_report(tmp_path):
    lines = [
        "SH, 05, 2024080106, 01, CARQ, 0, 150S, 1790E, 50, 990",
        "SH, 05, 2024080112, 01, CARQ, -6, 150S, 1790E, 55, 0",
        "SH, 05, 2024080112, 03, JTWC, 0, 159S, 1799W, 65, 0",
        "SH, 05, 2024080112, 01, CARQ, 0, 155S, 1795W, 60, 980",
        "SH, 05, 2024080112, 03, JTWC, 12, 165S, 1780W, 90, 0",
    ]
    bulletins = Bulletins(read(tmp_path, "\n".join(lines)))
    assert [each.wind_kt for each in bulletins.known_at("SH05", NOON - timedelta(hours=1))] == [50]
    revised, latest = bulletins.known_at("05P", NOON + timedelta(hours=13))
    assert (revised.wind_kt, revised.pressure_hpa, latest.wind_kt) == (55, 990, 60)
    assert (latest.lat, latest.lon, latest.forecast) == (-15.5, -179.5, ((12, -16.5, -178),))


def test_a_name_finds_its_invest_days_and_not_its_numbers_next_storm(tmp_path):
    lines = [
        f"WP, 41, {stamp}, , BEST, 0, 152N, 1304E, {wind}, 975, {REST}, 0, 0, {name}"
        for stamp, wind, name in [
            (2024080106, 25, "INVEST"),
            (2024080112, 35, "ALPHA"),
            (2025080112, 90, "BETA"),
        ]
    ]
    bulletins = Bulletins(read(tmp_path, "\n".join(lines)))
    assert [each.wind_kt for each in bulletins.known_at("ALPHA", NOON)] == [25, 35]
    assert not bulletins.known_at("ALPHA", NOON.replace(year=2025))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("AL, 13, 202309020828, 30, AMSU, IP, , 984N, 1849W, , 1, 40\n", "an a-deck, a b-deck, TCVitals"),
        ("storm,time\nA,2024-08-01T00:00Z\n", "none of the columns"),
        ("storm,time,wind_kt\nA,2024-08-01T00:00Z,900\n", "line 2, column wind_kt"),
        ("storm,time,wind_kt,received\nA,2024-08-01T06:00Z,50,2024-08-01T00:00Z\n", "before `time`"),
        (FORMS["b-deck"] + "WP, 41, 2024080118, , BEST, 0, 155N, 1300E, 7", "line 2: it is cut short"),
        (FORMS["tcvitals"] + "JTWC 41W ALPHA     20240801 1800 15", "line 2: it is cut short"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_real_bulletins_are_read_whole(shared):
    folder = shared / "cyclone/atcf"
    assert len(read_bulletins(folder / "tcvitals.txt")) == 3
    for name, technique in (("aal062018.dat", "CARQ"), ("bal132023.dat", "BEST")):
        rows = [line.replace(" ", "").split(",") for line in (folder / name).read_text().splitlines()]
        expected = {(row[2], int(row[8])) for row in rows if row[4:6] == [technique, "0"]}
        said = read_bulletins(folder / name)
        assert expected <= {(f"{each.time:%Y%m%d%H}", each.wind_kt) for each in said}
        assert any(each.forecast for each in said) == (technique == "CARQ")
