"""The status page, in headless Chromium where there is one, and the metrics."""

import os
import re
import shutil
import subprocess
from datetime import datetime, timedelta
from html import unescape
from unittest.mock import Mock
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kanfif_edge.daemon.status import Event, Problem
from kanfif_edge.tasks.onboard.task import OnboardTask
from kanfif_edge.tasks.times import format_time
from kanfif_edge.tasks.tornado.task import TornadoTask
from tests.journals import CYCLONE, result, storm_result
from tests.standins.board import Board

HOSTILE = '</h3><script>document.title="run"</script><img src=x>"} 1\\ 台风'
RESULTS = [
    storm_result(step=-20_000, wind=5),  # a namesake, years earlier
    *(storm_result(step=step, wind=60 + 10 * step, rmw=40 - step) for step in (2, 0, 3, 1)),
    storm_result(HOSTILE, step=-1, flags=["suspect"]),
    storm_result("two\nlines\udcff", step=-2, wind=float("nan")),
]


def in_chromium(url, profile, seconds):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    command = [
        browser,
        *flags.split(),
        only_loopback,
        f"--virtual-time-budget={1000 * seconds}",
        f"--user-data-dir={profile}",
        url,
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, check=True).stdout


def samples_of(service):
    families = text_string_to_metric_families(service.ask("/metrics").content.decode())
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def just_computed(results):
    return [each._replace(computed_at=format_time(datetime.utcnow())) for each in results]


def page_of(service):
    return service.ask("/").content.decode()


def text_of(html):
    return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())


def tables_of(page):
    """Each table's rows, as text."""
    tables = re.findall("<table>.*?</table>", page)
    return [list(map(text_of, re.findall("<tbody.*?</tbody>", table))) for table in tables]


def lines_of(page):
    """The heights of each line's points, in the first chart."""
    lines = re.findall('<polyline points="(.*?)"', page.partition("</figure>")[0])
    return [[-float(point.split(",")[1]) for point in line.split()] for line in lines]


@pytest.mark.parametrize("seconds, verdict", [(32, "is not answering"), (40, "is paused")])
def test_an_open_tab_says_that_the_daemon_is_away_and_then_recovers(stage, tmp_path, seconds, verdict):
    service = stage(CYCLONE, RESULTS, token="open-sesame")
    service.status = Mock(side_effect=[service.health, OSError(), service.health._replace(paused=True)])
    page = in_chromium(f"http://anyone:open-sesame@127.0.0.1:{service.port}/", tmp_path, seconds)
    assert text_of(re.search("<h1>.*?</h1>", page)[0]) == f"kanfif-edge {verdict}"
    assert list(map(unescape, re.findall("<h3>(.*?)</h3>", page))) == [
        "SURIGAE",
        HOSTILE,
        "two\\nlines\\udcff",
    ]
    assert "<title>kanfif-edge status</title>" in page and page.count("<script") == 1
    assert not re.search(r"<(img|iframe)|url\(", page)


def test_current_storms_come_strongest_first_and_ended_ones_apart(stage):
    results = [
        *(storm_result("RISING", step, 60 + 5 * step) for step in range(9)),
        *(storm_result("STRONG", step, 140 - step, flags=["t_out_of_range", "brand_new"]) for step in (6, 8)),
        storm_result("OVER", -1, 150),
        storm_result("STUCK", -9, 30),
        storm_result("MISDATED", 400_000, 20),
    ]
    service = stage(CYCLONE, just_computed(results))
    service.health = service.health._replace(
        problems=[Problem("storm", "STUCK", "It lacks 06:00.", "Send it.")]
    )
    (strong, rising, stuck, misdated), (over,) = tables_of(page_of(service))
    assert strong.startswith("STRONG 132.0 -2 \u2013 ")
    assert "The storm's age is outside the training range. brand new." in strong
    assert rising.startswith("RISING 100.0 +10 +40 ") and "Waiting" not in rising
    assert "Waiting. It lacks 06:00." in stuck and "future" in misdated and over.startswith("OVER")
    assert len(tables_of(page_of(stage(CYCLONE, results)))) == 1  # computed years ago: all have ended


