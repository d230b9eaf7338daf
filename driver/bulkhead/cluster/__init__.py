"""The Kubernetes API and kubelet: pod limits, eviction, events and capacity. `agent` is the way in."""
