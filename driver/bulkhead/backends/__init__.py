"""What holds a volume's data: a tmpfs, or an image file with a file system in it.

`interface` is all that `volumes` knows of either: one protocol for a volume's whole life. A backend hands over a mount
only when its bound is in place, and labels it, so that `own_mounts` can recognise it with no record.
"""
