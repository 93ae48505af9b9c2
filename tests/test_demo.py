import numpy as np
import pytest

from kanfif_edge import InputError
from kanfif_edge.demo import run_demo
from tests.support import run_cli


def test_the_demo_learns_says_it_is_synthetic_and_leaves_nothing(tmp_path):
    result = run_cli("demo", cwd=tmp_path, env={"TMPDIR": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert "data is synthetic" in result.stdout
    rows = np.array([line.split()[2:] for line in result.stdout.splitlines() if " SYNTH0" in line], float)
    wind, true_wind = rows.T[:2]
    assert np.abs(wind - true_wind).mean() < 0.7 * np.abs(true_wind - true_wind.mean()).mean()
    fixes = [line.split() for line in result.stdout.splitlines() if line.lstrip().startswith("WP80")]
    places = np.array([fix[-4:] for fix in fixes], float)
    assert [fix[2] for fix in fixes] == ["eye"] * 6 and np.abs(places[:, :2] - places[:, 2:]).max() < 0.05
    assert not list(tmp_path.iterdir())


def test_the_demo_keeps_out_of_a_folder_in_use(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="not empty"):
        run_demo(tmp_path)
