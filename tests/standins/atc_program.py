"""A stand-in for Huawei's atc that refuses what the real one refuses or silently ignores.

Behaviours: hang, killed, platform-suffix, long-length, truncated, not-an-om, no-output, rejects-fp16,
ai-cpu (puts every Sigmoid there), wrong-tanh (computes Sigmoid), and
"say:TEXT", which fails with TEXT as its error blocks.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from atc_om import om_bytes

CHOICES = {
    "framework": {"5"},
    "soc_version": {"Ascend310", "Ascend310B1", "Ascend310B2", "Ascend310B3", "Ascend310B4"},
    "input_format": {"NCHW", "NCDHW", "ND"},
    "output_type": {"FP32", "FP16"},
    "precision_mode": {"force_fp16", "allow_fp32_to_fp16", "allow_mix_precision", "must_keep_origin_dtype"},
    "op_select_implmode": {"high_precision", "high_performance"},
    "log": {"null", "error", "warning", "info", "debug"},
}
PATHS = {"model", "output", "keep_dtype"}


def fail(blocks):
    print("ATC run failed, Please check the detail log, Try 'atc --help' for more information")
    print(blocks)
    sys.exit(255)


def invalid(name, value, reason):
    fail(f"E10001: Value [{value}] for parameter [--{name}] is invalid. Reason: {reason}")


def parse(arguments):
    flags = {}
    for argument in arguments:
        name, _, value = argument.removeprefix("--").partition("=")
        if name in flags or name not in {*CHOICES, *PATHS, "input_shape", "input_fp16_nodes"}:
            invalid(name, value, "unknown or repeated")
        if name in CHOICES and value not in CHOICES[name]:
            invalid(name, value, "not supported")
        if name in PATHS and not re.fullmatch(r"[A-Za-z0-9_./-]+", f"{Path.cwd()}/{value}"):
            invalid(name, value, "the path holds a character that is not allowed")
        flags[name] = value
    return flags


def check_environment():
    if not Path(os.environ.get("ASCEND_OPP_PATH", "/nowhere")).is_dir():
        fail("E10501: IR for Op [input, optype [Data]], is not registered.")
    python = shutil.which("python3")
    if "PYTHONHOME" in os.environ or (python and (Path(python).parents[1] / "pyvenv.cfg").exists()):
        fail("EC0010: Failed to import Python module [AttributeError: `np.float_` was removed].")


def load(graph):
    import onnx

    try:
        return onnx.load_from_string(graph)
    except Exception:
        fail("E10041: Failed to load the model from [model].")


def check_model(model, flags, kept):
    if len(model.opset_import) != 1:
        fail(f"E16005: The model has [{len(model.opset_import)}] [--domain_version] fields.")
    shapes = {each.name: [d.dim_value for d in each.type.tensor_type.shape.dim] for each in model.graph.input}
    for entry in flags["input_shape"].split(";") if "input_shape" in flags else ():
        name, _, sizes = entry.rpartition(":")
        if name not in shapes:
            fail(f"E10016: Opname [{name}] specified in [--input_shape] is not found in the model")
        if sizes != ",".join(map(str, shapes[name])):
            invalid("input_shape", entry, f"the model has {shapes[name]}")
    for name in set(filter(None, flags.get("input_fp16_nodes", "").split(";"))) - shapes.keys():
        fail(f"E10016: Opname [{name}] specified in [--input_fp16_nodes] is not found in the model")
    if flags.get("input_format") == "ND" and any(len(shape) > 4 for shape in shapes.values()):
        invalid("input_format", "ND", "it takes at most 4 dimensions")
    if kept and flags.get("precision_mode") == "must_keep_origin_dtype":
        invalid("keep_dtype", flags["keep_dtype"], "this precision mode ignores it")
    for name in set(kept) - {node.name for node in model.graph.node}:
        invalid("keep_dtype", name, "no such node")


def build(flags, kept, behaviour):
    for name in {"model", "framework", "output", "soc_version"} - flags.keys():
        fail(f"E10004: Value for [--{name}] is empty.")
    check_environment()
    graph = Path(flags["model"]).read_bytes()
    model = load(graph)
    check_model(model, flags, kept)
    if behaviour == "rejects-fp16" and any(each.data_type == 10 for each in model.graph.initializer):
        fail("E19999: Inner Error!\nE19999  Data type float16 of the initializer is not supported.")
    if behaviour == "wrong-tanh":
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Tanh", "Sigmoid")
        graph = model.SerializeToString()
    slow = {"Sigmoid"} if behaviour == "ai-cpu" else set()
    kernels = [
        (node.name, node.op_type, "aicpu_ascend_kernel" if node.op_type in slow else "AIcoreEngine")
        for node in model.graph.node
    ]
    om = om_bytes(flags["soc_version"], graph, behaviour == "long-length", kernels, " ".join(sys.argv))
    om = {"truncated": om[:-1], "not-an-om": graph}.get(behaviour, om)
    suffix = "_linux_x86_64" if behaviour == "platform-suffix" else ""
    Path("fusion_result.json").write_text("{}")
    if behaviour != "no-output":
        Path(f"{flags['output']}{suffix}.om").write_bytes(om)


def main(home, *arguments):
    print("ATC start working now, please wait for a moment.\n...", flush=True)
    path = Path(home, "behaviour")
    behaviour = path.read_text() if path.exists() else ""
    flags = parse(arguments)
    kept = Path(flags["keep_dtype"]).read_text().splitlines() if "keep_dtype" in flags else []
    worker = subprocess.Popen(["sleep", "600"]) if behaviour == "hang" else None
    call = {"flags": flags, "env": dict(os.environ), "kept": kept, "pid": (worker and worker.pid)}
    with Path(home, "calls.jsonl").open("a") as calls:
        print(json.dumps(call), file=calls)
    if worker:
        worker.wait()
    if behaviour == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if behaviour.startswith("say:"):
        fail(behaviour[4:])
    build(flags, kept, behaviour)
    print("ATC run success, welcome to the next use.")
    if behaviour == "ai-cpu":
        print("W11001: Op [Cast_1] does not hit the high-priority operator information library.")


if __name__ == "__main__":
    main(*sys.argv[1:])
