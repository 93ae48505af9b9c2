import json
import shutil
import sys
import warnings
from contextlib import suppress

import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.compiler.inspection.report import inspect
from kanfif_edge.errors import InputError
from tests.commands import invoke
from tests.compiler.graphs import save_graph
from tests.standins.atc import Toolkit
from tests.support import run_cli

SOCS = ["Ascend310", "Ascend310B1", "Ascend310B4"]


def flagged(summary, soc="Ascend310B1"):
    return {each["node"]: each["verdict"] for each in summary["chips"][soc]["findings"]}


class Ordinary(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(4, 6, 3, stride=2, groups=2), nn.ConvTranspose2d(6, 2, 2, stride=2)
        self.rows, self.head = nn.Linear(12, 5), nn.Linear(25, 3)

    def forward(self, x):
        x = nn.functional.pad(self.up(self.down(x)), (1, 1))
        x = self.rows(x.view(x.size(0), -1, x.size(3))[:, : x.size(2) // 2])
        return self.head(torch.einsum("...ij,...ik->...jk", x, x).flatten(1))


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory):
    """As the TorchScript exporter leaves it: an open batch size, and shape arithmetic."""
    path = tmp_path_factory.mktemp("ordinary") / "my model.onnx"
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(Ordinary(), torch.zeros(1, 4, 11, 11), path, opset_version=13, dynamo=False, **axes)
    return path


def test_macs_equal_pytorchs_count(ordinary):
    with FlopCounterMode(display=False) as counter:
        Ordinary()(torch.zeros(1, 4, 11, 11))
    report = inspect(ordinary)
    assert (2 * report.summary["macs"], report.summary["unsized_nodes"]) == (counter.get_total_flops(), 0)
    assert "The open first size of x is taken as 1." in report.notes
    assert flagged(report.summary) == {"x": "rejected", "/Einsum": "doubtful"}


def test_counts_and_bytes_of_a_graph_worked_by_hand(tmp_path):
    text = """(float16[3,1,2] x, float16[1,4,2] w, float16[1,4,1] r) => (float16[3] z) <int64[1] s = {3}> {
        y = LSTM<hidden_size=1>(x, w, r)  i = Identity(y)  f = Reshape(i, s)  z = Mul(f, f) }"""
    summary = inspect(save_graph(tmp_path / "m.onnx", text)).summary
    assert {name: tuple(cost.values()) for name, cost in summary["operators"].items()} == {
        "LSTM": (1, 3 * (8 + 4), 2 * (6 + 8 + 4 + 3), 0),
        "Mul": (1, 0, 2 * (3 + 3), 0),
        "Reshape": (1, 0, 0, 0),
    }
    assert [summary[f"{part}_bytes"] for part in ("weight", "input", "output")] == [8, 36, 6]


def test_nodes_inside_subgraphs_are_checked_and_shapes_pass_through_them(tmp_path):
    text = """(bool c, float[1,1,20,20] x) => () {
        y = If(c) <then_branch = a () => (t) { [inner] t = MaxPool<kernel_shape=[20,20]>(x) },
                   else_branch = b () => (e) { e = GlobalMaxPool(x) }>
        z = MatMul(y, y) }"""
    summary = inspect(save_graph(tmp_path / "m.onnx", text)).summary
    assert flagged(summary) == {"inner": "ai_cpu"}
    assert (summary["operator_count"], summary["macs"]) == (4, 1)


def test_unknown_shapes_are_owned_up_to(tmp_path):
    text = "(float[1,length] x) => () { y = mine.Op(x)  z = MatMul(y, y)  w = Conv(x) }"
    report = inspect(save_graph(tmp_path / "m.onnx", text, imports=', "mine": 1'))
    assert flagged(report.summary) == dict.fromkeys(["the model", "x", "y", "w"], "rejected")
    assert "MACs and bytes leave out 3 nodes of unknown shape." in report.notes


def test_a_huge_constant_is_sized_but_not_computed(tmp_path):
    text = "() => () <int64[2] s = {1000000, 1000000}> { y = ConstantOfShape(s)  z = Add(y, y) }"
    assert inspect(save_graph(tmp_path / "m.onnx", text)).summary["unsized_nodes"] == 0


def test_external_weights_give_the_same_report_even_when_missing(ordinary, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(ordinary), path, save_as_external_data=True, location="m.data", size_threshold=0)
    expected = {**inspect(ordinary).summary, "source": str(path)}
    assert inspect(path).summary == expected
    (tmp_path / "m.data").unlink()
    report = inspect(path)
    assert report.summary == expected and "Cannot read the weights in m.data" in report.as_text()


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\3\4" + bytes(99), b"IMOD" * 99])
def test_other_files_are_refused_by_name(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=r"m\.onnx is not an ONNX model"):
        inspect(tmp_path / "m.onnx")


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 4000), st.integers(0, 255)), min_size=1, max_size=2))
def test_a_damaged_file_is_reported_or_refused(ordinary, damage):
    content = bytearray(ordinary.read_bytes())
    for index, byte in damage:
        content[index] = byte
    path = ordinary.with_name("damaged.onnx")
    path.write_bytes(content)
    with suppress(InputError):
        report = inspect(path, "Ascend310")
        assert json.loads(report.as_json())["operator_count"] > 0
        assert all(line.isprintable() for line in report.as_text().split("\n"))


