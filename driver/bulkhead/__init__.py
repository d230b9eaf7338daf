"""Bulkhead: a Kubernetes CSI driver for scratch space with a hard size."""

import os

__version__ = "0.4.0"

# gRPC reads this when it is imported. Its fork handlers can hang a process that runs mkfs from many threads.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
