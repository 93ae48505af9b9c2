"""`kanfif_edge.convert`: opens a model, compiles and proves it, and builds its .om if asked to."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from kanfif_edge.ascend.chips import find_chip
from kanfif_edge.bundle.folder import Bundle, check_replaceable
from kanfif_edge.compiler.check_inputs import check_inputs
from kanfif_edge.compiler.compile import compile_bundle
from kanfif_edge.compiler.options import Options
from kanfif_edge.compiler.sources import Description, open_source
from kanfif_edge.errors import CheckError, InputError, KanfifError
from kanfif_edge.families import FAMILIES
from kanfif_edge.files.settings import validate
from kanfif_edge.files.shipped import checkpoint_named
from kanfif_edge.nets.checkpoint import TrainedModel
from kanfif_edge.tasks.cyclone.windows import chosen_ranges
from kanfif_edge.tasks.tensor.files import read_examples
from kanfif_edge.tasks.tensor.reading import ReadingOptions, attach_reading

StrPath = str | os.PathLike[str]


@contextmanager
def _own_torch_state() -> Iterator[None]:
    """The caller's random stream is left as it was, and its default dtype (pykan's users set it) ignored."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_default_dtype(dtype)


@_own_torch_state()
def convert(
    source: StrPath | nn.Module,
    out: StrPath,
    *,
    ranges: StrPath | Mapping[str, Any] | None = None,
    ranges_from: StrPath | None = None,
    example_inputs: Mapping[str, Any] | None = None,
    prefix: str | None = None,
    library: str | None = None,
    module: str | None = None,
    data: StrPath | None = None,
    soc: str | None = None,
    batch: int = 1,
    temporal: str = "unroll",
    pooling: str = "matmul",
    tolerance: float | None = None,
    allow_fp32: bool | None = None,
    all_forms: bool = False,
    board_script: bool = False,
    columns: str | Sequence[str] | None = None,
    pixels: str | None = None,
    mean: str | float | Sequence[float] | None = None,
    std: str | float | Sequence[float] | None = None,
    resize: str | int | None = None,
    picture_shape: str | Sequence[int] | None = None,
) -> Bundle:
    """Converts a checkpoint, an ONNX file, a .pt2 or a live module into the bundle folder `out`.

    `example_inputs` are typical inputs by name. The other arguments are the options of `kanfif-edge convert`.
    Raises CheckError, and writes nothing, unless the graphs agree with the original.
    """
    out, data = Path(out), None if data is None else Path(data)
    soc = None if soc is None else find_chip(soc).soc
    chosen = {"soc": soc, "batch": batch, "temporal": temporal, "pooling": pooling, "tolerance": tolerance}
    options = validate(Options, {**chosen, "all_forms": all_forms, "board_script": board_script}, "convert")
    check_replaceable(out)
    reading = ReadingOptions(columns, pixels, mean, std, resize, picture_shape)
    said = Description(chosen_ranges(ranges, ranges_from), prefix, library, module, example_inputs)
    examples = None if data is None else partial(read_examples, data, options=reading)
    with open_source(
        source if isinstance(source, nn.Module) else checkpoint_named(source), said, examples
    ) as trained:
        attach_reading(trained.task, data, reading)
        bundle = _compiled(trained, data, out, options, allow_fp32)
    if soc:
        _build(bundle, soc)
    return bundle


def _compiled(
    trained: TrainedModel, data: Path | None, out: Path, options: Options, allow_fp32: bool | None
) -> Bundle:
    family = FAMILIES[trained.task.name]
    foreign = {name for each in FAMILIES.values() for name in each.convert_options} - {
        *family.convert_options
    }
    for name in sorted(foreign & options.model_dump(exclude_defaults=True).keys()):
        raise InputError(
            f"--{name.replace('_', '-')} does not apply to the {trained.task.name} task. Leave it out."
        )
    options = options.model_copy(
        update={"allow_fp32": family.allow_fp32 if allow_fp32 is None else allow_fp32}
    )

    approximation = None
    if options.temporal == "flatten":
        from kanfif_edge.training.distill import flatten_temporal

        trained, approximation = flatten_temporal(trained, data)
    return compile_bundle(trained, check_inputs(trained.task, data), out, options, approximation)


def _build(bundle: Bundle, soc: str) -> None:
    from kanfif_edge.ascend.atc import build_forms

    try:
        build_forms(bundle, soc)
    except KanfifError as error:
        raise CheckError(
            f"{error}\nThe bundle in {bundle.path} is complete but for its .om. "
            f"Add that with: kanfif-edge build {bundle.path} --soc {soc}"
        ) from error