def test_a_line_breaks_at_a_gap_and_at_a_suspect_result(stage):
    steps = (0, 1, 2, 50, 51, 52, 53, 55, 56)
    results = [storm_result(step=step, wind=40 + step, flags=["suspect"] * (step == 52)) for step in steps]
    page = page_of(stage(CYCLONE, results))
    lines = lines_of(page)
    assert list(map(len, lines)) == [3, 2, 1, 2]
    assert all(line == sorted(set(line)) for line in lines) and lines == sorted(lines)
    assert re.findall(r">(\d+ Apr)<", page.partition("</figure>")[0]) == ["23 Apr", "21 Apr", "19 Apr"]
    apart = page_of(stage(CYCLONE, [storm_result(step=step) for step in (0, 48, 96)]))
    assert list(map(len, lines_of(apart))) == [1, 1, 1]
    short = page_of(stage(CYCLONE, [storm_result(step=step) for step in (0, 1, 3)]))
    assert list(map(len, lines_of(short))) == [2, 1]


def test_a_storm_with_an_interpolated_observation_says_which_it_waits_for(stage):
    bridged = {"flags": ["history_bridged"]}
    results = [
        *(storm_result(name, step) for name in ("LATE", "LATER", "WHOLE") for step in (0, 1)),
        *(storm_result(name, 3, **bridged) for name in ("LATE", "LATER", "YOUNG")),
        storm_result("LATER", 4, **bridged),
    ]
    (rows,) = tables_of(page_of(stage(CYCLONE, just_computed(results))))
    assert {
        row.split()[0]: re.findall("Waiting. The observation of (.*) is missing", row) for row in rows
    } == {
        "LATE": ["2021-04-17 12:00"],
        "LATER": ["2021-04-17 12:00"],
        "YOUNG": ["2021-04-17 09:00 or 2021-04-17 12:00"],
        "WHOLE": [],
    }


def test_a_flood_of_one_kind_of_problem_folds_no_other_away(stage):
    service, flood = stage(CYCLONE), [Problem("storm", f"S{n}", "It waits.", "") for n in range(20)]
    service.health = service.health._replace(problems=[*flood, Problem("quarantine", "a.npy", "Bad.", "")])
    in_view, _, folded = page_of(service).partition("<details")
    assert "a.npy" in in_view and "14 more" in folded and "S19" in folded


def test_on_board_results_show_their_interval_centre_and_bulletin(stage):
    task, start = OnboardTask.from_settings({}), datetime(2021, 4, 17, 6, 0, 7)
    outputs = {"wind_kt": 90, "wind_low_kt": 80, "wind_high_kt": 104, "eye": 1, "bulletin_age_hours": 7.5}
    context = {"lat": -12.3, "lon": -170.0, "name": "YASA"}
    times = [format_time(start + timedelta(minutes=15 * step)) for step in (*range(9), 24)]
    service = stage(
        task, [result(("SH05", time), outputs, ["estimated_calibration"], context) for time in times]
    )
    page, samples = page_of(service), samples_of(service)
    ((row,),) = tables_of(page)
    assert row.startswith("YASA (SH05) 90.0 80 to 104 +0 ")
    assert row.endswith("2021-04-17 12:00. 12.3°S 170.0°W, from the eye. Bulletin 7.5 h old.")
    assert list(map(len, lines_of(page))) == [9, 1] and page.count("<figure") == 1
    assert "<polygon" in page and '<circle class="flagged"' not in page
    assert (
        samples["kanfif_storm_wind_high_kt", "SH05"] == 104
        and ("kanfif_storm_rmw_nmi", "SH05") not in samples
    )


def test_an_invest_stays_one_storm_when_it_is_numbered_and_its_code_is_used_again(stage):
    def fix(code, hour, wind, **context):
        return result((code, f"2021-04-17T{hour:02}:00:00Z"), {"wind_kt": wind}, context=context)

    numbered = [fix("WP02", hour, 45, former="WP90") for hour in (3, 6)]
    service = stage(OnboardTask.from_settings({}), [fix("WP90", 0, 30), *numbered, fix("WP90", 5, 20)])
    ((storm, invest),) = tables_of(page_of(service))
    assert storm.startswith("WP02 45.0 +15") and invest.startswith("WP90 20.0 \u2013")


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_suspect_wind_is_not_shown_as_sound(stage, is_marked):
    service = stage(CYCLONE, [storm_result(step=0), storm_result(step=2, flags=["suspect"] * is_marked)])
    if not is_marked:
        service.health = service.health._replace(problems=[Problem("suspect", "", "The disk is full.", "")])
    samples, ((row,),) = samples_of(service), tables_of(page_of(service))
    assert samples["kanfif_storm_suspect", "SURIGAE"] == 1 and "120.2 suspect \u2013 \u2013" in row
    assert not {"kanfif_storm_wind_kt", "kanfif_storm_rmw_nmi"} & {name for name, *_ in samples}


