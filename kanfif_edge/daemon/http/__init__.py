"""The daemon over HTTP: the Open Inference Protocol, Prometheus metrics and the status page."""
