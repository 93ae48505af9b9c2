"""Writes an archive of everything that a release stores, and of the numbers that it gives.

Run it once for a release that raises a format's version, in a checkout of that release:

    PYTHONPATH=. python make.py version1.tar.xz

Never write an archive again: its worth is that the old code made it. All of its inputs are generated.
"""

import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import kanfif_edge
from kanfif_edge.datasets import synth
from kanfif_edge.datasets.tornado import synth as radar
from kanfif_edge.nets.kan.spline import SplineLayer
from tests.daemons import Daemon
from tests.models import SMALL
from tests.support import run_cli

RECIPE = """format_version = 1
task = "cyclone"

[training]
epochs = 2
batch_size = 4

[network.widths]
""" + "".join(f"{name} = {min(width, 4)}\n" for name, width in SMALL.model_dump().items())

TORNADO_RECIPE = """format_version = 1
task = "tornado"

[network]
scale = 0.05
hidden = [4, 4]

[training]
batch_size = 4
"""


def blocks(array, size, axes):
    """Coarse images compress."""
    for axis in axes:
        array = array.take(np.arange(array.shape[axis]) // size * size, axis)
    return array


def run(*arguments, keep=None):
    result = run_cli(*arguments)
    assert result.returncode == 0, result.stderr
    if keep:
        Path("expected", keep).write_text(result.stdout)


def make_cyclones():
    scaled = synth.scaled
    with mock.patch.object(synth, "scaled", lambda *given: blocks(scaled(*given), 26, (1, 2))):
        synth.synthesize(Path("dataset"), (), 5, 8)
    Path("recipe.toml").write_text(RECIPE)
    run("train", "recipe.toml", "--data", "dataset", "-o", "run", "--device", "cpu")
    run("convert", "run/best.pth", "-o", "bundle", "--data", "dataset/test")
    run("parity", "run/best.pth", "--record", "reference.npz", "--data", "dataset/test", "--device", "cpu")
    run("predict", "bundle", "dataset/test", "--device", "cpu", keep="predict.csv")
    run("dataset", "check", "dataset", "--json", keep="dataset.json")


def make_tensors():
    torch.manual_seed(0)
    rows = np.random.default_rng(0).uniform(-1, 1, (8, 3)).astype(np.float32)
    np.save("rows.npy", rows)
    kanfif_edge.convert(SplineLayer(3, 2), "tensor-bundle", example_inputs={"x": rows})
    run("predict", "tensor-bundle", "rows.npy", "--device", "cpu", keep="tensor.csv")


def make_tornadoes():
    draw = radar.draw_frame

    def coarse(*given):
        return {name: blocks(a, 60, (0, 1)) if a.ndim > 2 else a for name, a in draw(*given).items()}

    with mock.patch.object(radar, "draw_frame", coarse):
        radar.synthesize(Path("scenes"), 12)
    Path("tiny.toml").write_text(TORNADO_RECIPE)
    choices = ["--optimizers", "adam", "--pipelines", "v1", "--epochs", 1, "--device", "cpu"]
    run("sweep", "tiny.toml", "--data", "scenes", "-o", "sweep", *choices, keep="sweep.txt")
    run("convert", "sweep/v1/tiny-adam/best.pth", "-o", "tornado-bundle", "--data", "scenes/test")
    run("predict", "tornado-bundle", "scenes/test", "--device", "cpu", keep="tornado.csv")


def serve(bundle, state, files, results):
    daemon = Daemon(Path(bundle).absolute(), Path(state).absolute())
    try:
        daemon.wait_until_ready().deliver(files)
        daemon.wait_for_empty_inbox()
        assert len(daemon.results()) == results
        assert daemon.stop() == 0
    finally:
        daemon.kill()
    Path(state, "ballast").unlink()  # random bytes, which the daemon lays again
    for log in Path().glob("serve-*"):
        log.unlink()


def make_states():
    """The storm's sixth observation is held back, so that the last two wait for it."""
    storm = sorted(Path("dataset/test").glob("*.npy"), key=lambda path: path.stem[-10:])
    Path("junk.npy").write_bytes(b"This is no array.")
    serve("bundle", "state", [*storm[:5], *storm[6:], Path("junk.npy")], 3)
    Path("junk.npy").unlink()
    shutil.copy(storm[5], "expected")
    serve("tornado-bundle", "tornado-state", Path("scenes/test").rglob("*.nc"), 3)
    for state, name in (("state", "cyclone"), ("tornado-state", "tornado")):
        run("results", "--state", state, "--format", "ccsds", "-o", f"{name}.ccsds")
        run("results", "--state", state, "--format", "jsonl", keep=f"{name}-results.jsonl")
        run("decode", f"{name}.ccsds", "--format", "jsonl", keep=f"{name}-decoded.jsonl")
    run("results", "--state", "state", "--ack", "1-2")


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("expected").mkdir()
        for make in (make_cyclones, make_tensors, make_tornadoes, make_states):
            make()
        with tarfile.open(archive, "x:xz", preset=9) as tar:
            for path in sorted(Path().iterdir()):
                tar.add(path, filter=anonymous)
