"""The order of `qualify`'s steps."""

from __future__ import annotations

import json
import os
import platform
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from kanfif_edge import __version__
from kanfif_edge.ascend.atc_run import exiting_on_signals
from kanfif_edge.ascend.cann import Cann, find_cann
from kanfif_edge.ascend.chips import find_chip
from kanfif_edge.ascend.discovery import find_npu, read_health
from kanfif_edge.ascend.scratch import scratch_folder
from kanfif_edge.bundle.folder import MANIFEST, Bundle
from kanfif_edge.bundle.manifest import Manifest, content_hash
from kanfif_edge.daemon.models.packs import check_pack, unpack
from kanfif_edge.errors import DeviceError, KanfifError, SetupError
from kanfif_edge.qualify.archive import Reading, Report, Step, read_archive
from kanfif_edge.qualify.children import KANFIF_EDGE, Children
from kanfif_edge.qualify.drill import drill_daemon
from kanfif_edge.qualify.forms import Forms
from kanfif_edge.qualify.profile import find_msprof, profile
from kanfif_edge.qualify.steps import Steps
from kanfif_edge.qualify.summary import sound_trials
from kanfif_edge.report.text import printable
from kanfif_edge.runtime.devices import Device
from kanfif_edge.runtime.npu import RUNTIMES

_TOKEN = "KANFIF_EDGE_TOKEN"
_CLOSING_SHARE, _CLOSING_SECONDS = 0.4, 180  # kept for the steps after the forms: the less of the two
_SHORTEST_SECRET = 4  # striking out a shorter one would only garble the logs
_BENCH_RUNS = 200


def qualify(path: Path, output: Path, minutes: float, device: Device, with_model: bool = False) -> Report:
    """Qualifies a bundle or a pack. Writes the archive whatever step fails, and resumes an unfinished one."""
    earlier = read_archive(output)
    with scratch_folder() as folder, exiting_on_signals():
        from_pack = path.is_file()
        if from_pack:
            unpack(path, check_pack(path), folder / "bundle")
            path = folder / "bundle"
        elif earlier:
            Bundle(path)  # a mistyped name must not cost a report
        run = _Run(folder, output, 60 * minutes, device)
        run.report.from_pack = from_pack
        try:
            run.examine(path.absolute(), earlier)
        except (KanfifError, OSError) as error:
            run.report.fault = printable(error)
        finally:
            run.save(with_model)
    return run.report


