"""Side-by-side benchmarks. Run `python -m bench`."""
