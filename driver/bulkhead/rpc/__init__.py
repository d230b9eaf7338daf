"""The gRPC services: CSI Identity, Node and Controller, and kubelet's plugin registration."""
