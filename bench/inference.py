"""KAN-FIF through `model.predict`, checks included, beside the textbook network under each peer."""

import sys
from functools import partial

import numpy as np
import onnx
import torch

import kanfif_edge
from bench import subjects
from bench.timing import interleaved, show

_FLOPS = 52e6  # in one sample of the deployed network
_PLAIN_BATCHES = (1, 4, 8, 32)


def _openvino(path):
    sys.modules["openvino_telemetry"] = None  # makes its import fail, so OpenVINO reports no usage
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    return openvino.Core().compile_model(path, "CPU", settings).create_infer_request()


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


def _one_sample():
    with kanfif_edge.load(subjects.bundle(), device="cpu", threads=1) as model:
        inputs = model.task.example_inputs(1, seed=101)
        feeds, flags = model.task.encode(inputs)
        plain, request = subjects.plain_session(subjects.plain_export()), _openvino(subjects.plain_export())
        peers = {
            "Plain export, onnxruntime": partial(plain.run, None, dict(zip(model.task.graph_inputs, feeds))),
            "Plain export, OpenVINO FP32": lambda: request.infer(feeds, share_inputs=True).to_tuple(),
            "PyTorch eager": partial(subjects.textbook(), *map(torch.from_numpy, feeds)),
        }
        for peer in peers.values():
            theirs = model.task.decode([np.asarray(output) for output in peer()], flags)
            np.testing.assert_allclose(model.predict(**inputs)["wind_kt"], theirs["wind_kt"], atol=0.001)
        times = interleaved({"kanfif-edge": partial(model.predict, **inputs), **peers}, rounds=30)
    peak = _peak_flops()
    times[f"The arithmetic alone, at {peak / 1e9:.0f} GFLOPS"] = _FLOPS / peak
    targets = dict(zip(peers, (3.3, 2.0, 12.0)))
    rows = [
        [name, time * 1e3, time / times["kanfif-edge"], targets.get(name, "")] for name, time in times.items()
    ]
    show("One sample, one thread", ["", "ms", "Times ours", "Target"], rows)


def _plain_in_batches(session, feeds, batch):
    for start in range(0, len(feeds[0]) - batch + 1, batch):
        session.run(
            None, {"seq_input": feeds[0][start : start + batch], "img_input": feeds[1][start : start + batch]}
        )


def _many_samples():
    rows = []
    for threads in (1, 2):
        sessions = {
            size: subjects.plain_session(subjects.plain_export(size), threads) for size in _PLAIN_BATCHES
        }
        with kanfif_edge.load(subjects.bundle(), device="cpu", threads=threads) as model:
            for count in (32, 1000):
                few = model.task.example_inputs(32, seed=count)
                inputs = {name: array[np.arange(count) % 32] for name, array in few.items()}
                feeds, _ = model.task.encode(inputs)
                plain = {
                    size: partial(_plain_in_batches, each, feeds, size) for size, each in sessions.items()
                }
                times = interleaved(
                    {"ours": partial(model.predict, **inputs), **plain}, rounds=5, seconds=0.2
                )
                each = {size: times[size] / (count - count % size) for size in sessions}
                best, ours = min(each, key=each.get), times["ours"] / count
                rows.append([threads, count, ours * 1e3, each[best] * 1e3, best, each[best] / ours, 2.0])
    header = [
        "Threads",
        "Samples a call",
        "Ours, ms each",
        "Plain, ms each",
        "Its best batch",
        "Ratio",
        "Target",
    ]
    show("Many samples a call", header, rows)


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
    _many_samples()
    _graphs()
