"""The NPU back end, on stand-ins for Huawei's libraries."""

import gc
import shutil
import sys

import numpy as np
import pytest

from kanfif_edge.bundle.folder import CPU_GRAPH, MANIFEST, Bundle, om_name
from kanfif_edge.bundle.manifest import write_manifest
from kanfif_edge.errors import DeviceError, InputError
from kanfif_edge.runtime.npu import check_npu, open_npu
from kanfif_edge.runtime.onnx_runner import open_session
from tests.standins.atc_om import om_bytes
from tests.standins.board import Board

LIBRARIES = {
    "ais_bench-2023": {"libraries": ["ais_bench"], "year": 2023},
    "ais_bench-2024": {"libraries": ["ais_bench"], "year": 2024},
    "ais_bench-2025": {"libraries": ["ais_bench"], "year": 2025},
    "acllite": {"libraries": ["acllite"], "runtime": "acllite"},
    "acl-module": {"libraries": ["pyacl"]},
    "acl-card": {"libraries": ["pyacl"], "run_mode": 1},
}
SESSION = ["init", "load", "unload", "finalize"]
each_library = pytest.mark.parametrize("settings", LIBRARIES.values(), ids=LIBRARIES)


@pytest.fixture
def start(tmp_path, monkeypatch, cyclone_bundle):
    """Gives a board and a bundle built for it. Forgetting the modules stands for a new process."""

    def start(runtime=None, **settings):
        board = Board(tmp_path / "board", **settings).install(monkeypatch)
        bundle = Bundle(board.build(cyclone_bundle, name="模型 (new)"))
        bundle.choose("Ascend310B1", "default", runtime)
        (bundle.path / om_name("Ascend310B1")).chmod(0o664)  # ais_bench of 2025 refuses that, and the path
        return board, bundle

    yield start
    gc.collect(1)
    for name in list(sys.modules):
        if name == "acl" or name.startswith(("ais_bench", "acllite", "standin_")):
            del sys.modules[name]


def random_feeds(bundle, count=1):
    rng = np.random.default_rng(0)
    return [rng.random((count, *tensor.shape[1:]), np.float32) for tensor in bundle.manifest.inputs]


def on_cpu(bundle, feeds):
    names = [tensor.name for tensor in bundle.manifest.inputs]
    session = open_session(bundle.path / CPU_GRAPH, threads=1)
    return session.run([tensor.name for tensor in bundle.manifest.outputs], dict(zip(names, feeds)))


def replace_om(bundle, content):
    (bundle.path.parent / "other.om").write_bytes(content)
    bundle.add_om(bundle.path.parent / "other.om", "Ascend310B1")


@each_library
def test_answers_match_the_cpu_whatever_the_order_and_strides(start, settings):
    board, bundle = start(**settings)
    feeds = random_feeds(bundle, 3)
    expected = on_cpu(bundle, feeds)
    assert np.abs(expected[0] - expected[1]).min() > 0.02  # or swapped outputs would pass

    runner = open_npu(bundle)
    np.testing.assert_allclose(runner.run(feeds), expected, atol=2e-3)
    strided = [np.asfortranarray(feed[:1]) for feed in feeds]
    np.testing.assert_allclose(runner.infer(strided), [output[:1] for output in expected], atol=2e-3)
    runner.close()
    runner.close()
    assert board.events() == SESSION
    with pytest.raises(DeviceError, match="closed"):
        runner.run(feeds)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda track, image: [track, image.view(np.int32)],
        lambda track, image: [track, image.astype(">f4")],
        lambda track, image: [track, image.transpose(0, 2, 3, 1)],
        lambda track, image: [image, track],
        lambda track, image: [track],
    ],
    ids=["dtype", "byte order", "axis order", "input order", "count"],
)
def test_tensors_that_the_library_would_misread_are_refused(start, spoil):
    _, bundle = start(libraries=["acllite"])
    runner = open_npu(bundle)
    with pytest.raises(InputError, match=r"takes seq_input float32 \(1, 3, 5\), img_input float32"):
        runner.infer(spoil(*random_feeds(bundle)))
    runner.close()


