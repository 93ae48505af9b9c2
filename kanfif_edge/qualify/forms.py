"""The steps for one form: building it, trying it under each runtime, and finding where it goes wrong."""

from __future__ import annotations

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Callable, Sequence

from kanfif_edge.ascend.atc import build_om, compiled, log_name, refusal
from kanfif_edge.ascend.atc_errors import AtcError
from kanfif_edge.ascend.chips import Chip
from kanfif_edge.ascend.om_report import inspect_om
from kanfif_edge.bundle.folder import Bundle
from kanfif_edge.errors import BundleError, DeviceError
from kanfif_edge.qualify.archive import FormFacts, Measurement, Step, log_tail
from kanfif_edge.qualify.children import Children, TimedOut
from kanfif_edge.qualify.steps import UNFINISHED, Steps
from kanfif_edge.qualify.summary import BASELINE, trial_name
from kanfif_edge.qualify.trial import Orders
from kanfif_edge.report.text import printable

_BASELINE_PLACE = 1.5  # after the manifest's first two, so that a short run still has its comparison
_MOST_ATTEMPTS = 2  # at a step that keeps being cut short, before its form goes last
_MOST_ATC_FAULTS = 2  # of its set-up, in a row, before ATC is given up
_MOST_HANGS = 3  # in a row, before a runtime is given up. Two would not do: the first two forms are alike


