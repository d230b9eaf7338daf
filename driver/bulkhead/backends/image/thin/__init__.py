"""Thin volumes: a sparse image, with its journal allocated. The limit is set by withholding more than the surplus.

XFS is the usual file system here, because it outlasts a full disk below it, where ext4 gives up. `volume` has what both
share, and `backing` keeps the image's blocks in step with the file system's.
"""
