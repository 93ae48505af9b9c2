"""Converting ONNX files, .pt2 files, and checkpoints with their classes."""

import io
import json
import pickle
import zipfile
from contextlib import nullcontext

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import kanfif_edge
from kanfif_edge.compiler.lowering import lower
from kanfif_edge.compiler.rewrites.target import CPU, Target
from kanfif_edge.compiler.sources import Description, open_source
from kanfif_edge.nets.state import read_checkpoint
from tests.commands import invoke
from tests.compiler.graphs import run_graph, save_graph
from tests.pasted import Calls, KANLinear, Stack, save_onnx


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def predicted(path, device="cpu", **inputs):
    with kanfif_edge.load(path, device=device) as model:
        return model.predict(**inputs)


def test_an_onnx_file_converts_with_its_recursion_lowered(tmp_path):
    module, x = nn.Sequential(nn.Linear(3, 3), KANLinear(3, 2)), torch.randn(40, 3)
    path = save_onnx(module, x[:1], tmp_path / "m.onnx", any_batch=False, opset_version=11)
    assert invoke("convert", path, "-o", tmp_path / "out", "--batch", 4).returncode == 0
    name = onnx.load(path).graph.input[0].name
    for device, within in [("cpu", 1e-5), ("sim", 1e-2)]:
        (actual,) = predicted(tmp_path / "out", device, **{name: x.numpy()}).values()
        np.testing.assert_allclose(actual, module(x).detach(), atol=within)
    for file in ("model.onnx", "model.cpu.onnx"):
        graph = onnx.load(tmp_path / "out" / file).graph
        assert "Less" not in {node.op_type for node in graph.node}
        assert ":" in name and ":" not in graph.input[0].name


def with_token(self, x):
    return torch.cat([self.token.expand(len(x), -1, -1), x], 1).view(len(x), -1)


@pytest.mark.parametrize("exported", [1, 4])
@pytest.mark.parametrize(
    ("build", "opens"),
    [
        (lambda: Calls(with_token, token=nn.Parameter(torch.randn(1, 1, 4))), True),
        (lambda: Calls(lambda self, x: self.lstm(x)[0], lstm=nn.LSTM(4, 3, batch_first=True)), True),
        (lambda: nn.Sequential(nn.GELU(), nn.LayerNorm(4), nn.AvgPool1d(2)), True),
        (
            lambda: Calls(lambda x: x.permute(1, 0, 2).reshape(4, len(x), 4).softmax(0).permute(1, 0, 2)),
            False,
        ),
    ],
    ids=["class token", "LSTM", "opset 20", "batch second"],
)
def test_a_graph_of_one_batch_size_takes_others(build, opens, exported, tmp_path):
    module, x = build(), torch.randn(8, 4, 4)
    path = save_onnx(module, x[:exported], tmp_path / "m.onnx", any_batch=False)
    with open_source(path, Description(example_inputs={"x": x}), None) as trained:
        for target, count, batch in [(Target(npu=True), 1, 1), (CPU, 7, None)][: 1 + (opens or exported > 1)]:
            graph = lower(trained, target, [], batch, lambda *_: None)
            np.testing.assert_allclose(
                run_graph(graph, x[:count].numpy()), module(x[:count]).detach(), atol=1e-5
            )


def test_a_graph_that_stays_tied_to_its_batch_is_padded(tmp_path, caplog):
    text = """(float[3, 2] x) => (float[3, 2] y) <int64[3, 2] i = {1, 0, 1, 0, 1, 0}>
        { t = Transpose<perm=[0, -1]>(x)  y = GatherElements<axis=1>(t, i) }"""
    path, x = save_graph(tmp_path / "m.onnx", text), torch.randn(7, 2).numpy()
    kanfif_edge.convert(path, tmp_path / "out", batch=2)
    assert "tied to 3 samples" in caplog.text
    np.testing.assert_array_equal(predicted(tmp_path / "out", x=x)["y"], x[:, ::-1])
    with pytest.raises(kanfif_edge.InputError, match="smaller --batch"):
        kanfif_edge.convert(path, tmp_path / "out", batch=4)


def test_an_onnx_file_with_integers_doubles_and_an_open_size(tmp_path):
    text = """(int64[N, L] ids, double[N, 1] scale) => (double[N, L] y, int64[N] best)
        <double[4] table = {1, 5, 2, 3}> { g = Gather(table, ids)  y = Mul(g, scale)  best = ArgMax<axis=1, keepdims=0>(g) }"""  # noqa: E501
    path, rng = save_graph(tmp_path / "m.onnx", text, 13), np.random.default_rng(0)
    with pytest.raises(kanfif_edge.InputError, match="--data"):
        kanfif_edge.convert(path, tmp_path / "out")
    ids = np.array([rng.permutation(4)[:3] for _ in range(40)])
    np.savez(tmp_path / "d.npz", ids=ids, scale=rng.normal(size=(40, 1)), labels=np.zeros(40))
    kanfif_edge.convert(path, tmp_path / "out", data=tmp_path / "d.npz")
    result = predicted(tmp_path / "out", ids=np.array([[0, 1, 3]]), scale=np.array([[2.0]]))
    assert result["y"].tolist() == [[2, 10, 6]] and result["best"].tolist() == [1]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    torch.manual_seed(0)
    module = Calls(lambda self, x: {"score": self.kan(x), "none": None}, kan=KANLinear(3, 2, degree=1)).eval()
    path = tmp_path_factory.mktemp("program") / "m.pt2"
    torch.export.save(torch.export.export(module, (torch.randn(5, 3),)), path)
    return module, path