@each_library
def test_a_failed_call_is_explained_and_the_next_one_works(start, settings):
    board, bundle = start(**settings)
    runner, feeds = open_npu(bundle), random_feeds(bundle)
    board.set(fault="error", once=True)
    with pytest.raises(DeviceError, match=r"could not run the model.*the chip failed while") as failure:
        runner.infer(feeds)
    assert ("execute model failed" if "year" in settings else "507011") in str(failure.value)
    assert "/var/log/npu/slog" in str(failure.value)
    np.testing.assert_allclose(runner.infer(feeds), on_cpu(bundle, feeds), atol=2e-3)
    runner.close()


@each_library
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_failed_load_is_explained(start, settings):
    board, bundle = start(fault="load", **settings)
    with pytest.raises(DeviceError, match=r"could not load .*model.Ascend310B1.om.*newer CANN"):
        open_npu(bundle)
    assert "leak" not in board.events()


@each_library
def test_a_second_session_in_one_process_is_explained(start, settings):
    _, bundle = start(**settings)
    open_npu(bundle).close()
    with pytest.raises(DeviceError, match="already initialised"):
        open_npu(bundle)


@pytest.mark.parametrize("year", [2023, 2024])
def test_the_timing_lists_of_ais_bench_stop_growing(start, year, monkeypatch):
    _, bundle = start(year=year, memoize=True)
    from ais_bench.infer import interface

    sessions, create = [], interface.InferSession
    monkeypatch.setattr(
        interface, "InferSession", lambda *given: sessions.append(create(*given)) or sessions[0]
    )
    runner, feeds = open_npu(bundle), random_feeds(bundle)
    for _ in range(1000):
        runner.infer(feeds)
    summary = sessions[0].sumary() if year == 2023 else sessions[0].summary()
    assert 0 < len(summary.exec_time_list) < 300
    assert 0 < len(interface.MemorySummary.get_h2d_time_list()) < 600
    runner.close()


@pytest.mark.parametrize(("asked", "taken"), [(None, "acl"), ("ais_bench", "ais_bench")])
def test_acl_is_preferred_unless_another_is_asked_for_or_recorded(start, asked, taken):
    _, bundle = start(libraries=["ais_bench", "acllite"])
    runner = open_npu(bundle, asked)
    runner.close()
    assert runner.runtime == taken
    bundle.choose("Ascend310B1", "default", "acllite")
    assert check_npu(bundle, asked).runtimes == ((asked,) if asked else ("acllite", "acl", "ais_bench"))


def test_acl_allocates_once_and_copies_each_input_once_from_where_it_lies(start, monkeypatch):
    _, bundle = start(libraries=["pyacl"], memoize=True)
    import acl

    runner, feeds, sources, copy = open_npu(bundle), random_feeds(bundle), [], acl.rt.memcpy
    monkeypatch.setattr(acl.rt, "memcpy", lambda *given: sources.append(given[2]) or copy(*given))
    acl.standin_calls.clear()
    first, second = runner.infer(feeds), runner.infer(feeds)
    assert acl.standin_calls == {"_execute": 2, "_memcpy": 8}
    assert set(sources[:2]) == {feed.ctypes.data for feed in feeds}
    assert not np.shares_memory(first[0], second[0])
    runner.close()


@each_library
def test_the_device_is_the_one_numbered(start, settings):
    board, bundle = start(devices=2, **settings)
    with pytest.raises(DeviceError, match=r"no npu:2.*lists 2"):
        open_npu(bundle, index=2)
    open_npu(bundle, index=1).close()
    assert board.devices_opened() == [1]


@pytest.mark.parametrize(("library", "name"), [("ais_bench", "plain"), ("pyacl", "gbk\udcc4\udca3")])
def test_neither_a_mode_nor_a_name_stops_a_load(start, tmp_path, library, name):
    _, bundle = start(libraries=[library])
    open_npu(Bundle(bundle.path.rename(tmp_path / name))).close()


def test_the_stand_in_of_2025_refuses_the_bundles_own_file(start):
    _, bundle = start()
    from ais_bench.infer.interface import InferSession

    with pytest.raises(ValueError, match="illegal"):
        InferSession(0, str(bundle.path / om_name("Ascend310B1")))


