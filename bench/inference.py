"""Both cyclone models through `model.predict`, checks included, beside their plain exports."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial

import numpy as np
import onnx
import torch

import kanfif_edge
from bench import subjects
from bench.timing import interleaved, show
from kanfif_edge.compiler.export import quietly
from kanfif_edge.files.shipped import checkpoint_named
from kanfif_edge.nets.checkpoint import load_trained
from kanfif_edge.tasks.onboard.bulletins import Bulletin
from kanfif_edge.tasks.onboard.tracking import Memory

_FLOPS = 52e6  # in one sample of the deployed network
_PLAIN_BATCHES = (1, 4, 8)  # larger ones are slower


def _peak_flops():
    """What onnxruntime's own matrix product reaches on this core."""
    side = 512
    path = subjects.export_plainly(
        torch.nn.Linear(side, side, bias=False),
        [torch.rand(side, side)],
        subjects.scratch() / "peak.onnx",
        ["x"],
    )
    call = partial(subjects.plain_session(path).run, None, {"x": np.ones((side, side), np.float32)})
    return 2 * side**3 / interleaved({"product": call})["product"]


def _onnxruntime(path, threads=1):
    session = subjects.plain_session(path, threads)
    names = [each.name for each in session.get_inputs()]
    return lambda feeds: session.run(None, dict(zip(names, feeds)))


def _openvino(path, threads=1):
    request = subjects.openvino_request(path, threads)
    return lambda feeds: request.infer(feeds, share_inputs=True).to_tuple()


_PEERS = {"onnxruntime": _onnxruntime, "OpenVINO": _openvino}


def _peers(model, inputs, path, module, within_kt=0.001):
    """Each is given the inputs already scaled, and is first shown to give our wind."""
    feeds, flags = model.task.encode(inputs)
    peers = {f"Plain export, {name}": partial(opened(path), feeds) for name, opened in _PEERS.items()}
    peers["PyTorch eager"] = partial(module, *map(torch.from_numpy, feeds))
    for peer in peers.values():
        outputs = peer()
        theirs = model.task.decode(
            list(map(np.asarray, [outputs] if torch.is_tensor(outputs) else outputs)), flags
        )
        np.testing.assert_allclose(model.predict(**inputs)["wind_kt"], theirs["wind_kt"], atol=within_kt)
    return peers


def _one_sample():
    with kanfif_edge.load(subjects.bundle(), device="cpu", threads=1) as model:
        inputs = model.task.example_inputs(1, seed=101)
        peers = _peers(model, inputs, subjects.plain_export(), subjects.textbook())
        times = interleaved({"kanfif-edge": partial(model.predict, **inputs), **peers}, rounds=30)
    peak = _peak_flops()
    times[f"The arithmetic alone, at {peak / 1e9:.0f} GFLOPS"] = _FLOPS / peak
    _show_times("KAN-FIF, one sample, one thread", times)


def _show_times(title, times):
    ours = next(iter(times.values()))
    show(
        title,
        ["", "ms", "Times the first row"],
        [[name, 1e3 * each, each / ours] for name, each in times.items()],
    )


def _onboard():
    """A frame that follows two days of hourly ones, with four bulletins."""
    start, hour = datetime(2024, 8, 1), timedelta(hours=1)
    module = load_trained(checkpoint_named("kanfif-onboard")).module
    with kanfif_edge.load(subjects.onboard_bundle(), device="cpu", threads=1) as model:
        inputs, memory = model.task.example_inputs(1, seed=102), Memory()
        alone = model.predict(**inputs)
        for step in range(48):
            _, memory = model.task.follow(memory, start + step * hour, alone)
        times = [start + step * hour for step in (18, 24, 30, 36)]
        bulletins = [Bulletin("A", time, time, float(alone["wind_kt"][0])) for time in times]
        frames, path = map(torch.from_numpy, model.task.feeds(inputs)), subjects.scratch() / "onboard.onnx"
        with quietly():  # the older exporter has no rot90
            torch.onnx.export(module, tuple(frames), path, external_data=False, verbose=False)

        def with_history():
            return model.task.follow(memory, start + 48 * hour, model.predict(**inputs), bulletins)

        ours = {
            "kanfif-edge, with its history": with_history,
            "The frame alone": partial(model.predict, **inputs),
        }
        times = interleaved({**ours, **_peers(model, inputs, path, module, within_kt=0.005)}, rounds=30)
    _show_times("kanfif-onboard, one frame, one thread", times)


def _in_batches(pool, workers, feeds, batch):
    """Each worker takes its share of the batches, in a thread of its own."""

    def work(index):
        for start in range(index * batch, len(feeds[0]) - batch + 1, len(workers) * batch):
            workers[index]([feed[start : start + batch] for feed in feeds])

    others = [pool.submit(work, index) for index in range(1, len(workers))]
    work(0)
    for other in others:
        other.result()


def _many_samples(pool, threads):
    """A peer's best is over its batch size, and over threads within operators or batches in parallel."""
    setups = {
        (name, batch, parallel): [
            opened(subjects.plain_export(batch), threads // parallel) for _ in range(parallel)
        ]
        for name, opened in _PEERS.items()
        for batch in _PLAIN_BATCHES
        for parallel in {1, threads}
    }
    with kanfif_edge.load(subjects.bundle(), device="cpu", threads=threads) as model:
        for count in (32, 1000):
            few = model.task.example_inputs(32, seed=count)
            inputs = {name: array[np.arange(count) % 32] for name, array in few.items()}
            feeds, _ = model.task.encode(inputs)
            calls = {
                key: partial(_in_batches, pool, workers, feeds, key[1]) for key, workers in setups.items()
            }
            trial = interleaved(calls, rounds=1)
            best = [min((key for key in trial if key[0] == name), key=trial.get) for name in _PEERS]
            contenders = {"ours": partial(model.predict, **inputs), **{key: calls[key] for key in best}}
            ours, *theirs = (each / count for each in interleaved(contenders, 7, seconds=0.2).values())
            cells = [(1e3 * each, f"{key[2]} x {key[1]}", each / ours) for key, each in zip(best, theirs)]
            yield [threads, count, 1e3 * ours, *cells[0], *cells[1]]


def _graphs():
    rows = []
    for name, path in [
        ("Plain export", subjects.plain_export()),
        ("model.onnx", subjects.bundle() / "model.onnx"),
    ]:
        kinds = [
            node.op_type
            for node in onnx.load(path).graph.node
            if node.op_type not in ("Constant", "Identity")
        ]
        rows.append([name, len(kinds), kinds.count("Transpose"), path.stat().st_size / 1e6])
    show("The NPU's graph", ["", "Operators", "Transposes", "MB"], rows)


@torch.no_grad()
def run():
    torch.set_num_threads(1)
    _one_sample()
    _onboard()
    header = [cell for name in _PEERS for cell in (f"{name}, ms each", "Its workers x batch", "Times ours")]
    with ThreadPoolExecutor() as pool:
        rows = [*_many_samples(pool, 1), *_many_samples(pool, 2)]
    show("KAN-FIF, many samples a call", ["Threads", "Samples", "Ours, ms each", *header], rows)
    _graphs()
