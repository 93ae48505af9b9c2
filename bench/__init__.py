"""Side-by-side benchmarks. Run `python -m bench`."""

import kanfif_edge  # noqa: F401 - first, so that onnxruntime starts with its telemetry off
