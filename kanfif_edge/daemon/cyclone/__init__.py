"""Cyclones in the daemon: KAN-FIF's intake, and both cyclone families' page, metrics, ATCF and packets."""
