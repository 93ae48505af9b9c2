"""Finds the true value of each sample: in its own file, in a file of labels, or in its folder's name."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from unicodedata import normalize

import numpy as np

from kanfif_edge.errors import InputError
from kanfif_edge.files.arrays import read_npy, read_npz
from kanfif_edge.files.cells import BLANKS, number_readings
from kanfif_edge.files.pictures import PICTURE_SUFFIXES
from kanfif_edge.files.table import TABLE_SUFFIXES, Table, heading, openings, table_bytes, trimmed
from kanfif_edge.tasks.base import Arrays
from kanfif_edge.tasks.tensor.columns import LABEL_NAMES, ROW_NAMES, numbered, whole_table
from kanfif_edge.tasks.tensor.files import MAX_FILE_BYTES, feature_table
from kanfif_edge.tasks.tensor.reading import ARRAY_SUFFIXES, listed
from kanfif_edge.tasks.tensor.task import TensorTask

_FILE_NAMES = ("file", "filename", "path", "image", "picture")
_REMEDY = "Name the labels' column, array or file with --labels."


class Labels:
    """Each output's labels, with a row for each sample. A missing number is NaN, and missing text is empty.

    `option` is `--labels`. `sources` collects where the labels were found, for the report.
    """

    def __init__(self, task: TensorTask, data: Path, option: str | None) -> None:
        self._task, self._folder = task, data.parent if data.is_file() else data
        self.sources: dict[str, None] = {}
        self._in_order: Arrays | None = None
        self._by_file: dict[str, Arrays] | None = None
        self._names: list[str] = []
        self._namesakes: Counter[str] = Counter()  # how many files have each name, in any folder
        self.file: Path | None = None
        if option and Path(option).suffix.lower() in (*ARRAY_SUFFIXES, *TABLE_SUFFIXES, ".txt"):
            self.file = Path(option)
        else:
            self._names = listed(option)
            if task.reading.pictures and (data / "labels.csv").is_file():
                self.file = data / "labels.csv"
        if self.file:
            self._read_own_file(self.file)

    def expect(self, sources: Iterable[str]) -> None:
        """Names every file of the data, before `of` is asked about any."""
        self._namesakes = Counter(PurePosixPath(normalize("NFC", source)).name for source in sources)

    def of(self, source: str, count: int) -> Arrays:
        """The labels of the `count` samples in the file `source`."""
        if self._by_file is not None:
            name = normalize("NFC", source)
            bare = PurePosixPath(name).name
            if name not in self._by_file and bare in self._by_file and self._namesakes[bare] > 1:
                raise InputError(f"Several folders hold a {bare}. In {self.file}, give each with its folder.")
            labels = self._by_file.get(name) or self._by_file.get(bare)
            if labels is None:
                raise InputError(f"{self.file} has no row for it. Add one.")
        elif self._in_order is not None:
            if self._namesakes.total() > 1:
                raise InputError(
                    f"{self.file} does not say which file each label is for. Add a column `file`."
                )
            labels = self._in_order
        else:
            labels = self._beside_inputs(self._folder / source, source)
        labels = {name: np.atleast_1d(values) for name, values in labels.items()}
        for values in labels.values():
            if len(values) != count:
                raise InputError(f"It has {count} samples and {len(values)} labels. Give a label for each.")
        return {name: values.reshape(count, -1) for name, values in labels.items()}

    def _beside_inputs(self, path: Path, source: str) -> Arrays:
        suffix = path.suffix.lower()
        if suffix in PICTURE_SUFFIXES and "/" in source:
            self.sources["the folders' names"] = None
            return {self._only_output(): np.array([normalize("NFC", PurePosixPath(source).parent.name)])}
        if suffix == ".npz":
            return self._from_arrays(path, list(self._task.inputs))
        if suffix in (*TABLE_SUFFIXES, ".txt"):
            table, features = feature_table(path, self._task.inputs, self._task.reading, self._names)
            return self._from_table(table, {table.columns[column] for column in features})
        raise InputError("It holds no labels. Give a file of them with --labels, or a folder for each class.")

    def _read_own_file(self, path: Path) -> None:
        self.sources[path.name] = None
        if path.suffix.lower() == ".npy":
            self._in_order = {self._only_output(): _typed(read_npy(path, MAX_FILE_BYTES), path.name)}
        elif path.suffix.lower() == ".npz":
            self._in_order = self._from_arrays(path, list(self._task.inputs))
        else:
            table = _label_table(path)
            files = next((name for name in table.columns if heading(name) in _FILE_NAMES), None)
            labels = self._from_table(table, {table.columns[files]} if files else set())
            if files:
                names = [str(PurePosixPath(row.text(files).replace("\\", "/"))) for row in table]
                for name, _ in filter(lambda pair: pair[1] > 1, Counter(names).most_common(1)):
                    raise InputError(f"{path.name} has several rows for {name!r:.80}. Keep one.")
                self._by_file = {
                    name: {output: values[row : row + 1] for output, values in labels.items()}
                    for row, name in enumerate(names)
                }
            else:
                self._in_order = labels

    def _from_arrays(self, path: Path, inputs: Sequence[str]) -> Arrays:
        arrays = read_npz(path, MAX_FILE_BYTES)
        chosen = self._choose([name for name in arrays if name not in inputs], "array")
        if any(len(names) > 1 for names in chosen.values()):
            raise InputError("An output's labels are one array. Name one with --labels.")
        return {output: _typed(arrays[name], name) for output, (name,) in chosen.items()}

    def _from_table(self, table: Table, taken: set[int]) -> Arrays:
        spare = [cell for index, cell in enumerate(table.header) if cell and index not in taken]
        chosen = self._choose(spare, "column")
        table = table.with_columns([name for names in chosen.values() for name in names])
        return {
            output: np.stack([_column(table, name) for name in names], 1) for output, names in chosen.items()
        }

    def _choose(self, spare: Sequence[str], kind: str) -> dict[str, list[str]]:
        """The names, among those that are not inputs, that hold each output's labels."""
        known = {heading(name): name for name in spare}
        usual = [known[name] for name in LABEL_NAMES if name in known]
        usual = usual or [name for key, name in known.items() if not ROW_NAMES.fullmatch(key)]
        own = {
            output: [known[heading(name)] for name in names]
            for output, shape in self._task.outputs.items()
            for names in (numbered(output, shape), [output])
            if all(heading(name) in known for name in names)
        }
        if self._names and all(heading(name) in known for name in self._names):
            chosen = {self._only_output(): [known[heading(name)] for name in self._names]}
        elif not self._names and own and not (len(self._task.outputs) == 1 and set(known) & set(LABEL_NAMES)):
            chosen = own
        elif not self._names and len(usual) == 1:
            chosen = {self._only_output(): usual}
        else:
            wanted = f"called {', '.join(self._names)}" if self._names else "that is plainly the label"
            raise InputError(
                f"It has no {kind} {wanted}; beside the inputs are {list(spare)!r:.200}. {_REMEDY}"
            )
        self.sources.update({f"the {kind} {name}": None for names in chosen.values() for name in names})
        return chosen

    def _only_output(self) -> str:
        if len(self._task.outputs) > 1:
            raise InputError(
                f"The model gives {', '.join(self._task.outputs)}. Name each column or array of labels after "
                "its output, and leave out --labels."
            )
        return next(iter(self._task.outputs))


def _label_table(path: Path) -> Table:
    """Labels may all be text, which gives `whole_table` no numbers to find the header by."""
    content, usual = table_bytes(path), (*_FILE_NAMES, *LABEL_NAMES)
    rows = (trimmed(cells) for _, opening in openings(path.name, content) for _, cells in islice(opening, 10))
    if not any(heading(cell) in usual for cells in rows for cell in cells):
        return whole_table(path.name, content)
    table = Table(path.name, content, (), usual)
    return table.with_columns([cell for cell in table.header if cell])


def _column(table: Table, name: str) -> np.ndarray:
    """Numbers if most of its cells are, so that a typing mistake is named rather than made a class."""
    texts = [row.text(name) for row in table]
    texts = ["" if text.upper() in BLANKS - {"NONE"} else text for text in texts]  # a class may be `none`
    counts = Counter(filter(None, texts))
    if 2 * sum(count for text, count in counts.items() if number_readings(text)) <= counts.total():
        return np.array(texts, str)
    return np.array([row.number(name) for row in table], float)


def _typed(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind not in "biufUS":
        raise InputError(f"{name} has dtype {array.dtype}. Give labels as numbers or text.")
    return np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array
