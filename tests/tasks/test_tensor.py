"""Files and arrays for users' own models."""

import numpy as np
import pytest

from kanfif_edge import InputError
from kanfif_edge.tasks.tensor.task import TensorTask

TASK = TensorTask({"x": (3,)}, {"output": (1,)})
X = np.arange(6.0).reshape(2, 3)


def read(path, task=TASK):
    (item,) = task.scan(path).entries
    return item.read()


def test_every_way_of_saving_gives_the_same_inputs(tmp_path):
    np.save(tmp_path / "a.npy", X.astype(">f2"))
    np.savez(tmp_path / "b.npz", X)
    np.savez_compressed(tmp_path / "c.npz", y=X + 1, x=X)
    np.save(tmp_path / "one.npy", X[0])
    assert [item.read()["x"].tolist() for item in TASK.scan(tmp_path).entries] == [X.tolist()] * 3 + [
        [[0, 1, 2]]
    ]


def test_several_inputs_keep_their_order_through_storage(tmp_path):
    task = TensorTask({"z": (3,), "a": ()}, {"output": ()}).record().restore()
    np.savez(tmp_path / "both.npz", a=X[:, 0], z=X)
    assert [feed.shape for feed in task.encode(read(tmp_path / "both.npz", task))[0]] == [(2, 3), (2,)]
    np.save(tmp_path / "one.npy", X)
    with pytest.raises(InputError, match="npz"):
        read(tmp_path / "one.npy", task)


def test_what_the_chip_cannot_hold_is_flagged_and_nan_is_refused():
    _, flags = TASK.encode({"x": [[1e30, 0, 0], [6e4, 6e4, 6e4]]})
    result = TASK.decode([np.float32([[1], [np.nan]])], flags)
    assert result.flags == [("x_beyond_fp16",), ("output_not_finite",)]
    with pytest.raises(InputError, match="NaN"):
        TASK.encode({"x": [[np.nan, 0, 0]]})


@pytest.mark.parametrize("stop", [0x7C00, 0x7C01, 0x10000], ids=["positive", "infinite", "any"])
def test_every_float16_is_taken_at_its_value(stop):
    halves = np.arange(stop, dtype=np.uint16).view(np.float16).repeat(2).reshape(-1, 2).copy("F")[::-1]
    (taken,) = TensorTask({"x": (2,)}, {"y": ()}).checked({"x": halves})
    assert taken.flags.c_contiguous and taken.dtype == np.float32
    np.testing.assert_array_equal(taken, halves.astype(np.float32))
