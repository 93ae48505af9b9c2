import numpy as np
import pytest
import torch

import kanfif_edge
from kanfif_edge.daemon.journal import Journal
from kanfif_edge.datasets.tornado.synth import write_scene
from tests.support import run_cli
from tests.tornado import save_small_tornado


def test_a_generic_models_inbox_gives_a_result_for_each_row(start_daemon, cyclone_bundle, tmp_path):
    torch.manual_seed(0)
    module, x = torch.nn.Linear(3, 2), torch.randn(9, 3)
    bundle = kanfif_edge.convert(module, tmp_path / "bundle", example_inputs={"x": x}).path
    daemon = start_daemon(bundle, config={"inbox.max_rows": 5})
    np.save(daemon.inbox / "a.npy", x[:4])
    np.savez(daemon.inbox / "b.npz", x=x[4:])
    np.save(daemon.inbox / "long.npy", x)
    np.save(daemon.inbox / "wide.npy", np.ones((2, 4)))
    daemon.wait_for_empty_inbox()
    results = daemon.results()
    assert [result.key for result in results[3:5]] == [("a.npy", "3"), ("b.npz", "0")]
    np.testing.assert_allclose(
        [result.outputs["output"] for result in results], module(x).detach(), atol=1e-5
    )
    assert "over the limit of 5" in daemon.quarantined()["long.npy"]
    assert "shape (2, 4)" in daemon.quarantined()["wide.npy"]

    np.save(daemon.inbox / "a.npy", x[:4])
    daemon.wait_for_empty_inbox()
    assert daemon.results() == results
    np.save(daemon.inbox / "a.npy", x[5:8])
    daemon.wait_for_empty_inbox()
    *revised, surplus = daemon.results("a.npy")
    np.testing.assert_allclose(
        [each.outputs["output"] for each in revised], module(x[5:8]).detach(), atol=1e-5
    )
    assert all("revised" in result.flags for result in revised)
    assert "withdrawn" in surplus.flags
    kept = daemon.results("a.npy~1")
    assert [(each.outputs, each.flags) for each in kept] == [
        (r.outputs, ("superseded",)) for r in results[:4]
    ]
    with Journal(daemon.state, "rw") as journal:
        journal.acknowledge(journal.last_sequence)
    count = len(daemon.results())
    np.save(daemon.inbox / "a.npy", x[:2])
    daemon.wait_for_empty_inbox()
    assert len(daemon.results()) == count  # the ground has what this one replaces

    refused = run_cli("update", cyclone_bundle, "--state", daemon.state)
    assert (refused.returncode, "the task cyclone" in refused.stderr) == (2, True)
    daemon.stop()
    refused = run_cli("serve", cyclone_bundle, "--state", daemon.state, "--port", 0)
    assert (refused.returncode, "a state folder of its own" in refused.stderr) == (2, True)


def test_a_tornado_detectors_inbox_gives_a_probability_and_an_alert(start_daemon, tmp_path):
    bundle = kanfif_edge.convert(save_small_tornado(tmp_path / "small.pth"), tmp_path / "bundle").path
    scenes = [write_scene(tmp_path / f"{seed}.nc", bool(seed), seed) for seed in (0, 1)]
    daemon = start_daemon(bundle, config={"inbox.patience_seconds": 0.5})
    (daemon.inbox / "cut.nc").write_bytes(scenes[0].read_bytes()[:5000])
    daemon.deliver(scenes)
    daemon.wait_for_empty_inbox()
    with kanfif_edge.load(bundle, "cpu") as model:
        for result, item in zip(daemon.results(), model.task.scan(tmp_path).entries, strict=True):
            expected = {name: values[0] for name, values in model.predict(**item.read()).items()}
            assert (result.key, result.outputs) == (item.key, pytest.approx(expected, abs=1e-4))
            assert set(result.outputs) == {"probability", "alert"}
    assert "cut short" in daemon.quarantined()["cut.nc"]
