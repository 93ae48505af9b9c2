"""Runs every benchmark, or those named: `python -m bench inference daemon`."""

import platform
import sys
from importlib import import_module
from pathlib import Path

TOPICS = sorted(
    path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "\ndef run(" in path.read_text()
)

if __name__ == "__main__":
    unknown = set(sys.argv[1:]) - set(TOPICS)
    if unknown:
        sys.exit(f"No benchmark is called {', '.join(unknown)}. Choose from: {', '.join(TOPICS)}")
    print(f"{platform.platform()}, Python {platform.python_version()}")
    for topic in sys.argv[1:] or TOPICS:
        import_module(f"bench.{topic}").run()
