"""Disk volumes: an image file in the data dir, attached to a loop device, with ext4 or XFS in it.

`backend` has the steps that both file systems share, and `file_system` the protocol for the rest.
"""
