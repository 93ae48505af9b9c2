import gzip
import math
import re
import zipfile
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanfif_edge.datasets.storms import tracks_of
from kanfif_edge.datasets.tracks import read_storms
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.cyclone.observation import format_name, parse_name
from tests.datasets.track_files import COLUMNS, START, UNITS, deck_line, ibtracs_row, write_lines

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tracks") / "track.txt"
    return lambda lines: read_storms([write_lines(path, lines)])


def observations(storms):
    return [each for track in tracks_of(storms) for each in track.observations]


fixes = st.fixed_dictionaries(
    {
        "lat": st.integers(-600, 600),
        "lon": st.integers(-1800, 1800),
        "wind": st.integers(0, 185),
        "pressure": st.just(0) | st.integers(870, 1020),
        "rmw": st.integers(0, 200),
        "minutes": st.sampled_from([0, 0, 5, 30]),
        "fields": st.integers(8, 30),
        "repeats": st.integers(1, 3),
    }
)


@seeded
@given(st.lists(fixes, min_size=1, max_size=8), st.randoms(use_true_random=False))
def test_a_deck_gives_back_its_fixes_however_lines_are_repeated_cut_or_ordered(read, written, random):
    lines, expected = [], []
    for step, fix in enumerate(written):
        lat = f"{abs(fix['lat'])}{'NS'[fix['lat'] < 0]}" if fix["lat"] else "0"
        lon = f"{abs(fix['lon'])}{'EW'[fix['lon'] < 0]}"
        values = {name: fix[name] for name in ("wind", "pressure", "rmw")}
        for threshold in (34, 50, 64)[: fix["repeats"]]:
            line = deck_line(6 * step, lat, lon, **values, minutes=fix["minutes"] or "", threshold=threshold)
            lines.append(",".join(line.split(",")[: fix["fields"]]))
        held = [
            value if value and fix["fields"] > at else math.nan
            for value, at in zip(values.values(), (8, 9, 19))
        ]
        time = START + timedelta(hours=6 * step, minutes=fix["minutes"])
        expected.append((time, [fix["lat"] / 10, fix["lon"] / 10 % 360, *held]))
    random.shuffle(lines)
    (storm,) = read(lines)
    assert storm.id == "WP022021"
    assert [fix.time for fix in storm.fixes] == [time for time, _ in expected]
    for fix, (_, values) in zip(storm.fixes, expected):
        assert list(fix[1:6]) == pytest.approx(values, nan_ok=True)


@seeded
@given(
    st.booleans(),
    st.integers(0, 29),
    st.text(max_size=12) | st.from_regex(r"-?[0-9]{1,12}[NE]?", fullmatch=True),
)
def test_any_damage_to_a_field_is_refused_or_gives_possible_values(read, is_deck, position, damage):
    lines = [deck_line(0), deck_line(6)] if is_deck else [COLUMNS, ibtracs_row(0), ibtracs_row(6)]
    fields = lines[-1].split(",")
    fields[position % len(fields)] = damage
    try:
        storms = read([*lines[:-1], ",".join(fields)])
    except InputError as error:
        assert "track.txt" in str(error)
        return
    for each in observations(storms):
        lat, lon, _, _, pressure = parse_name(format_name(each)).track
        assert abs(lat) <= 90 and 0 <= lon < 360 and 800 <= pressure <= 1100


@pytest.mark.parametrize(
    "lines",
    [
        [deck_line(0, lon="1795E"), deck_line(6, lon="1785W")],
        [COLUMNS, ibtracs_row(0, lon=179.5), ibtracs_row(6, lon=-178.5)],
        [COLUMNS, UNITS, ibtracs_row(0, lon=179.5), ibtracs_row(6, lon=181.5, type="US-PROVISIONAL")],
    ],
)
def test_interpolation_crosses_the_date_line(read, lines):
    assert [each.track[1] for each in observations(read(lines))] == [179.5, 180.5, 181.5]


def test_age_counts_from_tropical_storm_strength_and_category_lags_one_step(read):
    winds = {0: 25, 6: 35, 12: 95, 18: 135}
    found = observations(read([deck_line(hours, wind=wind) for hours, wind in winds.items()]))
    assert [(each.labels["wind_kt"], *each.track[2:4], each.labels["category"]) for each in found] == [
        (35, 0, -1, 0),
        (65, 3, 0, 1),
        (95, 6, 1, 2),
        (115, 9, 2, 4),
        (135, 12, 4, 4),
    ]
    assert found[0].labels["r34_nmi"] == 25


def test_missing_values_long_gaps_and_other_storm_types_give_no_samples(read):
    lines = [deck_line(0), deck_line(6, rmw=0), deck_line(12), deck_line(36), deck_line(42, kind="EX")]
    (track,) = tracks_of(read(lines))
    assert [(each.time - START) / timedelta(hours=1) for each in track.observations] == [0, 12, 36, 39]
    assert track.left_out == {"with no RMW": 3, "with no position": 7, "not tropical": 1}


