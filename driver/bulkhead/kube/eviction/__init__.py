"""Eviction of pods whose inline volumes pass a limit. Kubelet does not count those volumes.

`monitor` passes the sampler's figures to the pure functions in `rules`, and `evictor` acts on the result.
"""
