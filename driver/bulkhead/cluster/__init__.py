"""What the driver does with the Kubernetes API and kubelet. `agent` puts the parts together.

All of it is optional, and runs in background threads from caches, so an outage of the API holds up no volume.
"""
