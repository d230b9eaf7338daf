"""Prometheus series, and the HTTP endpoint for them and /healthz."""
