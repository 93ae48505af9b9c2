"""Fair timing, and tables of results."""

import statistics
import time


def interleaved(contenders, rounds=10, seconds=0.05):
    """Each callable's median seconds. They take turns, so a busy spell hits them all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            call()  # refills the caches that the previous contender used
            deadline = time.perf_counter() + seconds
            while True:
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
                if start > deadline or times[name][-1] > seconds:
                    break
    return {name: statistics.median(each) for name, each in times.items()}


def show(title, header, rows):
    """Prints a Markdown table, with floats to three significant digits."""
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        cells = (f"{float(f'{cell:.3g}'):,g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
