"""Disk volumes: an image file in the data dir, attached to a loop device, with ext4 or XFS in it.

`volume` makes, mounts and grows one, and the package `thin` adds what a sparse one needs. `loop_image` has what needs
no record. `file_system` is the protocol for what differs between ext4 and XFS.
"""
