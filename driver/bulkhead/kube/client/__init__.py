"""HTTP to the API server and kubelet, and caches of this node's pods and of the node itself.

A pod's author controls the size and shape of its manifest. So `framing` hands over one pod at a time, only the fields
in `kube.schema` are decoded, and only a small frozen `PodInfo` is kept.
"""
