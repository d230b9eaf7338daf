"""Attributes, records, the budget, the lifecycle and recovery. Knows nothing of gRPC or the Kubernetes API."""
