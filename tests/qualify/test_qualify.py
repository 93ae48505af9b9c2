"""`qualify` on the stand-in board."""

import json
import re
import shutil
import signal
import zipfile

import pytest
import torch

import kanfif_edge
from kanfif_edge.ascend import atc, cann
from kanfif_edge.ascend.atc_errors import explain
from kanfif_edge.ascend.discovery import find_npu_smi
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.manifest import write_manifest
from kanfif_edge.qualify import run
from kanfif_edge.qualify.archive import Report, Step
from kanfif_edge.qualify.children import Children, TimedOut
from kanfif_edge.qualify.forms import Forms
from kanfif_edge.qualify.summary import summary_text
from tests.commands import invoke
from tests.daemons import is_running, wait_for
from tests.standins.atc import Toolkit, add_om
from tests.standins.board import Board

SOC, TOKEN = "Ascend310B1", "a-token-of-some-length"
MSPROF = """#!/bin/sh
folder="${2#--output=}/PROF_1"
"${1#--application=}" && mkdir "$folder" && echo "Op Name" > "$folder/op_summary_1.csv"
"""


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2)]
    path = tmp_path_factory.mktemp("qualify") / "bundle"
    kanfif_edge.convert(
        torch.nn.Sequential(*layers), path, example_inputs={"x": torch.randn(32, 3)}, all_forms=True
    )
    return path


