"""Tables as spreadsheets and people save them."""

import csv
import io
import random
from datetime import datetime, timedelta, timezone

import pytest

from kanfif_edge import InputError
from kanfif_edge.files.table import MAX_LINE, Table, read_table


def column(kind, *cells, separator=";"):
    text = "".join(f'a{separator}"{cell}"\n' for cell in ("x", *cells))
    return [getattr(row, kind)("x") for row in Table("t.csv", text.encode(), ["x"])]


@pytest.mark.parametrize("seed", range(60))
def test_any_way_of_saving_gives_the_same_rows(seed):
    rng = random.Random(seed)
    start = datetime(2021, 4, 11, tzinfo=timezone.utc)
    truth = [
        (
            rng.choice(["Bé, A", 'a "b"', "舒;力"]),
            round(rng.uniform(-3e4, 3e4), 2),
            start + timedelta(hours=15 * step),
        )
        for step in range(6)
    ]
    marks = rng.choice([".,", ",.", ",\N{NO-BREAK SPACE}", ".'"])
    digits = rng.choice([",.2f", ".2f", ".8e"])
    zone = timezone(timedelta(minutes=rng.choice([0, 330, -300])))
    form = rng.choice(
        ["%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%d-%b-%Y %H:%M"]
    )
    header = rng.choice([["storm", "wind_kt", "time"], [" Storm", "Wind (kt) ", "TIME"]])
    rows = [[*header, "notes"]] + [
        [
            name,
            format(wind, digits).translate(str.maketrans(".,", marks)),
            f"{time.astimezone(zone):{form}%z}",
            "",
        ]
        for name, wind, time in truth
    ]
    order, separator = rng.sample(range(4), 4), rng.choice(",;\t|")
    rows = [[""] * (seed % 2) + [row[index] for index in order] + [""] * (seed % 3) for row in rows]
    rows.insert(rng.randrange(2, 7), rng.choice([[], ["", ""], rows[0]]))
    text = io.StringIO()
    text.write(rng.choice(["", f"sep={separator}\n", "Winds, by storm; 2021\n\n"]))
    ending, quoting = rng.choice(["\n", "\r\n", "\r"]), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(rows)
    table = Table(
        "t.csv",
        text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"])),
        ["storm", "time"],
        ["wind_kt", "lat"],
    )
    assert [
        (row.text("storm"), row.number("wind_kt"), row.time("time"), row.number("lat")) for row in table
    ] == [(name, wind, time.replace(tzinfo=None), None) for name, wind, time in truth]


def test_a_column_settles_its_own_ambiguous_cells():
    assert column("number", "1.005", "998,5", "", "n/a") == [1005, 998.5, None, None]
    assert column("number", "1.005", "0.125", "1,005") == [1.005, 0.125, 1005]
    assert column("number", "1.005", separator=",") == [1.005]
    assert column("time", "01/02/2000", "13/02/2000")[0] == datetime(2000, 2, 1)
    assert column("time", "01/02/2000", "01/13/2000")[0] == datetime(2000, 1, 2)
    same = ("2000-01-01 3:00", "2000010103", "20000101T030000Z", "Jan 1, 2000 3 AM", "1999-12-31 24:00-03")
    assert set(column("time", *same)) == {datetime(2000, 1, 1, 3)}


@pytest.mark.parametrize(
    ("kind", "cell", "words"),
    [
        ("number", "1.005", "1.005 or 1005"),
        ("number", "1,005", "ambiguous"),
        *(
            ("number", cell, "not a finite number")
            for cell in ("inf", "1e999", "#DIV/0!", "1_0", "1,2,3", "5%")
        ),
        ("time", "01/02/2000 3:00", "ambiguous"),
        *(("time", cell, "not a date") for cell in ("44303.25", "2.00001E+09", "2001-02-29", "03:00")),
    ],
)
def test_a_doubtful_cell_is_named(kind, cell, words):
    with pytest.raises(InputError, match=f"t.csv, line 2, column x: .*{words}"):
        column(kind, cell)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n", "no column called x"),
        (b"x,X\n1,2\n", "both called x"),
        (b"x,y\n1,5,2\n", "line 2 has more cells"),
        (b'x,y\n1,"a\n2,b\n', "line 2: a quotation mark"),
        ("x\n1\n".encode("utf-16"), "UTF-8"),
        pytest.param(b"x\n" + b"1" * MAX_LINE, "line of over", id="long"),
    ],
)
def test_a_faulty_table_is_refused(content, words):
    with pytest.raises(InputError, match=words):
        list(Table("t.csv", content, ["x"]))


def test_units_and_totals_are_not_samples_and_case_can_tell_columns_apart():
    table = Table("t.csv", b"name,T,t\n,(K),[s]\nmean,1,2\nb,3,4\nTotal,4,6\n", ["t", "T"])
    assert [(row.line, row.numbers(["t", "T"])) for row in table] == [(3, [2, 1]), (4, [4, 3])]


def test_the_size_is_limited(tmp_path):
    (tmp_path / "t.csv").write_text("x\n1\n")
    with pytest.raises(InputError, match="limit of 3 bytes"):
        read_table(tmp_path / "t.csv", ["x"], max_bytes=3)
