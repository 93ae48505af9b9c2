"""Checkpoint files, of any family, as networks with their tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from kanfif_edge.errors import InputError
from kanfif_edge.families import having, part_of
from kanfif_edge.files.atomic import atomic_file
from kanfif_edge.files.hashes import file_sha256
from kanfif_edge.files.settings import Versioned, validate
from kanfif_edge.nets.state import layers_of, load_exactly, read_checkpoint, state_of
from kanfif_edge.tasks import TaskRecord
from kanfif_edge.tasks.base import Arrays, Shape, Task
from kanfif_edge.tasks.cyclone.ranges import Ranges

_RECORD_KEY = "kanfif_edge"

# Reads --data, given the shapes of the inputs if they are known.
ExampleReader = Callable[[Mapping[str, Shape] | None], Arrays]


class Record(Versioned):
    """What our checkpoints hold beyond the authors' keys."""

    task: TaskRecord
    network: dict[str, Any]  # the family's configuration
    synthetic: bool
    trained_on: list[str] = []  # the training and validation storms


@dataclass(frozen=True)
class TrainedModel:
    """A network in eval mode that maps its task's graph inputs, in order, to its graph outputs."""

    module: nn.Module
    task: Task
    source_sha256: str
    synthetic: bool = False
    lowerable: nn.Module | None = None  # `module` with other libraries' KAN layers replaced by ours
    trained_on: Sequence[str] = ()


def save_checkpoint(path: Path, module: nn.Module, record: Record, **trainer_state: Any) -> None:
    """Writes the authors' format plus `record`. `trainer_state` must load with weights_only=True."""
    content = {"model_state_dict": module.state_dict(), _RECORD_KEY: record.model_dump(mode="json")}
    with atomic_file(path) as draft, draft.open("wb") as stream:
        torch.save({**trainer_state, **content}, stream)


def read_record(checkpoint: Mapping[str, Any], origin: object) -> Record | None:
    content = checkpoint.get(_RECORD_KEY)
    return None if content is None else validate(Record, content, origin)


def load_trained(
    path: Path,
    ranges: Ranges | None = None,
    prefix: str | None = None,
    library: str | None = None,
    read_examples: ExampleReader | None = None,
) -> TrainedModel:
    """`ranges` are a KAN-FIF's. The rest are for a stack of another library's layers: see `restore_stack`."""
    checkpoint = read_checkpoint(path)
    state, record = state_of(checkpoint, path), read_record(checkpoint, path)
    task = record.task.restore() if record else None
    family = next((name for name in having("recognise") if part_of(name, "recognise")(state)), None)
    module: nn.Module
    if library is not None and prefix is None and (record or family):
        raise InputError(f"{path} says what network it is, so --library does not apply. Leave it out.")
    if prefix is None and family:
        module, task = part_of(family, "restore")(state, path, task, ranges)
    elif ranges is not None:
        raise InputError(f"{path} is not a KAN-FIF, so scaling ranges do not apply. Leave them out.")
    elif prefix is None and record and task:
        module = part_of(task.name, "network")(record.network, task)
        load_exactly(module, state, path)
    else:
        from kanfif_edge.nets.libraries.stacks import restore_stack

        module, task = restore_stack(state, layers_of(checkpoint), path, prefix, library, read_examples)
    synthetic, trained_on = (record.synthetic, record.trained_on) if record else (False, [])
    return TrainedModel(module.eval(), task, file_sha256(path), synthetic, trained_on=trained_on)
