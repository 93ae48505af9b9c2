"""The model that is timed, and its plain export. Each is made once a run."""

import atexit
import os
import shutil
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import onnxruntime
import torch

import kanfif_edge
from kanfif_edge.nets.kanfif.config import KanFifConfig
from kanfif_edge.nets.kanfif.network import KanFif
from tests.support import RANGES
from tests.textbook import TextbookKanFif


@cache
def scratch():
    folder = Path(tempfile.mkdtemp(prefix="kanfif-bench-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def checkpoint():
    """The file that KANFIF_BENCH_CHECKPOINT names, or a seeded, untrained KAN-FIF of full size."""
    if "KANFIF_BENCH_CHECKPOINT" in os.environ:
        return Path(os.environ["KANFIF_BENCH_CHECKPOINT"])
    torch.manual_seed(0)
    torch.save({"model_state_dict": KanFif(KanFifConfig()).state_dict()}, scratch() / "kanfif.pth")
    return scratch() / "kanfif.pth"


@cache
def bundle():
    return kanfif_edge.convert(checkpoint(), scratch() / "bundle", ranges=RANGES).path


@cache
def onboard_bundle():
    return kanfif_edge.convert("kanfif-onboard", scratch() / "onboard").path


def textbook():
    return TextbookKanFif(torch.load(checkpoint(), weights_only=True)["model_state_dict"]).eval()


def export_plainly(module, examples, path, names, opset=11):
    """The module as it stands, through the TorchScript exporter, which reaches the chip's opset 11."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, tuple(examples), path, dynamo=False, opset_version=opset, input_names=names)
    return path


@cache
def plain_export(batch=1):
    examples = (torch.rand(batch, 3, 5), torch.rand(batch, 8, 156, 156))
    return export_plainly(textbook(), examples, scratch() / f"plain{batch}.onnx", ["seq_input", "img_input"])


def plain_session(path, threads=1):
    """onnxruntime with all its optimisations."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def openvino_request(path, threads=1):
    sys.modules["openvino_telemetry"] = None  # makes its import fail, so OpenVINO reports no usage
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    # Pinned, each request would take the first core.
    compiled = openvino.Core().compile_model(path, "CPU", {**settings, "ENABLE_CPU_PINNING": False})
    return compiled.create_infer_request()
