"""System calls: mounts, loop devices, the mount table and child programs. Knows nothing of volumes.

Calls go through descriptors where they can, so that a path cannot change between a check and its use.
"""
