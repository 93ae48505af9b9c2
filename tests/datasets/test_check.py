import json
import shutil
from datetime import datetime

import numpy as np
import pytest

from kanfif_edge.datasets.kinds import check_dataset
from tests.support import run_cli, write_storm


@pytest.fixture
def alpha(tmp_path):
    """The training storm's files, beside a test storm that has its name six years later."""
    write_storm(tmp_path / "test", "ALPHA", 3, datetime(2021, 8, 1), seed=1)
    return write_storm(tmp_path / "train", "ALPHA", 8, datetime(2015, 8, 1))


def test_counts_ranges_and_gaps(tmp_path, alpha):
    alpha[3].unlink()
    alpha[4].unlink()
    found = check_dataset(tmp_path)
    assert not found.problems
    train = found.summary["splits"]["train"]
    assert [train[count] for count in ("samples", "windows", "storms", "years")] == [6, 2, 1, "2015"]
    assert (train["ranges"]["pressure"], train["ranges"]["wind_kt"]) == ([976, 990], [50, 64])
    gap = {"split": "train", "storm": "ALPHA", "after": "2015-08-01T06:00:00Z", "missing": 2}
    assert found.summary["gaps"] == [gap]
    assert "kelvin limits are unknown" in found.as_text()


def test_bad_files_are_named_and_fail_the_command(tmp_path, alpha):
    image = np.load(alpha[0])
    alpha[3].write_bytes(alpha[3].read_bytes()[:999])
    np.save(alpha[4], np.where(image > 0.5, np.nan, image))
    np.save(alpha[5], image * 255)
    np.save(alpha[6], image * 0)
    np.save(alpha[7], image[:4])
    np.save(tmp_path / "train/copy\x1b.npy", image)
    shutil.copy(alpha[0], alpha[0].with_name("9" + alpha[0].name[2:]))
    result = run_cli("dataset", "check", tmp_path, "--json")
    assert result.returncode == 1 and "\x1b" not in result.stderr
    faults = json.loads(result.stdout)["bad_files"]
    causes = ["cut short", "NaN", "0..255", "flat", "shape", "same storm and time", "does not follow"]
    assert [cause in fault for cause, fault in zip(causes, faults, strict=True)] == [True] * len(causes)


@pytest.mark.parametrize(
    ("name", "start", "seed"),
    [
        ("ALPHA", datetime(2015, 8, 3), 2),
        ("RENAMED", datetime(2015, 8, 1), 2),
        ("COPY", datetime(2018, 1, 1), 0),
    ],
)
def test_leaks_by_name_by_place_and_by_image(tmp_path, alpha, name, start, seed):
    write_storm(tmp_path / "val", name, 3, start, seed)
    found = check_dataset(tmp_path)
    (leak,) = found.problems
    assert found.summary["leaks"] == [leak]
    assert "ALPHA (2015-08) in train" in leak and f"{name} ({start:%Y-%m}) in val" in leak


@pytest.mark.parametrize(("wind", "unit"), [(25.7, "m/s"), (93.0, "km/h")])
def test_a_wind_that_fits_its_category_only_in_other_units_is_named(tmp_path, alpha, wind, unit):
    alpha[0].rename(alpha[0].with_name(alpha[0].name.replace("_50.0_", f"_{wind}_")))
    (problem,) = check_dataset(tmp_path).problems
    assert f"only in {unit}" in problem


def test_the_reference_samples_are_sound(shared):
    found = check_dataset(shared / "kanfif/samples")
    assert not found.problems
    assert [found.summary["splits"]["all"][count] for count in ("samples", "windows", "storms")] == [
        23,
        19,
        2,
    ]
