"""Builds a bundle's .om files with Huawei's ATC."""

from __future__ import annotations

import logging
import re
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator

from kanfif_edge.ascend.atc_errors import AtcError
from kanfif_edge.ascend.atc_run import run_atc
from kanfif_edge.ascend.cann import Cann, require_atc
from kanfif_edge.ascend.chips import Chip, find_chip
from kanfif_edge.ascend.om import check_om
from kanfif_edge.ascend.scratch import scratch_folder
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.bundle.manifest import DEFAULT_FORM, Form, Precision
from kanfif_edge.errors import BundleError, InputError

log = logging.getLogger(__name__)

_GRAPH = "model.onnx"
_OUTPUT = "model"  # ATC adds ".om", and sometimes a platform before that
_KEPT_NODES = "keep_dtype.cfg"
_ONNX_FRAMEWORK = "5"
_SLOW_KERNEL = re.compile(r"\bW11001\b.*?Op \[(.+?)\]")


def build_forms(bundle: Bundle, soc: str, from_fp32: bool = False, timeout: float = 3600) -> list[Path]:
    """Builds every form that suits the chip, the chosen one first. Only that one's failure is an error."""
    chip, manifest = find_chip(soc), bundle.manifest
    chosen = manifest.choice(chip.soc).form
    built, failure = [], None
    try:
        built.append(build_om(bundle, soc, from_fp32, timeout, chosen))
    except AtcError as error:
        if not error.blames_graph:
            raise
        failure = error
    for name, form in manifest.forms.items():
        if name != chosen and manifest.onnx(name) and not refusal(form, chip):
            try:
                built.append(build_om(bundle, soc, from_fp32, timeout, name))
            except AtcError as error:
                log.warning("warning: The %s form was not built. %s", name, error)
    if failure:
        others = "\nOther forms were built, and `kanfif-edge qualify` can choose one." if built else ""
        raise AtcError(f"{failure}{others}")
    return built


def build_om(
    bundle: Bundle, soc: str, from_fp32: bool = False, timeout: float = 3600, form: str | None = None
) -> Path:
    """Adds the chip's .om of one form, by default the chosen one. An earlier one is replaced only on success.

    If ATC rejects the FP16 graph, or with `from_fp32`, it is given the FP32 graph to lower itself.
    """
    chip, manifest = find_chip(soc), bundle.manifest
    wanted = manifest.form(form or manifest.choice(chip.soc).form)
    reason = refusal(wanted, chip)
    if reason:
        raise InputError(f"{reason} Use --device cpu, or convert with a larger --tolerance.")
    retry: list[Precision] = ["fp32"] if manifest.onnx(wanted.name, "fp32") else []
    precisions: list[Precision] = ["fp32"] if from_fp32 else ["fp16", *retry]
    graphs = {each: bundle.onnx_path(wanted.name, each) for each in precisions}
    log_path = bundle.path / log_name(chip.soc, wanted.name)
    readers = {each: path.read_bytes for each, path in graphs.items()}
    with compiled(wanted, chip, readers, log_path, timeout) as (om, precision):
        source = graphs[precision].name
        if Bundle(bundle.path).manifest.files.get(source) != manifest.files[source]:
            raise BundleError(f"{bundle.path} was replaced while ATC ran. Run `kanfif-edge build` again.")
        return bundle.add_om(om, chip.soc, wanted.name, precision)


def log_name(soc: str, form: str) -> str:
    return f"atc.{soc}.log" if form == DEFAULT_FORM else f"atc.{form}.{soc}.log"


@contextmanager
def compiled(
    form: Form, chip: Chip, graphs: dict[Precision, Callable[[], bytes]], log_path: Path, timeout: float
) -> Iterator[tuple[Path, Precision]]:
    """Yields a temporary .om of the first of `graphs` that ATC accepts. `timeout` covers every attempt."""
    cann, deadline = require_atc(), time.monotonic() + timeout
    log.info("Running ATC on the %s form for the %s, which can take minutes.", form.name, chip.soc)
    log_path.write_bytes(b"")
    for attempt, (precision, read) in enumerate(graphs.items(), 1):
        with scratch_folder() as folder:
            (folder / _GRAPH).write_bytes(read())
            try:
                om = _compile(cann, form, chip, precision, folder, log_path, deadline - time.monotonic())
            except AtcError as error:
                if not error.blames_graph or attempt == len(graphs):
                    raise AtcError(f"{error}\nATC's log is {log_path}.", error.blames_graph) from None
                log.warning("%s Trying the FP32 graph in place of the FP16 one.", str(error).splitlines()[0])
            else:
                yield om, precision
                return


def refusal(form: Form, chip: Chip) -> str | None:
    """Why conversion found the chip's family too imprecise for this form, if it did."""
    refused = form.refused_chips
    relatives = (why for soc, why in refused.items() if find_chip(soc).family == chip.family)
    return refused.get(chip.soc) or next(relatives, None)


def _compile(
    cann: Cann, form: Form, chip: Chip, precision: Precision, folder: Path, log_path: Path, timeout: float
) -> Path:
    (folder / _KEPT_NODES).write_text("".join(f"{name}\n" for name in form.keep_fp32), "utf-8")
    slow = _SLOW_KERNEL.findall(run_atc(cann, _flags(form, chip, precision), folder, log_path, timeout))
    if slow:
        log.warning(
            "warning: ATC found no preferred kernel for %s (W11001), which may be slow. "
            "`kanfif-edge inspect` shows where each runs.",
            ", ".join(dict.fromkeys(slow)),
        )
    return _written_om(folder)


def _flags(form: Form, chip: Chip, precision: Precision) -> dict[str, str]:
    shapes = (f"{tensor.name}:{','.join(map(str, tensor.shape))}" for tensor in form.inputs)
    halves = [tensor.name for tensor in form.inputs if tensor.dtype == "float16"]
    flags = {
        "model": _GRAPH,
        "framework": _ONNX_FRAMEWORK,
        "output": _OUTPUT,
        "soc_version": chip.soc,
        "input_format": "NCHW" if any(len(tensor.shape) >= 4 for tensor in form.inputs) else "ND",
        "output_type": "FP32",
        # The FP16 graph already gives each node its type. This mode leaves those alone, except that it
        # lowers an FP32 matrix product unless keep_dtype names it.
        "precision_mode": "allow_fp32_to_fp16" if precision == "fp16" else "force_fp16",
        "op_select_implmode": "high_precision",
        "log": "error",
    }
    # The flags cannot spell some names, and a static graph does without them.
    if not any(re.search(r"[;\s]", tensor.name) for tensor in form.inputs):
        flags["input_shape"] = ";".join(shapes)
        if halves:
            flags["input_fp16_nodes"] = ";".join(halves)
    return {**flags, "keep_dtype": _KEPT_NODES} if form.keep_fp32 else flags


def _written_om(folder: Path) -> Path:
    om = min(folder.glob(f"{_OUTPUT}*.om"), default=None)
    if om is None:
        raise AtcError("ATC reported success but wrote no .om. Check that the temporary folder has room.")
    try:
        check_om(om)
    except BundleError as error:
        raise AtcError(str(error)) from None
    platform = om.stem[len(_OUTPUT) + 1 :]
    if platform and not platform.endswith("aarch64"):
        log.warning("ATC made this .om for %s hosts only. For an aarch64 board, run `build` there.", platform)
    return om
