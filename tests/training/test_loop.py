import csv
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

from kanfif_edge import CheckError, DeviceError, InputError
from kanfif_edge.datasets.synth import synthesize
from kanfif_edge.training.cyclone import CycloneFamily
from kanfif_edge.training.loop import train


def load(path):
    return torch.load(path, weights_only=True)


def assert_same_run(folder, other):
    assert (folder / "history.csv").read_text() == (other / "history.csv").read_text()
    for name in ("best.pth", "last.pth"):
        one, two = load(folder / name), load(other / name)
        torch.testing.assert_close(one["model_state_dict"], two["model_state_dict"], atol=0, rtol=0)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_leaves_the_authors_checkpoint_and_its_curves(small_run):
    folder = small_run.best.parent
    best, last = load(small_run.best), load(folder / "last.pth")
    assert {"epoch", "model_state_dict", "optimizer_state_dict", "scheduler_state_dict"} <= best.keys()
    assert best["valid_losses"][-1] == min(last["valid_losses"])
    with (folder / "history.csv").open() as stream:
        assert [float(row["train_loss"]) for row in csv.DictReader(stream)] == last["train_losses"]
    assert (folder / "loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "own_state"),
    [
        ("sgd", {"momentum_buffer"}),
        ("Adam", {"exp_avg", "exp_avg_sq"}),
        ("RMSprop", {"square_avg"}),
        ("adagrad", {"sum"}),
        ("lion", {"exp_avg"}),
    ],
)
def test_each_optimizer_lowers_the_loss_and_resumes_exactly(name, own_state, small_recipe, storms, tmp_path):
    recipe = small_recipe.with_training(
        optimizer=name, learning_rate=0.02 if name == "sgd" else 0.002, epochs=3
    )
    history = train(recipe, storms, tmp_path / "whole").history
    assert history[-1]["train_loss"] < 0.95 * history[0]["train_loss"]
    assert (
        load(tmp_path / "whole/last.pth")["optimizer_state_dict"]["state"][0].keys() - {"step"} == own_state
    )
    train(recipe.with_training(epochs=1), storms, tmp_path / "parts")
    train(recipe, storms, tmp_path / "parts")
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_the_seed_decides_the_run_and_workers_do_not(small_run, small_recipe, storms, tmp_path):
    recipe = small_recipe.with_training(epochs=1)
    assert train(recipe, storms, tmp_path / "a", "cpu", workers=1).history == small_run.history[:1]
    assert train(recipe.with_training(seed=1), storms, tmp_path / "b", "cpu").history != small_run.history[:1]


def test_stagnation_halves_the_rate_after_five_epochs_and_stops_after_ten(
    small_recipe, storms, tmp_path, monkeypatch
):
    monkeypatch.setattr(CycloneFamily, "loss", lambda self, outputs, targets: 1 + 0 * outputs.sum())
    outcome = train(small_recipe.with_training(epochs=200, decay_after=5, batch_size=128), storms, tmp_path)
    assert [row["learning_rate"] for row in outcome.history] == [0.005] * 6 + [0.0025] * 5
    assert load(outcome.best)["epoch"] == 1


def test_a_killed_run_resumes_exactly(small_recipe_file, small_recipe, storms, tmp_path):
    killed, recipe = tmp_path / "killed", small_recipe.with_training(epochs=1000)
    arguments = ["train", small_recipe_file, "--data", storms, "-o", killed, "--epochs", "1000"]
    # The number of threads changes the order of sums, so the child must have ours.
    start = "import torch; from kanfif_edge.cli import main; "
    start += f"torch.set_num_threads({torch.get_num_threads()}); main()"
    with subprocess.Popen([sys.executable, "-c", start, *arguments, "--device", "cpu"]) as process:
        deadline = time.monotonic() + 240
        while not (killed / "last.pth").exists() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(InputError, match="Another run is training"):
                train(recipe, storms, killed)
        finally:
            process.kill()
    recipe = recipe.with_training(epochs=load(killed / "last.pth")["epoch"] + 3)
    train(recipe, storms, killed, "cpu")
    train(recipe, storms, tmp_path / "whole", "cpu")
    assert_same_run(killed, tmp_path / "whole")
    assert contents(killed).keys() == contents(tmp_path / "whole").keys()


def test_a_kill_between_the_two_checkpoints_is_made_good(small_recipe, storms, tmp_path):
    recipe = small_recipe.with_training(epochs=1)
    train(recipe, storms, tmp_path)
    whole = contents(tmp_path)
    (tmp_path / "best.pth").rename(tmp_path / ".best.pth.0123abcd.draft")
    train(recipe, storms, tmp_path)
    assert contents(tmp_path) == whole


# Exit handlers run in reverse order, so this one follows the product's.
COUNTING_THREADS = """
import atexit, pathlib, runpy

@atexit.register
def report():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    print(f"gloo threads at exit: {sum('gloo_runloop' in name for name in names)}.")

runpy.run_module("kanfif_edge", run_name="__main__")
"""


def test_two_ranks_under_torchrun_take_one_processs_steps(small_run, small_recipe_file, storms, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    arguments = ["train", small_recipe_file, "--data", storms, "-o", tmp_path, "--device", "cpu"]
    result = subprocess.run(
        [sys.executable, *launcher, "--no-python", sys.executable, "-c", COUNTING_THREADS, *arguments],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("gloo threads at exit: 0.") == 2  # one that lingers may abort its process
    assert result.stderr.count("in 2 processes") == result.stderr.count("epoch 4/4") == 1
    ours, alone = load(tmp_path / "last.pth"), load(small_run.best.with_name("last.pth"))
    for key in ("train_losses", "valid_losses"):
        assert ours[key] == pytest.approx(alone[key], rel=1e-3)
    assert ours["model_state_dict"].keys() == alone["model_state_dict"].keys()


def test_another_runs_files_are_never_touched(small_run, small_recipe, storms, tmp_path):
    folder = shutil.copytree(small_run.best.parent, tmp_path / "run")
    before = contents(folder)
    with pytest.raises(InputError, match=r"training\.optimizer was adam, and is now sgd"):
        train(small_recipe.with_training(optimizer="sgd"), storms, folder)
    synthesize(tmp_path / "other", count=7, steps=5, seed=1)
    with pytest.raises(InputError, match="other data"):
        train(small_recipe, tmp_path / "other", folder)
    assert contents(folder) == before
    (folder / "last.pth").unlink()
    with pytest.raises(InputError, match="no run to resume"):
        train(small_recipe, storms, folder)
    assert (folder / "best.pth").read_bytes() == before["best.pth"]


def test_divergence_stops_the_run_and_saves_nothing_of_it(small_recipe, storms, tmp_path):
    with pytest.raises(CheckError, match="diverged in epoch 1"):
        train(small_recipe.with_training(optimizer="sgd", learning_rate=1e30), storms, tmp_path)
    assert not contents(tmp_path)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_named_device_never_falls_back(small_recipe, storms, tmp_path):
    with pytest.raises(DeviceError, match="0 CUDA devices"):
        train(small_recipe, storms, tmp_path, "cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_follows_the_cpu(small_run, small_recipe, storms, tmp_path):
    first = train(small_recipe, storms, tmp_path, "cuda").history[0]
    assert first == pytest.approx(small_run.history[0], rel=0.02)