def test_a_library_that_cannot_be_imported_gives_way_unless_it_was_asked_for(start, tmp_path, monkeypatch):
    _, bundle = start("ais_bench", libraries=["pyacl"])
    (tmp_path / "site/ais_bench/infer").mkdir(parents=True)
    (tmp_path / "site/ais_bench/infer/interface.py").write_text(
        "raise ImportError('libascendcl.so: cannot open shared object file')"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    with pytest.raises(DeviceError, match=r"libascendcl.*set_env\.sh"):
        open_npu(bundle, "ais_bench")
    runner = open_npu(bundle)
    runner.close()
    assert runner.runtime == "acl"


def test_acllite_is_found_from_its_parent_folder(start, tmp_path, monkeypatch):
    from tests.standins.board import HERE

    _, bundle = start(libraries=["pyacl"])
    shutil.copytree(HERE / "acllite", tmp_path / "common/acllite")
    monkeypatch.syspath_prepend(tmp_path / "common")
    runner = open_npu(bundle, "acllite")
    runner.close()
    assert runner.runtime == "acllite"


def test_missing_runtimes_are_named_and_namesakes_do_not_count(start, tmp_path, monkeypatch):
    _, bundle = start(libraries=[])
    (tmp_path / "site/ais_bench/benchmark").mkdir(parents=True)
    (tmp_path / "site/ais_bench/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")
    with pytest.raises(DeviceError, match="none of acl, ais_bench, acllite is installed"):
        check_npu(bundle)
    with pytest.raises(DeviceError, match=r"acllite is not installed.*PYTHONPATH"):
        check_npu(bundle, "acllite")
    with pytest.raises(InputError, match="Use one of acl, ais_bench, acllite"):
        check_npu(bundle, "tensorrt")


def test_only_the_om_of_exactly_this_chip_will_do(start, cyclone_bundle):
    board, bundle = start()
    check_npu(bundle)
    assert not {"ais_bench", "acl"} & sys.modules.keys()
    with pytest.raises(DeviceError, match=r"has no \.om.*--soc Ascend310B1"):
        check_npu(Bundle(cyclone_bundle))
    for soc in ("Ascend310B4", "Ascend310"):
        board.set(soc=soc)
        with pytest.raises(DeviceError, match=f"built only for Ascend310B1.*--soc {soc}`"):
            open_npu(bundle)
    assert board.events() == []


def test_a_chip_that_the_conversion_refused_stays_refused(start):
    _, bundle = start()
    refused = {"refused_chips": {"Ascend310B1": "it has no FP32 Exp."}}
    write_manifest(bundle.manifest.model_copy(update=refused), bundle.path / MANIFEST)
    with pytest.raises(DeviceError, match="cannot run on this Ascend310B1: it has no FP32 Exp"):
        check_npu(Bundle(bundle.path))


def test_a_truncated_om_never_reaches_the_library(start):
    board, bundle = start()
    replace_om(bundle, (bundle.path / om_name("Ascend310B1")).read_bytes()[:-9])
    with pytest.raises(DeviceError, match="cut short"):
        open_npu(bundle)
    assert board.events() == []


@pytest.mark.parametrize("library", ["ais_bench", "pyacl"])
@pytest.mark.parametrize(
    ("names", "dtype", "track", "complaint"),
    [
        (["wind", "rmw"], "float16", "1,3,5", r"seq_input as float16 \(1, 3, 5\), not float32"),
        (["wind", "rmw"], "float", "1,5,3", r"seq_input as float32 \(1, 5, 3\), not float32 \(1, 3, 5\)"),
        (["max_wind", "rmw"], "float", "1,3,5", "no single output named wind"),
        (["wind", "rmw", "pressure"], "float", "1,3,5", "has 3 outputs"),
    ],
)
def test_an_om_with_other_tensors_is_refused_and_released(start, library, names, dtype, track, complaint):
    import onnx.parser

    board, bundle = start(libraries=[library])
    graph = onnx.parser.parse_model(f"""
        <ir_version: 7, opset_import: ["" : 11]>
        other ({dtype}[{track}] seq_input, float[1,8,156,156] img_input)
            => ({", ".join(f"float[1,1,1,1] {name}" for name in names)})
        {{ {" ".join(f"{name} = ReduceMax(img_input)" for name in names)} }}""")
    replace_om(bundle, om_bytes("Ascend310B1", graph.SerializeToString()))
    with pytest.raises(DeviceError, match=complaint):
        open_npu(bundle)
    assert board.events() == SESSION
