"""The README's commands work, and the manual's links and each command's help are in order."""

import inspect
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.models import OptionInfo

from kanfif_edge.cli import COMMANDS, build_app
from kanfif_edge.tasks.cyclone.vortex import draw_bands
from tests.commands import invoke
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readmes_commands_run(tmp_path):
    kelvin = draw_bands(100, 20, np.random.default_rng(0))[2]
    Image.fromarray(((310 - kelvin) / 130 * 255).astype(np.uint8)).save(tmp_path / "storm.png")
    script = ["set -e"]
    for language, code in re.findall(r"```(\w*)\n(.*?)```", PAGES[0].read_text(), re.DOTALL):
        # A block with no language sets up the checkout, or needs a board.
        script.append({"sh": code, "python": f"python - <<'END'\n{code}END", "": ""}[language])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with subprocess.Popen(
        ["bash", "-c", "\n".join(script)],
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            output, _ = shell.communicate(timeout=240)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, output
    low, wind, high = map(float, re.search(r"MINE,[^,]*,(.*?),(.*?),(.*?),", output).group(2, 1, 3))
    assert 50 < low < wind < high < 170
    assert len(re.findall(r"^WP, 80, ", output, re.MULTILINE)) == 6, output
    assert len((tmp_path / "winds.csv").read_text().splitlines()) > 1
    assert "synthetic" in (tmp_path / "report.html").read_text().lower()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    "command",
    [*COMMANDS, "dataset synth", "dataset build", "dataset check", "dataset crop", "dataset upgrade"],
)
def test_each_commands_help_has_an_example(command):
    assert f"Example: kanfif-edge {command}" in " ".join(invoke(*command.split(), "--help").stdout.split())


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kanfif_edge", "--help"]
    imported = re.findall(
        r"\| +(\w+)$", subprocess.run(command, capture_output=True, text=True).stderr, re.MULTILINE
    )
    assert "typer" in imported and not {"numpy", "pydantic", "rich", "torch"} & set(imported)


def test_an_option_whose_metavar_is_its_name_spells_its_flag():
    """Some releases of typer would otherwise call it --DATA."""
    app = build_app()
    commands = [*app.registered_commands]
    commands += [each for group in app.registered_groups for each in group.typer_instance.registered_commands]
    unspelled = [
        f"{command.callback.__module__}: {name}"
        for command in commands
        for name, parameter in inspect.signature(command.callback).parameters.items()
        if isinstance(option := parameter.default, OptionInfo)
        and (option.metavar or "").lower() == name
        and not option.param_decls
    ]
    assert not unspelled
