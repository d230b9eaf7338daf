"""Prometheus series, and the HTTP endpoint for them, the node's report and the probes.

Each scrape asks the sampler for a fresh snapshot. Nothing is kept for a volume here, so none outlives it.
"""
