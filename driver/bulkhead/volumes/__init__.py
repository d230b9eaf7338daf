"""The node's volumes: which exist, which may be made, and the order of the steps that make and delete one.

`manager` is the way in, and takes the volume's lock. `inline` and `claims` decide what a call means, and `lifecycle`
carries it out through a backend. Nothing here knows of gRPC, the Kubernetes API, or how a backend holds its data.
"""
