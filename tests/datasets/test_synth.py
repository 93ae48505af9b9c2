import numpy as np
import pytest

from kanfif_edge.datasets.splits import read_splits
from kanfif_edge.datasets.synth import synthesize
from kanfif_edge.errors import InputError
from kanfif_edge.tasks.cyclone.observation import parse_name
from kanfif_edge.tasks.cyclone.vortex import SYNTHETIC_KELVIN, Vortex, draw_bands
from tests.datasets.track_files import deck_line, write_lines
from tests.support import run_cli


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_the_default_is_a_sound_marked_dataset(tmp_path):
    assert run_cli("dataset", "synth", "-o", tmp_path).returncode == 0
    splits = read_splits(tmp_path)
    assert [len(items) for items in splits[:3]] == [252, 42, 42]
    assert splits.description.synthetic
    result = run_cli("dataset", "check", tmp_path)
    assert result.returncode == 0 and "SYNTHETIC" in result.stdout


def test_the_seed_decides_everything(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        synthesize(tmp_path / name, count=3, steps=3, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_given_tracks_are_followed_and_each_frame_carries_into_the_next_sample(tmp_path):
    deck = write_lines(tmp_path / "b.dat", [deck_line(0, wind=40), deck_line(6, wind=60)])
    assert synthesize(tmp_path / "data", [deck]) == {"train": 3}
    paths = sorted(tmp_path.glob("data/train/*"), key=lambda path: parse_name(path.name).time)
    assert [parse_name(path.name).labels["wind_kt"] for path in paths] == [40, 50, 60]
    first, second, _ = map(np.load, paths)
    assert first.dtype == np.float16 and (first[4:] == second[:4]).all() and (first[4:] != first[:4]).any()
    assert 280 < first[6].max() < 300  # the clear sea


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        synthesize(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_the_current_folder_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="current folder"):
        synthesize(tmp_path)


def test_pictures_tell_wind_and_rmw_but_not_exactly():
    rng = np.random.default_rng(0)
    winds, rmws = rng.uniform(30, 160, 300), rng.uniform(8, 50, 300)
    pictures = np.array([draw_bands(*storm, rng) for storm in zip(winds, rmws)])
    low, high = np.array(SYNTHETIC_KELVIN).T
    assert (pictures.min((0, 2, 3)) >= low).all() and (pictures.max((0, 2, 3)) <= high).all()
    rings = np.hypot(*np.meshgrid(*[np.arange(156) - 77.5] * 2)).astype(int)
    profiles = np.stack([pictures[:, 2, rings == ring].mean(1) for ring in range(40)], 1)
    coldest = -profiles.min(1)
    assert 2 < np.std(np.polyval(np.polyfit(coldest, winds, 1), coldest) - winds) < 7
    assert 0.8 < np.corrcoef(profiles.argmin(1), rmws)[0, 1] < 0.98


def test_a_storm_resembles_its_last_frame_more_than_another_storm():
    one, other = (Vortex(np.random.default_rng(seed)) for seed in (0, 1))
    first = one.draw(80, 20)
    assert 0 < abs(one.draw(80, 20) - first).mean() < 0.75 * abs(other.draw(80, 20) - first).mean()
