"""How a bundle reads tables and pictures, and how `convert`'s options settle that."""

from __future__ import annotations

import csv
import logging
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Optional, Sequence, Tuple

from kanfif_edge.errors import InputError
from kanfif_edge.files.listing import data_files
from kanfif_edge.files.pictures import PICTURE_SUFFIXES, open_picture
from kanfif_edge.files.settings import Settings, validate
from kanfif_edge.files.table import TABLE_SUFFIXES, table_bytes
from kanfif_edge.report.results_csv import holds_results
from kanfif_edge.report.text import printable
from kanfif_edge.tasks.base import Shape, Task
from kanfif_edge.tasks.tensor.columns import feature_columns, has_header, size_of, whole_table
from kanfif_edge.tasks.tensor.preprocessing import Preprocessing

log = logging.getLogger(__name__)

KEY_COLUMNS = ("file", "row")
ARRAY_SUFFIXES = (".npy", ".npz")
SUFFIXES = ARRAY_SUFFIXES + TABLE_SUFFIXES + PICTURE_SUFFIXES
PIXELS_REMEDY = (
    "Convert with --pixels 0..1, 0..255, -1..1 or imagenet, or with --mean and --std, as in training."
)
_PIXELS = {
    "0..1": ((0.0,), (1.0,)),
    "0..255": ((0.0,), (1 / 255,)),
    "-1..1": ((0.5,), (0.5,)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


class Reading(Settings):
    """Stored with the task."""

    columns: Tuple[str, ...] = ()  # in the order in which they fill the inputs
    pictures: Optional[Preprocessing] = None

    @property
    def suffixes(self) -> tuple[str, ...]:
        """Those of the files that it knows how to read."""
        return ARRAY_SUFFIXES + TABLE_SUFFIXES * bool(self.columns) + PICTURE_SUFFIXES * bool(self.pictures)


class ReadingOptions(NamedTuple):
    """`convert`'s options of these names. A list may also be text with commas."""

    columns: str | Sequence[str] | None = None
    pixels: str | None = None
    mean: str | float | Sequence[float] | None = None
    std: str | float | Sequence[float] | None = None
    resize: str | int | None = None
    picture_shape: str | Sequence[int] | None = None

    @property
    def given(self) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name, value in zip(self._fields, self) if value is not None]


def choose_reading(inputs: Mapping[str, Shape] | None, data: Path | None, options: ReadingOptions) -> Reading:
    """What the options say, and what `data` shows. `inputs` is None while the model's shapes are unknown."""
    has_arrays = bool(files_in(data, ARRAY_SUFFIXES))  # a table beside arrays or pictures holds no features
    picture = next(iter(files_in(data, PICTURE_SUFFIXES)), None)
    tables = (path for path in files_in(data, TABLE_SUFFIXES) if not holds_results(path, KEY_COLUMNS))
    table, pictures, columns = next(tables, None), None, listed(options.columns)
    if set(options.given) - {"--columns"} or (picture and not has_arrays and not table):
        pictures = _preprocessing(inputs, picture, options)
    if table and not (columns or pictures or has_arrays):
        whole = whole_table(table.name, table_bytes(table))
        columns = feature_columns(whole, inputs) if has_header(whole) else []
    width = len(columns) if inputs is None else sum(map(size_of, inputs.values()))
    if columns and (len(columns) != width or len(set(columns) - {""}) != width):
        raise InputError(
            f"The model takes {width} numbers for each sample, and --columns has {len(set(columns) - {''})} "
            "different names. Give one for each number, in the model's order."
        )
    return Reading(columns=tuple(columns), pictures=pictures)


def attach_reading(task: Task, data: Path | None, options: ReadingOptions) -> None:
    """Gives a task that is about to be converted its reading, if it is of the kind that has one."""
    if hasattr(task, "reading"):
        task.reading = reading = choose_reading(task.inputs, data, options)
        if reading.columns:
            log.info("Features, in the model's order: %.500s", printable(", ".join(reading.columns)))
    elif options.given:
        raise InputError(f"{options.given[0]} does not apply to the {task.name} task. Leave it out.")


def listed(value: Any) -> list[Any]:
    """An option's values. In text, one that holds a comma is quoted as in CSV."""
    if isinstance(value, str):
        return [part.strip() for row in csv.reader(value.splitlines(), skipinitialspace=True) for part in row]
    return [] if value is None else [value] if isinstance(value, (int, float)) else list(value)


def files_in(data: Path | None, suffixes: tuple[str, ...]) -> list[Path]:
    """`data` itself, or the files in it, with these suffixes."""
    if data is None or not data.is_dir():
        return [data] if data and data.suffix.lower() in suffixes else []
    try:
        return [data / name for name in sorted(data_files(data, suffixes, quiet=True))]
    except InputError:
        return []


def _preprocessing(
    inputs: Mapping[str, Shape] | None, example: Path | None, options: ReadingOptions
) -> Preprocessing:
    if inputs and len(inputs) > 1:
        raise InputError(f"A picture is one input, and this model takes {list(inputs)}. Use .npz files.")
    taken = next(iter(inputs.values())) if inputs else None
    layout = _layout(_picture_shape(taken, example, options))
    if not layout or (taken is not None and size_of(taken) != size_of(tuple(layout.values())[:3])):
        raise InputError(
            f"The model's input{f', of shape {taken},' if taken else ''} is not known to be a grey or "
            "colour picture. If it is one, give --picture-shape, such as 1,28,28; if not, use a CSV or .npy."
        )
    mean, std = _scaling(options)
    resize = "never" if options.resize is None else str(options.resize).lower()
    if options.resize is not None and resize != "stretch" and not (resize.isdecimal() and int(resize)):
        raise InputError(f"--resize is {resize!r:.40}. Give stretch, or the shorter side's length in pixels.")
    return validate(
        Preprocessing, {**layout, "resize": resize, "mean": mean, "std": std}, "The picture options"
    )


def _picture_shape(taken: Shape | None, example: Path | None, options: ReadingOptions) -> Shape:
    if options.picture_shape is not None:
        sizes = [str(size) for size in listed(options.picture_shape)]
        shape = tuple(map(int, sizes)) if all(size.isdecimal() for size in sizes) else ()
        if taken and len(taken) > 1 and _layout(taken) and _layout(taken) != _layout(shape):
            raise InputError(f"The model's input has the shape {taken}. Leave out --picture-shape.")
        return shape
    if taken is not None and len(taken) > 1:
        return taken
    if example is None or options.resize is not None:
        return ()
    picture = open_picture(example)
    return (1 if picture.mode[0] in "1LI" else 3, picture.height, picture.width)


def _layout(shape: Shape) -> dict[str, int]:
    """Empty unless `shape` is a picture's."""
    shape = (1, *shape) if len(shape) == 2 else shape
    if len(shape) != 3 or not {shape[0], shape[2]} & {1, 3}:
        return {}
    is_last = shape[0] not in (1, 3)
    channels, height, width = (shape[2], *shape[:2]) if is_last else shape
    return {"channels": channels, "height": height, "width": width, "channels_last": is_last}


def _scaling(options: ReadingOptions) -> tuple[Sequence[float], Sequence[float]]:
    if options.mean is None and options.std is None:
        if str(options.pixels).lower() not in _PIXELS:
            raise InputError(f"A model does not record how its pictures' levels were scaled. {PIXELS_REMEDY}")
        return _PIXELS[str(options.pixels).lower()]
    if options.mean is None or options.std is None or options.pixels not in (None, "0..1", "0..255"):
        raise InputError("--mean and --std go together, and with no --pixels but 0..1 or 0..255. Give both.")
    white = 255 if options.pixels == "0..255" else 1
    try:
        mean, std = ([float(value) / white for value in listed(each)] for each in (options.mean, options.std))
    except ValueError:
        raise InputError("--mean and --std take numbers, such as 0.485,0.456,0.406. Correct them.") from None
    if max(mean + std, default=0) > 1:
        raise InputError(
            "--mean or --std is beyond the levels' range. If that is 0..255, add --pixels 0..255."
        )
    return mean, std