def test_a_fix_with_minutes_bends_the_track_at_its_own_time(read):
    lines = [deck_line(0, wind=40), deck_line(0, minutes=45, wind=100), deck_line(6, wind=58)]
    assert [each.labels["wind_kt"] for each in observations(read(lines))] == [40, 82, 58]


def test_names_are_safe_and_distinct(read):
    names = ["NOT_NAMED", "NOT_NAMED", "A_B", "A/B", "../..", "GONI", "Élodie" * 60]
    rows = [ibtracs_row(sid=f"S{index}", name=name, lat=5 * index) for index, name in enumerate(names)]
    rows.append(ibtracs_row(sid="LATER", name="GONI", start=datetime(2023, 1, 1)))
    files = [format_name(each) for each in observations(read([COLUMNS, *rows]))]
    storms = [parse_name(name).storm for name in files]
    assert storms[:6] == ["UNNAMED-S0", "UNNAMED-S1", "A-B-S2", "A-B-S3", "UNNAMED-S4", "GONI"]
    assert storms[6:] == ["ELODIEELODIEELODIEEL", "GONI"]
    assert all(name.count("_") == 10 and "/" not in name and len(name.encode()) < 200 for name in files)


def test_zips_folders_and_repeats_across_formats(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("2021/bwp022021.dat", f"{deck_line(0)}\n{deck_line(6)}")
        archive.writestr("__MACOSX/._bwp022021.dat", b"\xff\x00")
        archive.writestr("README.txt", "Best tracks.")
    other = ibtracs_row(sid="OTHER", name="BETA", lat=30)
    spur = ibtracs_row(sid="SPUR", lat=40, type="spur")
    write_lines(tmp_path / "b.csv", [COLUMNS, *(ibtracs_row(hours) for hours in (0, 3, 6)), other, spur])
    assert [storm.id for storm in read_storms([tmp_path])] == ["OTHER", "WP022021"]


def test_gzipped_decks_are_read_and_nothing_else_in_a_folder_goes_unnamed(tmp_path, caplog):
    (tmp_path / "a.dat.gz").write_bytes(gzip.compress(deck_line().encode()))
    (tmp_path / "cut.dat.gz").write_bytes(gzip.compress(deck_line().encode())[:30])
    (tmp_path / "cut.zip").write_bytes(b"PK")
    (tmp_path / "b.7z").touch()
    assert [storm.name for storm in read_storms([tmp_path])] == ["ALPHA"]
    assert all(name in caplog.text for name in ("cut.dat.gz", "cut.zip", "b.7z"))


def test_among_many_files_a_bad_line_costs_only_itself(tmp_path, caplog):
    lines = [deck_line(0), deck_line(6, lat="12.5"), deck_line(12), deck_line(18), deck_line(18, lat="300N")]
    rows = [COLUMNS, ibtracs_row(lat=30), ibtracs_row(6, lat=30, wind="4O")]
    storms = read_storms([write_lines(tmp_path / "a.dat", lines), write_lines(tmp_path / "b.csv", rows)])
    assert [[fix.time.hour for fix in storm.fixes] for storm in storms] == [[0], [0, 12]]
    assert all(part in caplog.text for part in ("a.dat, line 2", "two places", "b.csv, line 3"))


def test_nines_are_missing_values(read):
    (storm,) = read([deck_line(wind=999, pressure=9999, rmw=999), deck_line(6, pressure=999)])
    assert all(map(math.isnan, storm.fixes[0][3:6])) and storm.fixes[1].pressure == 999


def test_only_times_of_a_tropical_nature_are_samples(read):
    natures = ["TS", "NR", "MX", "ET", "DS", "SS"]
    rows = [f"{ibtracs_row(3 * step, status='')},{nature}" for step, nature in enumerate(natures)]
    assert [each.time.hour for each in observations(read([f"{COLUMNS},NATURE", *rows]))] == [0, 3, 6]


CLEAN = [
    COLUMNS,
    UNITS,
    *(
        ibtracs_row(hours, -12.5, pressure=1002, start=datetime(2021, 5, 1), sid="2021121S12130")
        for hours in (0, 6, 18)
    ),
]


def _times_as(layout):
    return lambda line: re.sub(
        r"\d{4}-\d\d-\d\d [\d:]+", lambda time: f"{datetime.fromisoformat(time[0]):{layout}}", line
    )


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda line: line.replace(",", ";").replace(".", ","),
        lambda line: line.replace(",", "\t") + "\r",
        lambda line: ",".join(f'"{cell}"' for cell in line.replace(" ,", ",").split(",")) + ",,",
        lambda line: line.replace("1002", '"1,002"').replace("-12", "\N{MINUS SIGN}12"),
        lambda line: "\ufeff" + line.lower() if line == COLUMNS else line,
        lambda line: f"My storms,,\n,,\n{line}" if line == COLUMNS else f"{line}\n,,,",
        lambda line: ",".join(reversed(line.split(","))),
        lambda line: "" if line == UNITS else line.replace(" 00:00:00", ""),
        *map(_times_as, ["%m/%d/%Y %H:%M", "%d/%m/%y %H:%M", "%d.%m.%Y %H:%M", "%Y/%m/%d %H:%M"]),
        *map(_times_as, ["%m/%d/%Y %I:%M:%S %p", "%d-%b-%Y %H:%M", "%Y-%m-%dT%H:%M:%SZ"]),
    ],
)
def test_spreadsheet_forms_give_the_same_samples(read, rewrite):
    clean, saved = (
        list(map(format_name, observations(read(lines)))) for lines in (CLEAN, map(rewrite, CLEAN))
    )
    assert saved == clean
    assert clean[-1] == "-12.5_130.0_18.0_0_1002.0_50.0_20.0_nan_0_ALPHA_2021050118.npy"


