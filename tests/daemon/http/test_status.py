"""The status page, in headless Chromium where there is one, and the metrics."""

import os
import re
import shutil
import subprocess
from html import unescape

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kanfif_edge.tasks.tornado.task import TornadoTask
from tests.journals import CYCLONE, result, storm_result

HOSTILE = '</h3><script>document.title="run"</script><img src=x>"} 1\\ 台风'
RESULTS = [
    storm_result(step=-20_000, wind=5),  # a namesake, years earlier
    *(storm_result(step=step, wind=60 + 10 * step, rmw=40 - step) for step in (2, 0, 3, 1)),
    storm_result(HOSTILE, step=-1, flags=["suspect"]),
    storm_result("two\nlines\udcff", step=-2, wind=float("nan")),
]


def in_chromium(url, profile):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    command = [browser, *flags.split(), only_loopback, f"--user-data-dir={profile}", url]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, check=True).stdout


def samples_of(service):
    families = text_string_to_metric_families(service.ask("/metrics").content.decode())
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_the_page_in_a_browser_charts_each_storm_and_fetches_nothing(stage, tmp_path):
    service = stage(CYCLONE, RESULTS, token="open-sesame")
    page = in_chromium(f"http://anyone:open-sesame@127.0.0.1:{service.port}/", tmp_path)
    names = list(map(unescape, re.findall("<h3>(.*?)</h3>", page)))
    assert names == ["SURIGAE", HOSTILE, "two\\nlines\\udcff"]
    assert "<title>kanfif-edge status</title>" in page and ">healthy<" in page
    assert not re.search(r"<(script|img|iframe)|url\(|https?://", page)
    assert "Wind <b>90.0 kt</b>, RMW <b>37.0 nmi</b> at 2021-04-17 15:00" in page
    wind, rmw = (
        [float(point.split(",")[1]) for point in line.split()]
        for line in re.findall('points="(.*?)"', page)[:2]
    )
    assert len(wind) == 4 and wind == sorted(wind, reverse=True) and rmw == sorted(rmw) and wind[0] > wind[3]
    assert page.count('<circle class="suspect"') == 2


def test_trouble_shows_on_the_page_in_the_metrics_and_in_readiness(stage):
    service = stage(CYCLONE)
    assert "No results yet" in service.ask("/").content.decode()
    assert ("kanfif_temperature_celsius",) not in samples_of(service)
    service.health = service.health._replace(
        problems=["<b> failed."],
        npu_fallback=True,
        temperature_celsius=61,
        power_watts=7.5,
        counters={"reverts": 2},
    )
    page, samples = service.ask("/").content.decode(), samples_of(service)
    for text in (">degraded<", "&lt;b&gt; failed.", "cpu, in place of the NPU", "61 °C", "7.5 W"):
        assert text in page
    assert samples["kanfif_temperature_celsius",] == 61 and samples["kanfif_reverts_total",] == 2
    assert samples["kanfif_npu_fallback",] == samples["kanfif_ready",] == 1
    service.health = service.health._replace(ready=False)
    paths = ("/v2/health/live", "/v2/health/ready", "/v2/models/kanfif/ready")
    assert [service.ask(path).status for path in paths] == [200, 503, 503]
    assert ">not ready<" in service.ask("/").content.decode()


def test_metrics_count_responses_and_keep_names_as_text(stage):
    service = stage(CYCLONE, RESULTS)
    service.ask("/absent")
    samples = samples_of(service)
    assert samples["kanfif_http_responses_total", "404"] == 1
    assert (
        samples["kanfif_storm_wind_kt", "SURIGAE"] == 90 and samples["kanfif_storm_rmw_nmi", HOSTILE] == 15.5
    )
    assert samples["kanfif_storm_time_seconds", "SURIGAE"] == 1618671600


def test_other_tasks_get_a_table(stage):
    alert = result(("<a>.nc", "KOAX", "2013-10-04T23:59:59Z"), {"probability": 0.75, "alert": 1.0})
    service = stage(TornadoTask(), [alert])
    assert '<tr class="bad"><td>&lt;a&gt;.nc</td><td>KOAX</td>' in service.ask("/").content.decode()
    assert samples_of(service)["kanfif_ready",] == 1
