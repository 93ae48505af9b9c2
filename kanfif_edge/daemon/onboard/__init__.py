"""The on-board model in the daemon: scans and bulletins in the inbox, and the storms that it follows."""
