"""Builds a bundle's .om with Huawei's ATC."""

from __future__ import annotations

import logging
import re
import shutil
from pathlib import Path

from kanfif_edge.ascend.atc_errors import AtcError
from kanfif_edge.ascend.atc_run import run_atc, scratch_folder
from kanfif_edge.ascend.cann import require_atc
from kanfif_edge.ascend.chips import Chip, find_chip
from kanfif_edge.ascend.om import check_om
from kanfif_edge.bundle.folder import NPU_GRAPH, NPU_GRAPH_FP32, Bundle, om_name
from kanfif_edge.bundle.manifest import Manifest
from kanfif_edge.errors import BundleError, InputError

log = logging.getLogger(__name__)

_OUTPUT = "model"  # ATC adds ".om", and sometimes a platform before that
_KEPT_NODES = "keep_dtype.cfg"
_ONNX_FRAMEWORK = "5"


def build_om(bundle: Bundle, soc: str, from_fp32: bool = False, timeout: float = 3600) -> Path:
    """Adds the chip's .om to the bundle, replacing an earlier one only on success.

    `from_fp32` hands ATC the FP32 form of the graph, to lower to FP16 itself.
    """
    chip, manifest = find_chip(soc), bundle.manifest
    reason = refusal(manifest, chip)
    if reason:
        raise InputError(f"{reason} Use --device cpu, or convert with a larger --tolerance.")
    cann = require_atc()
    graph = NPU_GRAPH_FP32 if from_fp32 else NPU_GRAPH
    log_path = bundle.path / f"atc.{chip.soc}.log"
    log.info("Running %s for the %s, which can take minutes. Its log is %s.", cann.atc, chip.soc, log_path)
    with scratch_folder() as folder:
        shutil.copyfile(bundle.path / graph, folder / graph)
        (folder / _KEPT_NODES).write_text("".join(f"{name}\n" for name in manifest.keep_fp32), "utf-8")
        try:
            run_atc(cann, _flags(manifest, chip, graph), folder, log_path, timeout)
            om = _written_om(folder)
        except (AtcError, BundleError) as error:
            raise AtcError(f"{error}\nATC's log is {log_path}.") from None
        if Bundle(bundle.path).manifest.files[graph] != manifest.files[graph]:
            raise BundleError(f"{bundle.path} was replaced while ATC ran. Run `kanfif-edge build` again.")
        bundle.add_file(om, om_name(chip.soc))
    return bundle.path / om_name(chip.soc)


def refusal(manifest: Manifest, chip: Chip) -> str | None:
    """Why conversion found the chip's family too imprecise for this model, if it did."""
    refused = manifest.refused_chips
    relatives = (why for soc, why in refused.items() if find_chip(soc).family == chip.family)
    return refused.get(chip.soc) or next(relatives, None)


def _flags(manifest: Manifest, chip: Chip, graph: str) -> dict[str, str]:
    shapes = (f"{tensor.name}:{','.join(map(str, tensor.shape))}" for tensor in manifest.inputs)
    flags = {
        "model": graph,
        "framework": _ONNX_FRAMEWORK,
        "output": _OUTPUT,
        "soc_version": chip.soc,
        "input_format": "NCHW" if any(len(tensor.shape) >= 4 for tensor in manifest.inputs) else "ND",
        "input_shape": ";".join(shapes),
        "output_type": "FP32",
        # model.onnx already gives each node its type. This mode leaves those alone, except that it
        # lowers an FP32 matrix product unless keep_dtype names it.
        "precision_mode": "allow_fp32_to_fp16" if graph == NPU_GRAPH else "force_fp16",
        "op_select_implmode": "high_precision",
        "log": "error",
    }
    if any(re.search(r"[;\s]", tensor.name) for tensor in manifest.inputs):
        del flags["input_shape"]  # it cannot spell such a name, and a static graph does without it
    return {**flags, "keep_dtype": _KEPT_NODES} if manifest.keep_fp32 else flags


def _written_om(folder: Path) -> Path:
    om = min(folder.glob(f"{_OUTPUT}*.om"), default=None)
    if om is None:
        raise AtcError("ATC reported success but wrote no .om. Check that the temporary folder has room.")
    check_om(om)
    platform = om.stem[len(_OUTPUT) + 1 :]
    if platform and not platform.endswith("aarch64"):
        log.warning("ATC made this .om for %s hosts only. For an aarch64 board, run `build` there.", platform)
    return om
