"""The bundles and devices that one evaluation compares."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import InputError
from kanfif_edge.runtime.confirmation import confirmed_outcomes
from kanfif_edge.runtime.model import Model, load
from kanfif_edge.tasks.base import Item, Prediction


class Contender(NamedTuple):
    label: str  # its bundle and device; unique in an evaluation
    model: Model

    def run(self, items: Sequence[Item]) -> Iterator[Prediction | InputError]:
        """Each item's prediction, or the reason that it has none, in order."""
        outcomes = confirmed_outcomes(self.model, (item.read for item in items))
        for outcome in tqdm(outcomes, self.label, len(items), unit="sample", disable=None, leave=False):
            if not isinstance(outcome, (Prediction, InputError)):
                raise outcome
            yield outcome


@contextmanager
def open_contenders(paths: Sequence[Path], devices: Sequence[str]) -> Iterator[list[Contender]]:
    """Every bundle on every device."""
    bundles = [Bundle(path) for path in {path.resolve(): None for path in paths}]
    tasks = sorted({bundle.task.name for bundle in bundles})
    if len(tasks) > 1:
        raise InputError(f"The bundles are for different tasks: {', '.join(tasks)}. Compare those of one.")
    namesakes = Counter(bundle.path.name for bundle in bundles)
    contenders = {}
    with ExitStack() as models:
        for bundle in bundles:
            name = bundle.path.name if namesakes[bundle.path.name] == 1 else bundle.path
            for device in devices:
                model = models.enter_context(load(bundle, device))
                contenders[f"{name} ({model.device})"] = model
        yield [Contender(*pair) for pair in contenders.items()]
