"""What the driver does with the Kubernetes API and kubelet.

All of it is optional, and runs in background loops from caches, so an outage of the API holds up no volume. The kubectl
plugin shares `schema` and `decoding`, which import no client.
"""
