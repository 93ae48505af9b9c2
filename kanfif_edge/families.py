"""The table of model families. Generic code finds a family's parts here, and never by its name."""

from __future__ import annotations

import inspect
from importlib import import_module
from typing import Any, NamedTuple, Optional, Tuple

from kanfif_edge.errors import InputError


class PublishedTime(NamedTuple):
    """A time on an Ascend NPU that a family's authors published."""

    ms: float  # for one sample
    source: str


class Family(NamedTuple):
    """Each part is `module:name`, imported on first use, so that a board imports only what it runs."""

    task: str  # a `tasks.base.Task`
    network: str = ""  # (configuration, task) -> the module that its checkpoints fill
    recognise: str = ""  # (state dict) -> whether it is this family's, for checkpoints that record no task
    restore: str = ""  # (state dict, path, recorded task, --ranges) -> the module and task of such a one
    convert_options: Tuple[str, ...] = ()  # the options of `convert` that only this family takes
    allow_fp32: bool = True  # the default of `convert --allow-fp32`
    training: str = ""  # a `training.family.Family`
    evaluation: str = ""  # (contenders, data, **options) -> Findings
    also_reads: Tuple[str, ...] = ()  # other families whose datasets it can be scored on
    check: str = ""  # (folder) -> Findings, for `dataset check`
    samples: Tuple[str, ...] = ()  # the suffixes by which a folder with no dataset.json is known
    synth: str = ""  # (out, count, seed, **options) -> samples by split, for `dataset synth`
    intake: str = "daemon.inbox.intake:Intake"  # what a file in the daemon's inbox contributes
    page: str = "daemon.http.page:latest_results"  # (View) -> the status page's results, as a Section
    metrics: str = ""  # (View) -> Prometheus metrics of the latest results
    atcf: str = ""  # (results, --storm-id options) -> lines of fixes
    packet: str = ""  # a `daemon.downlink.records.Kind`
    paper: Optional[PublishedTime] = None  # `bench` and `qualify` show it beside an NPU's times


FAMILIES = {
    "cyclone": Family(
        task="tasks.cyclone.task:CycloneTask",
        recognise="nets.kanfif.restore:is_kanfif",
        restore="nets.kanfif.restore:restore_with_task",
        convert_options=("temporal", "pooling", "board_script"),
        allow_fp32=False,  # a KAN-FIF that FP16 cannot hold has wrong ranges or broken weights
        training="training.cyclone:CycloneFamily",
        evaluation="evaluation.cyclone.report:evaluate_cyclones",
        check="datasets.checking:check_cyclones",
        samples=(".npy", ".npz"),
        synth="datasets.synth:synthesize",
        intake="daemon.cyclone.intake:StormIntake",
        page="daemon.cyclone.page:section",
        metrics="daemon.cyclone.page:metrics",
        atcf="daemon.cyclone.atcf:fixes",
        packet="daemon.cyclone.packet:PACKET",
        paper=PublishedTime(14.41, "the KAN-FIF paper's figure for its own model on a Qingyun-1000"),
    ),
    "onboard": Family(
        task="tasks.onboard.task:OnboardTask",
        network="nets.onboard:build_onboard_net",
        training="training.onboard.family:OnboardFamily",
        evaluation="evaluation.onboard.report:evaluate",
        also_reads=("cyclone",),
        check="datasets.onboard:check_frames",
        intake="daemon.onboard.intake:ScanIntake",
        page="daemon.cyclone.page:scan_section",
        metrics="daemon.cyclone.page:metrics",
        atcf="daemon.cyclone.atcf:onboard_fixes",
        packet="daemon.cyclone.packet:ONBOARD",
    ),
    "tornado": Family(
        task="tasks.tornado.task:TornadoTask",
        network="nets.tornado.network:build_tornado_net",
        training="training.tornado.family:TornadoFamily",
        evaluation="evaluation.tornado.report:evaluate",
        check="datasets.tornado.checking:check",
        samples=(".nc",),
        synth="datasets.tornado.synth:synthesize",
        page="daemon.tornado.page:section",
        packet="daemon.tornado.packet:PACKET",
    ),
    "tensor": Family(task="tasks.tensor.task:TensorTask", evaluation="evaluation.tensor.report:evaluate"),
}


def having(part: str) -> list[str]:
    """The names of the families that have this part."""
    return [name for name, family in FAMILIES.items() if getattr(family, part)]


def part_of(family: str, part: str) -> Any:
    """Imports a family's part. Raises InputError if it has none."""
    if family not in having(part):
        raise InputError(
            f"This release has no {part} for the task {family!r}, only for {', '.join(having(part))}. "
            "Choose one of those, or upgrade kanfif-edge."
        )
    return imported(getattr(FAMILIES[family], part))


def imported(place: str) -> Any:
    """What `module:name` names in this package."""
    module, name = place.split(":")
    return getattr(import_module(f"kanfif_edge.{module}"), name)


def options_for(function: Any, family: str, **options: Any) -> dict[str, Any]:
    """The command-line options that were given. Refuses any that this family's `function` does not take."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in sorted(given.keys() - inspect.signature(function).parameters.keys()):
        raise InputError(f"--{name.replace('_', '-')} does not apply to the {family} task. Leave it out.")
    return given
