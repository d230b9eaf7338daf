"""What the volumes hold, and whether they are sound.

`sampler.Sampler` reads them. Eviction, scrapes, kubelet's calls and `alerter` each ask it for a snapshot of the
age that they can accept. `alerts` has the pure rules that turn a snapshot into events.
"""