def test_a_pt2_converts(program, tmp_path):
    (module, path), x = program, torch.randn(9, 3)
    kanfif_edge.convert(path, tmp_path / "out")
    result = predicted(tmp_path / "out", x=x.numpy())
    assert list(result) == ["score"]
    np.testing.assert_allclose(result["score"], module(x)["score"].detach(), atol=1e-5)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).mkdir, (self.path,)


@pytest.mark.parametrize("place", ["inputs", "weight", "object", "size", "operator", "name", "guard"])
def test_no_code_in_a_pt2_is_run(place, program, tmp_path):
    marker, saved = tmp_path / "ran", io.BytesIO()
    code = f"__import__('os').mkdir('{marker}')"
    torch.save(MakesFolder(marker), saved)
    with zipfile.ZipFile(program[1]) as archive:
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    model = json.loads(members["models/model.json"])
    graph = model["graph_module"]["graph"]
    if place == "inputs":
        members["data/sample_inputs/model.pt"] = saved.getvalue()
    elif place == "weight":
        config = "data/weights/model_weights_config.json"
        members[config] = members[config].replace(b'"use_pickle": false', b'"use_pickle": true')
        members["data/weights/weight_0"] = saved.getvalue()
    elif place == "object":
        members["data/constants/opaque_obj_0"] = pickle.dumps(MakesFolder(marker))
    elif place == "size":
        graph["tensor_values"]["x"]["sizes"][0] = {"as_expr": {"expr_str": code, "hint": {"as_int": 5}}}
    elif place == "operator":
        graph["nodes"][0]["target"] = "torch.os.mkdir"
    elif place == "name":
        graph["nodes"][0]["inputs"][0]["name"] = f"a={code},b"
    else:
        model["guards_code"] = [code]
    members["models/model.json"] = json.dumps(model)
    with zipfile.ZipFile(tmp_path / "m.pt2", "w") as archive:
        for name, content in members.items():
            archive.writestr(f"m/{name}", content)
    with (
        nullcontext() if place == "guard" else pytest.raises(kanfif_edge.InputError, match="never run"),
        open_source(tmp_path / "m.pt2", Description(), None),
    ):
        pass
    assert not marker.exists()


NET = """
from torch import nn
from parts import activation

class Net(nn.Sequential):
    def __init__(self, width=3):
        super().__init__(nn.Linear(2, width), nn.BatchNorm1d(width), activation())

if __name__ == "__main__":
    raise SystemExit("training")
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(NET)
    (tmp_path / "parts.py").write_text("from torch.nn import GELU as activation")
    module = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.GELU())
    module(torch.randn(30, 2))
    torch.save({"state_dict": module.state_dict(prefix="model.")}, "m.pth")
    np.save("x.npy", np.random.default_rng(0).integers(-9, 9, (64, 2)))
    x = torch.randn(20, 2)
    np.savez("other.npz", x=x.numpy(), output=module.eval()(x).relu().detach().numpy())
    return module


def test_a_class_is_built_for_its_checkpoint(project):
    options = "--module", "net.py:Net(width=4)", "--prefix", "model", "--data", "x.npy"
    assert invoke("convert", "m.pth", *options, "-o", "out").returncode == 0
    x = torch.randn(5, 2)
    np.testing.assert_allclose(predicted("out", x=x.numpy())["output"], project(x).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--module net.py:Net(4)", "--data"),
        ("--module net.py --data x.npy", "both a file and a class"),
        ("--module other.py:Net --data x.npy", "not a file"),
        ("--module net.py:Other --data x.npy", "Its classes are: Net"),
        ("--module net.py:Net(print(1)) --data x.npy", "plain arguments"),
        ("--module net.py:Net --prefix model --data x.npy", "size mismatch"),
        ("--module net.py:Net(4) --data x.npy", "--prefix"),
        ("--module net.py:Net(4) --prefix model --data other.npz", "does not give `output`"),
        ("--module net.py:Net --library fastkan", "does not apply"),
    ],
)
def test_a_class_that_cannot_be_used_is_explained(options, message, project):
    result = invoke("convert", "m.pth", *options.split(), "-o", "out")
    assert result.returncode and message in result.stderr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "write", "kind"),
    [
        ("jit.pt", lambda path: torch.jit.script(nn.ReLU()).save(path), "TorchScript"),
        ("x.csv", lambda path: path.write_text("a,b\n1,2\n"), "a table"),
        ("x.png", lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n"), "a PNG picture"),
        ("x.npy", lambda path: np.save(path, [1]), "a NumPy array"),
        ("x.npz", lambda path: np.savez(path, x=[1]), "NumPy arrays"),
        ("net.py", lambda path: path.write_text("import torch"), "--module"),
        ("net.py:Net", lambda path: None, "--module"),
        ("m.pth", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
    ],
)
def test_a_healthy_file_of_another_kind_is_told_what_it_is(name, write, kind, tmp_path):
    write(tmp_path / name)
    with pytest.raises(kanfif_edge.InputError, match=kind) as refusal:
        kanfif_edge.convert(tmp_path / name, tmp_path / "out")
    assert "damaged" not in str(refusal.value)


def test_no_flipped_bit_changes_a_checkpoint_unnoticed(tmp_path):
    state, path = Stack(KANLinear(1, 1, 2, 1)).state_dict(), tmp_path / "m.pth"
    torch.save(state, path)
    whole, refused = path.read_bytes(), 0
    attributes = [at + 38 for at in range(len(whole)) if whole.startswith(b"PK\x01\x02", at)]
    for offset in [*range(0, len(whole), 7), *attributes]:
        path.write_bytes(whole[:offset] + bytes([whole[offset] ^ 0x10]) + whole[offset + 1 :])
        try:
            torch.testing.assert_close(read_checkpoint(path), state, atol=0, rtol=0)
        except kanfif_edge.InputError:
            refused += 1
    assert refused > len(whole) / 21