def test_trouble_shows_on_the_page_in_the_metrics_and_in_readiness(stage):
    service = stage(CYCLONE)
    assert "No results yet" in service.ask("/").content.decode()
    assert ("kanfif_temperature_celsius",) not in samples_of(service)
    service.health = service.health._replace(
        problems=[Problem("quarantine", f"{n}.npy", "<b> failed.", "Mend it.") for n in range(9)],
        events=[Event("2021-04-17T06:05:00Z", "info", "start", "<i> started.")],
        inbox="/srv/<inbox>",
        npu_fallback=True,
        temperature_celsius=61,
        power_watts=7.5,
        counters={"reverts": 2},
    )
    page, samples = service.ask("/").content.decode(), samples_of(service)
    for text in (">degraded<", "&lt;b&gt; failed.", "cpu, in place of the NPU", "61 °C", "7.5 W"):
        assert text in page
    text = text_of(page.partition("<main>")[2])
    assert text.startswith("kanfif-edge is degraded 0.npy : <b> failed. Mend it.") and "8.npy" in text
    assert "Inbox /srv/<inbox> What to put there One .npy" in text and "06:05 info <i> started." in text
    assert "_NAME_YYYYMMDDHH.npy" in text
    assert f"http://127.0.0.1:{service.port}/v2/models/kanfif/infer" in text
    assert samples["kanfif_problems_of_kind", "quarantine"] == 9
    assert samples["kanfif_temperature_celsius",] == 61 and samples["kanfif_reverts_total",] == 2
    assert samples["kanfif_npu_fallback",] == samples["kanfif_ready",] == 1
    service.health = service.health._replace(ready=False)
    paths = ("/v2/health/live", "/v2/health/ready", "/v2/models/kanfif/ready")
    assert [service.ask(path).status for path in paths] == [200, 503, 503]
    assert ">not ready<" in service.ask("/").content.decode()


def test_a_real_daemon_shows_its_npu_and_its_synthetic_model(start_daemon, cyclone_bundle, storm, tmp_path):
    board = Board(tmp_path / "board")
    daemon = start_daemon(board.build(cyclone_bundle), device="npu", env=board.env)
    daemon.deliver(storm[:3])
    daemon.wait_for_results(1)
    daemon.wait_for(lambda: daemon.metric("temperature_celsius") == 51)
    with build_opener(ProxyHandler({})).open(daemon.url) as response:
        page = response.read().decode()
    for text in ("Device npu", "temperature 51 °C", "power 8.2 W", "Model kanfif", f"Inbox {daemon.inbox}"):
        assert text in text_of(page)
    assert "trained on synthetic data" in tables_of(page)[0][0] and "from a synthetic model" in page
    assert (
        daemon.metric("synthetic") == daemon.metric('storm_flag{flag="synthetic_model",storm="ALPHA"}') == 1
    )


def test_metrics_count_responses_and_keep_names_as_text(stage):
    service = stage(CYCLONE, RESULTS)
    service.ask("/absent")
    samples = samples_of(service)
    assert samples["kanfif_http_responses_total", "404"] == 1
    assert (
        samples["kanfif_storm_wind_kt", "SURIGAE"] == 90 and samples["kanfif_storm_suspect", "SURIGAE"] == 0
    )
    assert samples["kanfif_storm_suspect", HOSTILE] == 1
    assert samples["kanfif_storm_time_seconds", "SURIGAE"] == 1618671600


def test_a_tornado_row_gives_its_probability_beside_the_threshold(stage):
    alert = result(
        ("<a>.nc", "KOAX", "2013-10-04T23:59:59Z"), {"probability": 0.75, "alert": 1.0}, ["no_VEL"]
    )
    older = alert._replace(key=("b.nc", *alert.key[1:]), model_hash="f" * 64, flags=())
    assert tables_of(page_of(stage(TornadoTask(threshold=0.6), [older, alert]))) == [
        [
            "KOAX 0.750 0.600 yes Velocity is missing at every gate. 2013-10-04 23:59, <a>.nc",
            "KOAX 0.750 \u2013 yes 2013-10-04 23:59, b.nc",
        ]
    ]


def test_other_tasks_get_a_table(stage):
    service = stage(results=[result(("<a>.npy", "0"), {"output": [0.5, 2]}, ["x_beyond_fp16"])])
    assert tables_of(page_of(service)) == [["<a>.npy, 0 0.5, 2 x is too large for FP16."]]
    assert samples_of(service)["kanfif_ready",] == 1