def test_the_command_lists_each_slow_node_and_fails_only_on_a_rejection(tmp_path):
    text = "(float[1,1,20,20] x) => () { big = AveragePool<kernel_shape=[16,16]>(x)  small = Relu(x) }"
    result = run_cli("inspect", save_graph(tmp_path / "m.onnx", text))
    assert result.returncode == 0 and "small" not in result.stdout.split("Remedy")[1].replace("smaller", "")
    assert all(words in result.stdout for words in [*SOCS, "big", "256, over the limit of 255", "Remedy"])
    result = run_cli("inspect", save_graph(tmp_path / "m.onnx", text, opset=20), "--soc", "310", "--json")
    chips = json.loads(result.stdout)["chips"]
    assert (result.returncode, list(chips), chips["Ascend310"]["rejected"]) == (1, ["Ascend310"], 2)


def test_a_bundle_is_clean_on_every_chip(cyclone_bundle):
    summary = inspect(cyclone_bundle).summary
    assert summary["model_hash"] == Bundle(cyclone_bundle).model_hash
    nodes = onnx.load(cyclone_bundle / "model.onnx").graph.node
    assert summary["operator_count"] == sum(node.op_type not in ("Constant", "Identity") for node in nodes)
    assert {soc: chip["findings"] for soc, chip in summary["chips"].items()} == {soc: [] for soc in SOCS}


def test_real_placement_is_read_from_a_bundles_om(cyclone_bundle, tmp_path, monkeypatch):
    bundle = shutil.copytree(cyclone_bundle, tmp_path / "my bundle")
    toolkit = Toolkit(tmp_path)
    toolkit.misbehave("ai-cpu")
    with monkeypatch.context() as shell:
        for name, value in toolkit.env.items():
            shell.setenv(name, value)
        assert invoke("build", bundle, "--soc", "310B2").returncode == 0
    report = inspect(bundle)
    kernels = report.summary["chips"]["Ascend310B2"]["placement"]
    sigmoids = [
        each.name for each in onnx.load(bundle / "model.onnx").graph.node if each.op_type == "Sigmoid"
    ]
    assert [each["node"] for each in kernels if each["engine"] == "ai_cpu"] == sigmoids
    assert sigmoids[0] in report.as_text() and report.summary["chips"]["Ascend310B1"]["placement"] is None

    assert invoke("pack", bundle, "-o", tmp_path / "model.pack").returncode == 0
    monkeypatch.setitem(sys.modules, "onnx_ir", None)  # as on a board
    for path in (bundle, tmp_path / "model.pack"):
        found = json.loads(invoke("inspect", path, "--json").stdout)
        assert found["chips"]["Ascend310B2"]["placement"] == kernels and found["source"] == str(path)


OPEN = """(float[n,3,h,w] "in:0", float[n,1] b) => () <float[1] one = {1}> {
    s = Shape("in:0")  e = Expand(one, s)  y = Add("in:0", e)  z = MatMul(y, y) }"""


@pytest.mark.parametrize("options", [["in:0:2,3,8,8;b:2,1"], ["b: 2, 1;", " in:0:2,3,8,8"]])
def test_input_shapes_close_an_open_model(tmp_path, options):
    path = save_graph(tmp_path / "m.onnx", OPEN)
    refused = invoke("inspect", path)
    assert refused.returncode == 1 and "give --input-shape" in refused.stderr
    result = invoke("inspect", path, "--json", *(f"--input-shape={each}" for each in options))
    assert (result.returncode, json.loads(result.stdout)["macs"]) == (0, 2 * 3 * 8**3)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("1,3,8,8", "a name, a colon"),
        ("b:-1,1", "positive sizes"),
        ("x:1,1", "inputs are in:0, b"),
        ("b:1", "Give it 2 sizes"),
        ("in:0:1,8,8,3", "contradicts the model"),
        ("b:1,1;b:2,1", "two shapes"),
    ],
)
def test_a_bad_input_shape_is_explained(tmp_path, option, words):
    result = invoke("inspect", save_graph(tmp_path / "m.onnx", OPEN), "--input-shape", option)
    assert result.returncode == 2 and words in result.stderr
