"""A census of damage to the journal and to packets: what is changed, hidden, reused or raised."""

from __future__ import annotations

import io
import logging
import os
import random
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from kanfif_edge.daemon.cyclone.packet import PACKET
from kanfif_edge.daemon.downlink.forward import Export, acknowledge, in_sequence, write_packets
from kanfif_edge.daemon.downlink.packets import read_records
from kanfif_edge.daemon.downlink.records import Record
from kanfif_edge.daemon.journal import JOURNAL, MIRROR, Event, Journal, Receipt, Recorder, Result

FLIPS, PACKETS, RESULTS = 1500, 330_000, 20

Image = dict[str, bytes]  # a state folder's files


def _result(number: int) -> Result:
    key = (f"STORM{number % 3}", f"2021-04-{1 + number:02}T06:00:00Z")
    outputs, position = {"wind_kt": 58.55 + number, "rmw_nmi": 15.5}, {"lat": 12.3, "lon": 129.5}
    return Result(key, outputs, (), "0123abcd" * 8, "cpu", key[1], position, number + 1)


def scratch() -> tempfile.TemporaryDirectory[str]:
    """In memory where it can be, since a case syncs some thirty times."""
    return tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)


def images(state: Path) -> tuple[Image, Image]:
    """A journal as a kill leaves it, with its results in the logs, and as a clean stop does."""
    state.mkdir()
    with Recorder(state, PACKET.signature) as journal:
        for start in range(0, RESULTS, 2):
            results = [_result(start), _result(start + 1)]
            receipts = {each.key: Receipt("a.npy", (1.0, 2.0), 3) for each in results}
            journal.record(results, receipts, {("storm", "A"): start}, [Event.now("info", "start", "Ready.")])
        shutil.copytree(state, state.with_name("killed"))
    killed, stopped = (
        {path.name: path.read_bytes() for path in sorted(folder.iterdir())}
        for folder in (state.with_name("killed"), state)
    )
    return killed, stopped


def flipped(image: Image, rng: random.Random) -> Image:
    """Half of the flips are in bytes that are not zero, since most of a page is unused."""
    name = rng.choices(list(image), [1 if name.endswith("-shm") else 4 for name in image])[0]
    content, in_use = bytearray(image[name]), rng.random() < 0.5
    place = rng.randrange(len(content))
    while in_use and not content[place]:
        place = rng.randrange(len(content))
    content[place] ^= 1 << rng.randrange(8)
    return {**image, name: bytes(content)}


def ruined(image: Image) -> Iterator[Image]:
    """Each file in turn is missing, empty, cut in half or zeroed."""
    for name, content in image.items():
        yield {other: image[other] for other in image if other != name}
        for remains in (b"", content[: len(content) // 2], bytes(len(content))):
            yield {**image, name: remains}


def outcome(image: Image, state: Path) -> str:
    """Exports, acknowledges and records one more, and then reads each copy without the other."""
    shutil.rmtree(state, ignore_errors=True)
    state.mkdir()
    for name, content in image.items():
        (state / name).write_bytes(content)
    expected = [_result(number) for number in range(RESULTS + 1)]
    with Journal(state) as journal:  # with no scrub, as for a large journal
        export = Export(journal)
        found = [record.result for record in export.of(in_sequence(journal, 0))]
        if found != expected[:-1] or sorted(journal.results_by_key()) != sorted(found):
            return "hidden" if len(found) < RESULTS else "changed"
        export.note_done()
        acknowledge(journal, f"1-{RESULTS}")
    with Recorder(state, None) as recorder:
        recorder.record(expected[-1:])
        if recorder.last_sequence != RESULTS + 1:
            return "reused"
        is_repaired = any(event.code == "journal_repaired" for event in recorder.events())
    for name in (JOURNAL, MIRROR):
        alone = state / f"only-{name}"
        alone.mkdir()
        shutil.copy(state / name, alone)
        with Journal(alone) as journal:
            if list(journal.results()) != expected:
                return "unrepaired"
    return "repaired" if is_repaired else "harmless"


def _tally(cases: Iterator[Image], state: Path) -> str:
    counts = Counter(dict.fromkeys(("changed", "hidden", "reused", "unrepaired", "raised"), 0))
    for image in cases:
        try:
            counts[outcome(image, state)] += 1
        except Exception as error:
            print(f"  {error!r}")
            counts["raised"] += 1
    return f"{counts.total():,} cases: " + ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _wrong_packets(rng: random.Random) -> int:
    out, wrong = io.BytesIO(), 0
    write_packets([Record(0, _result(0))], PACKET, 100, 0, out)
    sound = out.getvalue()
    for _ in range(PACKETS):
        damaged = bytearray(sound)
        for place in rng.sample(range(len(sound)), rng.randint(1, 8)):
            damaged[place] ^= rng.randrange(1, 256)
        wrong += any(read_records(bytes(damaged), 100))
    return wrong


def run() -> None:
    logging.getLogger("kanfif_edge").setLevel(logging.ERROR)
    rng = random.Random(0)
    with scratch() as folder:
        state = Path(folder, "state")
        for label, image in zip(("After a kill", "After a stop"), images(state)):
            print(f"{label}, one bit:", _tally((flipped(image, rng) for _ in range(FLIPS // 2)), state))
            print(f"{label}, one file:", _tally(ruined(image), state))
    print(f"Packets with 1 to 8 damaged bytes: {_wrong_packets(rng)} of {PACKETS:,} passed their check")