def test_a_deck_survives_a_spreadsheet(read):
    lines = [deck_line(0), deck_line(6)]
    saved = [line.replace(" ", "").replace(",02,", ",2,").replace(",", ";") + ";;" for line in lines]
    assert read(saved) == read(lines)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([_times_as("%d/%m/%Y %H:%M")(line).replace("2021121S", "X") for line in CLEAN], "line 3.*ambiguous"),
        (list(map(_times_as("44317.25"), CLEAN)), "line 3.*spreadsheet"),
        (list(map(_times_as("%M:%S.0"), CLEAN)), "line 3.*spreadsheet"),
        (
            [COLUMNS, *(_times_as("%Y-%m-%d")(ibtracs_row(h, wind=40 + h)) for h in (0, 6))],
            "dropped the hours",
        ),
        ([COLUMNS, ibtracs_row(lon="1.300.000")], "line 2: LON"),
        ([COLUMNS, ibtracs_row(lat="12,5")], "line 2 has more cells"),
        ([COLUMNS, ibtracs_row(pressure=99000)], "USA_PRES.*hPa"),
        ([COLUMNS.replace("USA_RMW", "X"), ibtracs_row()], "no column called USA_RMW"),
        ([deck_line().replace("2021041600", "2.02E+09")], "line 1.*spreadsheet"),
        ([deck_line(lat="12.5")], "tenths"),
        ([deck_line(), deck_line(6)[:35]], "line 2.*cut short"),
        ([deck_line(), deck_line(lat="300N")], "two places"),
        ([deck_line().replace("BEST", "OFCL")], "a-decks"),
        ([deck_line().replace("BEST", "BEST."), deck_line(6)], "line 1.*BEST line"),
        ([deck_line(), deck_line(6).replace("WP", "WP.")], "line 2.*BEST line"),
        (["x" * (1 << 20)], "line of over"),
        ([], "neither"),
        (["66666 0000  1 0007 1905 0 6 BETA  20200401", "2019080100 2 150 1300  998  18"], "CMA.*IBTrACS"),
        (["66666 1905  1 0007 1905 0 6 BETA  20191001", "19080100 002 2 150 1300  998"], "JMA.*IBTrACS"),
        (["EP072019,  BETA,  1,", "20190801, 0000,  , TS, 15.0N, 110.0W,  50,  990,"], "HURDAT2.*b-decks"),
        (["CDF\x01"], "netCDF.*CSV"),
    ],
)
def test_what_cannot_be_read_names_its_cause(read, lines, cause):
    with pytest.raises(InputError, match=cause):
        read(lines)


@pytest.mark.parametrize(("name", "cause"), [("a.csv", "UTF-8"), ("a.xlsx", "as CSV"), ("a.zip", "zip")])
def test_other_kinds_of_file_name_their_remedy(tmp_path, name, cause):
    (tmp_path / name).write_text("\n".join(CLEAN), encoding="utf-16")
    with pytest.raises(InputError, match=cause):
        read_storms([tmp_path / name])


def test_real_decks_give_the_names_of_the_reference_samples(shared):
    decks = [shared / "cyclone/jtwc" / name for name in ("bwp2007.zip", "bwp2021.zip")]
    made = {(each.storm, each.time): each for each in observations(read_storms(decks))}
    samples = [parse_name(path.name) for path in (shared / "kanfif/samples").iterdir()]
    assert len(samples) == 23
    for sample in samples:
        ours = made[sample.storm, sample.time]
        assert ours.track == sample.track
        assert ours.labels | {"r34_nmi": 0} == sample.labels  # their R34 is a placeholder


def test_real_files_of_each_format(shared):
    storms = read_storms([shared / "cyclone/ibtracs", shared / "cyclone/atcf"])
    assert [storm.name for storm in storms] == ["RITA", "SURIGAE", "MUIFA", "LEE", "IALY", "EWINIAR", "REMAL"]
    names = list(map(format_name, observations(storms)))
    assert "14.6926_122.065_21.0_0_977.0_67.0_7.0" in "\n".join(names)
    assert "12.9_318.9_0.0_-1_1006.0_35.0_60.0_30.0_0_LEE_2023090518.npy" in names


def test_real_storms_that_meet_stay_apart(shared):
    assert len(read_storms([shared / "cyclone/jtwc/bwp2022.zip"])) == 29
