"""Events for volumes that fill up, and eviction of pods that pass a limit. Kubelet does neither for inline volumes.

`monitor` reads usage and passes it to the pure functions in `rules` and `fullness`. `evictor` acts on the result.
`endings` reports how a pod left its volumes, and `empty_dirs` what kubelet has measured of plain emptyDirs.
"""
