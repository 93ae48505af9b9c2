"""The archive's one-page summary."""

from __future__ import annotations

import textwrap
from typing import Iterator

from kanfif_edge.families import FAMILIES
from kanfif_edge.measure.latency import format_ms
from kanfif_edge.qualify.archive import Measurement, Report
from kanfif_edge.report.text import aligned, printable

BASELINE = "baseline"
_WIDTH = 110
_MOST_FAILURES = 6
_MOST_LINES = 4  # that one line of a step's detail may be wrapped to


def trial_name(form: str, runtime: str) -> str:
    return f"trial {form} {runtime}"


def sound_trials(report: Report) -> dict[tuple[str, str], Measurement]:
    """Each form and runtime that gave the known answers, the fastest first."""
    found = {}
    for name, step in report.steps.items():
        if name.startswith("trial ") and step.status == "passed" and step.measurement:
            _, form, runtime = name.split()
            found[form, runtime] = step.measurement
    return dict(sorted(found.items(), key=lambda item: item[1].call_ms["p50"] or 0))


def is_qualified(report: Report) -> bool:
    drill = report.chosen and report.steps.get(f"daemon {' '.join(report.chosen)}")
    return bool(drill and drill.status == "passed" and report.ended != "not yet")


def summary_text(report: Report) -> str:
    verdict = "QUALIFIED" if is_qualified(report) else "NOT QUALIFIED"
    subject = f"{report.task} bundle {report.identity[:12]} on {report.soc or 'no NPU'}"
    lines = [
        f"{verdict}: {subject if report.task else 'no bundle'}, {report.started}",
        *_wrapped(", ".join(f"{name} {version}" for name, version in report.versions.items())),
        *_wrapped(report.fault),
        *(["The run did not finish. The same command resumes it."] if report.ended != "finished" else []),
    ]
    for section in (_headline, _forms, _checks, _failures):
        part = list(section(report))
        lines += ["", *part] if part else []
    return "\n".join(map(printable, lines)) + "\n"


def _headline(report: Report) -> Iterator[str]:
    trials = sound_trials(report)
    if not trials:
        return
    (form, runtime), best = next(iter(trials.items()))
    baseline = next((each for (name, _), each in trials.items() if name == BASELINE), None)
    ours, estimate = best.call_ms["p50"], report.forms[form].estimated_ms
    recorded = ", recorded in the bundle" if report.chosen == (form, runtime) and not report.from_pack else ""
    papers = [family.paper for family in FAMILIES.values() if family.paper]
    lacking = (
        "not measured" if BASELINE in report.forms else "not in this bundle; `convert --all-forms` adds it"
    )
    rows = [
        ("Fastest", f"{ours:.3f} ms: the {form} form under {runtime}{recorded}"),
        ("Baseline", f"{baseline.call_ms['p50']:.3f} ms: the unrewritten export" if baseline else lacking),
        *(("Paper", f"{paper.ms} ms a sample: {paper.source}") for paper in papers),
    ]
    if estimate:
        alone = _device_ms(trials, form)
        measured = f", where {alone:.3f} ms was measured" if alone else ""
        rows.append(("Estimate", f"{estimate[0]:.3g} to {estimate[1]:.3g} ms without copies{measured}"))
    yield from aligned(rows, labels=2)
    yield f"Times are medians of a call on a batch of {report.batch}, with the copies to and from the chip."
    if report.from_pack:
        yield "A pack cannot be changed, so no choice was recorded in it."
    if best.noise:
        yield f"The fastest timing was disturbed: {best.noise}."


def _forms(report: Report) -> Iterator[str]:
    runtimes = list(dict.fromkeys(name.split()[2] for name in report.steps if name.startswith("trial ")))
    if not runtimes:
        return
    trials = sound_trials(report)

    def cell(form: str, runtime: str) -> str:
        step = report.steps.get(trial_name(form, runtime))
        if (form, runtime) in trials:
            return format_ms(trials[form, runtime].call_ms["p50"])
        return "-" if step is None else "WRONG" if step.measurement else step.status

    rows = [["form", "batch", "kernels", *runtimes, "a sample", "no copies", "estimate"]]
    for name, facts in report.forms.items():
        own = [each for (form, _), each in trials.items() if form == name]
        rows.append(
            [
                name,
                str(facts.batch),
                str(sum(facts.kernels.values()) or "-"),
                *(cell(name, runtime) for runtime in runtimes),
                format_ms(min((each.sample_ms for each in own if each.sample_ms), default=None)),
                format_ms(_device_ms(trials, name)),
                "{:.3g} to {:.3g}".format(*facts.estimated_ms) if facts.estimated_ms else "-",
            ]
        )
    yield "In ms. The last three columns are for a full batch of the form's own size."
    yield from aligned(rows)


def _checks(report: Report) -> Iterator[str]:
    shown = ["stages", "daemon", "profile"]
    if not is_qualified(report):
        shown.append("doctor")  # its warnings may be the cause
    for name, step in report.steps.items():
        if name.split()[0] in shown and step.status != "failed":
            yield from _step_lines(name, step.detail)
    for label, key, unit in (("Temperature", "temperature_c", "C"), ("Power", "power_w", "W")):
        values = [getattr(each, key) for each in report.readings if getattr(each, key) is not None]
        if values:
            yield f"{label}: {values[0]:g} {unit} at the start, and {max(values):g} {unit} at most."


def _failures(report: Report) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for name, step in report.steps.items():
        if step.status == "failed":
            names.setdefault(step.detail, []).append(name)
    for detail, steps in list(names.items())[:_MOST_FAILURES]:
        more = f" and {len(steps) - 1} more" if steps[1:] else ""
        yield from _step_lines(f"FAILED {steps[0]}{more}", detail)
    if names:
        yield "report.json has every step in full, and logs/ what each printed."


def _device_ms(trials: dict[tuple[str, str], Measurement], form: str) -> float | None:
    return next(
        (each.device_ms for (name, _), each in trials.items() if name == form and each.device_ms), None
    )


def _step_lines(label: str, detail: str) -> Iterator[str]:
    """A step's detail, line by line. Of ATC's own words, which are indented, only the first line is kept."""
    first, *rest = f"{label}: {detail}".splitlines()
    quoted = [index for index, line in enumerate(rest) if line.startswith(" ")]
    yield from _wrapped(first, _MOST_LINES)
    for index, line in enumerate(rest):
        if index not in quoted[1:]:
            yield from _wrapped(line.strip(), 1 if index in quoted else _MOST_LINES, indent="  ")


def _wrapped(text: str, most: int | None = None, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=f"{indent}  ",
        max_lines=most,
        break_on_hyphens=False,
    )
