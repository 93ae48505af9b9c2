"""The on-board daemon: unattended, loses nothing, heals itself."""
