"""A tornado detector in the daemon: its packet and its part of the status page."""
