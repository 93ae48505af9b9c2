"""Tables and pictures in the inbox of a user's own model."""

import numpy as np
import torch
from PIL import Image

import kanfif_edge


def test_a_table_and_a_picture_of_the_same_numbers_give_the_same_result(start_daemon, tmp_path):
    torch.manual_seed(0)
    module, options = torch.nn.Linear(4, 2), {"columns": "a,b,c,d", "pixels": "0..1", "picture_shape": "2,2"}
    bundle = kanfif_edge.convert(module, tmp_path / "b", example_inputs={"x": torch.rand(200, 4)}, **options)
    daemon = start_daemon(bundle.path)
    (daemon.inbox / "a.csv").write_bytes(b"D;C;B;A\r\n0,8;0,6;0,4;0,2\r\n")
    (daemon.inbox / "bad.csv").write_text("a,b,c\n1,2,3\n")
    Image.fromarray(np.uint8([[51, 102], [153, 204]])).save(daemon.inbox / "b.png")
    daemon.wait_for_empty_inbox()
    expected = module(torch.tensor([[0.2, 0.4, 0.6, 0.8]] * 2)).detach()
    np.testing.assert_allclose([result.outputs["output"] for result in daemon.results()], expected, atol=1e-5)
    assert "no column called d" in daemon.quarantined()["bad.csv"]
