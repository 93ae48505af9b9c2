"""The bundles and devices that one evaluation compares."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tqdm import tqdm

from kanfif_edge.errors import InputError
from kanfif_edge.runtime.model import Model
from kanfif_edge.tasks.base import Item, Prediction


class Contender(NamedTuple):
    label: str  # its bundle and device; unique in an evaluation
    model: Model

    def run(self, items: Sequence[Item]) -> Iterator[Prediction | InputError]:
        """Each item's prediction, or the reason that it has none, in order."""
        for item in tqdm(items, desc=self.label, unit="sample", disable=None, leave=False):
            try:
                yield self.model.predict(**item.read())
            except InputError as error:
                yield error
