"""The node's volumes: which exist, and the order of the steps that make, grow and delete one.

`service` is the way in, and takes the volume's lock. `inline`, `adopted` and `claims` decide what a call means.
`lifecycle` and `resize` carry it out on the volume object, and `store` keeps the result. Nothing here knows of gRPC, of
the Kubernetes API's client, or of how a volume holds its data.
"""
