"""Every flag has words."""

import re

from kanfif_edge.report.flags import in_words
from kanfif_edge.scans import views
from kanfif_edge.tasks.cyclone import history, quality
from tests.support import ROOT


def test_every_flag_in_the_code_and_the_manuals_tables_has_words():
    manual = "\n\n".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    tables = "".join(re.findall(r"^\| Flag \| Meaning.*?\n\n", manual, re.DOTALL | re.MULTILINE))
    documented = set(re.findall(r"^\| `(\w+)`", tables, re.MULTILINE))
    assert {"synthetic_model", "near_limb"} <= documented
    flags = {*documented, *views.FLAGS, *history.FLAGS, *quality.FLAGS}
    assert not [flag for flag in flags if in_words(flag) == flag.replace("_", " ")]