class _Run:
    def __init__(self, folder: Path, output: Path, seconds: float, device: Device) -> None:
        self._seconds, self._index, self._device = seconds, device.number or 0, device.name
        self._bundle: Bundle | None = None
        self._runtimes = list(RUNTIMES)  # until `doctor` says which import
        cann = Cann(os.environ, None)
        with suppress(SetupError):  # `doctor` says why
            cann = find_cann() or cann
        environment = {name: value for name, value in cann.environment.items() if name != _TOKEN}
        versions = {
            "kanfif-edge": __version__,
            "Python": platform.python_version(),
            "NumPy": np.__version__,
            "CANN": cann.version or "unknown",
            platform.system(): f"{platform.release()} on {platform.machine()}",
        }
        started = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
        self.report = Report(started=started, device=self._device, versions=versions)
        token = os.fsencode(os.environ.get(_TOKEN, ""))
        self._children = Children(folder, environment, self._read_sensors)
        secret = token if len(token) >= _SHORTEST_SECRET else b""
        self._steps = Steps(self.report, output, secret, self._children, seconds)

    def examine(self, path: Path, earlier: tuple[Report, dict[str, bytes]] | None) -> None:
        report, steps = self.report, self._steps
        try:
            bundle = self._identify(path, earlier)
        finally:  # most needed where there is no chip or no bundle
            steps.take("doctor", self._doctor, again=True)
        if not self._runtimes:
            raise DeviceError("No runtime for the NPU imports. doctor.json gives each one's fix.")
        forms = Forms(bundle, find_chip(report.soc), self._index, steps, self._children, self._seconds)
        order, diagnosed = forms.in_order(), False
        for form in order:
            if sound_trials(report):
                steps.reserve = min(_CLOSING_SHARE * self._seconds, _CLOSING_SECONDS)
            forms.examine(form, self._runtimes)
            diagnosed = diagnosed or forms.diagnose(form, self._runtimes)
        steps.reserve = 0
        self._use_the_fastest(bundle, forms)
        for form in order:
            forms.diagnose(form, self._runtimes)
        report.ended = "out of time" if steps.ran_out else "finished"

    def save(self, with_model: bool) -> None:
        bundle = self._bundle if with_model else None
        names = [MANIFEST, *bundle.manifest.files] if bundle else []
        self._steps.save({name: bundle.path / name for name in names if bundle})

    def _identify(self, path: Path, earlier: tuple[Report, dict[str, bytes]] | None) -> Bundle:
        report = self.report
        self._bundle = bundle = Bundle(path)
        manifest = bundle.manifest
        graphs = [manifest.files[graph.file] for graph in manifest.graphs if not graph.chip]
        report.task, report.batch, report.identity = bundle.task.name, manifest.batch, bundle.model_hash
        report.bundle_hash = content_hash([bundle.model_hash, graphs])
        old, files = earlier or (None, {})
        if (
            old
            and old.ended != "finished"
            and (old.bundle_hash, old.device) == (report.bundle_hash, report.device)
        ):
            self._resume(old, files, manifest)  # first, so that a chip that is not up yet loses nothing
        npu = find_npu(self._index)
        if report.soc != npu.soc:
            report.steps, report.forms, report.readings, self._steps.files = {}, {}, [], {}
        report.soc, report.versions["driver"] = npu.soc, npu.driver_version or "unknown"
        self._read_sensors()
        return bundle

    def _resume(self, old: Report, files: dict[str, bytes], manifest: Manifest) -> None:
        """Keeps the earlier steps, but for those that may have been mended or whose .om has changed."""
        report = self.report
        for name, facts in old.forms.items():
            om = manifest.om(old.soc, name)
            if facts.om_sha256 == (manifest.files[om.file] if om else ""):
                report.forms[name] = facts
        changed = old.forms.keys() - report.forms.keys()
        report.steps = {
            name: step
            for name, step in old.steps.items()
            if not step.mendable and changed.isdisjoint(name.split()[1:2])
        }
        report.soc, report.readings, self._steps.files = old.soc, old.readings, files

    def _doctor(self, seconds: float) -> Step:
        output = self._children.folder / "doctor.json"
        status = self._children.run([*KANFIF_EDGE, "doctor", "--json"], seconds, output)
        if not output.stat().st_size:
            raise DeviceError(self._children.last_words(status))
        self._steps.files[output.name] = output.read_bytes()
        checks = json.loads(output.read_bytes())["checks"]
        self._runtimes = [
            each["name"] for each in checks if each["name"] in RUNTIMES and each["status"] == "ok"
        ]
        failures = [each for each in checks if each["status"] == "fail"]
        shown = failures or [each for each in checks if each["status"] == "warn"]
        verdict = "Not ready." if failures else "Ready, with warnings." if shown else "Ready."
        lines = [f"{each['name']}: {each['detail'].rstrip('.')}. Fix: {each['fix']}" for each in shown]
        return Step(status="failed" if failures else "passed", detail="\n".join([verdict, *lines]))

    def _use_the_fastest(self, bundle: Bundle, forms: Forms) -> None:
        chosen = next(iter(sound_trials(self.report)), None)
        if chosen is None:
            return
        try:
            bundle.choose(self.report.soc, *chosen)
        except OSError as error:
            raise SetupError(
                f"Cannot record the choice in {bundle.path}: {error.strerror}. Use a writable copy of it."
            ) from None
        self.report.chosen, label = chosen, " ".join(chosen)
        self._steps.take(f"daemon {label}", partial(self._drill, bundle, 3 * forms.patience))
        self._steps.take(f"bench {label}", partial(self._bench, bundle, forms.patience))
        trial = forms.orders(*chosen, seconds=0).command(self._children.folder / "profiled.json")
        self._steps.take(f"profile {label}", partial(self._profile, trial, 2 * forms.patience))

    def _drill(self, bundle: Bundle, patience: float, seconds: float) -> Step:
        return Step(
            status="passed", detail=drill_daemon(bundle, self._device, self._children, min(seconds, patience))
        )

    def _bench(self, bundle: Bundle, patience: float, seconds: float) -> Step:
        """The whole of a prediction, as users meet it: through the worker, with its preprocessing."""
        output = self._children.folder / "bench.txt"
        command = [*KANFIF_EDGE, "bench", bundle.path, "--device", self._device, "--runs", _BENCH_RUNS]
        status = self._children.run(command, min(seconds, patience), output)
        self._steps.files[output.name] = output.read_bytes()
        if status:
            raise DeviceError(self._children.last_words(status))
        return Step(status="passed", detail=f"See {output.name}.")

    def _profile(self, trial: list[str], patience: float, seconds: float) -> Step:
        msprof = find_msprof(self._children.environment)
        if msprof is None:
            return Step(status="skipped", detail="msprof is not installed.")
        self._steps.files.update(profile(msprof, trial, self._children, min(seconds, patience)))
        return Step(status="passed", detail="See profile/.")

    def _read_sensors(self) -> None:
        health = read_health(self._index)
        if health:
            step = self._steps.current or "start"
            self.report.readings.append(
                Reading(step=step, temperature_c=health.temperature_c, power_w=health.power_w)
            )
