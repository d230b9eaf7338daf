"""What holds a volume's data: a tmpfs, or an image file with a file system in it.

`volume` has the abstract volume object, which is all that the layers above know. `tmpfs` and `image` implement it, and
`builtin` chooses among them. A mount is handed over only when its bound is in place. It carries a label, so that
`own_mounts` can recognise it with no record.
"""