@pytest.fixture
def bundle(converted, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(cann, "_INSTALL_ROOTS", ("~/Ascend",))
    return shutil.copytree(converted, tmp_path / "my bundle é")


def keep_forms(bundle, *names):
    """Fewer forms make a shorter test."""
    opened = Bundle(bundle)
    kept = [form for form in opened.manifest.other_forms if form.name in names]
    write_manifest(opened.manifest.model_copy(update={"other_forms": kept}), bundle / "manifest.json")


def read(path):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    return files, json.loads(files["report.json"]), files["summary.txt"].decode()


def test_an_interrupted_run_resumes_and_records_the_fastest_sound_pair(bundle, tmp_path, monkeypatch):
    keep_forms(bundle, "batch-4")
    toolkit, output = Toolkit(tmp_path), tmp_path / "report.zip"
    board = Board(tmp_path / "board", ["pyacl", "ais_bench"], fault="wrong", only="acl").install(monkeypatch)
    (board.folder / "bin/msprof").write_text(MSPROF)
    (board.folder / "bin/msprof").chmod(0o755)
    monkeypatch.setenv("KANFIF_EDGE_TOKEN", TOKEN)
    (bundle / f"atc.{SOC}.log").write_text(f"export KANFIF_EDGE_TOKEN={TOKEN}")
    add_om(bundle)
    with monkeypatch.context() as patch:
        patch.setattr(run, "drill_daemon", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert invoke("qualify", bundle, "-o", output).returncode == 128 + signal.SIGTERM
    _, first, summary = read(output)
    assert summary.startswith("NOT QUALIFIED") and "resumes" in summary

    result = invoke("qualify", bundle, "-o", output)
    assert result.returncode == 0, result.stdout
    files, report, summary = read(output)
    trials = {name: step for name, step in report["steps"].items() if name.startswith("trial")}
    assert len(trials) == 4 and trials.items() <= first["steps"].items() and len(toolkit.calls) == 1
    times = {
        form: trials[f"trial {form} ais_bench"]["measurement"]["call_ms"]["p50"]
        for form in ("default", "batch-4")
    }
    choice = Bundle(bundle).manifest.choice(SOC)
    assert (choice.form, choice.runtime) == (min(times, key=times.get), "ais_bench")
    assert summary == result.stdout and summary.startswith("QUALIFIED") and len(summary.splitlines()) < 50
    wanted = (f"{times['batch-4']:.3f}", "14.41 ms", "Estimate", "WRONG", "51 C", "8.2 W", "was killed")
    assert [words for words in wanted if words not in summary] == []
    with_baseline = Report.model_validate_json(files["report.json"].replace(b"batch-4", b"baseline"))
    assert f"Baseline  {times['batch-4']:.3f} ms" in summary_text(with_baseline)
    assert {
        "kernels/batch-4.txt",
        "profile/PROF_1/op_summary_1.csv",
        "doctor.json",
        "bench.txt",
    } <= files.keys()
    assert files[f"logs/atc.{SOC}.log"] == b"export KANFIF_EDGE_TOKEN=[token]"
    assert not [name for name in files if name.endswith((".om", ".onnx", ".npz", "manifest.json"))]


def test_the_first_wrong_stage_is_named_and_nothing_is_chosen(bundle, tmp_path, monkeypatch):
    keep_forms(bundle)
    Toolkit(tmp_path).misbehave("wrong-tanh")
    Board(tmp_path / "board", ["pyacl"]).install(monkeypatch)
    result = invoke("qualify", bundle, "-o", tmp_path / "report.zip", "--with-model")
    files, report, _ = read(tmp_path / "report.zip")
    assert result.returncode == 1 and "Parity fails" in result.stdout
    assert "\ndoctor: " in result.stdout
    assert re.search(r"first wrong stage is node \S+ \(Tanh\)", report["steps"]["stages default"]["detail"])
    assert Bundle(bundle).manifest.choices == {}
    assert files["bundle/model.onnx"] == (bundle / "model.onnx").read_bytes()


def test_build_makes_every_form_and_the_chosen_one_is_what_runs(bundle, tmp_path, monkeypatch):
    toolkit, board = Toolkit(tmp_path), Board(tmp_path / "board", ["pyacl"]).install(monkeypatch)
    assert invoke("build", bundle, "--soc", SOC).returncode == 0
    opened = Bundle(bundle)
    assert all(opened.manifest.om(SOC, form) for form in ("default", "fp16-inputs", "batch-4"))
    flags = {(each["flags"]["input_shape"], each["flags"].get("input_fp16_nodes")) for each in toolkit.calls}
    assert flags == {("x:1,3", None), ("x:1,3", "x"), ("x:4,3", None)}
    board.set(fault="wrong", only_batch=4)
    for form, status in (("fp16-inputs", 0), ("batch-4", 1)):
        opened.choose(SOC, form, "acl")
        assert invoke("parity", bundle, "--device", "npu").returncode == status


@pytest.fixture
def quick_board(tmp_path, monkeypatch):
    """A board with pyACL alone, on which `doctor` is not started."""

    def doctor(self, seconds):
        self._runtimes = ["acl"]
        return Step(status="passed")

    monkeypatch.setattr(run._Run, "_doctor", doctor)
    return Board(tmp_path / "board", ["pyacl"]).install(monkeypatch)


def test_a_runtime_that_keeps_hanging_is_given_up_and_a_new_om_is_tried_afresh(
    bundle, tmp_path, monkeypatch, quick_board
):
    forms, tried, output = list(Bundle(bundle).manifest.forms), [], tmp_path / "report.zip"
    for form in forms:
        add_om(bundle, form=form)

    def hang(self, command, seconds):
        tried.append(json.loads(command[3])[3])
        raise TimedOut("It gave no answer.")

    monkeypatch.setattr(Children, "run", hang)
    monkeypatch.setattr(run._Run, "_use_the_fastest", lambda *_: signal.raise_signal(signal.SIGTERM))
    invoke("qualify", bundle, "-o", output)
    assert len(tried) == 3 and "skipped" in {step["status"] for step in read(output)[1]["steps"].values()}
    quick_board.set(driver="refuse", soc="none yet")
    assert "No Ascend NPU" in invoke("qualify", bundle, "-o", output).stdout
    quick_board.set(driver="OK", soc=SOC)
    add_om(bundle, built_for="Ascend310", form=forms[1])
    invoke("qualify", bundle, "-o", output)
    assert tried[3:] == [forms[1]]


@pytest.mark.parametrize(("code", "first", "again"), [("EC0010", 2, 2), ("E19010", 6, 0)])
def test_a_resumed_run_builds_again_unless_the_graph_was_at_fault(
    bundle, tmp_path, monkeypatch, quick_board, code, first, again
):
    keep_forms(bundle, "fp16-inputs", "batch-4")
    calls = []

    def fail(cann, *_):
        calls.append(code)
        raise explain(f"{code}: It failed.", 255, cann)

    Toolkit(tmp_path)
    monkeypatch.setattr(atc, "run_atc", fail)
    monkeypatch.setattr(run._Run, "_use_the_fastest", lambda *_: signal.raise_signal(signal.SIGTERM))
    for total in (first, first + again):
        invoke("qualify", bundle, "-o", tmp_path / "report.zip")
        assert len(calls) == total


def test_each_runtime_is_tried_though_doctor_fails_and_each_fault_is_told_apart(
    bundle, tmp_path, monkeypatch
):
    keep_forms(bundle, "batch-4")
    for form in ("default", "batch-4"):
        add_om(bundle, form=form)
    manifest = Bundle(bundle).manifest
    write_manifest(manifest.model_copy(update={"estimated_ms": {}}), bundle / "manifest.json")
    board = Board(tmp_path / "board", ["pyacl"]).install(monkeypatch)
    known, measure = len(Bundle(bundle).reference().inputs["x"]), Forms._measure

    def with_a_fault(self, orders, seconds):
        board.set(fault="wrong" if orders.form == "default" else "crash", after=known)
        return measure(self, orders, seconds)

    monkeypatch.setattr(Forms, "_measure", with_a_fault)
    monkeypatch.setattr(run, "RUNTIMES", ["acl"])
    monkeypatch.setattr(run._Run, "_doctor", lambda *_: 1 / 0)
    assert invoke("qualify", bundle, "-o", tmp_path / "report.zip").returncode == 1
    files, report, _ = read(tmp_path / "report.zip")
    assert "passed before" in report["steps"]["trial default acl"]["detail"]
    assert "stages default" not in report["steps"] and report["forms"]["default"]["estimated_ms"]
    assert b"execute_in_place" in files["logs/trial.batch-4.acl.log"]


def test_fusion_is_blamed_only_if_the_staged_graph_gives_every_known_answer(
    bundle, tmp_path, monkeypatch, quick_board
):
    keep_forms(bundle)
    Toolkit(tmp_path)
    quick_board.set(fault="wrong", after=1)
    assert "for the first known answer" in invoke("qualify", bundle, "-o", tmp_path / "report.zip").stdout


def test_inspect_follows_the_choice_and_estimates_on_a_board_before_any_build(bundle, monkeypatch):
    Bundle(bundle).choose(SOC, "batch-4", "acl")

    def inspect(*options):
        return json.loads(invoke("inspect", bundle, "--json", *options).stdout)

    wanted = inspect()
    assert wanted["source"].endswith("form.batch-4.onnx")
    assert inspect("--soc", "310")["source"].endswith("model.onnx")
    monkeypatch.setattr("kanfif_edge.cli.inspect.find_spec", lambda _: None)
    assert inspect()["chips"][SOC]["estimated_ms"] == wanted["chips"][SOC]["estimated_ms"]
    assert "an .om" in invoke("inspect", bundle / "mistyped.om").stderr


def test_a_hung_compiler_ends_with_the_time(bundle, tmp_path, quick_board):
    toolkit = Toolkit(tmp_path)
    toolkit.misbehave("hang")
    assert invoke("qualify", bundle, "-o", tmp_path / "report.zip", "--minutes", 0.02).returncode == 1
    _, report, _ = read(tmp_path / "report.zip")
    assert (report["ended"], report["steps"]["build batch-4"]["status"]) == ("out of time", "unfinished")
    wait_for(lambda: not any(is_running(call["pid"]) for call in toolkit.calls))


@pytest.mark.skipif(find_npu_smi() is not None, reason="this machine has an Ascend driver")
def test_with_no_npu_the_archive_says_so_and_is_not_lost_to_a_typing_mistake(bundle, tmp_path):
    output = tmp_path / "new folder/report.zip"
    result = invoke("qualify", bundle, "-o", output)
    assert result.returncode == 1
    files, _, summary = read(output)
    for check in json.loads(files["doctor.json"])["checks"]:
        for text in (summary, result.stderr) if check["status"] == "fail" else ():
            assert re.search(rf"^ +{check['name']}: ", text, re.MULTILINE)
            assert check["fix"] in " ".join(text.split())
    assert "No Ascend NPU was found" in summary and not json.loads(files["doctor.json"])["ready"]
    assert invoke("qualify", tmp_path / "mistyped", "-o", output).returncode == 2
    assert read(output)[0] == files


def test_the_summary_keeps_the_remedy_however_much_atc_said():
    error = explain(
        "\n".join(["E19010: No parser for Op[Foo]."] + ["word " * 50] * 9), 255, cann.Cann({}, None)
    )
    steps = {"build default": Step(status="failed", detail=str(error))}
    lines = summary_text(Report(started="now", steps=steps)).splitlines()
    assert lines[-3:-1] == ["  atc: E19010: No parser for Op[Foo].", f"  {str(error).splitlines()[-1]}"]


def test_a_pack_is_qualified_and_left_as_it_is(bundle, tmp_path, monkeypatch, quick_board):
    add_om(bundle)
    pack, output = tmp_path / "model.pack", tmp_path / "report.zip"
    assert invoke("pack", bundle, "-o", pack).returncode == 0
    content = pack.read_bytes()
    monkeypatch.setattr(run._Run, "_bench", lambda *_: Step(status="skipped"))
    result = invoke("qualify", pack, "-o", output)
    assert result.returncode == 0 and "recorded in the bundle" not in result.stdout
    files, report, _ = read(output)
    assert report["identity"] == Bundle(bundle).model_hash and pack.read_bytes() == content
    pack.write_bytes(content[:-1])
    assert "Send it again" in invoke("qualify", pack, "-o", output).stderr and read(output)[0] == files


def test_other_files_are_never_replaced(bundle, tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("report.json", "{}")
    for path in (tmp_path / "photos.zip", bundle / "model.onnx", bundle):
        result = invoke("qualify", bundle, "-o", path)
        assert result.returncode == 2 and "Name a new .zip" in result.stderr


@pytest.mark.parametrize("option", ["--minutes=0", "--minutes=nan", "--device=cpu"])
def test_bad_options_are_refused(bundle, tmp_path, option):
    result = invoke("qualify", bundle, "-o", tmp_path / "report.zip", option)
    assert result.returncode == 2 and option.split("=")[0] in result.stderr
