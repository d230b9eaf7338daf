"""The gRPC services: CSI Identity, Node and Controller, and kubelet's plugin registration.

A handler checks a message's fields, turns it into a frozen value and calls `volumes` or `usage`. It raises the
driver's own errors, which `status` alone turns into codes.
"""