class Forms:
    def __init__(
        self, bundle: Bundle, chip: Chip, index: int, steps: Steps, children: Children, seconds: float
    ) -> None:
        """`seconds` is the whole run's time, by which a trial's is scaled."""
        self._bundle, self._chip, self._steps, self._children = bundle, chip, steps, children
        self.orders = partial(Orders, str(bundle.path), chip.soc, index, seconds=min(2, seconds / 200))
        self.patience = min(90, max(20, seconds / 8))  # for a trial, past which it has hung
        self._hangs: Counter[str] = Counter()  # in a row, by runtime
        self._atc_faults = 0  # of its set-up, in a row
        for name, form in bundle.manifest.forms.items():
            facts = FormFacts(
                summary=form.summary, batch=form.batch, estimated_ms=form.estimated_ms.get(chip.soc)
            )
            steps.report.forms.setdefault(name, facts)

    def in_order(self) -> list[str]:
        """The chosen form, then those already built, then the rest; each group in the manifest's order."""
        manifest, soc = self._bundle.manifest, self._chip.soc
        places = {name: _BASELINE_PLACE if name == BASELINE else at for at, name in enumerate(manifest.forms)}
        stuck = {
            name.split()[1]
            for name, step in self._steps.report.steps.items()
            if " " in name and step.status == UNFINISHED and step.attempts >= _MOST_ATTEMPTS
        }
        chosen = manifest.choice(soc).form
        return sorted(places, key=lambda n: (n in stuck, n != chosen, not manifest.om(soc, n), places[n]))

    def examine(self, form: str, runtimes: Sequence[str]) -> None:
        """Builds the form if it has no .om, and tries it under each runtime."""
        manifest, take = self._bundle.manifest, self._steps.take
        if not manifest.om(self._chip.soc, form):
            take(f"build {form}", partial(self._build, form))
        graph = self._bundle.manifest.om(self._chip.soc, form)
        if graph:
            self._describe(form, self._bundle.path / graph.file)
            for runtime in runtimes:
                take(trial_name(form, runtime), partial(self._try, self.orders(form, runtime)))

    def diagnose(self, form: str, runtimes: Sequence[str]) -> bool:
        """If the form ran but never gave the known answers, names its first wrong stage and returns True."""
        trials = {runtime: self._steps.report.steps.get(trial_name(form, runtime)) for runtime in runtimes}
        ran = {runtime: step.measurement for runtime, step in trials.items() if step and step.measurement}
        if not ran or any(found.right_at_first or not found.wrong for found in ran.values()):
            return False
        self._steps.take(f"stages {form}", partial(self._find_wrong_stage, form, next(iter(ran))))
        return True

    def _build(self, form: str, seconds: float) -> Step:
        manifest = self._bundle.manifest
        reason = refusal(manifest.form(form), self._chip)
        reason = reason or ("" if manifest.onnx(form) else "The bundle was packed without this form's graph.")
        if reason:
            in_use = form == manifest.choice(self._chip.soc).form
            return Step(status="failed" if in_use else "skipped", detail=reason)
        if self._atc_faults >= _MOST_ATC_FAULTS:
            return Step(status="skipped", detail="ATC's set-up failed on the last forms.", mendable=True)
        faults, self._atc_faults = self._atc_faults, 0
        try:
            om = build_om(self._bundle, self._chip.soc, timeout=seconds, form=form)
        except AtcError as error:
            self._atc_faults = 0 if error.blames_graph else faults + 1
            raise
        finally:
            self._keep_log(form)
        return Step(status="passed", detail=f"Wrote {om.name}.")

    def _describe(self, form: str, om: Path) -> None:
        self._keep_log(form)
        forms = self._steps.report.forms
        facts: dict[str, object] = {"om_sha256": self._bundle.manifest.files[om.name]}
        try:
            findings = inspect_om(om)
        except BundleError as error:
            text = printable(error)
        else:
            text, facts["kernels"] = findings.as_text(), findings.summary["kernels"]
            # A bundle of version 1 has no estimate of its own.
            estimate = findings.summary["chips"].get(self._chip.soc, {}).get("estimated_ms")
            facts["estimated_ms"] = forms[form].estimated_ms or (estimate and tuple(estimate))
            self._steps.files[f"kernels/{form}.json"] = findings.as_json().encode()
        forms[form] = forms[form].model_copy(update=facts)
        self._steps.files[f"kernels/{form}.txt"] = text.encode()

    def _keep_log(self, form: str) -> None:
        name = log_name(self._chip.soc, form)
        content = log_tail(self._bundle.path / name)
        self._steps.files.update({f"logs/{name}": content} if content else {})

    def _try(self, orders: Orders, seconds: float) -> Step:
        if self._hangs[orders.runtime] >= _MOST_HANGS:
            return Step(
                status="skipped", detail=f"{orders.runtime} hung on the last forms that it was given."
            )
        try:
            found = self._measure(orders, seconds)
        except TimedOut:
            self._hangs[orders.runtime] += 1
            raise
        del self._hangs[orders.runtime]
        if found.wrong:
            when = " after the timed calls, though it passed before them" if found.right_at_first else ""
            return Step(status="failed", detail=f"Parity fails{when}: {found.wrong}.", measurement=found)
        return Step(status="passed", detail=f"{found.call_ms['p50']:.3f} ms", measurement=found)

    def _find_wrong_stage(self, form: str, runtime: str, seconds: float) -> Step:
        stages, graph = self._bundle.stages(form), self._bundle.manifest.om(self._chip.soc, form)
        if not (stages and graph):
            return Step(
                status="skipped", detail="The bundle has no stage values. Convert it again for those."
            )
        source = self._bundle.onnx_path(form, graph.precision)
        read: Callable[[], bytes] = partial(stages.graph, source.read_bytes())
        graphs = {graph.precision: read}
        with compiled(stages.form, self._chip, graphs, self._children.log, seconds) as (om, _):
            found = self._measure(self.orders(form, runtime, stages_om=str(om)), self._steps.seconds_left())
        unfused = "All is right once ATC must output each stage, which points at ATC's fusion of the nodes."
        return Step(status="passed", detail=found.wrong or unfused)

    def _measure(self, orders: Orders, seconds: float) -> Measurement:
        result = self._children.folder / "measurement.json"
        status = self._children.run(orders.command(result), min(seconds, self.patience))
        if status:
            raise DeviceError(self._children.last_words(status))
        return Measurement.model_validate_json(result.read_bytes())
