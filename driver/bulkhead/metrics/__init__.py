"""Prometheus series, and the HTTP endpoint for them and the probes."""
