"""One training loop, and what each task family plugs into it."""
