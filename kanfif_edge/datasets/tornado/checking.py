"""`dataset check` for a folder in TorNet's layout."""

from collections import Counter
from pathlib import Path, PurePath

from kanfif_edge.datasets.tornado.folder import Sample, labels_of, list_files
from kanfif_edge.report.findings import Findings, Table
from kanfif_edge.tasks.base import Skipped


def check(folder: Path) -> Findings:
    """Reads every file in full, as training would."""
    listing = list_files(folder)
    problems: list[str] = []
    flags: Counter[str] = Counter()
    splits: dict[str, list[Sample]] = {}
    first_seen: dict[str, str] = {}
    for split, names in sorted(listing.splits.items()):
        single, copies = [], []
        for name in names:
            if (twin := first_seen.setdefault(PurePath(name).name, name)) == name:
                single.append(name)
            else:
                copies.append(Skipped(name, f"{twin} has the same name. Keep one, in one split."))
        samples, unlabelled = listing.labelled(single)
        splits[split or "unsplit"], damaged, found = listing.readable(samples)
        problems += [f"{entry.source}: {entry.reason}" for entry in unlabelled + copies + damaged]
        flags += found

    counts = {
        split: {"samples": len(samples), "tornadic": int(labels_of(samples).sum())}
        for split, samples in splits.items()
    }
    headers = [sample.header for samples in splits.values() for sample in samples]
    relabelled = sum(header.frame_label not in (None, header.tornadic) for header in headers)
    notes = ["The data is synthetic."] if listing.synthetic else []
    if relabelled:
        notes.append(f"Files whose last frame label contradicts ef_number, which is used: {relabelled}.")
    if listing.absent:
        notes.append(f"Files that are in the catalog but not in the folder: {listing.absent}.")
    notes += [f"Files flagged {flag}: {count}." for flag, count in sorted(flags.items())]
    rows = [(split, *count.values()) for split, count in counts.items()]
    summary = {"splits": counts, "relabelled": relabelled, "absent": listing.absent, "flags": dict(flags)}
    return Findings(
        f"Tornado dataset {folder}",
        notes,
        [Table("Splits", ("split", "samples", "tornadic"), rows)],
        {"task": "tornado", "synthetic": listing.synthetic, **summary},
        problems,
    )
