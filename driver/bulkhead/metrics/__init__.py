"""Prometheus series, and the HTTP endpoint for them, the node's report and the probes.

Series are read from the volumes at each scrape. Nothing is kept for a volume here, so none outlives it.
"""
